// Gives activations the type of code that a target's convolutions read in place. Moving the zero
// point with the codes changes no number.
//
//   %q = quantise %x to i8, zero -128     =>     %q = quantise %x to u8, zero 0
//   %y = dequantise %q, zero -128                %y = dequantise %q, zero 0
#include <algorithm>

#include "passes/passes.hpp"
#include "passes/quantise/codes.hpp"
#include "passes/rewriting.hpp"
#include "support/element.hpp"

namespace ringlet::passes {

using namespace ir;

namespace {

// The last map of the dequantisation of `codes` that starts with this one, if there is one.
Node* end_of_dequantisation(Node* node, const Value* codes) {
  for (int steps = 0; steps < 3 && node != nullptr && node->is<Map>(); ++steps) {
    const std::optional<Conversion> x = match_dequantise(node->result());
    if (x && x->from == codes) return node;
    node = sole_user(node->result());
  }
  return nullptr;
}

// A matmul may have codes on both sides, and pays for each zero point that is not 0.
bool reaches_matmul(const Value* value, int views = 3) {
  return std::ranges::any_of(value->uses(), [&](const Use& use) {
    return use.node->is<MatMul>() || (views > 0 && use.node->traits().has(Traits::view) &&
                                      reaches_matmul(use.node->result(), views - 1));
  });
}

void recode_activation(Node& node, DType dtype) {
  const std::optional<Conversion> codes = match_quantise(node.result());
  if (!codes || codes->by.dtype == dtype || constant_of(codes->from) != nullptr) return;
  std::vector<Node*> ends;
  for (const Use& use : node.result()->uses()) {
    ends.push_back(end_of_dequantisation(use.node, node.result()));
    if (ends.back() == nullptr || reaches_matmul(ends.back()->result())) return;
  }
  const auto moved = [&](const Quantisation& by) {
    return Quantisation{dtype, by.zero + lowest(dtype) - lowest(by.dtype), by.scale};
  };
  Builder builder = builder_before(node);
  Value* recoded = moved(codes->by).quantise({builder, codes->from}).value();
  for (Node* end : ends) {
    const std::optional<Conversion> x = match_dequantise(end->result());
    Builder there = builder_before(*end);
    if (x) end->result()->replace_uses_with(moved(x->by).dequantise({there, recoded}).value());
  }
}

}  // namespace

void recode_activations(Function& function, DType dtype) {
  walk(function, [&](Node& node) {
    if (node.is<Map>()) recode_activation(node, dtype);
  });
}

}  // namespace ringlet::passes
