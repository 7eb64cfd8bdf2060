// Packs quantised weights into panels of codes, once for all their equal uses.
//
//   %w = dequantise %codes, %scales, %zeros, %levels       %w = packed "code_panels" f32[512, 2048]
//   %y = matmul %x, transpose(%w)                    =>    %y = matmul %x, %w
#include <algorithm>
#include <cstring>
#include <functional>
#include <map>

#include "cpu/parallel.hpp"
#include "cpu/quantised_weights/code_panels.hpp"
#include "cpu/quantised_weights/quantised_weights.hpp"
#include "cpu/quantised_weights/source.hpp"
#include "ir/builder.hpp"
#include "passes/rewriting.hpp"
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

class CodePacker {
 public:
  explicit CodePacker(const QuantisedSource& source)
      : source_(source),
        scales_(floats_of(source.scales)),
        zeros_(floats_of(source.zeros)),
        flip_(linearising_flip(source.levels)) {
    const int64_t depth = source.op.columns;
    format_ = {.width = microkernels().panel_width,
               .depth = depth,
               .bits = std::ssize(source.levels) > CodePanels::level_count ? 8 : 4,
               .block = source.op.block < depth ? source.op.block
                                                : round_up(depth, CodePanels::most_codes_per_word),
               .has_zeros = std::ranges::adjacent_find(zeros_, std::not_equal_to()) != zeros_.end(),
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
    });
    return {std::string(code_panels_format), format_.parameters(), data};
  }

 private:
  // A linear level is its code, and what that leaves out goes into the zero.
  float zero_at(size_t index) const { return zeros_[index] - (flip_ ? source_.levels[*flip_] : 0); }

  void write_levels(float* levels) const {
    const float zero = format_.has_zeros ? 0 : zero_at(0);
    for (size_t code = 0; code < CodePanels::level_count; ++code) {
      const float level = source_.levels[code % source_.levels.size()];
      levels[code] = (flip_ ? static_cast<float>(code) : level) - zero;
    }
  }

  void write_panel(int64_t panel, uint32_t* data) const {
    const int64_t width = format_.width;
    const int64_t blocks = format_.blocks();
    const int64_t count = std::min(width, source_.codes.shape[0] - panel * width);
    uint32_t* start = data + format_.panel_start(panel);
    std::fill_n(start, blocks * format_.block_words(), 0);
    for (int64_t block = 0; block < blocks; ++block, start += format_.block_words()) {
      for (int64_t lane = 0; lane < count; ++lane) {
        const int64_t column = panel * width + lane;
        const float zero = zero_at(column * blocks + block);
        std::memcpy(start + lane, &scales_[column * blocks + block], sizeof(float));
        if (format_.has_zeros) std::memcpy(start + width + lane, &zero, sizeof zero);
        write_words(column, block * format_.block, start + format_.header_words() + lane);
      }
    }
  }

  void write_words(int64_t column, int64_t top, uint32_t* to) const {
    const Tensor& codes = source_.codes;
    const auto* bytes = codes.as<const uint8_t>() + column * codes.strides[0];
    const int64_t per_word = format_.codes_per_word();
    const int64_t width = format_.width;
    const int64_t end = std::min(top + format_.block, format_.depth);
    const bool is_nibbles = format_.bits == 4;
    const uint32_t flips = flip_.value_or(0) * (is_nibbles ? 0x11111111 : 0x01010101);
    int64_t row = top;
    if (source_.op.bits == format_.bits && codes.strides[1] == 1) {
      const bool swaps = is_nibbles && source_.op.high_first;
      const uint8_t* from = bytes + top * format_.bits / 8;
      for (; row + per_word <= end; row += per_word, from += sizeof(uint32_t), to += width) {
        uint32_t word = 0;
        std::memcpy(&word, from, sizeof word);
        if (swaps) word = (word & 0x0f0f0f0f) << 4 | (word >> 4 & 0x0f0f0f0f);
        *to = word ^ flips;
      }
    }
    for (; row < end; row += per_word, to += width) {
      uint32_t word = 0;
      for (int64_t i = 0; i < std::min(per_word, end - row); ++i) {
        word |= code_at(bytes, row + i) << (i * format_.bits);
      }
      *to = word ^ flips;
    }
  }

  uint32_t code_at(const uint8_t* bytes, int64_t row) const {
    const int64_t bit = row * source_.op.bits;
    const int64_t shift = source_.op.high_first ? 8 - source_.op.bits - bit % 8 : bit % 8;
    return (bytes[bit / 8 * source_.codes.strides[1]] >> shift) & (source_.levels.size() - 1);
  }

  const QuantisedSource& source_;
  std::vector<float> scales_;
  std::vector<float> zeros_;
  std::optional<uint32_t> flip_;
  CodePanels format_;
};

class QuantisedWeightPacker {
 public:
  explicit QuantisedWeightPacker(ThreadPool& threads) : threads_(threads) {}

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
  std::optional<ir::Packed> packed_form(QuantisedSource source) {
    auto& known = packed_[source.codes.data];
    for (const auto& [earlier, packed] : known) {
      if (earlier == source) return packed;
    }
    const CodePacker packer(source);
    if (!packer.is_possible()) return {};
    ir::Packed packed = packer.pack(threads_);
    release_pages(source.codes);
    release_pages(source.scales);
    return known.emplace_back(std::move(source), std::move(packed)).second;
  }

  ThreadPool& threads_;
  std::map<const std::byte*, std::vector<std::pair<QuantisedSource, ir::Packed>>> packed_;
};

}  // namespace

void pack_quantised_weights(ir::Function& function, ThreadPool& threads) {
  QuantisedWeightPacker packer(threads);
  ir::walk(function, [&](ir::Node& node) {
    if (node.is<ir::MatMul>()) packer.visit(node);
  });
}

}  // namespace ringlet::cpu
