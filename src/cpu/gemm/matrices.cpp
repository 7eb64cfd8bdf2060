#include "cpu/gemm/matrices.hpp"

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

Matrices conv_matrices(const ir::Conv& conv, DType dtype, DimsView shape, DimsView strides) {
  if (is_integer(dtype) && conv.groups > 1 && shape.front() == conv.groups && shape.back() == 1 &&
      element_count(shape) > 0) {
    return {.tap_offsets = offsets_of(inner(shape), inner(strides)),
            .depth = 1,
            .columns = conv.groups,
            .column_step = strides.front(),
            .is_depthwise = true};
  }
  const int64_t groups = is_float(dtype) && has_groups_in_vectors(conv, shape) ? 1 : conv.groups;
  const int64_t columns = shape.front() / groups;
  return {.offsets = multiples(groups, columns * strides.front()),
          .tap_offsets = offsets_of(inner(shape), inner(strides)),
          .depth = shape.back(),
          .columns = columns,
          .row_step = strides.back(),
          .column_step = strides.front()};
}

Matrices transposed_matrices(const ir::ConvTranspose& conv, DType dtype, DimsView shape,
                             DimsView strides) {
  const ir::Window& window = conv.window;
  const Dims offsets = offsets_of(inner(shape), inner(strides));
  // Sorting by phase keeps the taps of each phase in falling row-major order.
  std::vector<std::pair<Dims, int64_t>> phases;
  for (size_t tap = 0; tap < offsets.size(); ++tap) {
    Dims remainders(window.strides.size());
    auto rest = static_cast<int64_t>(tap);
    for (size_t axis = remainders.size(); axis-- > 0; rest /= shape[axis + 1]) {
      remainders[axis] = rest % shape[axis + 1] * window.dilations[axis] % window.strides[axis];
    }
    phases.emplace_back(std::move(remainders), -static_cast<int64_t>(tap));
  }
  std::ranges::sort(phases);
  Dims tap_offsets;
  for (const auto& [remainders, tap] : phases) tap_offsets.push_back(offsets[-tap]);

  if (is_float(dtype) && has_groups_in_vectors(conv, shape)) {
    return {.tap_offsets = std::move(tap_offsets),
            .depth = 1,
            .columns = conv.groups,
            .column_step = strides.front()};
  }
  const int64_t depth = shape.front() / conv.groups;
  return {.offsets = multiples(conv.groups, depth * strides.front()),
          .tap_offsets = std::move(tap_offsets),
          .depth = depth,
          .columns = shape.back(),
          .row_step = strides.front(),
          .column_step = strides.back()};
}

}  // namespace

int64_t groups_of(const ir::Op& op) {
  if (const auto* conv = std::get_if<ir::Conv>(&op)) return conv->groups;
  const auto* transposed = std::get_if<ir::ConvTranspose>(&op);
  return transposed != nullptr ? transposed->groups : 1;
}

const ir::Window& window_of(const ir::Op& op) {
  if (const auto* conv = std::get_if<ir::Conv>(&op)) return conv->window;
  const auto* pool = std::get_if<ir::Pool>(&op);
  return pool != nullptr ? pool->window : std::get<ir::ConvTranspose>(op).window;
}

bool has_groups_in_vectors(const ir::Op& op, DimsView weights) {
  const int64_t groups = groups_of(op);
  if (groups == 1 || element_count(weights) == 0) return false;
  const int64_t outputs = weights.front() / groups;
  const bool fits = std::holds_alternative<ir::Conv>(op)
                        ? microkernels().lanes % outputs == 0 && weights.back() <= outputs
                        : outputs == 1 && weights.back() == 1;
  return fits && Panels::of(element_count(weights.subspan(1)), weights.front()).width > 1;
}

Dims taps_of_phase(int64_t taps, int64_t stride, int64_t dilation, int64_t remainder) {
  Dims found;
  for (int64_t tap = taps; tap-- > 0;) {
    if (tap * dilation % stride == remainder) found.push_back(tap);
  }
  return found;
}

Matrices matrices_of(const ir::Op& op, DType dtype, DimsView shape, DimsView strides) {
  const auto* conv = std::get_if<ir::Conv>(&op);
  const auto* transposed = std::get_if<ir::ConvTranspose>(&op);
  Matrices matrices = conv != nullptr ? conv_matrices(*conv, dtype, shape, strides)
                      : transposed != nullptr
                          ? transposed_matrices(*transposed, dtype, shape, strides)
                          : matmul_matrices(shape, strides);
  matrices.dtype = dtype;
  return matrices;
}

Matrices matrices_of(const ir::Op& op, const Tensor& weights) {
  Matrices matrices = matrices_of(op, weights.dtype, weights.shape, weights.strides);
  matrices.data = weights.data;
  matrices.owner = weights.owner;
  return matrices;
}

}  // namespace ringlet::cpu
