// Hoists the invariant work that must not run unless the loop does: what may fail, what relies on a
// check in the body, and whole branches and loops.
//
//   %y = loop n (%h = %h0) {             %y = if 0 < n {
//     %w = gather %table, %k               %w = gather %table, %k
//     yield matmul %h, %w         =>       yield loop n (%h = %h0) { yield matmul %h, %w }
//   }                                    } else {
//                                          yield %h0
//                                        }
//
// Only what the first iteration would do is done early, after the checks that it would make first.
#include <algorithm>

#include "passes/loops/loops.hpp"
#include "passes/passes.hpp"
#include "passes/rewriting.hpp"

namespace ringlet::passes {

using namespace ir;

namespace {

// Finds the nodes that can run before the loop, in order. A check of the iteration number is among
// them, and stands for that check in the first iteration.
class InvariantFinder {
 public:
  explicit InvariantFinder(Region& body)
      : body_(body), varying_(body.binds.begin() + 1, body.binds.end()), pinned_(varying_) {
    pinned_.insert(body.binds[0]);
  }

  std::vector<Node*> find() {
    for (Node& node : body_) {
      const auto* check = node.as<Check>();
      if (node.is<Yield>() || (check != nullptr && check->condition == 0)) break;
      if (check != nullptr ? !mentions(node, varying_) : is_invariant(node)) {
        found_.push_back(&node);
        hoisted_.insert(&node);
      } else {
        leave_behind(node);
      }
    }
    while (!found_.empty() && is_next_to_free(*found_.back())) found_.pop_back();
    return found_;
  }

 private:
  static bool is_next_to_free(const Node& node) {
    return node.is<Check>() || node.is<Const>() || node.is<FromScalars>() ||
           node.traits().has(Traits::view);
  }

  bool is_invariant(const Node& node) const {
    if (node.traits().has(Traits::is_random) || mentions(node, pinned_)) return false;
    const auto is_available = [&](const Value* value) {
      if (&value->region() != &body_ && body_.contains(value->region())) return true;
      // A position in a sequence relies on a check of its length, even if it is a constant.
      if (!value->type.is_plain()) return false;
      return &value->region() != &body_ || hoisted_.contains(value->producer());
    };
    const auto is_all_invariant = [&](const std::unique_ptr<Region>& region) {
      return std::ranges::all_of(*region, [&](const Node& inner) { return is_invariant(inner); });
    };
    return std::ranges::all_of(node.operands(), is_available) &&
           std::ranges::all_of(node.regions(), is_all_invariant);
  }

  void leave_behind(const Node& node) {
    varying_.insert(node.binds.begin(), node.binds.end());
    pinned_.insert(node.binds.begin(), node.binds.end());
    if (const auto* check = node.as<Check>()) {
      for (const Extent& symbol : symbols_in(check->condition)) pinned_.insert(symbol);
    }
  }

  Region& body_;
  Symbols varying_;  // Bound in the body, but for the iteration number.
  Symbols pinned_;   // Bound in the body, or checked only there.
  std::vector<Node*> found_;
  std::unordered_set<const Node*> hoisted_;
};

// What the loop gives if it does not run.
Values results_of_no_trips(Builder& builder, const Node& loop) {
  Values results = loop.operands();
  while (results.size() < loop.result_count()) {
    const Value* rows = loop.result(results.size());
    Shape shape = rows->shape();
    shape[0] = 0;
    Value* zero = builder.add(Const{Tensor::zeros(rows->dtype(), {})});
    results.push_back(builder.add(Broadcast{std::move(shape)}, {zero}));
  }
  return results;
}

// The `if` takes over the loop's symbols, so that nothing after it has to change.
void enclose_in_test(Node& loop) {
  Builder builder(loop);
  Node& test = builder.insert(If{less(0, loop.as<Loop>()->count)}, {}, loop.binds);
  ExtentMap<Extent> renamed;
  for (Extent& symbol : loop.binds) {
    symbol = renamed.emplace(symbol, Extent::symbol(symbol.range())).first->second;
  }
  bool measures_trips = false;
  for (Value* result : loop.results()) {
    result->replace_uses_with(test.add_result(result->type));
    measures_trips |= std::ranges::count(result->shape(), test.binds[0]) > 0;
    for (Extent& extent : result->type.shape) extent = substitute(extent, renamed);
  }
  if (!measures_trips) {
    Value* trips = test.add_result(Type::tensor(DType::i64, {}));
    builder.insert(ToHost{}, {trips}, {test.binds[0]});
    test.binds.erase(test.binds.begin());
  }

  for (const bool runs : {true, false}) {
    const Builder::Scope scope(builder, test.add_region());
    if (runs) loop.move_to(builder.region());
    Values results = runs ? loop.results() : results_of_no_trips(builder, loop);
    if (!measures_trips) {
      results.push_back(builder.add(FromScalars{.values = {runs ? loop.binds[0] : 0}}));
    }
    builder.insert(Yield{}, std::move(results));
  }
}

bool hoist_behind_test_from(Node& loop) {
  const std::vector<Node*> invariants = InvariantFinder(loop.region()).find();
  if (invariants.empty()) return false;
  enclose_in_test(loop);
  const Extent& iteration = loop.region().binds[0];
  for (Node* node : invariants) {
    if (!mentions(*node, {iteration})) {
      node->move_to(loop.parent(), &loop);
      continue;
    }
    Node& first = loop.parent().insert(node->op, {}, &loop);
    first.origins = node->origins;
    for_each_extent(first, [&](Extent& extent) { extent = substitute(extent, {{iteration, 0}}); });
  }
  return true;
}

}  // namespace

void hoist_behind_test(Function& function) { rewrite_loops(function, hoist_behind_test_from); }

}  // namespace ringlet::passes
