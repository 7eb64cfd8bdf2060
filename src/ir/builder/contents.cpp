#include "ir/builder/contents.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "support/element.hpp"

namespace ringlet::ir {
namespace {

// Bounds the magnitudes of extents, in reals, which do not overflow.
class Reach {
 public:
  double of(const Extent& extent) {
    double total = std::abs(static_cast<double>(extent.offset()));
    for (const Monomial& monomial : extent.monomials()) {
      double part = std::abs(static_cast<double>(monomial.coefficient));
      for (const auto& factor : monomial.factors) part *= of(*factor);
      total += part;
    }
    return total;
  }

 private:
  // A symbol with no bound of its own is a length that has been checked, or counts iterations.
  double of(const Term& term) {
    if (const auto found = known_.find(&term); found != known_.end()) return found->second;
    double widest = term.kind == Term::Kind::symbol ? longest_axis : 1;
    for (const Extent& argument : term.arguments) widest = std::max(widest, of(argument));
    const auto [low, high] = term.range;
    const double own = std::max(-static_cast<double>(low), static_cast<double>(high));
    return known_[&term] = std::min(own, widest);
  }

  std::unordered_map<const Term*, double> known_;
};

// Whether the extent is like a count of elements, such as 768*batch*length, which could wrap only
// for tensors that no memory holds. A hash has larger coefficients, or higher powers.
bool is_like_a_size(const Extent& extent) {
  constexpr int64_t largest_coefficient = 1 << 24;
  const auto is_modest = [](const Monomial& monomial) {
    const auto is_cubed = [&](auto& term) {
      return std::ranges::count(monomial.factors, term) > 2;
    };
    return monomial.coefficient >= -largest_coefficient &&
           monomial.coefficient <= largest_coefficient &&
           std::ranges::none_of(monomial.factors, is_cubed);
  };
  return extent.offset() >= -longest_axis && extent.offset() <= longest_axis &&
         std::ranges::all_of(extent.monomials(), is_modest);
}

// The condition that such an extent does not wrap. It divides, as multiplying might.
Extent does_not_wrap(const Extent& size) {
  const int64_t share = (int64_t{1} << 62) / std::ssize(size.monomials());
  Extent condition = 1;
  for (const Monomial& monomial : size.monomials()) {
    Extent room = share / std::abs(monomial.coefficient);
    for (const auto& term : monomial.factors) {
      const Extent factor = extent_of(term);
      room = floor_div(room, max(max(factor, -factor), 1));
    }
    condition = both(condition, less(0, room));
  }
  return condition;
}

// Extents are signed 64-bit numbers, so a value is tracked only while it cannot wrap. For a size,
// that is so once `condition` has been checked.
bool is_representable(const Extent& value, DType dtype, Extent& condition) {
  if (may_wrap(value)) {
    if (!is_like_a_size(value)) return false;
    condition = both(condition, does_not_wrap(value));
  }
  if (dtype == DType::i64) return true;
  if (!is_integer(dtype) && dtype != DType::boolean) return false;
  const Range range = value.range();
  if (dtype == DType::u64) return range.low >= 0 && range.high < Range{}.high;
  if (dtype == DType::boolean) return range.low >= 0 && range.high <= 1;
  return both(less_equal(static_cast<int64_t>(lowest(dtype)), value),
              less_equal(value, static_cast<int64_t>(highest(dtype)))) == 1;
}

bool can_grow(ScalarOp op) {
  using enum ScalarOp;
  return op == add || op == sub || op == mul || op == neg || op == abs;
}

std::optional<Extent> apply(const Instruction& instruction, const Extent& a, const Extent& b,
                            const Extent& c) {
  const bool is_logical = instruction.dtype == DType::boolean;
  const auto only_if = [](bool holds, const Extent& value) {
    return holds ? std::optional(value) : std::nullopt;
  };
  switch (instruction.op) {
    case ScalarOp::constant: return instruction.integer;
    case ScalarOp::neg: return -a;
    case ScalarOp::abs: return max(a, -a);
    case ScalarOp::cast: return is_logical ? negate(equal(a, 0)) : a;
    case ScalarOp::add: return a + b;
    case ScalarOp::sub: return a - b;
    case ScalarOp::mul: return a * b;
    case ScalarOp::div:
      if (b.range().low < 0) return {};
      return select(less(a, 0), -floor_div(-a, b), floor_div(a, b));
    case ScalarOp::rem: return only_if(a.range().low >= 0 && b.range().low > 0, floor_mod(a, b));
    case ScalarOp::mod: return only_if(b.range().low > 0, floor_mod(a, b));
    case ScalarOp::min: return min(a, b);
    case ScalarOp::max: return max(a, b);
    case ScalarOp::bit_not: return only_if(is_logical, negate(a));
    case ScalarOp::bit_and: return only_if(is_logical, both(a, b));
    case ScalarOp::bit_or: return only_if(is_logical, either(a, b));
    case ScalarOp::bit_xor: return only_if(is_logical, negate(equal(a, b)));
    case ScalarOp::equal: return equal(a, b);
    case ScalarOp::less: return less(a, b);
    case ScalarOp::less_equal: return less_equal(a, b);
    case ScalarOp::select: return select(a, b, c);
    default: return {};
  }
}

// Moves contents about by moving their positions in one list, so that the evaluator's definition of
// each view and movement serves here too.
class Positions {
 public:
  // A tensor of the value's shape that holds the position of each element.
  std::optional<Tensor> add(const Value* value) {
    const std::optional<Extents> contents = contents_of(value);
    const std::optional<Dims> shape = constants(value->shape());
    if (!contents || !shape) return {};
    Dims positions(contents->size());
    std::iota(positions.begin(), positions.end(), std::ssize(list_));
    list_.insert(list_.end(), contents->begin(), contents->end());
    return Tensor::of(*shape, positions);
  }

  Extents look_up(const Tensor& positions) const {
    Extents contents;
    for (const int64_t position : positions.integers()) contents.push_back(list_[position]);
    return contents;
  }

 private:
  Extents list_;
};

std::optional<Extents> of_map(const Node& node, const Formula& formula, const Dims& shape,
                              Extent& condition) {
  std::vector<Extents> operands;
  for (const Value* operand : node.operands()) {
    Positions positions;
    const std::optional<Tensor> tensor = positions.add(operand);
    if (!tensor) return {};
    operands.push_back(positions.look_up(tensor->broadcast_to(shape)));
  }
  Extents contents;
  for (int64_t element = 0; element < element_count(shape); ++element) {
    Extents values(formula.code.size());
    for (size_t index = 0; index < values.size(); ++index) {
      const Instruction& instruction = formula.code[index];
      const auto [a, b, c] = instruction.arguments;
      const bool is_given = instruction.op == ScalarOp::operand;
      const std::optional<Extent> value = is_given
                                              ? operands[instruction.integer][element]
                                              : apply(instruction, values[a], values[b], values[c]);
      // An i64 that is an extent already, or is picked from such, has not wrapped.
      const bool is_safe = instruction.dtype == DType::i64 && !can_grow(instruction.op);
      if (!value || (!is_safe && !is_representable(*value, instruction.dtype, condition)))
        return {};
      values[index] = *value;
    }
    contents.push_back(values.back());
  }
  return contents;
}

std::optional<Extents> of_total(const Node& node, Combine combine, Extent& condition) {
  const std::optional<Extents> contents = contents_of(node.operand(0));
  if (!contents || contents->empty()) return {};
  Extent total = contents->front();
  for (const Extent& next : std::span(*contents).subspan(1)) {
    switch (combine) {
      case Combine::add: total = total + next; break;
      case Combine::mul: total = total * next; break;
      case Combine::min: total = min(total, next); break;
      default: total = max(total, next); break;
    }
  }
  if (!is_representable(total, node.result()->dtype(), condition)) return {};
  return Extents{total};
}

// The first `data_count` operands are moved, and the others are constant indices.
std::optional<Extents> of_movement(const Node& node, size_t data_count, Evaluator evaluator) {
  bool is_static = evaluator != nullptr;
  for_each_extent(node, [&](const Extent& extent) { is_static &= extent.is_constant(); });
  if (!is_static) return {};
  Positions positions;
  std::vector<Tensor> operands;
  for (const Value* operand : node.operands()) {
    std::optional<Tensor> tensor;
    if (operands.size() < data_count) {
      tensor = positions.add(operand);
    } else if (const Tensor* indices = constant_of(operand)) {
      tensor = *indices;
    }
    if (!tensor) return {};
    operands.push_back(*std::move(tensor));
  }
  return positions.look_up(evaluator(node.op, operands)[0]);
}

std::optional<Extents> of_node(const Node& node, Evaluator evaluator, Extent& condition) {
  const Type& type = node.result()->type;
  if (!type.is_plain() || (!is_integer(type.dtype) && type.dtype != DType::boolean)) return {};
  const auto is_tracked = [](const Value* operand) {
    return operand->made_by<FromScalars>() != nullptr;
  };
  if (std::ranges::none_of(node.operands(), is_tracked)) return {};
  const std::optional<Dims> shape = constants(type.shape);
  if (!shape || element_count(*shape) > max_tracked_elements) return {};

  if (const auto* map = node.as<Map>()) return of_map(node, map->formula, *shape, condition);
  if (const auto* reduce = node.as<Reduce>(); reduce != nullptr && element_count(*shape) == 1) {
    return of_total(node, reduce->combine, condition);
  }
  if (node.is<Reshape>()) return contents_of(node.operand(0));
  if (node.traits().has(Traits::view) || node.is<Concat>() || node.is<Pad>()) {
    return of_movement(node, node.operands().size(), evaluator);
  }
  if (node.is<Gather>()) return of_movement(node, 1, evaluator);
  const auto* scatter = node.as<Scatter>();
  if (scatter == nullptr || scatter->combine != Combine::replace) return {};
  return of_movement(node, 2, evaluator);
}

}  // namespace

std::optional<Extents> derive_contents(Builder& builder, const Node& node) {
  Extent condition = 1;
  std::optional<Extents> contents = of_node(node, builder.evaluator(), condition);
  // Past several shapes' worth, arithmetic stays on tensors. Reading it then gives new symbols.
  const auto is_large = [](const Extent& value) {
    return has_more_factors(value, 8 * max_unabbreviated_factors);
  };
  if (!contents || (node.is<Map>() && std::ranges::any_of(*contents, is_large))) return {};
  builder.require(condition, "a product of sizes is too large for 64 bits");
  return contents;
}

bool may_wrap(const Extent& extent) {
  constexpr double limit = 0x1.fp62;  // Short of 2^63 by more than the bound's own rounding.
  return !extent.is_constant() && Reach().of(extent) >= limit;
}

}  // namespace ringlet::ir
