// Turns each spelling of a quantised constant matrix into a `dequantise` of constants, which is all
// that a target then has to match.
//
//   %w = map (cast<f32>(%v) - 3) * %scales           %w = dequantise %v, %scales, 3, [0, ..., 255]
//   %y = matmul %x, %w                        =>     %y = matmul %x, transpose(%w)
//
// If the target cannot gather rows of such a table, it gathers their codes and converts just those.
#include <map>

#include "ir/builder/expr.hpp"
#include "passes/passes.hpp"
#include "passes/quantise/spellings.hpp"
#include "passes/rewriting.hpp"

namespace ringlet::passes {

using namespace ir;

namespace {

class Respeller {
 public:
  explicit Respeller(const std::function<bool(const Node&)>& is_claimed)
      : is_claimed_(is_claimed) {}

  void visit(Node& node) {
    if (node.is<MatMul>()) respell(node, 1, 0);
    // A table's blocks may run along either axis.
    if (!node.is<Gather>() || node.operand(0)->dtype() != DType::f32) return;
    if (!respell(node, 0, 1) && !respell(node, 0, 0)) gather_codes(node);
  }

 private:
  // The uses of a matrix and of its transpose share one reading, and so can share one packed copy.
  const std::optional<ConstantWeights>& weights_of(const Value* matrix, int depth_axis) {
    if (const auto* transpose = matrix->made_by<Transpose>(); transpose && matrix->rank() == 2) {
      return weights_of(matrix->producer()->operand(0), transpose->permutation[depth_axis] == 1);
    }
    const auto [found, is_new] = readings_.try_emplace({matrix, depth_axis});
    if (is_new) found->second = read_quantised(matrix, depth_axis);
    return found->second;
  }

  static Exprs operands_of(Builder& builder, const ConstantWeights& weights) {
    Exprs operands;
    for (const Tensor& tensor : {weights.values, weights.scales, weights.zero_points,
                                 Tensor::of({std::ssize(weights.codebook)}, weights.codebook)}) {
      operands.emplace_back(builder, builder.insert(Const{tensor}).result());
    }
    return operands;
  }

  bool respell(Node& user, size_t operand, int depth_axis) {
    Value* spelt = user.operand(operand);
    const std::optional<ConstantWeights>& weights = weights_of(spelt, depth_axis);
    if (!weights) return false;
    Builder builder(user);
    Value* matrix = builder.insert(weights->op, values_of(operands_of(builder, *weights))).result();
    if (depth_axis == 0) matrix = builder.insert(Transpose{{1, 0}}, {matrix}).result();
    matrix = cast({builder, matrix}, spelt->dtype()).value();  // If the product is of 16 bits.
    user.set_operand(operand, matrix);
    if (is_claimed_(user)) return true;
    user.set_operand(operand, spelt);
    erase_unused({matrix});
    return false;
  }

  void gather_codes(Node& node) {
    const std::optional<ConstantWeights>& weights = weights_of(node.operand(0), 1);
    if (!weights || node.as<Gather>()->axis != 0 || node.operands().size() != 2) return;
    Builder builder(node);
    const Expr indices(builder, node.operand(1));
    const Expr picks = reshape(indices, {indices.size()});
    Exprs operands = operands_of(builder, *weights);
    for (Expr& table : std::span(operands).first(3)) table = gather(table, 0, {picks});
    const Expr rows = make(weights->op, operands);
    node.result()->replace_uses_with(reshape(rows, node.result()->shape()).value());
  }

  const std::function<bool(const Node&)>& is_claimed_;
  // No spelling is erased while this lives, so no address in it is reused.
  std::map<std::pair<const Value*, int>, std::optional<ConstantWeights>> readings_;
};

}  // namespace

void recognise_dequantise(Function& function, const std::function<bool(const Node&)>& is_claimed) {
  Respeller respeller(is_claimed);
  walk(function, [&](Node& node) { respeller.visit(node); });
  remove_dead_code(function);
}

}  // namespace ringlet::passes
