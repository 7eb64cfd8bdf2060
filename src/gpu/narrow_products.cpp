// Has float32 products take 16-bit operands, which tensor cores need. They still accumulate in f32.
//
//   %y = matmul %x, %w, %b epilogue={$0 + $1}
//                         =>
//   %y = matmul cast<f16>(%x), %w16, %b epilogue={cast<f32>($0) + $1}
//
// A convolution's result is rounded too, so that a network of them passes only 16-bit tensors.
// Other results are not, since a transformer's residual sum needs the range and the digits.
#include <unordered_map>

#include "gpu/passes.hpp"
#include "ir/expr.hpp"
#include "reference/reference.hpp"
#include "support/files.hpp"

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
    *epilogue = widening_product(*epilogue, node);
    if (!node.is<MatMul>() && node.result()->dtype() == DType::f32) round_result(node, *epilogue);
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

  // It also widens for itself the other operands that are stored narrow.
  Formula widening_product(const Formula& epilogue, Node& node) const {
    Formula formula = casting(narrow_, DType::f32);
    if (epilogue.empty()) return formula;
    std::vector<int32_t> operands{1};
    for (size_t i = 2; i < node.operands().size(); ++i) {
      const DType dtype = node.operand(i)->dtype();
      Value* source = cast_source(node.operand(i), narrow_);
      if (source != nullptr) node.set_operand(i, source);
      const int32_t read = formula.operand(static_cast<int64_t>(i) - 1, node.operand(i)->dtype());
      operands.push_back(source != nullptr ? formula.append({ScalarOp::cast, dtype, {read}})
                                           : read);
    }
    return formula.ending_at(formula.splice(epilogue, operands));
  }

  // Each user widens the result for itself, so that fusion can give each its cast.
  void round_result(Node& node, Formula& epilogue) const {
    const auto last = static_cast<int32_t>(epilogue.code.size() - 1);
    epilogue = epilogue.ending_at(epilogue.append({ScalarOp::cast, narrow_, {last}}));
    Value* result = node.result();
    result->type.dtype = narrow_;
    for (const auto [user, operand] : std::vector(result->uses().begin(), result->uses().end())) {
      Builder builder(*node.next());
      builder.origins = node.origins;
      const Map widen{casting(narrow_, DType::f32), result->shape()};
      user->set_operand(operand, builder.insert(widen, {result}).result());
    }
  }

  DType narrow_;
  std::unordered_map<const Value*, Value*> weights_;
};

}  // namespace

void narrow_products(ir::Function& function, DType narrow) {
  std::vector<Node*> nodes;
  walk(function, [&](Node& node) { nodes.push_back(&node); });
  Narrower narrower(narrow);
  for (Node* node : nodes) narrower.visit(*node);
}

}  // namespace ringlet::gpu
