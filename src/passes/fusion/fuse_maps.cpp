// Joins elementwise maps, so that what lies between them never reaches memory.
//
//   %a = map add(%x, %b)
//   %s = map sigmoid(%a)           =>     %y = map (%x + %b) * sigmoid(%x + %b)
//   %y = map mul(%a, %s)
//
// Across views, the views first move up to the operands of the earlier map:
//
//   %a = map add(%x, %b)                  %v = reshape %x
//   %r = reshape %a                =>     %c = reshape %b
//   %y = map mul(%r, %z)                  %y = map (%v + %c) * %z
//
// Each map, from the last to the first, absorbs producers until none is left that only it uses.
#include <algorithm>
#include <utility>

#include "passes/fusion/formula_writer.hpp"
#include "passes/layout/axes.hpp"
#include "passes/passes.hpp"
#include "passes/rewriting.hpp"

namespace ringlet::passes {

using namespace ir;

namespace {

// A step costs about as much as this many operations on elements.
constexpr int64_t step_cost = 256;
// Longer chains of views are rare, and following them from every map would be quadratic.
constexpr size_t max_views = 3;
// Beyond this many users, reading one stored result is as cheap as repeating an operation.
constexpr size_t max_copies = 4;

int64_t cost_of(const Instruction& instruction) {
  using enum ScalarOp;
  // clang-format off
  switch (instruction.op) {
    case operand: case constant: return 0;
    case neg: case abs: case bit_not: case cast: case bitcast: case add: case sub: case mul:
    case min: case max: case bit_and: case bit_or: case bit_xor: case equal: case less:
    case less_equal: case select: return 1;
    default: return 8;
  }
  // clang-format on
}

int64_t cost_of(const Formula& formula) {
  int64_t cost = 0;
  for (const Instruction& instruction : formula.code) cost += cost_of(instruction);
  return cost;
}

// Whether computing the formula for each element of `shape` is as cheap as storing `operand`.
bool is_worth_inlining(const Formula& formula, const Shape& operand, const Shape& shape) {
  if (!repeats(operand, shape)) return true;
  const int64_t size = product(shape).range().high;
  return size >= 0 && size <= step_cost && size * cost_of(formula) <= step_cost;
}

// A cheap function of one operand, such as a widening cast, that all of its users can repeat.
bool is_worth_copying(const Node& producer) {
  const Value* value = producer.result();
  if (producer.operands().size() > 1 || cost_of(producer.as<Map>()->formula) > 1) return false;
  const auto is_wider = [&](const Value* operand) {
    return size_of(operand->dtype()) > size_of(value->dtype());
  };
  if (std::ranges::any_of(producer.operands(), is_wider)) return false;
  return value->uses().size() <= max_copies &&
         std::ranges::all_of(value->uses(), [&](const Use& use) {
           const Map* user = use.node->as<Map>();
           return user != nullptr && &use.node->parent() == &producer.parent() &&
                  !repeats(value->shape(), user->shape);
         });
}

// Has `consumer` compute its operand `value` itself, as the producer's formula of `operands`.
bool absorb(Node& consumer, Value* value, const Node& producer, const Values& operands) {
  Formula& formula = consumer.as<Map>()->formula;
  FormulaWriter writer;
  writer.define(value, writer.write(producer.as<Map>()->formula, operands));
  const int32_t result = writer.write(formula, consumer.operands());
  if (!writer.fits()) return false;

  formula = writer.ending_at(result);
  Origins later = std::exchange(consumer.origins, producer.origins);
  merge_origins(consumer.origins, later);
  replace_operands(consumer, writer.operands());
  return true;
}

// A map broadcasts its operands by itself.
bool absorb_broadcast(Node& consumer, Value* value) {
  if (value->made_by<Broadcast>() == nullptr) return false;
  Values operands = consumer.operands();
  std::ranges::replace(operands, value, value->producer()->operand(0));
  replace_operands(consumer, std::move(operands));
  return true;
}

bool absorb_map(Node& consumer, Value* value) {
  const Map* map = value->made_by<Map>();
  if (map == nullptr) return false;
  const Node& producer = *value->producer();
  if (sole_user(value) != &consumer && !is_worth_copying(producer)) return false;
  return is_worth_inlining(map->formula, map->shape, consumer.result()->shape()) &&
         absorb(consumer, value, producer, producer.operands());
}

Value* slice_operand(Builder& builder, Value* operand, const Shape& whole, Slice slice) {
  Shape spread = with_rank(operand->shape(), whole.size());
  for (size_t axis = 0; axis < whole.size(); ++axis) {
    if (spread[axis] != 1) {
      spread[axis] = whole[axis];  // It may be 1 when run, which the slice must not see.
      continue;
    }
    slice.starts[axis] = 0;
    slice.steps[axis] = 1;
    slice.shape[axis] = 1;
  }
  return builder.add(std::move(slice), {builder.add(Broadcast{spread}, {operand})});
}

// Given an operand of a map, gives the operand with which that map would compute this view of its
// result. Returns null if that needs a copy.
Value* view_operand(Builder& builder, const Node& view, Value* operand) {
  const Shape& whole = view.operand(0)->shape();
  if (product(operand->shape()) == 1) return builder.add(Reshape{}, {operand});
  if (const auto* slice = view.as<Slice>()) return slice_operand(builder, operand, whole, *slice);
  if (const auto* transpose = view.as<Transpose>()) {
    return builder.add(*transpose, {with_rank(builder, operand, whole.size())});
  }
  const std::optional<Shape> shape = shape_across_reshape(operand, whole, view.result()->shape());
  return shape ? builder.add(Reshape{*shape}, {operand}) : nullptr;
}

// A transpose that moves the last axis makes strided reads, of which there must be no more.
bool multiplies_strided_reads(const Node& view, const Values& operands) {
  const auto* transpose = view.as<Transpose>();
  if (transpose == nullptr || std::ranges::is_sorted(transpose->permutation)) return false;
  if (transpose->permutation.back() == view.result()->rank() - 1) return false;
  return std::ranges::count_if(operands, [&](const Value* operand) {
           return !repeats(operand->shape(), view.operand(0)->shape());
         }) > 1;
}

// The reshapes, transposes and slices that lead to `value` and to nothing else, first to last.
std::vector<Node*> views_leading_to(const Value* value) {
  std::vector<Node*> views;
  while (views.size() < max_views && sole_user(value) != nullptr) {
    Node* view = value->producer();
    if (view == nullptr || !view->traits().has(Traits::view) || view->is<Broadcast>()) break;
    views.insert(views.begin(), view);
    value = view->operand(0);
  }
  return views;
}

// Moves the views up to the operands, if that is free. Lists in `added` the values that it makes.
std::optional<Values> view_operands(Builder& builder, const std::vector<Node*>& views,
                                    Values operands, Values& added) {
  for (const Node* view : views) {
    if (multiplies_strided_reads(*view, operands)) return std::nullopt;
    for (Value*& operand : operands) {
      operand = view_operand(builder, *view, operand);
      if (operand == nullptr) return std::nullopt;
      if (operand->uses().empty()) added.push_back(operand);
    }
  }
  return operands;
}

bool absorb_map_across_views(Node& consumer, Value* value) {
  const std::vector<Node*> views = views_leading_to(value);
  if (views.empty()) return false;
  const Value* source = views.front()->operand(0);
  const Map* map = source->made_by<Map>();
  if (map == nullptr || sole_user(source) == nullptr) return false;
  if (!is_worth_inlining(map->formula, value->shape(), consumer.result()->shape())) return false;

  const Node& producer = *source->producer();
  Builder builder = builder_before(consumer);
  Values added;
  const std::optional<Values> operands = view_operands(builder, views, producer.operands(), added);
  const bool is_absorbed = operands && absorb(consumer, value, producer, *operands);
  erase_unused(added);
  return is_absorbed;
}

using Rewrite = bool (*)(Node& consumer, Value* operand);

bool absorb_one(Node& consumer, std::span<const Rewrite> rewrites) {
  for (const Rewrite rewrite : rewrites) {
    for (size_t index = 0; index < consumer.operands().size(); ++index) {
      if (rewrite(consumer, consumer.operand(index))) return true;
    }
  }
  return false;
}

void fuse_backwards(Region& region, std::span<const Rewrite> rewrites) {
  for (auto node = region.end(); node != region.begin();) {
    --node;
    for (const auto& inner : node->regions()) fuse_backwards(*inner, rewrites);
    while (node->is<Map>() && absorb_one(*node, rewrites)) {
    }
  }
}

}  // namespace

void fuse_maps(Function& function) {
  fuse_backwards(function, std::array{absorb_broadcast, absorb_map});
}

void fuse_maps_across_views(Function& function) {
  fuse_backwards(function, std::array{absorb_broadcast, absorb_map, absorb_map_across_views});
}

}  // namespace ringlet::passes
