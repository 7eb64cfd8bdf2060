#include "gpu/kernels/matrix/cores.hpp"

#include <algorithm>

#include "gpu/kernels/codegen/types.hpp"

namespace ringlet::gpu::kernels {

bool has_chunks(int64_t extent, int64_t stride, DimsView other_strides) {
  const auto is_whole = [](int64_t elements) { return elements % 8 == 0; };
  return stride == 1 && is_whole(extent) && std::ranges::all_of(other_strides, is_whole);
}

std::optional<DType> factor_type(const Hardware& hardware, DType dtype) {
  const DType factor = dtype == DType::f32 ? hardware.narrow : dtype;
  if (!hardware.has_matrix_cores || (factor != DType::f16 && factor != DType::bf16)) return {};
  return factor;
}

Printer& add_matrix_cores(Printer& printer, const Hardware& hardware, DType factor) {
  printer.define("IS_BF16", factor == DType::bf16).define("as_factor(x)", encoded(factor, "x"));
  if (hardware.dialect == Dialect::hip) {
    // That is two waves on each SIMD, which keeps the sums out of CDNA's second register file.
    printer.define("RESIDENT_GROUPS", 2).define("HOLD(number)", "in_own_registers(number)");
  }
  return printer.add(embedded::instructions).add(embedded::tiles);
}

}  // namespace ringlet::gpu::kernels
