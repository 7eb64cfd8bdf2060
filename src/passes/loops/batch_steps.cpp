// Multiplies slices of a captured tensor by their weights a block of iterations at a time, together
// with the work before and after that depends on nothing else.
//
//   loop n (%h = %h0) {                    loop n (%h = %h0, %old = []) {
//     %p = matmul %x[i], %w                  %block = if i % 64 == 0 {
//     yield tanh(%p + %h)            =>        yield matmul %x[i : i + 64], %w
//   }                                        } else { yield %old }
//                                            yield tanh(%block[i % 64] + %h), %block
//                                          }
//
// A block is made where the product was, so the checks that it relies on have passed, and its
// memory is bounded whatever the count. A loop that may stop early is left alone. So is work with
// no such product: fused into its user, a map costs less than storing and reloading it would.
#include <algorithm>

#include "ir/builder/expr.hpp"
#include "passes/layout/axes.hpp"
#include "passes/loops/batching.hpp"
#include "passes/passes.hpp"
#include "passes/rewriting.hpp"

namespace ringlet::passes {

using namespace ir;

namespace {

// A block should still be in L2 when it is read.
constexpr int64_t block_bytes = int64_t{512} * 1024;
// With this many rows a product is bound by arithmetic, so more would gain nothing.
constexpr int64_t max_block_steps = 64;
// Blocks may repeat the cheap work that they share. Without a bound, that could be quadratic.
constexpr size_t max_block_nodes = 64;

class StepBatcher {
 public:
  explicit StepBatcher(Node& loop)
      : loop_(loop),
        body_(loop.region()),
        variation_{body_.binds[0], symbols_bound_in(body_),
                   [this](const Value* value) { return varying_.contains(value); }} {}

  bool run() {
    survey();
    const std::vector<Node*> roots = find_roots();
    if (roots.empty()) return false;
    block_steps_ = choose_block_steps();
    std::vector<std::pair<Value*, Value*>> replacements;
    for (Node* root : roots) {
      if (Value* row = read_from_block(*root)) replacements.emplace_back(root->result(), row);
    }
    for (const auto& [value, row] : replacements) value->replace_uses_with(row);
    return !replacements.empty();
  }

 private:
  struct Block {
    Value* elements;  // A vector, since the shape may be valid only once the body has checked it.
    Extent steps;     // How many it holds, in an iteration that makes it.
  };

  // Finds what varies, and which of that depends on nothing but slices of captures.
  void survey() {
    for (const Value* argument : body_.arguments()) varying_.insert(argument);
    for (const Node& node : body_) {
      const Values& operands = node.operands();
      if (is_plain_computation(node) && std::ranges::none_of(operands, variation_.varies) &&
          !mentions(node, variation_.symbols)) {
        continue;
      }
      for (const Value* result : node.results()) varying_.insert(result);
      const auto is_ready = [&](const Value* operand) {
        return !varying_.contains(operand) || batchable_.contains(operand->producer());
      };
      if (!std::ranges::all_of(operands, is_ready)) continue;
      if (!can_batch(node, variation_) || spreads(node)) continue;
      batchable_.insert(&node);
      const auto follows_product = [&](const Value* operand) {
        return after_product_.contains(operand->producer());
      };
      if (shares_weights(node, variation_) || std::ranges::any_of(operands, follows_product)) {
        after_product_.insert(&node);
      }
    }
  }

  // Whether it makes many elements of few, as an outer product does.
  bool spreads(const Node& node) const {
    return node.is<Map>() && std::ranges::all_of(node.operands(), [&](const Value* operand) {
             return !varying_.contains(operand) ||
                    repeats(operand->shape(), node.result()->shape());
           });
  }

  // The nodes whose results get blocks, in order. A product goes into just one.
  std::vector<Node*> find_roots() {
    std::vector<Node*> roots;
    std::unordered_map<const Node*, const Node*> root_of;
    for (auto node = body_.end(); node != body_.begin();) {
      --node;
      if (!after_product_.contains(&*node) || node->result()->uses().empty()) continue;
      const std::span<const Use> uses = node->result()->uses();
      const Node* root = root_of[uses.front().node];
      const auto agrees = [&](const Use& use) { return root_of[use.node] == root; };
      if (root != nullptr && std::ranges::all_of(uses, agrees)) {
        root_of[&*node] = root;
      } else if (!node->traits().has(Traits::view)) {
        root_of[&*node] = roots.emplace_back(&*node);
      }
    }
    std::ranges::reverse(roots);
    return roots;
  }

  Extent choose_block_steps() const {
    Extent largest = 1;
    for (const Node& node : body_) {
      if (!after_product_.contains(&node) || !shares_weights(node, variation_)) continue;
      for (const Value* value : {node.operand(0), node.operand(1), node.result()}) {
        if (!varying_.contains(value)) continue;
        largest = max(largest, product(value->shape()) * size_of(value->dtype()));
      }
    }
    return clamp(floor_div(block_bytes, largest), 1, max_block_steps);
  }

  // The root, and the nodes before it as far as the sources and the earlier blocks.
  std::vector<const Node*> work_of(const Node& root) const {
    std::vector<const Node*> work{&root};
    for (size_t next = 0; next < work.size() && work.size() <= max_block_nodes; ++next) {
      if (blocks_.contains(work[next])) continue;
      for (const Value* operand : work[next]->operands()) {
        const bool is_new = std::ranges::count(work, operand->producer()) == 0;
        if (varying_.contains(operand) && is_new) work.push_back(operand->producer());
      }
    }
    return work;
  }

  // Gives the root's result as a part of a block, or null if a block would not pay.
  Value* read_from_block(Node& root) {
    const std::vector<const Node*> work = work_of(root);
    const auto is_new_product = [&](const Node* node) {
      return !blocks_.contains(node) && shares_weights(*node, variation_);
    };
    if (work.size() > max_block_nodes || std::ranges::none_of(work, is_new_product)) return nullptr;

    // The count may promise more slices than there are. A later iteration will then fail its check.
    Extent steps = min(block_steps_, loop_.as<Loop>()->count - variation_.iteration);
    for (const Node* node : work) {
      const auto block = blocks_.find(node);
      steps = min(steps,
                  block != blocks_.end() ? block->second.steps : steps_in_range(*node, variation_));
    }
    steps = max(steps, 1);

    const Value* value = root.result();
    const Extent place = floor_mod(variation_.iteration, block_steps_);
    Builder builder = builder_before(root);
    Value* elements = carry_block(builder, value->dtype(), equal(place, 0),
                                  [&] { return make_block(builder, work, steps); });
    blocks_.emplace(&root, Block{elements, steps});
    builder.origins = root.origins;
    const Extent size = product(value->shape());
    const Expr row = slice({builder, elements}, 0, place * size, size);
    return builder.add(Reshape{value->shape()}, {row.value()});
  }

  Value* make_block(Builder& builder, const std::vector<const Node*>& work, const Extent& steps) {
    Batch batch(builder, variation_, variation_.iteration, steps);
    for (const Node* node : work) {
      const auto block = blocks_.find(node);
      if (block == blocks_.end()) continue;
      Shape shape = node->result()->shape();
      shape.insert(shape.begin(), steps);
      const Expr part = slice({builder, block->second.elements}, 0, 0, product(shape));
      batch.define(node->result(), builder.add(Reshape{shape}, {part.value()}));
    }
    Value* block = batch.of(work.front()->result());
    return builder.add(Reshape{{product(block->shape())}}, {block});
  }

  // A carried vector, which is made anew whenever the condition holds.
  Value* carry_block(Builder& builder, DType dtype, const Extent& condition,
                     const std::function<Value*()>& make_anew) {
    const Type type = Type::tensor(dtype, {Extent::varying()});
    Value* empty = builder_before(loop_).add(Const{Tensor::zeros(dtype, {0})});
    const size_t index = add_carried(loop_, empty, type);
    Node& refill = builder.insert(If{condition});
    for (const bool is_due : {true, false}) {
      const Builder::Scope scope(builder, refill.add_region());
      Value* block = is_due ? make_anew() : body_.argument(index);
      builder.insert(Yield{}, {block});
    }
    body_.yield().set_operand(index, refill.add_result(bind_varying(type, refill.binds)));
    return refill.result();
  }

  Node& loop_;
  Region& body_;
  std::unordered_set<const Value*> varying_;
  Variation variation_;
  std::unordered_set<const Node*> batchable_;
  std::unordered_set<const Node*> after_product_;  // Those of them that a product leads to.
  std::unordered_map<const Node*, Block> blocks_;
  Extent block_steps_;
};

}  // namespace

void batch_steps(Function& function) {
  rewrite_loops(function, [](Node& loop) { return is_counted(loop) && StepBatcher(loop).run(); });
}

}  // namespace ringlet::passes
