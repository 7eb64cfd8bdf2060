// Simplifies each node in turn, and removes control flow whose outcome is known.
//
//   check n < 8                          check n < 8
//   %y = if n < 8 {                      %y = map exp(%x)
//     check n < 8                 =>
//     yield map exp(%x)
//   } else { ... }
#include "ir/builder/simplify.hpp"

#include <algorithm>

#include "ir/builder/expr.hpp"
#include "passes/passes.hpp"
#include "passes/rewriting.hpp"
#include "passes/substitution.hpp"

namespace ringlet::passes {

using namespace ir;

namespace {

// Moves all of a region but its yield to just before its owner.
void move_out(Region& region) {
  Node& owner = *region.owner();
  for (Node* node : region.nodes()) {
    if (!node->is<Yield>()) node->move_to(owner.parent(), &owner);
  }
}

class Simplifier {
 public:
  explicit Simplifier(Function& function) : facts_(function) {}

  void simplify_region(Region& region) {
    substitution_.visit(region, [this](Node& node) { simplify_node(node); });
  }

 private:
  void simplify_node(Node& node) {
    if (node.is<Check>()) return simplify_check(node);
    if (node.is<If>()) return simplify_if(node);
    if (node.is<Loop>()) return simplify_loop(node);
    if (node.is<ToHost>()) return read_known_contents(node);
    if (node.is<Let>()) return read_known_value(node);
    if (node.is<Length>()) return read_known_length(node);
    if (node.is<Gather>() && slice_at_known_index(node)) return;
    if (node.is<Const>() || node.result_count() != 1 || !node.binds.empty()) return;
    Builder builder = builder_before(node);
    if (Value* simpler = ir::simplify(builder, node)) replace_node(node, simpler);
  }

  void simplify_check(Node& node) {
    const Extent& condition = node.as<Check>()->condition;
    if (facts_.decide(condition) == true) return node.erase();
    facts_.assume(condition);
  }

  void read_known_contents(Node& node) {
    const std::optional<Extents> contents = contents_of(node.operand(0));
    if (!contents) return;
    for (size_t index = 0; index < node.binds.size(); ++index) {
      substitution_.add(node.binds[index], (*contents)[index]);
    }
    erase_node(node);
  }

  void read_known_value(Node& node) {
    const Extent& value = node.as<Let>()->value;
    if (!value.is_constant() && !value.is_symbol()) return;
    substitution_.add(node.binds[0], value);
    node.erase();
  }

  void read_known_length(Node& node) {
    if (node.operand(0)->made_by<SequenceMake>() == nullptr) return;
    substitution_.add(node.binds[0], std::ssize(node.operand(0)->producer()->operands()));
    erase_node(node);
  }

  // One index that is an extent picks a view.
  bool slice_at_known_index(Node& node) {
    const auto* indices = node.operand(1)->made_by<FromScalars>();
    if (node.operands().size() != 2 || indices == nullptr || indices->values.size() != 1) {
      return false;
    }
    Builder builder = builder_before(node);
    const Expr x(builder, node.operand(0));
    const int64_t axis = node.as<Gather>()->axis;
    const Extent& index = indices->values[0];
    const Extent position = select(less(index, 0), index + x.extent(axis), index);
    const Extent fits = both(less_equal(0, position), less(position, x.extent(axis)));
    if (fits == 0) return false;
    if (facts_.decide(fits) != true) {
      builder.require(fits, "index ", index, " is out of range for an axis of extent ",
                      x.extent(axis));
    }
    const Expr picked = slice(x, axis, position, 1);
    replace_node(node, builder.add(Reshape{node.result()->shape()}, {picked.value()}));
    return true;
  }

  void simplify_if(Node& node) {
    const Extent condition = node.as<If>()->condition;
    if (const std::optional<bool> known = facts_.decide(condition)) {
      return inline_branch(node, node.region(*known ? 0 : 1));
    }
    for (const size_t side : {0, 1}) {
      const Builder::Scope scope(facts_, node.region(side));
      facts_.assume(side == 0 ? condition : negate(condition));
      simplify_region(node.region(side));
    }
    forward_common_results(node);
  }

  void inline_branch(Node& node, Region& branch) {
    simplify_region(branch);
    move_out(branch);
    replace_results(node, branch.yield().operands());
  }

  // A result that is the same outer value in both branches is that value.
  void forward_common_results(Node& node) {
    for (size_t index = 0; index < node.result_count(); ++index) {
      Value* value = node.region(0).yield().operand(index);
      if (value != node.region(1).yield().operand(index)) continue;
      replace_receiver(node, node.result(index), value, node.binds);
    }
    substitution_.apply(node);
  }

  void simplify_loop(Node& node) {
    const Extent count = node.as<Loop>()->count;
    if (count.range().high <= 0) return skip_loop(node);
    if (count == 1) return inline_loop(node);
    capture_unchanged_carries(node);
    do {
      const Builder::Scope scope(facts_, node.region());
      simplify_region(node.region());
    } while (capture_unchanged_carries(node));
  }

  void skip_loop(Node& node) {
    substitution_.add(node.binds[0], 0);
    Builder builder = builder_before(node);
    Values results = node.operands();
    for (size_t index = 0; index < results.size(); ++index) {
      substitution_.match(node.result(index)->shape(), results[index]->shape(), node.binds);
    }
    for (const Extent& unmeasured : node.binds) substitution_.add(unmeasured, 0);
    substitution_.apply(node);
    for (size_t index = results.size(); index < node.result_count(); ++index) {
      const Value* rows = node.result(index);
      Value* zero = builder.add(Const{Tensor::zeros(rows->dtype(), {})});
      results.push_back(builder.add(Broadcast{rows->shape()}, {zero}));
    }
    replace_results(node, results);
  }

  void inline_loop(Node& node) {
    Region& body = node.region();
    substitution_.add(body.binds[0], 0);
    for (size_t index = 0; index < node.operands().size(); ++index) {
      replace_receiver(node, body.argument(index), node.operand(index), body.binds);
    }
    simplify_region(body);
    move_out(body);

    substitution_.add(node.binds[0], 1);
    Builder builder = builder_before(node);
    Values results = body.yield().operands();
    for (size_t index = node.operands().size(); index < results.size(); ++index) {
      Shape one_row = results[index]->shape();
      one_row.insert(one_row.begin(), 1);
      results[index] = builder.add(Reshape{one_row}, {results[index]});
    }
    replace_results(node, results);
  }

  // A carried value that the body returns as it came is its initial value throughout. Returns
  // whether the body changed.
  bool capture_unchanged_carries(Node& node) {
    Region& body = node.region();
    bool changed = false;
    for (size_t index = 0; index < node.operands().size(); ++index) {
      Value* initial = node.operand(index);
      Value* argument = body.argument(index);
      const Value* next = body.yield().operand(index);
      if (next != argument && next != initial) continue;
      const size_t symbol_count = body.binds.size();
      changed = changed || !argument->uses().empty();
      replace_receiver(node, argument, initial, body.binds);
      replace_receiver(node, node.result(index), initial, node.binds);
      changed = changed || body.binds.size() != symbol_count;
    }
    substitution_.apply(node);
    return changed;
  }

  // Replaces a result of `owner`, or an argument of its region, and the symbols that it measured.
  void replace_receiver(Node& owner, Value* receiver, Value* value, Extents& binds) {
    substitution_.match(receiver->shape(), value->shape(), binds);
    if (receiver->uses().empty()) return;
    Type type = receiver->type;
    substitution_.apply(type);
    if (!type.is_plain() && type != value->type) {
      // Its users expect to learn when run what the narrower type already says.
      value = builder_before(owner).insert(Retype{}, {value}).add_result(std::move(type));
    }
    receiver->replace_uses_with(value);
  }

  void replace_results(Node& node, const Values& values) {
    for (size_t index = 0; index < values.size(); ++index) {
      replace_receiver(node, node.result(index), values[index], node.binds);
    }
    node.erase();
  }

  Builder facts_;  // Adds no nodes: it only remembers what checks and branches have shown.
  Substitution substitution_;
};

}  // namespace

void simplify(Function& function) { Simplifier(function).simplify_region(function); }

}  // namespace ringlet::passes
