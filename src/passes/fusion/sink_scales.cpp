// Moves a multiplication by a number from a product's operands to its result, where it is free.
// Attention is exported this way, and would otherwise make a pass over its whole cache of keys.
//
//   %a = map mul(%q, 0.5)
//   %b = map mul(%k, 0.25)            =>     %p = matmul %q, transpose(%k)
//   %y = matmul %a, transpose(%b)            %y = map mul(%p, 0.125)
#include "ir/builder/expr.hpp"
#include "passes/operation.hpp"
#include "passes/passes.hpp"
#include "passes/rewriting.hpp"

namespace ringlet::passes {

using namespace ir;

namespace {

// A factor far from 1 may be there to keep the sums in range, and a negative one would change the
// sign of a sum that is zero.
bool is_near_one(double factor) { return factor >= 0x1p-8 && factor <= 0x1p8; }

// Takes out the scale that leads to this operand alone, and returns its factor.
double take_scale(Node& product, size_t operand, Origins& origins) {
  Value* value = product.operand(operand);
  const auto is_private = [](const Value* link) {
    return link->uses().size() == 1 && sole_user(link) != nullptr && link->producer() != nullptr;
  };
  while (is_private(value) && value->producer()->traits().has(Traits::view)) {
    value = value->producer()->operand(0);
  }
  const std::optional<Scaled> scaled = match_scale(value);
  if (!is_private(value) || !scaled || !is_near_one(scaled->factor)) return 1;
  // It will fuse with that map, and may be part of an activation that a kernel knows whole.
  if (scaled->value->made_by<Map>() != nullptr && sole_user(scaled->value) != nullptr) return 1;

  merge_origins(origins, value->producer()->origins);
  value->name.clear();
  replace_node(*value->producer(), scaled->value);
  return scaled->factor;
}

void sink_scales_past(Node& product) {
  Builder builder = builder_before(product);
  double factor = take_scale(product, 0, builder.origins);
  factor *= take_scale(product, 1, builder.origins);
  if (factor == 1) return;
  const Expr unscaled(builder, builder.add(product.op, product.operands()));
  replace_node(product, (unscaled * factor).value());
}

}  // namespace

void sink_scales(Function& function) {
  walk(function, [](Node& node) {
    const Formula* epilogue = epilogue_of(node.op);
    if (epilogue != nullptr && epilogue->empty()) sink_scales_past(node);
  });
}

}  // namespace ringlet::passes
