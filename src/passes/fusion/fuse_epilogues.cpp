// Has a product compute the map that follows it, on each tile while that is still hot.
//
//   %p = conv %x, %w
//   %r = ...                           =>     %r = ...
//   %y = map max(%p + %b + %r, 0)             %y = conv %x, %w, %b, %r  epilogue max(...)
//
// The product moves down to the map, where all of the map's operands exist. A reshape between the
// two moves below them.
#include <algorithm>

#include "ir/builder/integer_products.hpp"
#include "passes/fusion/formula_writer.hpp"
#include "passes/layout/axes.hpp"
#include "passes/passes.hpp"
#include "passes/rewriting.hpp"

namespace ringlet::passes {

using namespace ir;

namespace {

// The product that gives `value`, perhaps through a reshape, to its one user and to nobody else.
Node* product_behind(const Value* value) {
  if (sole_user(value) == nullptr) return nullptr;
  if (value->made_by<Reshape>() != nullptr) value = value->producer()->operand(0);
  Node* product = value->producer();
  const bool is_product = product != nullptr && product->traits().has(Traits::contraction);
  return is_product && sole_user(value) != nullptr ? product : nullptr;
}

// The map's operands as they would be in the product's shape, with `value` left as it is.
std::optional<Values> operands_in_shape(Builder& builder, const Node& map, const Value* value,
                                        const Shape& shape) {
  Values operands = map.operands();
  if (map.result()->shape() == shape) return operands;
  Values reshaped;
  for (Value* operand : operands) {
    if (operand == value) {
      reshaped.push_back(operand);
    } else if (const auto across = shape_across_reshape(operand, map.result()->shape(), shape)) {
      reshaped.push_back(builder.add(Reshape{*across}, {operand}));
    } else {
      erase_unused(reshaped);
      return std::nullopt;
    }
  }
  return reshaped;
}

// Appends the product's own epilogue, and returns the instruction that gives its result.
int32_t write_epilogue(FormulaWriter& writer, Node& product) {
  const Formula& epilogue = *epilogue_of(product.op);
  const DType dtype = sum_dtype(product.operand(0)->dtype());
  const int32_t sums = writer.add_operand(product.result(), dtype);
  if (epilogue.empty() && dtype == product.result()->dtype()) return sums;
  if (epilogue.empty()) {
    Formula rounding;
    rounding.append({ScalarOp::cast, product.result()->dtype(), {rounding.operand(0, dtype)}});
    return writer.splice(rounding, std::array{sums});
  }
  Values operands{product.result()};
  operands.insert(operands.end(), product.operands().begin() + 2, product.operands().end());
  return writer.write(epilogue, operands);
}

bool fuse_into_product(Node& map, Value* value) {
  const Shape& shape = map.result()->shape();
  Node* product = product_behind(value);
  if (product == nullptr || with_rank(value->shape(), shape.size()) != shape) return false;
  // Sums that have their operands' type build up in the result, which must keep that type.
  const DType dtype = product->operand(0)->dtype();
  if (sum_dtype(dtype) == dtype && map.result()->dtype() != dtype) return false;

  Builder builder = builder_before(map);
  const auto operands = operands_in_shape(builder, map, value, product->result()->shape());
  if (!operands) return false;
  FormulaWriter writer;
  writer.define(value, write_epilogue(writer, *product));
  const int32_t result = writer.write(map.as<Map>()->formula, *operands);
  if (!writer.fits()) {
    erase_unused(*operands);
    return false;
  }

  Op op = product->op;
  *epilogue_of(op) = writer.ending_at(result);
  Values all_operands{product->operand(0), product->operand(1)};
  all_operands.insert(all_operands.end(), writer.operands().begin() + 1, writer.operands().end());
  builder.origins = product->origins;
  Node& fused = builder.insert(std::move(op), std::move(all_operands));
  inherit_origins(fused, map);
  replace_node(map, builder.add(Reshape{shape}, {fused.result()}));
  return true;
}

// An epilogue absorbs no producers, so a map that will absorb one does that first.
bool awaits_fusion(const Node& map) {
  return std::ranges::any_of(map.operands(), [&](const Value* operand) {
    return operand->made_by<Map>() != nullptr && sole_user(operand) == &map &&
           !repeats(operand->shape(), map.result()->shape());
  });
}

// Codes are a quarter of the size of what they stand for, so the maps that read them widen them.
bool widens_codes_for_maps(const Node& map) {
  const auto is_map = [](const Use& use) { return use.node->is<Map>(); };
  return map.operands().size() == 1 && is_code_type(map.operand(0)->dtype()) &&
         size_of(map.result()->dtype()) > 1 && std::ranges::all_of(map.result()->uses(), is_map);
}

}  // namespace

void fuse_epilogues(Function& function) {
  walk(function, [](Node& node) {
    if (!node.is<Map>() || awaits_fusion(node) || widens_codes_for_maps(node)) return;
    for (size_t index = 0; index < node.operands().size(); ++index) {
      if (fuse_into_product(node, node.operand(index))) return;
    }
  });
}

}  // namespace ringlet::passes
