// Removes whatever no output and no check depends on.
//
//   %a, %b = loop %n (%x = %x0, %y = %y0) {       %a = loop %n (%x = %x0) {
//     yield tanh(%x), exp(%y)                 =>    yield tanh(%x)
//   }                                             }
//   yield %a                                      yield %a
//
// Everything is dead until it is shown to be live, so values that only feed each other go too.
#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "passes/passes.hpp"
#include "passes/rewriting.hpp"
#include "support/pointer_set.hpp"

namespace ringlet::passes {

using namespace ir;

namespace {

class Liveness {
 public:
  explicit Liveness(Function& function) {
    walk(function, [&](Node& node) { survey(node); });
    mark(function.yield());
    for (Value* output : function.yield().operands()) mark(output);
    while (!pending_nodes_.empty() || !pending_values_.empty() || !pending_terms_.empty()) {
      if (!pending_nodes_.empty()) follow(*take_last(pending_nodes_));
      if (!pending_values_.empty()) follow(take_last(pending_values_));
      if (!pending_terms_.empty()) follow(take_last(pending_terms_));
    }
  }

  bool is_live(const Node& node) const { return live_.contains(&node); }
  bool is_live(const Value* value) const { return live_.contains(value); }

 private:
  // What must stay for a symbol to be bound: a node, and the value whose extent it is, if any.
  struct Binder {
    Node* node;
    Value* value;
  };

  template <class T>
  static T take_last(std::vector<T>& items) {
    T last = items.back();
    items.pop_back();
    return last;
  }

  void survey(Node& node) {
    if (node.traits().has(Traits::has_effect) && !node.is<Yield>()) mark(node);
    if (node.regions().empty()) {
      for (const Extent& symbol : node.binds)
        binders_.emplace(symbol.term(), Binder{&node, nullptr});
      return;
    }
    survey_receivers(node, node.results(), node.binds);
    if (node.is<Loop>()) survey_receivers(node, node.region().arguments(), node.region().binds);
  }

  void survey_receivers(Node& node, const Values& receivers, const Extents& binds) {
    for (const Extent& symbol : binds) binders_.emplace(symbol.term(), Binder{&node, nullptr});
    for (size_t index = 0; index < receivers.size(); ++index) {
      positions_.emplace(receivers[index], index);
      for (const Extent& extent : receivers[index]->shape()) {
        const auto found = binders_.find(extent.term());
        if (found == binders_.end() || found->second.node != &node) continue;
        // A loop's first symbol counts iterations, whichever values remain.
        const bool counts = node.is<Loop>() && extent == binds[0];
        if (!counts && found->second.value == nullptr) found->second.value = receivers[index];
      }
    }
  }

  void mark(Node& node) {
    if (live_.insert(&node)) pending_nodes_.push_back(&node);
  }

  void mark(Value* value) {
    if (live_.insert(value)) pending_values_.push_back(value);
  }

  void mark(const Extent& extent) {
    for (const Monomial& monomial : extent.monomials()) {
      for (const auto& term : monomial.factors) {
        if (live_.insert(term.get())) pending_terms_.push_back(term.get());
      }
    }
  }

  void follow(const Term* term) {
    for (const Extent& argument : term->arguments) mark(argument);
    const auto found = binders_.find(term);
    if (found == binders_.end()) return;
    mark(*found->second.node);
    if (found->second.value != nullptr) mark(found->second.value);
  }

  void follow(Node& node) {
    if (Node* owner = node.parent().owner()) mark(*owner);
    for (const auto& region : node.regions()) mark(region->yield());
    if (const auto* branch = node.as<If>()) {
      mark(branch->condition);
    } else if (const auto* loop = node.as<Loop>()) {
      mark(loop->count);
    } else if (const auto* yield = node.as<Yield>()) {
      mark(yield->continues);
    } else {
      for (Value* operand : node.operands()) mark(operand);
      for_each_extent(std::as_const(node), [&](const Extent& extent) { mark(extent); });
    }
  }

  void follow(Value* value) {
    Node* node = value->producer() != nullptr ? value->producer() : value->region().owner();
    if (node == nullptr) return;
    mark(*node);
    if (node->regions().empty()) return;

    for (const Extent& extent : value->shape()) mark(extent);
    const size_t index = positions_.at(value);
    for (const auto& region : node->regions()) mark(region->yield().operand(index));
    if (index < node->operands().size()) {
      mark(node->operand(index));
      mark(node->region().argument(index));
      mark(node->result(index));
    }
  }

  std::unordered_map<const Term*, Binder> binders_;
  std::unordered_map<const Value*, size_t> positions_;  // Among results or arguments.
  PointerSet live_;                                     // Nodes, values and terms.
  std::vector<const Term*> pending_terms_;
  std::vector<Node*> pending_nodes_;
  Values pending_values_;
};

// Keeps the operands of `node` whose results of `owner` are live.
void drop_dead_operands(Node& node, const Node& owner, const Liveness& liveness) {
  Values kept;
  for (size_t index = 0; index < node.operands().size(); ++index) {
    if (liveness.is_live(owner.result(index))) kept.push_back(node.operand(index));
  }
  node.set_operands(std::move(kept));
}

// Keeps the first `fixed` symbols, and those that are still an extent of a receiver.
void drop_unmeasured_symbols(Extents& binds, size_t fixed, const Values& receivers) {
  if (binds.size() <= fixed) return;
  std::unordered_set<Extent, ExtentHash> kept(binds.begin(),
                                              binds.begin() + static_cast<ptrdiff_t>(fixed));
  for (const Value* value : receivers) kept.insert(value->shape().begin(), value->shape().end());
  std::erase_if(binds, [&](const Extent& symbol) { return !kept.contains(symbol); });
}

void sweep(Region& region, const Liveness& liveness);

void sweep_control(Node& node, const Liveness& liveness) {
  const size_t carried = node.operands().size();
  drop_dead_operands(node, node, liveness);
  for (const auto& region : node.regions()) {
    drop_dead_operands(region->yield(), node, liveness);
    sweep(*region, liveness);
  }
  for (size_t index = node.result_count(); index-- > 0;) {
    if (liveness.is_live(node.result(index))) continue;
    node.erase_result(index);
    if (index < carried) node.region().erase_argument(index);
  }
  drop_unmeasured_symbols(node.binds, node.is<Loop>() ? 1 : 0, node.results());
  if (node.is<Loop>()) drop_unmeasured_symbols(node.region().binds, 1, node.region().arguments());
}

// Backwards, so that users go before what they use.
void sweep(Region& region, const Liveness& liveness) {
  const std::vector<Node*> nodes = region.nodes();
  std::for_each(nodes.rbegin(), nodes.rend(), [&](Node* node) {
    if (!liveness.is_live(*node)) {
      node->erase();
    } else if (!node->regions().empty()) {
      sweep_control(*node, liveness);
    }
  });
}

}  // namespace

void remove_dead_code(Function& function) { sweep(function, Liveness(function)); }

}  // namespace ringlet::passes
