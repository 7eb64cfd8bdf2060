// Lets attention read a mask as it is, rather than numbers that a launch of its own makes from it.
//
//   %bias = map select(%mask, 0, -inf)
//   %y = attention %q, %k, %v, %bias  scores $0 + $1    =>    ... %mask  scores $0 + select($1, 0,
//   -inf)
#include <algorithm>
#include <ranges>

#include "gpu/passes/gpu_passes.hpp"
#include "passes/rewriting.hpp"

namespace ringlet::gpu {

using namespace ir;

namespace {

// Each head computes the formula again, so it must cost about what a load does.
bool is_light(const Formula& formula) {
  using enum ScalarOp;
  constexpr size_t longest = 8;
  constexpr std::array light{operand, constant, cast, select, bit_not, add, sub, mul, equal, less};
  return formula.code.size() <= longest &&
         std::ranges::all_of(formula.code, [&](const Instruction& instruction) {
           return std::ranges::count(light, instruction.op) > 0;
         });
}

void absorb_mask(Node& node, Attention& op, size_t index) {
  std::vector<const Node*> views;
  const Value* bias = node.operand(index);
  for (;; bias = views.emplace_back(bias->producer())->operand(0)) {
    if (bias->producer() == nullptr || bias->uses().size() != 1 ||
        &bias->region() != &node.parent()) {
      return;
    }
    if (!bias->producer()->traits().has(Traits::view)) break;
  }
  const Map* map = bias->made_by<Map>();
  if (map == nullptr || bias->producer()->operands().size() != 1 || !is_light(map->formula)) return;
  Value* mask = bias->producer()->operand(0);
  if ((mask->dtype() != DType::boolean && mask->dtype() != DType::i64) ||
      (!views.empty() && mask->shape() != bias->shape())) {
    return;
  }
  Builder builder(node);
  for (const Node* view : std::views::reverse(views)) {
    mask = builder.insert(view->op, {mask}).result();
  }
  Values operands = node.operands();
  operands[index] = mask;

  Formula scores;
  std::vector<int32_t> reads(operands.size());
  for (const Instruction& read : op.scores.code) {
    if (read.op != ScalarOp::operand) continue;
    const bool is_bias = read.integer + 2 == static_cast<int64_t>(index);
    int32_t& own = reads[read.integer] =
        scores.operand(read.integer, is_bias ? mask->dtype() : read.dtype);
    if (is_bias) own = scores.splice(map->formula, std::array{own});
  }
  op.scores = scores.ending_at(scores.splice(op.scores, reads));
  passes::inherit_origins(node, *bias->producer());
  passes::replace_operands(node, std::move(operands));
}

}  // namespace

void absorb_masks(ir::Function& function) {
  walk(function, [](Node& node) {
    auto* op = node.as<Attention>();
    for (size_t i = 3; op != nullptr && i + op->row_operand_count() < node.operands().size(); ++i) {
      absorb_mask(node, *op, i);
    }
  });
}

}  // namespace ringlet::gpu
