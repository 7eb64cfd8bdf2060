// Has a float16 or bfloat16 model compute in f32, and round only the values whose type shows.
//
//   %p = matmul %x, %w  : f16               %p = matmul cast<f32>(%x), cast<f32>(%w)
//   %a = map add(%p, %b)            =>      %a = map add(%p, cast<f32>(%b))
//   %y = softmax %a                         %y = map cast<f16>(softmax %a)
//
// All users of a value see one number. If one of them needs it narrow, as an output, a body or a
// comparison does, it is rounded for all, and so is whatever it was picked from: the largest of
// some scores is still one of those scores. Weights stay narrow behind their casts.
#include <algorithm>
#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include "ir/builder/expr.hpp"
#include "passes/passes.hpp"
#include "passes/rewriting.hpp"

namespace ringlet::passes {

using namespace ir;

namespace {

// Beyond this, a constant in f32 could be too large to fold, and would be computed in every run.
constexpr int64_t max_widened_constants = 1 << 14;

bool is_half(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }

bool holds_halves(const Value* value) { return is_half(value->dtype()); }

bool accumulates(const Node& node) { return node.traits().has(Traits::accumulates); }

bool only_moves(const Node& node) { return node.traits().has(Traits::view | Traits::copies); }

// Whether a last-place change in an argument can be a large change in the result.
bool is_abrupt(const Instruction& instruction) {
  using enum ScalarOp;
  constexpr std::array abrupt{sign, floor, ceil,  round, cast,      bitcast,
                              rem,  mod,   equal, less,  less_equal};
  return std::ranges::count(abrupt, instruction.op) > 0;
}

bool keeps_magnitude(const Instruction& instruction) {
  using enum ScalarOp;
  constexpr std::array exact{operand, constant, neg, abs, min, max, select};
  return std::ranges::count(exact, instruction.op) > 0;
}

bool is_plain_cast(const Node& node) {
  const Map* map = node.as<Map>();
  return map != nullptr && map->formula.code.size() == 2 && node.operands().size() == 1 &&
         map->formula.code[1].op == ScalarOp::cast && map->shape == node.operand(0)->shape();
}

bool is_widening(const Node& node) {
  return is_plain_cast(node) && holds_halves(node.operand(0)) &&
         node.result()->dtype() == DType::f32;
}

bool is_narrowing(const Node& node) {
  return is_plain_cast(node) && node.operand(0)->dtype() == DType::f32 &&
         holds_halves(node.result());
}

// Whether the model asks for this cast. Many operators also widen and round by themselves.
bool is_written_cast(const Node* node) {
  return node != nullptr && !node->origins.empty() &&
         (node->origins[0]->op_type == "Cast" || node->origins[0]->op_type == "CastLike");
}

// A model casts down and straight back up only in order to round.
bool ends_round_trip(const Node& widening) {
  const Node* source = widening.operand(0)->producer();
  while (source != nullptr && source->traits().has(Traits::view)) {
    source = source->operand(0)->producer();
  }
  return is_written_cast(&widening) && is_written_cast(source);
}

// Whether each element of the result is an element of an operand, but for its sign.
bool only_picks(const Node& node) {
  const auto is_extreme = [](Combine how) { return how == Combine::min || how == Combine::max; };
  if (const auto* reduce = node.as<Reduce>()) return is_extreme(reduce->combine);
  if (const auto* pool = node.as<Pool>()) return is_extreme(pool->combine);
  if (is_widening(node) || is_narrowing(node)) return true;
  const Map* map = node.as<Map>();
  return map != nullptr ? std::ranges::all_of(map->formula.code, keeps_magnitude)
                        : only_moves(node);
}

// Decides which values are rounded.
class Roundings {
 public:
  explicit Roundings(const std::vector<Node*>& nodes) {
    for (Node* node : nodes) {
      trace_sources(*node);
      if (has_wide_form(*node)) widenable_.insert(node);
    }
    for (const Node* node : std::views::reverse(nodes)) mark_operands(*node);
  }

  bool is_rounded(const Value* value) const { return rounded_.contains(value); }
  // Whether the node can take its operands, and give its result, in f32.
  bool can_widen(const Node& node) const { return widenable_.contains(&node); }

 private:
  bool has_wide_form(Node& node) const {
    if (node.result_count() != 1 || !node.result()->type.is_plain()) return false;
    if (is_widening(node)) return !ends_round_trip(node);
    if (!holds_halves(node.result())) return false;
    if (accumulates(node)) {
      const Formula* epilogue = epilogue_of(node.op);
      return epilogue == nullptr || epilogue->empty();
    }
    if (is_large_constant(node.result())) return false;
    if (is_narrowing(node)) {
      return !is_written_cast(&node) || from_halves_.contains(node.operand(0));
    }
    const Map* map = node.as<Map>();
    return map != nullptr ? std::ranges::none_of(map->formula.code, is_abrupt) : only_moves(node);
  }

  bool is_large_constant(const Value* value) const {
    return from_constants_.contains(value) &&
           product(value->shape()).range().low > max_widened_constants;
  }

  void trace_sources(const Node& node) {
    if (node.result_count() != 1 || !is_plain_computation(node)) return;
    const auto is_constant = [&](const Value* value) { return from_constants_.contains(value); };
    const auto was_half = [&](const Value* value) {
      return holds_halves(value) || from_halves_.contains(value);
    };
    if (std::ranges::all_of(node.operands(), is_constant)) from_constants_.insert(node.result());
    if (node.result()->dtype() == DType::f32 && std::ranges::any_of(node.operands(), was_half)) {
      from_halves_.insert(node.result());
    }
  }

  // An f32 value is marked only to hand the mark on to the narrow ones that it was picked from.
  void mark_operands(const Node& node) {
    const bool hands_on = only_picks(node) && is_rounded(node.result());
    for (const Value* operand : node.operands()) {
      if (holds_halves(operand) ? hands_on || !can_widen(node)
                                : hands_on && operand->dtype() == DType::f32) {
        rounded_.insert(operand);
      }
    }
  }

  std::unordered_set<const Value*> from_constants_, from_halves_, rounded_;
  std::unordered_set<const Node*> widenable_;
};

// It erases no node, so that no address in its tables is ever reused.
class Widener {
 public:
  explicit Widener(const std::vector<Node*>& nodes) : roundings_(nodes) {}

  void visit(Node& node) {
    if (!roundings_.can_widen(node)) return;
    Value* result = node.result();
    if (is_widening(node)) {
      if (is_unrounded(node.operand(0))) result->replace_uses_with(unrounded_.at(node.operand(0)));
    } else if (is_narrowing(node)) {
      if (!roundings_.is_rounded(result)) unrounded_.emplace(result, node.operand(0));
    } else if (gains_by_widening(node)) {
      widen(node);
    }
  }

 private:
  bool is_unrounded(const Value* value) const { return unrounded_.contains(value); }

  bool gains_by_widening(const Node& node) const {
    const auto has_excess = [this](const Value* value) { return is_unrounded(value); };
    return accumulates(node) || std::ranges::any_of(node.operands(), has_excess) ||
           (!only_picks(node) && !roundings_.is_rounded(node.result()));
  }

  Value* wide_operand(Builder& builder, Value* value) const {
    if (is_unrounded(value)) return unrounded_.at(value);
    return holds_halves(value) ? cast({builder, value}, DType::f32).value() : value;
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
    Value* result = node.result();
    if (roundings_.is_rounded(result)) {
      result->replace_uses_with(cast({builder, wide}, result->dtype()).value());
    } else {
      unrounded_.emplace(result, wide);
    }
  }

  Roundings roundings_;
  std::unordered_map<const Value*, Value*> unrounded_;  // What every user takes in its place.
};

}  // namespace

void widen_floats(Function& function) {
  bool has_halves = false;
  walk(function,
       [&](Node& node) { has_halves |= std::ranges::any_of(node.operands(), holds_halves); });
  if (!has_halves) return;
  remove_dead_code(function);  // A dead user must not have a value rounded.
  std::vector<Node*> nodes;
  walk(function, [&](Node& node) { nodes.push_back(&node); });
  Widener widener(nodes);
  for (Node* node : nodes) widener.visit(*node);
  remove_dead_code(function);
}

}  // namespace ringlet::passes
