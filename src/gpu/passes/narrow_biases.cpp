// Gives a 16-bit product's constants its own type where that loses nothing, since a vendor's
// library takes a bias only in the type of the result.
//
//   %b = const f32[64]                         %b = const f16[64]
//   %y = conv %x, %w, %b  ... + $1 ...   =>    %y = conv %x, %w, %b  ... + cast<f32>($1) ...
#include "gpu/passes/gpu_passes.hpp"
#include "passes/rewriting.hpp"

namespace ringlet::gpu {

using namespace ir;

namespace {

void narrow_constants(Node& product, Formula& epilogue, DType narrow) {
  Builder builder = passes::builder_before(product);
  Values operands = product.operands();
  Formula formula;
  std::vector<int32_t> reads{formula.operand(0, sum_dtype(narrow))};
  for (size_t i = 2; i < operands.size(); ++i) {
    const Tensor* wide = constant_of(operands[i]);
    const DType dtype = operands[i]->dtype();
    if (wide != nullptr && dtype == DType::f32 && wide->rank() > 0 &&
        wide->size() == wide->shape.back()) {
      Tensor rounded = Tensor::of_reals(narrow, wide->shape, wide->reals());
      if (rounded.reals() == wide->reals()) {
        operands[i] = builder.insert(Const{std::move(rounded)}).result();
      }
    }
    const int32_t read = formula.operand(static_cast<int64_t>(i) - 1, operands[i]->dtype());
    reads.push_back(
        operands[i]->dtype() == dtype ? read : formula.append({ScalarOp::cast, dtype, {read}}));
  }
  if (operands == product.operands()) return;
  epilogue = formula.ending_at(formula.splice(epilogue, reads));
  passes::replace_operands(product, std::move(operands));
}

}  // namespace

void narrow_biases(ir::Function& function) {
  walk(function, [](Node& node) {
    if (!node.is<MatMul>() && !node.is<Conv>()) return;
    const DType dtype = node.result()->dtype();
    if ((dtype == DType::f16 || dtype == DType::bf16) && node.operand(0)->dtype() == dtype) {
      narrow_constants(node, *epilogue_of(node.op), dtype);
    }
  });
}

}  // namespace ringlet::gpu
