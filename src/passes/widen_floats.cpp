// Has a float16 or bfloat16 model compute in f32, from each product or reduction onwards.
//
//   %p = matmul %x, %w  : f16               %p = matmul cast<f32>(%x), cast<f32>(%w)
//   %a = map add(%p, %b)            =>      %a = map add(%p, cast<f32>(%b))
//   %y = softmax %a                         %y = map cast<f16>(softmax %a)
//
// A value is rounded only for a user that needs it narrow: an output, a body, a comparison, a
// cache. Weights stay narrow behind their casts, and so does a table that is gathered from.
// Arithmetic on the model's own inputs keeps every rounding, since its results are defined to the
// last bit.
#include <algorithm>
#include <unordered_map>

#include "ir/expr.hpp"
#include "passes/passes.hpp"
#include "passes/rewriting.hpp"

namespace ringlet::passes {

using namespace ir;

namespace {

bool is_half(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }

bool accumulates(const Node& node) {
  return node.is<MatMul>() || node.is<Conv>() || node.is<ConvTranspose>() || node.is<Pool>() ||
         node.is<Reduce>() || node.is<Cumulative>() || node.is<Softmax>() || node.is<LayerNorm>() ||
         node.is<Resample>();
}

bool only_moves(const Node& node) {
  return node.traits().has(Traits::view) || node.is<Concat>() || node.is<Pad>() ||
         node.is<Gather>();
}

// Whether a last-place change in an argument can be a large change in the result.
bool is_abrupt(const Instruction& instruction) {
  using enum ScalarOp;
  constexpr std::array abrupt{sign, floor, ceil,  round, cast,      bitcast,
                              rem,  mod,   equal, less,  less_equal};
  return std::ranges::count(abrupt, instruction.op) > 0;
}

bool is_plain_cast(const Node& node) {
  const Map* map = node.as<Map>();
  return map != nullptr && map->formula.code.size() == 2 && node.operands().size() == 1 &&
         map->formula.code[1].op == ScalarOp::cast && map->shape == node.operand(0)->shape();
}

// It erases no node, so that no address in its tables is ever reused.
class Widener {
 public:
  bool has_changed() const { return !unrounded_.empty(); }

  void visit(Node& node) {
    if (node.result_count() != 1 || !node.regions().empty() || !node.result()->type.is_plain()) {
      return;
    }
    if (is_plain_cast(node)) {
      skip_rounding(node);
    } else if (!is_half(node.result()->dtype())) {
      pass_on_excess(node);
    } else if (should_widen(node)) {
      widen(node);
    }
  }

 private:
  bool should_widen(Node& node) const {
    const auto has_unrounded = [this](const Value* value) { return unrounded_.contains(value); };
    if (std::ranges::none_of(node.operands(), has_unrounded) && !accumulates(node)) return false;
    if (const Map* map = node.as<Map>()) return std::ranges::none_of(map->formula.code, is_abrupt);
    if (only_moves(node)) {
      return std::ranges::all_of(node.operands(), [&](const Value* value) {
        return has_unrounded(value) || !is_half(value->dtype()) || constant_of(value) != nullptr;
      });
    }
    const Formula* epilogue = epilogue_of(node.op);
    return accumulates(node) && (epilogue == nullptr || epilogue->empty());
  }

  Value* wide_operand(Builder& builder, Value* value) const {
    if (const auto found = unrounded_.find(value); found != unrounded_.end()) return found->second;
    return is_half(value->dtype()) ? cast({builder, value}, DType::f32).value() : value;
  }

  void widen(Node& node) {
    Builder builder = builder_before(node);
    Values operands = node.operands();
    for (Value*& operand : operands) operand = wide_operand(builder, operand);
    Op op = node.op;
    if (auto* map = std::get_if<Map>(&op)) {
      for (Instruction& instruction : map->formula.code) {
        if (is_half(instruction.dtype)) instruction.dtype = DType::f32;
      }
    }
    Value* wide = builder.add(std::move(op), std::move(operands));
    Value* narrow = cast({builder, wide}, node.result()->dtype()).value();
    node.result()->replace_uses_with(narrow);
    unrounded_.emplace(narrow, wide);
    stands_for_.emplace(wide, narrow->dtype());
  }

  // Many operators widen their input and round their result by themselves.
  void skip_rounding(Node& node) {
    Value* from = node.operand(0);
    Value* to = node.result();
    const auto unrounded = unrounded_.find(from);
    if (unrounded != unrounded_.end() && to->dtype() == DType::f32) {
      to->replace_uses_with(unrounded->second);
    }
    const auto narrow = stands_for_.find(from);
    if (narrow != stands_for_.end() && narrow->second == to->dtype()) unrounded_.emplace(to, from);
  }

  void pass_on_excess(const Node& node) {
    if (node.result()->dtype() != DType::f32) return;
    for (const Value* operand : node.operands()) {
      const auto narrow = stands_for_.find(operand);
      if (narrow != stands_for_.end()) stands_for_.emplace(node.result(), DType{narrow->second});
    }
  }

  std::unordered_map<const Value*, Value*> unrounded_;  // For a narrow value, what it rounds.
  // For an f32 value that has skipped a rounding already, the type that it stands for.
  std::unordered_map<const Value*, DType> stands_for_;
};

}  // namespace

void widen_floats(Function& function) {
  Widener widener;
  walk(function, [&](Node& node) { widener.visit(node); });
  if (widener.has_changed()) remove_dead_code(function);
}

}  // namespace ringlet::passes
