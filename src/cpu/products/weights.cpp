#include "cpu/products/weights.hpp"

#include "support/error.hpp"

namespace ringlet::cpu {
namespace {

DimsView inner(DimsView dims) { return dims.subspan(1, dims.size() - 2); }

Dims multiples(int64_t count, int64_t step) { return offsets_of({&count, 1}, {&step, 1}); }

Matrices matmul_matrices(DimsView shape, DimsView strides) {
  const size_t batch = shape.size() - 2;
  return {.offsets = offsets_of(shape.first(batch), strides.first(batch)),
          .depth = shape[batch],
          .columns = shape.back(),
          .row_step = strides[batch],
          .column_step = strides.back()};
}

Matrices conv_matrices(const ir::Conv& conv, DimsView shape, DimsView strides) {
  const int64_t groups = is_depthwise(conv, shape) ? 1 : conv.groups;
  const int64_t columns = shape.front() / groups;
  return {.offsets = multiples(groups, columns * strides.front()),
          .tap_offsets = offsets_of(inner(shape), inner(strides)),
          .depth = shape.back(),
          .columns = columns,
          .row_step = strides.back(),
          .column_step = strides.front()};
}

Matrices transposed_matrices(const ir::ConvTranspose& conv, DimsView shape, DimsView strides) {
  const ir::Window& window = conv.window;
  const Dims offsets = offsets_of(inner(shape), inner(strides));
  // Sorting by phase keeps the taps of each phase in row-major order.
  std::vector<std::pair<Dims, size_t>> phases;
  for (size_t tap = 0; tap < offsets.size(); ++tap) {
    Dims remainders(window.strides.size());
    auto rest = static_cast<int64_t>(tap);
    for (size_t axis = remainders.size(); axis-- > 0; rest /= shape[axis + 1]) {
      remainders[axis] = rest % shape[axis + 1] * window.dilations[axis] % window.strides[axis];
    }
    phases.emplace_back(std::move(remainders), tap);
  }
  std::ranges::sort(phases);
  Dims tap_offsets;
  for (const auto& [remainders, tap] : phases) tap_offsets.push_back(offsets[tap]);

  const int64_t depth = shape.front() / conv.groups;
  return {.offsets = multiples(conv.groups, depth * strides.front()),
          .tap_offsets = std::move(tap_offsets),
          .depth = depth,
          .columns = shape.back(),
          .row_step = strides.front(),
          .column_step = strides.back()};
}

}  // namespace

std::optional<DType> packed_storage(const ir::Node& node) {
  const auto* packed = node.operand(1)->made_by<ir::Packed>();
  if (packed == nullptr) return std::nullopt;
  if (packed->parameters != Dims{microkernels().panel_width}) {
    fail(ErrorKind::internal, "weights were packed for another instruction set");
  }
  return packed->data.dtype;
}

bool is_depthwise(const ir::Conv& conv, DimsView weights) {
  return weights.back() == 1 && weights.front() == conv.groups && element_count(weights) > 0 &&
         Panels::of(0, conv.groups).width > 1;
}

// Small weights stay in the cache, where narrowing saves no time. A depthwise kernel reads only
// f32.
bool may_be_narrow(const ir::Node& node, const Tensor& weights) {
  constexpr int64_t least_narrowed_elements = 1 << 16;
  const auto* conv = node.as<ir::Conv>();
  return weights.size() >= least_narrowed_elements &&
         (conv == nullptr || !is_depthwise(*conv, weights.shape));
}

Dims taps_of_phase(int64_t taps, int64_t stride, int64_t dilation, int64_t remainder) {
  Dims found;
  for (int64_t tap = 0; tap < taps; ++tap) {
    if (tap * dilation % stride == remainder) found.push_back(tap);
  }
  return found;
}

Matrices matrices_of(const ir::Op& op, DimsView shape, DimsView strides) {
  if (const auto* conv = std::get_if<ir::Conv>(&op)) return conv_matrices(*conv, shape, strides);
  if (const auto* conv = std::get_if<ir::ConvTranspose>(&op)) {
    return transposed_matrices(*conv, shape, strides);
  }
  return matmul_matrices(shape, strides);
}

}  // namespace ringlet::cpu
