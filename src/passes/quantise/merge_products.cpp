// Makes one product of a few that multiply the same value by weights that are quantised alike, as
// a decoder's Q, K and V do, and its gate and up. Threads then meet once, and read one long stream.
//
//   %g = matmul %x, %gate                    %p = matmul %x, [%gate, %up]
//   %u = matmul %x, %up             =>       %g = slice %p
//                                            %u = slice %p
#include <algorithm>
#include <map>

#include "ir/builder/expr.hpp"
#include "passes/passes.hpp"
#include "passes/rewriting.hpp"
#include "passes/weights.hpp"
#include "reference/reference.hpp"
#include "support/files/files.hpp"

namespace ringlet::passes {

using namespace ir;

namespace {

// With more, as for experts or for each layer's cross attention, the results take too much memory.
constexpr size_t most_merged_products = 3;

using Siblings = std::vector<Node*>;

// The quantised products of each value in each region, in order.
std::vector<Siblings> find_siblings(Function& function) {
  std::vector<Siblings> families;
  std::map<std::pair<const Value*, const Region*>, size_t> places;
  walk(function, [&](Node& node) {
    if (!node.is<MatMul>() || !quantised_weights(node.operand(1))) return;
    const auto [place, is_new] =
        places.try_emplace({node.operand(0), &node.result()->region()}, families.size());
    if (is_new) families.emplace_back();
    families[place->second].push_back(&node);
  });
  return families;
}

// A product adds its own bias for nothing, which a slice cannot.
bool has_epilogue_or_bias(const Node& product) {
  if (!product.as<MatMul>()->epilogue.empty()) return true;
  const Node* user = sole_user(product.result());
  return user != nullptr && user->is<Map>() && std::ranges::any_of(user->operands(), constant_of);
}

auto quantisation_of(const Node& product) {
  const ConstantWeights weights = *quantised_weights(product.operand(1));
  return std::tuple(product.as<MatMul>()->may_round_left, weights.op.bits, weights.op.block,
                    weights.op.high_first, weights.values.shape[1], weights.codebook);
}

const Node& dequantise_behind(const Node& product) {
  return *product.operand(1)->producer()->operand(0)->producer();
}

Value* merged_weights(Builder& builder, const Siblings& products) {
  const Node& first = dequantise_behind(*products[0]);
  Values operands;
  for (size_t operand = 0; operand < 3; ++operand) {
    std::vector<Tensor> parts;
    for (const Node* product : products) {
      parts.push_back(*constant_of(dequantise_behind(*product).operand(operand)));
    }
    operands.push_back(builder.insert(Const{reference::compute(Concat{0}, parts)[0]}).result());
    for (const Tensor& part : parts) release_pages(part);
  }
  operands.push_back(first.operand(3));
  return builder.insert(Transpose{{1, 0}}, {builder.insert(first.op, operands).result()}).result();
}

Node& merge_siblings(const Siblings& products) {
  Builder builder(*products[0]);
  Node& merged =
      builder.insert(products[0]->op, {products[0]->operand(0), merged_weights(builder, products)});
  const Expr all(builder, merged.result());
  Values slices;
  for (Extent start = 0; const Node* product : products) {
    const Extent& count = product->result()->shape().back();
    slices.push_back(slice(all, all.rank() - 1, start, count).value());
    start = start + count;
  }
  for (size_t i = 0; i < products.size(); ++i) replace_node(*products[i], slices[i], &merged);
  return merged;
}

}  // namespace

void merge_products(Function& function, const std::function<void(Node&)>& on_merged) {
  // Merging weights that are also read elsewhere would keep them twice.
  std::map<const std::byte*, int> readers;
  walk(function, [&](const Node& node) {
    for (const Value* operand : node.operands()) {
      if (const Tensor* tensor = constant_of(operand)) ++readers[tensor->data];
    }
  });
  for (const Siblings& products : find_siblings(function)) {
    const auto can_merge = [&](const Node* product) {
      return !has_epilogue_or_bias(*product) &&
             quantisation_of(*product) == quantisation_of(*products[0]) &&
             readers[quantised_weights(product->operand(1))->values.data] == 1;
    };
    if (products.size() > 1 && products.size() <= most_merged_products &&
        std::ranges::all_of(products, can_merge)) {
      on_merged(merge_siblings(products));
    }
  }
}

}  // namespace ringlet::passes
