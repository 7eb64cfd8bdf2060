#include "ir/contents.hpp"

#include <algorithm>
#include <numeric>

#include "support/element.hpp"

namespace ringlet::ir {
namespace {

// Extents are signed 64-bit numbers, so another type is tracked only while it cannot wrap.
bool is_representable(const Extent& value, DType dtype) {
  if (dtype == DType::i64) return true;
  if (!is_integer(dtype) && dtype != DType::boolean) return false;
  const Range range = value.range();
  if (dtype == DType::u64) return range.low >= 0 && range.high < Range{}.high;
  if (dtype == DType::boolean) return range.low >= 0 && range.high <= 1;
  return static_cast<double>(range.low) >= lowest(dtype) &&
         static_cast<double>(range.high) <= highest(dtype);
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

std::optional<Extents> of_map(const Node& node, const Formula& formula, const Dims& shape) {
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
      const std::optional<Extent> value = instruction.op == ScalarOp::operand
                                              ? operands[instruction.integer][element]
                                              : apply(instruction, values[a], values[b], values[c]);
      if (!value || !is_representable(*value, instruction.dtype)) return {};
      values[index] = *value;
    }
    contents.push_back(values.back());
  }
  return contents;
}

std::optional<Extents> of_total(const Node& node, Combine combine) {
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
  if (!is_representable(total, node.result()->dtype())) return {};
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

}  // namespace

std::optional<Extents> derive_contents(const Node& node, Evaluator evaluator) {
  const Type& type = node.result()->type;
  if (!type.is_plain() || (!is_integer(type.dtype) && type.dtype != DType::boolean)) return {};
  const auto is_tracked = [](const Value* operand) {
    return operand->made_by<FromScalars>() != nullptr;
  };
  if (std::ranges::none_of(node.operands(), is_tracked)) return {};
  const std::optional<Dims> shape = constants(type.shape);
  if (!shape || element_count(*shape) > most_tracked_elements) return {};

  if (const auto* map = node.as<Map>()) return of_map(node, map->formula, *shape);
  if (const auto* reduce = node.as<Reduce>(); reduce != nullptr && element_count(*shape) == 1) {
    return of_total(node, reduce->combine);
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

}  // namespace ringlet::ir
