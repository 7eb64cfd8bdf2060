// The questions and edits that the passes on loops share.
#include "passes/loops/loops.hpp"

#include <algorithm>

#include "passes/passes.hpp"

namespace ringlet::passes {

using namespace ir;

bool mentions(const Extent& extent, const Symbols& symbols) {
  if (extent.is_constant()) return false;
  return std::ranges::any_of(symbols_in(extent),
                             [&](const Extent& symbol) { return symbols.contains(symbol); });
}

bool mentions(const Node& node, const Symbols& symbols) {
  bool found = false;
  const auto look = [&](const Extent& extent) { found = found || mentions(extent, symbols); };
  for_each_extent(node, look);
  for (const Value* operand : node.operands()) std::ranges::for_each(operand->shape(), look);
  return found;
}

Symbols symbols_bound_in(const Region& region) {
  Symbols symbols(region.binds.begin(), region.binds.end());
  for (const Node& node : region) symbols.insert(node.binds.begin(), node.binds.end());
  return symbols;
}

bool is_counted(const Node& loop) { return loop.region().yield().as<Yield>()->continues == 1; }

Extent row_count(const Node& loop) {
  return is_counted(loop) ? clamp(loop.as<Loop>()->count, 0, longest_axis) : loop.binds[0];
}

std::optional<Progression> progression_of(const Extent& extent, const Extent& iteration) {
  const Extent first = substitute(extent, {{iteration, 0}});
  const Extent stride = substitute(extent, {{iteration, 1}}) - first;
  if (first + stride * iteration != extent) return std::nullopt;
  return Progression{first, stride};
}

Value* find_rows(const Node& loop, const Value* row) {
  for (const Use& use : row->uses()) {
    const bool is_row = use.operand >= std::ssize(loop.operands());
    if (use.node == &loop.region().yield() && is_row) return loop.result(use.operand);
  }
  return nullptr;
}

Value* stack_rows(Node& loop, Value* row) {
  if (Value* rows = find_rows(loop, row)) return rows;
  Node& yield = loop.region().yield();
  Values yielded = yield.operands();
  yielded.push_back(row);
  yield.set_operands(std::move(yielded));
  Type type = row->type;
  type.shape.insert(type.shape.begin(), row_count(loop));
  return loop.add_result(std::move(type));
}

size_t add_carried(Node& loop, Value* initial, const Type& type) {
  Region& body = loop.region();
  Values operands = loop.operands();
  const size_t index = operands.size();
  operands.push_back(initial);
  loop.set_operands(std::move(operands));

  Values yielded = body.yield().operands();
  yielded.insert(yielded.begin() + static_cast<ptrdiff_t>(index),
                 body.add_argument(bind_varying(type, body.binds)));
  body.yield().set_operands(std::move(yielded));

  const size_t row_results = loop.result_count() - index;
  loop.add_result(bind_varying(type, loop.binds));
  for (size_t row = 0; row < row_results; ++row) {
    loop.result(index)->replace_uses_with(loop.add_result(loop.result(index)->type));
    loop.erase_result(index);
  }
  return index;
}

std::optional<Values> known_elements(const Value* sequence) {
  const auto is_list = [](const Type& type) {
    return type.kind == Type::Kind::sequence && !type.is_optional;
  };
  while (is_list(sequence->type) && sequence->made_by<Retype>() != nullptr) {
    sequence = sequence->producer()->operand(0);
  }
  if (sequence->made_by<SequenceMake>() == nullptr) return std::nullopt;
  const Values& elements = sequence->producer()->operands();
  const auto is_plain = [](const Value* element) { return element->type.is_plain(); };
  return std::ranges::all_of(elements, is_plain) ? std::optional(elements) : std::nullopt;
}

void tidy(Function& function) {
  simplify(function);
  cse(function);
  remove_dead_code(function);
}

void rewrite_loops(Function& function, bool (*rewrite)(Node& loop)) {
  std::vector<Node*> loops;
  walk(function, [&](Node& node) {
    if (node.is<Loop>()) loops.push_back(&node);
  });
  bool changed = false;
  std::for_each(loops.rbegin(), loops.rend(), [&](Node* loop) { changed |= rewrite(*loop); });
  if (changed) tidy(function);
}

}  // namespace ringlet::passes
