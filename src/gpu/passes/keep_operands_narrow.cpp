// Has attention and quantised products take a 16-bit model's operands as they are, for the matrix
// cores. Their operators widen them on import, though the model did not ask for that.
//
//   %y = matmul cast<f32>(%x), %weights     =>    %y = cast<f32>(matmul %x, cast<f16>(%weights))
//
//   %y = attention cast<f32>(%q), ...       =>    %y = cast<f32>(attention %q, ...)
//
// Attention's formula still computes in f32, between two casts that its kernels leave out.
#include <algorithm>

#include "gpu/passes/gpu_passes.hpp"
#include "ir/builder/expr.hpp"
#include "passes/rewriting.hpp"

namespace ringlet::gpu {

using namespace ir;

namespace {

const Value* behind_views(const Value* value) {
  while (value->producer() != nullptr && value->producer()->traits().has(Traits::view)) {
    value = value->producer()->operand(0);
  }
  return value;
}

// The 16-bit type that an operator has widened the value from, if one has.
std::optional<DType> widened_from(const Value* value) {
  value = behind_views(value);
  const auto is_written = [](const auto& origin) { return origin->op_type.starts_with("Cast"); };
  for (const DType narrow : {DType::f16, DType::bf16}) {
    if (value->dtype() == DType::f32 && cast_source(value, narrow) != nullptr &&
        std::ranges::none_of(value->producer()->origins, is_written)) {
      return narrow;
    }
  }
  return {};
}

// The same views of the value that was widened.
Value* unwidened(Builder& builder, const Value* value, DType narrow) {
  if (Value* source = cast_source(value, narrow)) return source;
  const Node& view = *value->producer();
  return builder.add(view.op, {unwidened(builder, view.operand(0), narrow)});
}

void replace_with_narrow(Builder& builder, Node& node, Op op, Values operands) {
  const Expr narrow(builder, builder.add(std::move(op), std::move(operands)));
  passes::replace_node(node, cast(narrow, DType::f32).value());
}

void narrow_quantised_product(Node& node, const MatMul& op, DType narrow) {
  if (!op.epilogue.empty() || behind_views(node.operand(1))->made_by<Dequantise>() == nullptr)
    return;
  Builder builder = passes::builder_before(node);
  replace_with_narrow(builder, node, op,
                      {unwidened(builder, node.operand(0), narrow),
                       cast({builder, node.operand(1)}, narrow).value()});
}

void narrow_attention(Node& node, Attention op, DType narrow) {
  Values operands = node.operands();
  if (widened_from(operands[1]) != narrow || widened_from(operands[2]) != narrow) return;
  Builder builder = passes::builder_before(node);
  for (Value*& operand : std::span(operands).first(3))
    operand = unwidened(builder, operand, narrow);
  if (op.has_sinks) operands.back() = cast({builder, operands.back()}, narrow).value();

  Formula scores = casting(narrow, DType::f32);
  std::vector<int32_t> reads{static_cast<int32_t>(scores.code.size() - 1)};
  for (size_t i = 3; i < operands.size() - op.row_operand_count(); ++i) {
    reads.push_back(scores.operand(static_cast<int64_t>(i) - 2, operands[i]->dtype()));
  }
  const int32_t wide = op.scores.empty() ? reads[0] : scores.splice(op.scores, reads);
  scores.append({ScalarOp::cast, narrow, {wide}});
  op.scores = std::move(scores);
  replace_with_narrow(builder, node, std::move(op), std::move(operands));
}

}  // namespace

void keep_operands_narrow(ir::Function& function) {
  std::vector<Node*> nodes;
  walk(function, [&](Node& node) {
    if (node.is<MatMul>() || node.is<Attention>()) nodes.push_back(&node);
  });
  for (Node* node : nodes) {
    const std::optional<DType> narrow = widened_from(node->operand(0));
    if (!narrow) continue;
    if (const auto* product = node->as<MatMul>()) {
      narrow_quantised_product(*node, *product, *narrow);
    } else {
      narrow_attention(*node, *node->as<Attention>(), *narrow);
    }
  }
}

}  // namespace ringlet::gpu
