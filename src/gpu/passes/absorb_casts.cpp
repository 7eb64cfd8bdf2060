// Lets a softmax or a layer norm read and write 16-bit floats, as its kernel computes in f32
// anyway.
//
//   %wide = map cast<f32>(%x)
//   %s = softmax %wide             =>     %y = softmax %x
//   %y = map cast<f16>(%s)
#include "gpu/passes/gpu_passes.hpp"
#include "ir/builder/expr.hpp"
#include "passes/rewriting.hpp"

namespace ringlet::gpu {

using namespace ir;

namespace {

// The value as a `narrow`, if that loses nothing and takes no kernel.
Value* exactly_narrowed(Builder& builder, Value* value, DType narrow) {
  if (Value* source = cast_source(value, narrow)) return source;
  const Tensor* wide = constant_of(value);
  if (wide == nullptr) return nullptr;
  Tensor rounded = Tensor::of_reals(narrow, wide->shape, wide->reals());
  return rounded.reals() == wide->reals() ? builder.insert(Const{std::move(rounded)}).result()
                                          : nullptr;
}

void absorb_casts_around(Node& node) {
  Node* user = passes::sole_user(node.result());
  if (user == nullptr || !user->is<Map>() || cast_source(user->result(), DType::f32) == nullptr) {
    return;
  }
  const DType narrow = user->result()->dtype();
  if (narrow != DType::f16 && narrow != DType::bf16) return;
  Builder builder = passes::builder_before(node);
  Values operands = node.operands();
  for (Value*& operand : operands) {
    operand = exactly_narrowed(builder, operand, narrow);
    if (operand == nullptr) return;
  }
  Node& direct = builder.insert(node.op, std::move(operands));
  passes::replace_node(*user, direct.result(), &direct);
}

}  // namespace

Value* cast_source(const Value* value, DType from) {
  const Map* map = value->made_by<Map>();
  if (map == nullptr || map->formula != casting(from, value->dtype())) return nullptr;
  Value* source = value->producer()->operand(0);
  return source->shape() == value->shape() ? source : nullptr;
}

Formula casting(DType from, DType to) {
  Formula formula;
  formula.append({ScalarOp::cast, to, {formula.operand(0, from)}});
  return formula;
}

void absorb_casts(ir::Function& function) {
  std::vector<Node*> nodes;
  walk(function, [&](Node& node) {
    if (node.is<Softmax>() || node.is<LayerNorm>()) nodes.push_back(&node);
  });
  for (Node* node : nodes) absorb_casts_around(*node);
}

}  // namespace ringlet::gpu
