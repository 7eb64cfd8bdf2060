// Has a 16-bit model compute in f32, except that its products stay narrow for the matrix cores.
//
//   %p = matmul %x, %w  : f16               %p = matmul %x, %w  : f16
//   %s = map mul(%p, %p)            =>      %s = map mul(cast<f32>(%p), cast<f32>(%p))
//   %y = map sqrt(%s)                       %y = map cast<f16>(sqrt(%s))
#include "gpu/passes/gpu_passes.hpp"
#include "passes/passes.hpp"

namespace ringlet::gpu {

using namespace ir;

// widen_floats leaves alone a product that has an epilogue, so each has one for that long.
void widen_between_products(ir::Function& function) {
  const auto swap_epilogues = [&](bool is_before) {
    walk(function, [&](Node& node) {
      Formula* epilogue = epilogue_of(node.op);
      if (epilogue == nullptr) return;
      const DType dtype = node.operand(0)->dtype();
      if (sum_dtype(dtype) == product_dtype(dtype)) return;
      const Formula rounding = casting(sum_dtype(dtype), dtype);
      if (is_before && epilogue->empty()) *epilogue = rounding;
      if (!is_before && *epilogue == rounding) *epilogue = {};
    });
  };
  swap_epilogues(true);
  passes::widen_floats(function);
  swap_epilogues(false);
}

}  // namespace ringlet::gpu
