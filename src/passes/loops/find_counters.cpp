// States in terms of the iteration number what only counts: carried integers, the end of a while
// loop, and the clamping of a position that cannot be out of range.
//
//   loop forever (%k = 0) {                      loop max(n, 1) {
//     %next = map %k + 1                           %k = from_scalars i
//     ...                               =>         ...
//     yield %next  continues=(%next < n)             }
//   }
//
// A loop then needs no tensor to decide whether to go on, and the passes that batch its work can
// see which slices it reads.
#include <algorithm>

#include "ir/builder/contents.hpp"
#include "ir/builder/expr.hpp"
#include "passes/loops/loops.hpp"
#include "passes/passes.hpp"
#include "passes/rewriting.hpp"
#include "passes/substitution.hpp"

namespace ringlet::passes {

using namespace ir;

namespace {

// A carried integer that grows by the same amount in every iteration.
struct Counter {
  size_t index;
  std::optional<Extent> start, stride;  // If they are known as extents.
  Value* stride_tensor;                 // From outside the loop. Null for a number in the formula.
};

std::optional<Extent> only_element(const Value* value) {
  const std::optional<Extents> contents = contents_of(value);
  return contents && contents->size() == 1 ? std::optional(contents->front()) : std::nullopt;
}

// The map's operand that this instruction reads. Null if it does anything else.
Value* operand_at(const Node& map, int32_t index) {
  const Instruction& instruction = map.as<Map>()->formula.code[index];
  return instruction.op == ScalarOp::operand ? map.operand(instruction.integer) : nullptr;
}

std::optional<Counter> match_counter(const Node& loop, size_t index) {
  const Region& body = loop.region();
  const Value* argument = body.argument(index);
  const Value* next = body.yield().operand(index);
  const bool is_index = argument->dtype() == DType::i32 || argument->dtype() == DType::i64;
  if (!argument->type.is_plain() || !is_index || product(argument->shape()) != 1) return {};
  const Map* map = next->made_by<Map>();
  if (map == nullptr || map->formula.code.back().op != ScalarOp::add) return {};

  auto [own, other, unused] = map->formula.code.back().arguments;
  if (operand_at(*next->producer(), own) != argument) std::swap(own, other);
  if (operand_at(*next->producer(), own) != argument) return {};
  const std::optional<Extent> start = only_element(loop.operand(index));
  if (const Instruction& number = map->formula.code[other]; number.op == ScalarOp::constant) {
    return Counter{index, start, number.integer, nullptr};
  }
  Value* stride = operand_at(*next->producer(), other);
  if (stride == nullptr || &stride->region() == &body) return {};
  return Counter{index, start, only_element(stride), stride};
}

// An i64 that may wrap, as a hash does, cannot be an extent.
bool stays_in_range(const Node& loop, const Counter& counter) {
  if (!counter.start || !counter.stride) return true;
  return loop.operand(counter.index)->dtype() != DType::i64 ||
         !may_wrap(*counter.start + loop.region().binds[0] * *counter.stride);
}

// The number that an element of this type holds once it has been given `value`.
Extent wrapped(const Extent& value, DType dtype) {
  constexpr int64_t half = int64_t{1} << 31;
  if (dtype == DType::i64 || (value.range().low >= -half && value.range().high < half))
    return value;
  return clamp(floor_mod(value + half, 2 * half) - half, -half, half - 1);
}

Value* counter_after(Builder& builder, const Node& loop, const Counter& counter,
                     const Extent& steps) {
  const Expr initial(builder, loop.operand(counter.index));
  const DType dtype = initial.dtype();
  Expr value;
  if (counter.start && counter.stride) {
    value = scalar_of(builder, wrapped(*counter.start + steps * *counter.stride, dtype), dtype);
  } else {
    const Expr stride = counter.stride ? scalar_of(builder, *counter.stride, dtype)
                                       : Expr(builder, counter.stride_tensor);
    value = initial + cast(scalar_of(builder, steps), dtype) * stride;
  }
  return builder.add(Reshape{loop.result(counter.index)->shape()}, {value.value()});
}

// Multiplying is no quicker than adding, so a counter that stays a tensor must leave the loop.
bool is_worth_replacing(const Node& loop, const Counter& counter) {
  if (counter.start && counter.stride) return true;
  const Node& yield = loop.region().yield();
  const Value* next = yield.operand(counter.index);
  const auto only_counts = [&](const Use& use) {
    return use.node == &yield || use.node == next->producer();
  };
  return std::ranges::all_of(loop.region().argument(counter.index)->uses(), only_counts) &&
         std::ranges::all_of(next->uses(), only_counts);
}

// Another iteration follows iteration i only if first + i < limit.
struct Bound {
  Extent first, limit;
};

// Reads a loop's condition as bounds. Each add() says whether all of its argument could be read.
class BoundReader {
 public:
  BoundReader(Node& loop, const std::vector<Counter>& counters)
      : loop_(loop), body_(loop.region()), counters_(counters), inner_(symbols_bound_in(body_)) {}

  std::vector<Bound> bounds;

  bool add(const Extent& condition) {
    const Term* term = condition.term();
    if (term == nullptr) return condition == 1;
    const Extents& sides = term->arguments;
    if (term->kind == Term::Kind::min) return add(sides[0]) && add(sides[1]);
    if (term->kind == Term::Kind::less) return add_bound(first_of(sides[0]), sides[1]);
    const auto reader = std::ranges::find_if(body_, [&](const Node& node) {
      return node.is<ToHost>() && node.binds == Extents{condition};
    });
    return reader != body_.end() && add(reader->operand(0));
  }

 private:
  static Value* behind_reshapes(Value* value) {
    while (value->made_by<Reshape>() != nullptr) value = value->producer()->operand(0);
    return value;
  }

  bool add(Value* condition) {
    condition = behind_reshapes(condition);
    if (const std::optional<Extent> known = only_element(condition)) return add(*known);
    const Map* map = condition->made_by<Map>();
    if (map == nullptr || condition->dtype() != DType::boolean) return false;
    const Instruction& last = map->formula.code.back();
    if (last.op != ScalarOp::bit_and && last.op != ScalarOp::less) return false;
    Value* left = operand_at(*condition->producer(), last.arguments[0]);
    Value* right = operand_at(*condition->producer(), last.arguments[1]);
    if (left == nullptr || bounds.size() > max_bounds) return false;
    if (last.op == ScalarOp::bit_and) return right != nullptr && add(left) && add(right);

    const std::optional<Extent> first = first_of(behind_reshapes(left));
    if (!first) return false;
    const Instruction& number = map->formula.code[last.arguments[1]];
    if (number.op == ScalarOp::constant) return add_bound(first, number.integer);
    if (right == nullptr || &right->region() == &body_ || product(right->shape()) != 1)
      return false;
    return add_bound(first, builder_before(loop_).to_host(right)[0]);
  }

  // For a number that rises by one in each iteration, its value in the first.
  std::optional<Extent> first_of(const Extent& number) const {
    const std::optional<Progression> progression = progression_of(number, body_.binds[0]);
    if (!progression || progression->stride != 1) return std::nullopt;
    return progression->first;
  }

  std::optional<Extent> first_of(const Value* number) const {
    if (number->dtype() != DType::i32 && number->dtype() != DType::i64) return std::nullopt;
    if (const std::optional<Extent> known = only_element(number)) return first_of(*known);
    for (const Counter& counter : counters_) {
      if (!counter.start || counter.stride != Extent(1)) continue;
      if (number == body_.yield().operand(counter.index)) return *counter.start + 1;
    }
    return std::nullopt;
  }

  // The number starts in the range of every index type, and stops at the limit, so it never wraps.
  bool add_bound(const std::optional<Extent>& first, const Extent& limit) {
    if (!first || first->range().low < 1 || first->range().high > longest_axis) return false;
    if (mentions(*first, inner_) || mentions(limit, inner_)) return false;
    bounds.push_back({*first, limit});
    return true;
  }

  // Conditions can share their parts, and reading every path could take exponential time.
  static constexpr size_t max_bounds = 8;

  Node& loop_;
  const Region& body_;
  const std::vector<Counter>& counters_;
  Symbols inner_;
};

Extent bounded_count(const Extent& count, const Bound& bound) {
  const Extent start = bound.first - 1;
  // A while loop makes the same test before its first iteration.
  const Term* entry = count.term();
  if (entry != nullptr && entry->kind == Term::Kind::select && entry->arguments[2] == 0 &&
      entry->arguments[0] == less(start, bound.limit)) {
    return min(entry->arguments[1], max(bound.limit, start) - start);
  }
  return min(count, max(bound.limit, bound.first) - start);
}

class CounterFinder {
 public:
  bool changed = false;

  void find_in(Region& region) {
    substitution_.visit(region, [this](Node& node) {
      if (node.is<Loop>()) rewrite(node);
      for (const auto& inner : node.regions()) find_in(*inner);
    });
  }

 private:
  void rewrite(Node& loop) {
    // The body has yet to be visited, but its extents are about to be read.
    for (Node& node : loop.region()) substitution_.apply(node);
    std::vector<Counter> counters;
    for (size_t index = 0; index < loop.operands().size(); ++index) {
      const std::optional<Counter> counter = match_counter(loop, index);
      if (counter && stays_in_range(loop, *counter)) counters.push_back(*counter);
    }
    const Extent iteration = loop.region().binds[0];
    if (!is_counted(loop)) count_in_advance(loop, counters);
    drop_clamps(iteration, loop.region().binds[0], loop.as<Loop>()->count);
    for (const Counter& counter : counters) {
      if (is_worth_replacing(loop, counter)) replace(loop, counter);
    }
  }

  void count_in_advance(Node& loop, const std::vector<Counter>& counters) {
    Region& body = loop.region();
    Extent& continues = body.yield().as<Yield>()->continues;
    BoundReader reader(loop, counters);
    if (!reader.add(continues)) return;
    Extent& count = loop.as<Loop>()->count;
    for (const Bound& bound : reader.bounds) count = bounded_count(count, bound);
    continues = 1;

    const Extent narrower = iteration_symbol(count);
    substitution_.add(std::exchange(body.binds[0], narrower), narrower);
    const bool has_rows = loop.result_count() > loop.operands().size();
    substitution_.add(loop.binds[0], has_rows ? row_count(loop) : max(count, 0));
    substitution_.apply(loop);
    changed = true;
  }

  // Slices and negative indices leave these terms, which are settled since i < limit.
  void drop_clamps(const Extent& i, const Extent& renamed, const Extent& limit) {
    const auto settle = [&](const Extent& term, Term::Kind kind, const Extent& value) {
      if (term.term() != nullptr && term.term()->kind == kind && mentions(term, {i})) {
        substitution_.add(term, value);
      }
    };
    settle(min(i, limit), Term::Kind::min, renamed);
    settle(min(i + 1, limit), Term::Kind::min, renamed + 1);
    settle(less(i, limit), Term::Kind::less, 1);
    settle(less(limit - 1 - i, 0), Term::Kind::less, 0);
    if (const Term* term = limit.term(); term != nullptr && term->kind == Term::Kind::min) {
      for (const Extent& larger : term->arguments) drop_clamps(i, renamed, larger);
    }
  }

  void replace(Node& loop, const Counter& counter) {
    Region& body = loop.region();
    Builder inside = builder_before(*body.begin());
    inside.origins = body.yield().operand(counter.index)->producer()->origins;
    body.argument(counter.index)
        ->replace_uses_with(counter_after(inside, loop, counter, body.binds[0]));

    Builder after = builder_before(*loop.next());
    after.origins = inside.origins;
    const Extent trips = is_counted(loop) ? max(loop.as<Loop>()->count, 0) : loop.binds[0];
    loop.result(counter.index)->replace_uses_with(counter_after(after, loop, counter, trips));
    changed = true;
  }

  Substitution substitution_;
};

}  // namespace

void find_counters(Function& function) {
  CounterFinder finder;
  finder.find_in(function);
  if (finder.changed) tidy(function);
}

}  // namespace ringlet::passes
