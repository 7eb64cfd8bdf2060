// Turns a sequence that a loop only appends to, and that is then joined, into a scan output.
//
//   %s = loop n (%list = []) {                   %rows = loop n {
//     yield append(%list, %y)           =>         yield %y
//   }                                            }
//   %z = join %s  axis=1 stack                   %z = transpose %rows [1, 0]
//
// Every element must have the same shape. The length is then a sum of extents, so whatever uses the
// joined tensor knows its shape too.
#include <algorithm>
#include <unordered_map>

#include "ir/builder/expr.hpp"
#include "passes/loops/loops.hpp"
#include "passes/passes.hpp"
#include "passes/rewriting.hpp"
#include "passes/substitution.hpp"

namespace ringlet::passes {

using namespace ir;

namespace {

// Whether nothing reads the sequence but that one use, and nodes that ask its length.
bool is_only_measured(const Value* sequence, const Node& user, size_t operand) {
  return std::ranges::all_of(sequence->uses(), [&](const Use& use) {
    return use.node->is<Length>() || (use.node == &user && use.operand == operand);
  });
}

// The tensor that each iteration appends to this carried sequence, if that is all that it does.
Value* appended_element(const Node& loop, size_t index) {
  const Node& yield = loop.region().yield();
  const Value* list = loop.region().argument(index);
  const Value* longer = yield.operand(index);
  const auto* insert = longer->made_by<SequenceInsert>();
  if (insert == nullptr || longer->producer()->operand(0) != list) return nullptr;
  if (!is_only_measured(list, *longer->producer(), 0)) return nullptr;
  if (!is_only_measured(longer, yield, index)) return nullptr;

  const bool is_at_end = std::ranges::any_of(list->uses(), [&](const Use& use) {
    return use.node->is<Length>() && use.node->binds[0] == insert->position;
  });
  Value* element = longer->producer()->operand(1);
  const bool is_uniform = element->type.is_plain() && list->type.rank == Type::Rank::known &&
                          element->shape() == list->shape() && element->dtype() == list->dtype();
  return is_at_end && is_uniform ? element : nullptr;
}

class AppendStacker {
 public:
  bool changed() const { return !stacks_.empty(); }

  void stack_in(Region& region) {
    substitution_.visit(region, [this](Node& node) {
      for (size_t index = 0; node.is<Loop>() && index < node.operands().size(); ++index) {
        stack_carried(node, index);
      }
      for (const auto& inner : node.regions()) stack_in(*inner);
      if (!node.is<SequenceJoin>() && !node.is<SequenceAt>()) return;
      if (const auto found = stacks_.find(node.operand(0)); found != stacks_.end()) {
        read_rows(node, found->second);
      }
    });
  }

 private:
  struct Stack {
    Values head;  // What the sequence held before the loop.
    Value* rows;
  };

  void stack_carried(Node& loop, size_t index) {
    const std::optional<Values> head = known_elements(loop.operand(index));
    if (!head) return;
    Region& body = loop.region();
    // The body has yet to be visited, but this node's type is about to be compared.
    if (Node* insert = body.yield().operand(index)->producer();
        insert && insert->is<SequenceInsert>()) {
      substitution_.apply(insert->operand(1)->type);
    }
    Value* element = appended_element(loop, index);
    const auto can_read_rows = [&](const Use& use) {
      const bool reads =
          use.node->is<SequenceJoin>() || (use.node->is<SequenceAt>() && head->empty());
      return use.node->is<Length>() ||
             (reads && use.node->result()->type.is_plain() && use.node->binds.empty());
    };
    const Value* result = loop.result(index);
    if (element == nullptr || !std::ranges::all_of(result->uses(), can_read_rows)) return;

    Value* rows = stack_rows(loop, element);
    const Extent before = std::ssize(*head);
    set_length(body.argument(index), before + body.binds[0]);
    set_length(body.yield().operand(index), before + body.binds[0] + 1);
    set_length(result, before + rows->shape()[0]);
    stacks_.emplace(result, Stack{*head, rows});
  }

  void set_length(const Value* sequence, const Extent& length) {
    for (const Use& use : sequence->uses()) {
      if (use.node->is<Length>()) substitution_.add(use.node->binds[0], length);
    }
  }

  static void read_rows(Node& node, const Stack& stack) {
    Builder builder = builder_before(node);
    Exprs parts;
    for (Value* element : stack.head) parts.push_back(unsqueeze({builder, element}, {0}));
    parts.emplace_back(builder, stack.rows);
    const Expr all = make(Concat{0}, parts);
    const auto* join = node.as<SequenceJoin>();
    const Expr read = join != nullptr ? move_axis(all, 0, join->axis)
                                      : slice(all, 0, node.as<SequenceAt>()->position, 1);
    replace_node(node, builder.add(Reshape{node.result()->shape()}, {read.value()}));
  }

  Substitution substitution_;
  std::unordered_map<const Value*, Stack> stacks_;  // By the loop's result.
};

}  // namespace

void stack_appends(Function& function) {
  AppendStacker stacker;
  stacker.stack_in(function);
  if (stacker.changed()) tidy(function);
}

}  // namespace ringlet::passes
