// Packs quantised weights into panels of codes, once for all their equal uses.
//
//   %w = dequantise %codes, %scales, %zeros, %levels       %w = packed "code_panels" f32[512, 2048]
//   %y = matmul %x, transpose(%w)                    =>    %y = matmul %x, %w
#include <algorithm>
#include <cstring>
#include <functional>
#include <map>
#include <utility>

#include "cpu/parallel.hpp"
#include "cpu/quantised_weights/code_panels.hpp"
#include "cpu/quantised_weights/quantised_weights.hpp"
#include "cpu/quantised_weights/source.hpp"
#include "ir/builder.hpp"
#include "passes/rewriting.hpp"
#include "reference/wide.hpp"
#include "support/files.hpp"

namespace ringlet::cpu {
namespace {

// The bit to flip in each code so that the levels rise in steps of 1: none, or that of the sign.
std::optional<uint32_t> linearising_flip(const std::vector<float>& levels) {
  for (const size_t flip : {size_t{0}, levels.size() / 2}) {
    size_t code = 0;
    while (code < levels.size() && levels[code ^ flip] == levels[flip] + static_cast<float>(code))
      ++code;
    if (code == levels.size()) return static_cast<uint32_t>(flip);
  }
  return {};
}

Tensor dense_floats(const Tensor& tensor) {
  return tensor.dtype == DType::f32 ? tensor.dense() : reference::converted(tensor, DType::f32);
}

// Just one, if they are all the same.
std::vector<float> distinct_zeros(Tensor zeros) {
  const auto repeats = [&](int axis) { return zeros.shape[axis] == 1 || zeros.strides[axis] == 0; };
  if (repeats(0) && repeats(1)) zeros.shape = {1, 1};
  std::vector<float> all = floats_of(zeros);
  if (std::ranges::adjacent_find(all, std::not_equal_to()) == all.end()) all.resize(1);
  return all;
}

class CodePacker {
 public:
  explicit CodePacker(const QuantisedSource& source)
      : source_(source),
        scales_(dense_floats(source.scales)),
        zeros_(distinct_zeros(source.zeros)),
        flip_(linearising_flip(source.levels)) {
    const int64_t depth = source.op.columns;
    format_ = {.width = microkernels().panel_width,
               .depth = depth,
               .bits = std::ssize(source.levels) > CodePanels::level_count ? 8 : 4,
               .block = source.op.block < depth ? source.op.block
                                                : round_up(depth, CodePanels::most_codes_per_word),
               .has_zeros = zeros_.size() > 1,
               .is_linear = flip_.has_value()};
  }

  bool is_possible() const {
    return format_.block % CodePanels::most_codes_per_word == 0 &&
           (format_.bits == 4 || format_.is_linear);
  }

  ir::Packed pack(ThreadPool& threads) const {
    const int64_t panels = divide_up(source_.codes.shape[0], format_.width);
    const Tensor data = Tensor::empty(DType::u32, {format_.panel_start(panels)});
    write_levels(data.as<float>());
    for_ranges(threads, panels, format_.width * format_.depth, [&](int64_t begin, int64_t end) {
      for (int64_t panel = begin; panel < end; ++panel) write_panel(panel, data.as<uint32_t>());
      release_columns(begin * format_.width, end * format_.width);
    });
    return {std::string(code_panels_format), format_.parameters(), data};
  }

  // Where the source's own bytes lie, if the panels hold them all.
  std::optional<PanelRows> rows_of_codes() const {
    if (source_.op.bits != format_.bits || swaps_nibbles() ||
        source_.codes.shape[1] * 8 != format_.depth * format_.bits) {
      return {};
    }
    return PanelRows{.width = format_.width,
                     .start = format_.panel_start(0),
                     .panel_step = format_.blocks() * format_.block_words(),
                     .run = format_.block / format_.codes_per_word(),
                     .gap = format_.header_words(),
                     .flips = flips()};
  }

 private:
  // Keeps a large source and its panels from being in memory together.
  void release_columns(int64_t begin, int64_t end) const {
    constexpr int64_t most_resident_bytes = 8 << 20;
    const Tensor& codes = source_.codes;
    if (codes.size() <= most_resident_bytes || codes.strides[1] != 1) return;
    const Dims shape{std::min(end, codes.shape[0]) - begin, codes.shape[1]};
    release_pages(codes.sliced(Dims{begin, 0}, Dims{1, 1}, shape));
  }

  // A linear level is its code, and what that leaves out goes into the zero.
  float zero_at(size_t index) const { return zeros_[index] - (flip_ ? source_.levels[*flip_] : 0); }

  void write_levels(float* levels) const {
    const float zero = format_.has_zeros ? 0 : zero_at(0);
    for (size_t code = 0; code < CodePanels::level_count; ++code) {
      const float level = source_.levels[code % source_.levels.size()];
      levels[code] = (flip_ ? static_cast<float>(code) : level) - zero;
    }
  }

  uint32_t flips() const {
    return flip_.value_or(0) * (format_.bits == 4 ? 0x11111111 : 0x01010101);
  }
  bool swaps_nibbles() const { return format_.bits == 4 && source_.op.high_first; }

  void write_panel(int64_t panel, uint32_t* data) const {
    const int64_t width = format_.width;
    const int64_t count = std::min(width, source_.codes.shape[0] - panel * width);
    uint32_t* start = data + format_.panel_start(panel);
    if (count < width || format_.depth % format_.block != 0) {
      std::fill_n(start, format_.blocks() * format_.block_words(), 0);
    }
    for (int64_t lane = 0; lane < count; ++lane) {
      write_headers(panel * width + lane, start + lane);
      write_words(panel * width + lane, start + lane);
    }
  }

  void write_headers(int64_t column, uint32_t* to) const {
    const int64_t blocks = format_.blocks();
    const int64_t step = format_.block_words();
    for (int64_t index = column * blocks; index < (column + 1) * blocks; ++index, to += step) {
      std::memcpy(to, scales_.as<float>() + index, sizeof(float));
      if (!format_.has_zeros) continue;
      const float zero = zero_at(index);
      std::memcpy(to + format_.width, &zero, sizeof zero);
    }
  }

  void write_words(int64_t column, uint32_t* to) const {
    const Tensor& codes = source_.codes;
    const auto* bytes = codes.as<const uint8_t>() + column * codes.strides[0];
    const int64_t per_word = format_.codes_per_word();
    const int64_t words = divide_up(format_.depth, per_word);
    const bool is_plain = source_.op.bits == format_.bits && codes.strides[1] == 1;
    const int64_t plain_words = is_plain ? format_.depth / per_word : 0;
    const int64_t run = format_.block / per_word;
    const int64_t gap = format_.header_words();
    const int64_t width = format_.width;
    const bool swaps = swaps_nibbles();
    const uint32_t flipped = flips();
    for (int64_t index = 0; index < words;) {
      to += gap;
      for (const int64_t end = std::min(index + run, words); index < end; ++index, to += width) {
        uint32_t word = 0;
        if (index < plain_words) {
          std::memcpy(&word, bytes + index * sizeof word, sizeof word);
          if (swaps) word = (word & 0x0f0f0f0f) << 4 | (word >> 4 & 0x0f0f0f0f);
        } else {
          word = word_at(bytes, index * per_word);
        }
        *to = word ^ flipped;
      }
    }
  }

  uint32_t word_at(const uint8_t* bytes, int64_t row) const {
    const int64_t count = std::min(format_.codes_per_word(), format_.depth - row);
    uint32_t word = 0;
    for (int64_t i = 0; i < count; ++i) word |= code_at(bytes, row + i) << (i * format_.bits);
    return word;
  }

  uint32_t code_at(const uint8_t* bytes, int64_t row) const {
    const int64_t bit = row * source_.op.bits;
    const int64_t shift = source_.op.high_first ? 8 - source_.op.bits - bit % 8 : bit % 8;
    return (bytes[bit / 8 * source_.codes.strides[1]] >> shift) & (source_.levels.size() - 1);
  }

  const QuantisedSource& source_;
  Tensor scales_;
  std::vector<float> zeros_;  // One, if all are equal.
  std::optional<uint32_t> flip_;
  CodePanels format_;
};

class QuantisedWeightPacker {
 public:
  QuantisedWeightPacker(ThreadPool& threads, TiedTables& tables)
      : threads_(threads), tables_(tables) {}

  void visit(ir::Node& matmul) {
    std::optional<QuantisedSource> source = find_quantised_source(matmul.operand(1));
    std::optional<ir::Packed> form = source ? packed_form(*std::move(source)) : std::nullopt;
    if (!form) return;
    ir::Node& packed = ir::Builder(matmul).insert(*std::move(form));
    ir::Values operands = matmul.operands();
    operands[1] = packed.add_result(operands[1]->type);
    passes::replace_operands(matmul, std::move(operands));
  }

 private:
  // It does not keep the codes alive, but only knows where they were.
  struct Known {
    std::weak_ptr<const void> owner;
    QuantisedSource source;
    ir::Packed packed;
  };

  std::optional<ir::Packed> packed_form(QuantisedSource source) {
    auto& known = packed_[source.codes.data];
    for (const Known& earlier : known) {
      if (is_same_owner(earlier.owner, source.codes.owner) && earlier.source == source) {
        return earlier.packed;
      }
    }
    const CodePacker packer(source);
    if (!packer.is_possible()) return {};
    ir::Packed packed = packer.pack(threads_);
    release_pages(source.codes);
    release_pages(source.scales);
    if (const auto rows = packer.rows_of_codes()) tables_.offer(source.codes, packed.data, *rows);
    const std::weak_ptr<const void> owner = std::exchange(source.codes.owner, nullptr);
    known.push_back({owner, std::move(source), packed});
    return packed;
  }

  ThreadPool& threads_;
  TiedTables& tables_;
  std::map<const std::byte*, std::vector<Known>> packed_;
};

}  // namespace

void pack_quantised_weights(ir::Function& function, ThreadPool& threads, TiedTables& tables) {
  QuantisedWeightPacker packer(threads, tables);
  ir::walk(function, [&](ir::Node& node) {
    if (node.is<ir::MatMul>()) packer.visit(node);
  });
}

}  // namespace ringlet::cpu
