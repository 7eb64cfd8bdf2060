// Moves work that only feeds a scan output to after the loop, where it is done for all rows at
// once.
//
//   %ys, %ks = loop n (%h = %h0) {             %hs = loop n (%h = %h0) {
//     %next = ...                                %next = ...
//     yield %next, matmul(%next, %w), i   =>     yield %next, %next
//   }                                          }
//                                              %ys = matmul %hs, %w
//                                              %ks = iota n
//
// A loop that only counts, or only maps over slices, is then dead.
#include <algorithm>

#include "passes/layout/axes.hpp"
#include "passes/loops/batching.hpp"
#include "passes/passes.hpp"
#include "passes/rewriting.hpp"

namespace ringlet::passes {

using namespace ir;

namespace {

// No tensor that spans the iterations may be more than this many times as large as one that the
// model has anyway.
constexpr double max_growth = 4;
// Above this, a step's own cost is under 3% of a map's, and less than a further pass over memory.
constexpr double small_row_bytes = 16384;
// Stands for an extent that is not known, in comparing sizes.
constexpr int64_t typical_extent = 4;
// Bounds the depth of recursion.
constexpr size_t max_sunk_nodes = 256;

double typical_bytes(const Value* value) {
  return typical_size(value->shape(), typical_extent) * size_of(value->dtype());
}

bool is_view(const Node* node) { return node->traits().has(Traits::view); }

class RowSinker {
 public:
  explicit RowSinker(Node& loop)
      : loop_(loop),
        body_(loop.region()),
        variation_{body_.binds[0], symbols_bound_in(body_),
                   [this](const Value* value) { return &value->region() == &body_; }} {
    for (const Node& node : body_) {
      if (const auto* check = node.as<Check>()) {
        for (const Extent& symbol : symbols_in(check->condition)) checked_.insert(symbol);
      }
    }
    checked_.erase(variation_.iteration);
  }

  // Later rows first, since an earlier one that they use can then follow them.
  bool run() {
    Values rows;
    for (const Node& node : body_) {
      if (node.result_count() == 1 && find_rows(loop_, node.result()) != nullptr) {
        rows.push_back(node.result());
      }
    }
    bool changed = false;
    std::for_each(rows.rbegin(), rows.rend(), [&](Value* row) {
      const Work work = work_for(row);
      if (!pays(work, row)) return;
      sink(work, row);
      changed = true;
    });
    return changed;
  }

 private:
  struct Work {
    std::vector<const Node*> nodes;
    Values inputs;  // What the nodes need of the body, which the loop will stack.
  };

  // A slice of a capture or a count, perhaps behind views: cheap enough to have on both sides.
  bool is_repeatable(const Value* value) const {
    for (size_t depth = 0; depth < max_sunk_nodes; ++depth) {
      const Node* node = value->producer();
      if (node == nullptr || !can_batch(*node, variation_)) return false;
      if (std::ranges::none_of(node->operands(), variation_.varies)) return true;
      if (!is_view(node)) return false;
      value = node->operand(0);
    }
    return false;
  }

  Work work_for(Value* row) const {
    Work work;
    Values seen;
    std::unordered_map<const Value*, size_t> uses;
    std::unordered_set<const Value*> absorbed;
    const auto reach = [&](Value* value) {
      if (!variation_.varies(value) || absorbed.contains(value)) return;
      if (++uses[value] == 1) seen.push_back(value);
      const Node* node = value->producer();
      if (node == nullptr || work.nodes.size() >= max_sunk_nodes) return;
      const bool is_private = uses[value] == value->uses().size();
      if (is_private ? can_batch(*node, variation_) : is_repeatable(value)) {
        absorbed.insert(value);
        work.nodes.push_back(node);
      }
    };
    reach(row);
    for (size_t next = 0; next < work.nodes.size(); ++next) {
      std::ranges::for_each(work.nodes[next]->operands(), reach);
    }
    std::ranges::copy_if(seen, std::back_inserter(work.inputs),
                         [&](const Value* value) { return !absorbed.contains(value); });
    return work;
  }

  bool pays(const Work& work, const Value* row) const {
    if (work.nodes.empty()) return false;
    double existing = typical_bytes(row);
    double stacked = 0;
    for (const Value* input : work.inputs) {
      if (find_rows(loop_, input) != nullptr) {
        existing = std::max(existing, typical_bytes(input));
      } else {
        stacked += typical_bytes(input);
      }
    }
    double largest = stacked;
    for (const Node* node : work.nodes) {
      const bool is_source = std::ranges::none_of(node->operands(), variation_.varies);
      double& bytes = is_source ? existing : largest;
      if (is_source || !is_view(node)) bytes = std::max(bytes, typical_bytes(node->result()));
    }
    if (largest > max_growth * existing) return false;

    const auto has = [&](const auto& test) { return std::ranges::any_of(work.nodes, test); };
    if (has([&](const Node* node) { return shares_weights(*node, variation_); })) return true;
    if (stacked > typical_bytes(row)) return false;
    if (!std::ranges::all_of(work.nodes, is_view)) return largest <= small_row_bytes;
    // A row is copied to make it dense. Outside, a transpose may cancel or be read in place.
    return stacked == 0 || has([](const Node* node) { return node->is<Transpose>(); });
  }

  void sink(const Work& work, Value* row) {
    Value* old_rows = find_rows(loop_, row);
    const Extent steps = old_rows->shape()[0];
    Builder builder = builder_before(*loop_.next());
    builder.origins = loop_.origins;
    const auto compute = [&] {
      Batch batch(builder, variation_, 0, steps);
      for (Value* input : work.inputs) batch.define(input, stack_rows(loop_, input));
      return batch.of(row);
    };
    const bool relies_on_check = std::ranges::any_of(
        work.nodes, [&](const Node* node) { return mentions(*node, checked_); });
    old_rows->replace_uses_with(relies_on_check ? unless_empty(builder, old_rows->type, compute)
                                                : compute());

    const Values results = loop_.results();
    const auto index = std::ranges::find(results, old_rows) - results.begin();
    Values yielded = body_.yield().operands();
    yielded.erase(yielded.begin() + index);
    loop_.erase_result(index);
    replace_operands(body_.yield(), std::move(yielded));
  }

  // With no iterations, the body's checks have not been made.
  static Value* unless_empty(Builder& builder, const Type& type,
                             const std::function<Value*()>& compute) {
    Node& test = builder.insert(If{less(0, type.shape[0])});
    for (const bool has_rows : {true, false}) {
      const Builder::Scope scope(builder, test.add_region());
      Value* rows = has_rows ? compute()
                             : builder.add(Broadcast{type.shape},
                                           {builder.add(Const{Tensor::zeros(type.dtype, {})})});
      builder.insert(Yield{}, {rows});
    }
    return test.add_result(type);
  }

  Node& loop_;
  Region& body_;
  Variation variation_;
  Symbols checked_;  // By the body.
};

}  // namespace

void sink_scan_outputs(Function& function) {
  rewrite_loops(function, [](Node& loop) { return RowSinker(loop).run(); });
}

}  // namespace ringlet::passes
