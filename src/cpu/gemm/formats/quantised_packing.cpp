#include "cpu/gemm/formats/quantised_packing.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <functional>

#include "cpu/parallel.hpp"
#include "reference/wide.hpp"
#include "support/files/files.hpp"

namespace ringlet::cpu {
namespace {

int64_t stored_bits(const ConstantWeights& weights) {
  return std::ssize(weights.codebook) > QuantisedPanels::codebook_size ? 8 : 4;
}

Tensor dense_floats(const Tensor& tensor) {
  return tensor.dtype == DType::f32 ? tensor.dense() : reference::converted(tensor, DType::f32);
}

// A linear value stands for itself, and what that leaves out goes into the zero point.
// Gives just one, if they are all the same.
std::vector<float> distinct_zero_points(const ConstantWeights& weights) {
  Tensor given = weights.zero_points;
  const auto repeats = [&](int axis) { return given.shape[axis] == 1 || given.strides[axis] == 0; };
  if (repeats(0) && repeats(1)) given.shape = {1, 1};
  std::vector<float> all = passes::floats_of(given);
  if (std::ranges::adjacent_find(all, std::not_equal_to()) == all.end()) all.resize(1);
  if (const std::optional<uint32_t> flip = weights.linearising_flip()) {
    for (float& zero_point : all) zero_point -= weights.codebook[*flip];
  }
  return all;
}

// Such a zero point can be taken off in integers.
bool is_byte_sized(float number) { return std::abs(number) <= 255 && std::rint(number) == number; }

bool narrows_exactly(std::span<const float> numbers, DType half) {
  constexpr size_t chunk = 256;  // A multiple of every vector's length.
  alignas(line_bytes) std::array<float, chunk> wide{};
  alignas(line_bytes) std::array<std::byte, chunk * narrow_bytes> narrow;
  for (size_t first = 0; first < numbers.size(); first += chunk) {
    std::ranges::copy(numbers.subspan(first, std::min(chunk, numbers.size() - first)), wide.data());
    if (!microkernels().narrow(wide.data(), chunk, half, narrow.data())) return false;
  }
  return true;
}

class QuantisedPacker {
 public:
  QuantisedPacker(const ConstantWeights& source, int64_t width, int64_t block)
      : source_(source),
        dense_scales_(dense_floats(source.scales)),
        scales_(dense_scales_.as<float>(), dense_scales_.size()),
        zero_points_(distinct_zero_points(source)) {
    const int64_t bits = stored_bits(source);
    const std::optional<uint32_t> flip = source.linearising_flip();
    const bool shares_zero = zero_points_.size() == 1 && (!flip || is_byte_sized(zero_points_[0]));
    layout_ = {{.width = width,
                .rows = source.op.columns,
                .columns = source.values.shape[0],
                .storage = DType::u32,
                .header = QuantisedPanels::codebook_size,
                .bits = bits,
                .block = block,
                .scale_type = narrowest_scale_type(),
                .has_zero_points = !shares_zero,
                .shared_zero_point = shares_zero && flip ? std::lrint(zero_points_[0]) : 0,
                .is_linear = flip.has_value(),
                .flips = flip.value_or(0) * (bits == 4 ? 0x11111111 : 0x01010101)}};
    layout_.panel_step = round_up(layout_.blocks() * layout_.block_words(), width);
  }

  PackedWeights pack(ThreadPool& threads) const {
    const int64_t width = layout_.width;
    const Tensor data = Tensor::empty(DType::u32, {layout_.header + layout_.matrix_step()});
    write_codebook(data.as<float>());
    for_ranges(threads, layout_.count(), width * layout_.rows, [&](int64_t begin, int64_t end) {
      for (int64_t panel = begin; panel < end; ++panel) write_panel(panel, data.as<uint32_t>());
      release_columns(begin * width, end * width);
    });
    release_pages(source_.scales);
    const bool holds_bytes = source_.op.bits == layout_.bits && !swaps_nibbles() &&
                             source_.values.shape[1] * 8 == layout_.rows * layout_.bits;
    return {layout_, data, holds_bytes};
  }

 private:
  // Scales that were worked out from 16-bit weights often have no more digits than those.
  DType narrowest_scale_type() const {
    for (const DType half : {DType::bf16, DType::f16}) {
      if (narrows_exactly(scales_, half) && narrows_exactly(zero_points_, half)) return half;
    }
    return DType::f32;
  }

  // Keeps a large source and its panels from being in memory together.
  void release_columns(int64_t begin, int64_t end) const {
    constexpr int64_t max_resident_bytes = 8 << 20;
    const Tensor& values = source_.values;
    if (values.size() <= max_resident_bytes || values.strides[1] != 1) return;
    const Dims shape{std::min(end, values.shape[0]) - begin, values.shape[1]};
    release_pages(values.sliced(Dims{begin, 0}, Dims{1, 1}, shape));
  }

  void write_codebook(float* to) const {
    const float zero_point = layout_.has_zero_points ? 0 : zero_points_[0];
    for (size_t value = 0; value < QuantisedPanels::codebook_size; ++value) {
      const float entry = source_.codebook[value % source_.codebook.size()];
      to[value] = (layout_.is_linear ? static_cast<float>(value) : entry) - zero_point;
    }
  }

  bool swaps_nibbles() const { return layout_.bits == 4 && source_.op.high_first; }

  void write_panel(int64_t panel, uint32_t* data) const {
    const int64_t left = panel * layout_.width;
    const Interval columns{left, std::min(left + layout_.width, layout_.columns)};
    uint32_t* start = data + layout_.column_start(left);
    std::fill_n(start, layout_.panel_step, 0);
    for (int64_t block = 0; block < layout_.blocks(); ++block) {
      uint32_t* header = start + block * layout_.block_words();
      write_header_row(scales_, columns, block, header);
      if (!layout_.has_zero_points) continue;
      write_header_row(zero_points_, columns, block, header + layout_.scale_words());
    }
    for (int64_t lane = 0; lane < columns.size(); ++lane) write_words(left + lane, start + lane);
  }

  // `numbers` has one for each of the source's blocks, or one for them all.
  void write_header_row(std::span<const float> numbers, Interval columns, int64_t block,
                        uint32_t* to) const {
    const int64_t step = numbers.size() > 1 ? source_.scales.shape[1] : 0;
    const int64_t first = numbers.size() > 1 ? block * layout_.block / source_.op.block : 0;
    alignas(line_bytes) std::array<float, widest_panel> row{};
    for (int64_t lane = 0; lane < columns.size(); ++lane) {
      row[lane] = numbers[first + (columns.begin + lane) * step];
    }
    if (layout_.scale_type == DType::f32) {
      std::memcpy(to, row.data(), layout_.width * float_bytes);
    } else {
      microkernels().narrow(row.data(), layout_.width, layout_.scale_type,
                            reinterpret_cast<std::byte*>(to));
    }
  }

  void write_words(int64_t column, uint32_t* to) const {
    const Tensor& values = source_.values;
    const QuantisedPanels layout = layout_;  // A copy, which the stores cannot alias.
    const auto* bytes = values.as<const uint8_t>() + column * values.strides[0];
    const int64_t per_word = layout.values_per_word();
    const int64_t words = divide_up(layout.rows, per_word);
    const bool is_plain = source_.op.bits == layout.bits && values.strides[1] == 1;
    const int64_t plain_words = is_plain ? layout.rows / per_word : 0;
    const int64_t run = layout.block / per_word;
    const bool swaps = swaps_nibbles();
    for (int64_t index = 0; index < words;) {
      to += layout.header_words();
      for (const int64_t end = std::min(index + run, words); index < end; ++index) {
        uint32_t word = 0;
        if (index < plain_words) {
          std::memcpy(&word, bytes + index * sizeof word, sizeof word);
          if (swaps) word = (word & 0x0f0f0f0f) << 4 | (word >> 4 & 0x0f0f0f0f);
        } else {
          word = source_.word_at(column, index * per_word, layout.bits);
        }
        *to = word ^ layout.flips;
        to += layout.width;
      }
    }
  }

  const ConstantWeights& source_;
  Tensor dense_scales_;
  std::span<const float> scales_;
  std::vector<float> zero_points_;
  QuantisedPanels layout_;
};

}  // namespace

std::optional<ConstantWeights> match_quantised(const ir::Node& node, DType /*precision*/) {
  if (!node.is<ir::MatMul>()) return {};
  std::optional<ConstantWeights> weights = passes::quantised_weights(node.operand(1));
  if (!weights || longest_block(weights->op) % QuantisedPanels::max_values_per_word != 0) return {};
  return stored_bits(*weights) == 4 || weights->linearising_flip() ? weights : std::nullopt;
}

int64_t longest_block(const ir::Dequantise& op) {
  return op.block < op.columns ? op.block
                               : round_up(op.columns, QuantisedPanels::max_values_per_word);
}

PackedWeights pack_quantised_panels(const ConstantWeights& weights, int64_t width, int64_t block,
                                    ThreadPool& threads) {
  return QuantisedPacker(weights, width, block).pack(threads);
}

void gather_quantised(const Panels& panels, const std::byte* packed, int64_t row, DType /*dtype*/,
                      std::byte* to) {
  const QuantisedPanels layout{panels};
  const int64_t bytes = layout.rows * layout.bits / 8;
  const int64_t block_bytes = layout.block * layout.bits / 8;
  const uint32_t* from = reinterpret_cast<const uint32_t*>(packed) + layout.column_start(row);
  for (int64_t done = 0; done < bytes;) {
    from += layout.header_words();
    for (const int64_t end = std::min(done + block_bytes, bytes); done < end; done += 4) {
      const uint32_t word = *from ^ layout.flips;
      std::memcpy(to + done, &word, std::min<int64_t>(end - done, sizeof word));
      from += layout.width;
    }
  }
}

}  // namespace ringlet::cpu
