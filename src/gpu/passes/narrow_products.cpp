// Has float32 products take 16-bit operands, which matrix cores need. Their sums, their epilogues
// and their results stay float32.
//
//   %y = matmul %x, %w                 =>     %y = matmul cast<f16>(%x), %w16  epilogue={$0}
#include <unordered_map>

#include "gpu/passes/gpu_passes.hpp"
#include "ir/builder/expr.hpp"
#include "reference/reference.hpp"
#include "support/files/files.hpp"

namespace ringlet::gpu {

using namespace ir;

namespace {

class Narrower {
 public:
  explicit Narrower(DType narrow) : narrow_(narrow) {}

  void visit(Node& node) {
    Formula* epilogue = epilogue_of(node.op);
    const auto is_plain_f32 = [](const Value* value) {
      return value->dtype() == DType::f32 && value->made_by<Packed>() == nullptr;
    };
    if (epilogue == nullptr || !is_plain_f32(node.operand(0)) || !is_plain_f32(node.operand(1))) {
      return;
    }
    Builder builder(node);
    for (const size_t i : {0, 1}) node.set_operand(i, narrowed(builder, node.operand(i)));
    if (epilogue->empty()) epilogue->operand(0, DType::f32);
  }

 private:
  Value* narrowed(Builder& builder, Value* value) {
    if (Value* source = cast_source(value, narrow_)) return source;
    const Tensor* weights = constant_of(value);
    if (weights == nullptr) return cast({builder, value}, narrow_).value();
    Value*& known = weights_[value];
    if (known == nullptr) {
      const Map op{casting(DType::f32, narrow_), value->shape()};
      Tensor rounded = reference::compute(op, std::span(weights, 1))[0];
      release_pages(*weights);
      known = Builder(*value->producer()).insert(Const{std::move(rounded)}).result();
    }
    return known;
  }

  DType narrow_;
  std::unordered_map<const Value*, Value*> weights_;
};

}  // namespace

void narrow_products(ir::Function& function, DType narrow, bool spares_convolutions) {
  std::vector<Node*> nodes;
  walk(function, [&](Node& node) {
    if (!spares_convolutions || !node.is<Conv>()) nodes.push_back(&node);
  });
  Narrower narrower(narrow);
  for (Node* node : nodes) narrower.visit(*node);
}

}  // namespace ringlet::gpu
