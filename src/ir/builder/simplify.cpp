#include "ir/builder/simplify.hpp"

#include <algorithm>

#include "ir/builder/contents.hpp"

namespace ringlet::ir {
namespace {

// Constants up to this size are computed while building, which covers whatever can decide a shape.
// Larger ones wait for the folding pass, by when dead code has gone.
constexpr int64_t max_folded_elements = 4096;

template <class Range, class T>
bool all_are(const Range& range, const T& value) {
  return std::ranges::all_of(range, [&](const auto& element) { return element == value; });
}

// The constant, if all of its elements are one element in memory.
const Tensor* uniform_constant(const Value* value) {
  const Tensor* tensor = constant_of(value);
  if (tensor == nullptr || tensor->size() == 0) return nullptr;
  for (int axis = 0; axis < tensor->rank(); ++axis) {
    if (tensor->shape[axis] != 1 && tensor->strides[axis] != 0) return nullptr;
  }
  return tensor;
}

// The one value that fills a tensor, if it is plain that one does.
Value* filler_of(Builder& builder, Value* value) {
  const bool is_broadcast = value->made_by<Broadcast>() != nullptr;
  Value* source = is_broadcast ? value->producer()->operand(0) : value;
  if (const Tensor* tensor = uniform_constant(source)) {
    return builder.add(Const{{tensor->dtype, {}, {}, tensor->data, tensor->owner}});
  }
  if (!is_broadcast || !all_are(source->shape(), 1)) return nullptr;
  return builder.add(Reshape{}, {source});
}

Value* fold(Builder& builder, Node& node) {
  if (builder.evaluator() == nullptr || node.is<Const>() || !node.binds.empty()) return nullptr;
  const Traits& traits = node.traits();
  if (traits.has(Traits::is_random | Traits::composite)) return nullptr;
  if (traits.has(Traits::declares_type) || !node.result()->type.is_plain()) return nullptr;
  const auto is_constant = [](const Value* operand) { return constant_of(operand) != nullptr; };
  if (!std::ranges::all_of(node.operands(), is_constant)) return nullptr;
  bool is_static = true;
  for_each_extent(node, [&](const Extent& extent) { is_static &= extent.is_constant(); });
  if (!is_static) return nullptr;

  std::vector<Tensor> operands;
  int64_t largest = product(node.result()->shape()).offset();
  for (const Value* operand : node.operands()) {
    largest = std::max(largest, operands.emplace_back(*constant_of(operand)).size());
  }
  const bool is_free = traits.has(Traits::view) && (!node.is<Reshape>() || operands[0].is_dense());
  if (!is_free && largest > max_folded_elements) return nullptr;
  // Arrays of 16-bit floats wait too, so that they are rounded as they would be when run.
  const DType dtype = node.result()->dtype();
  if (!is_free && largest > 1 && is_float(dtype) && bit_width(dtype) == 16) return nullptr;
  return builder.add(Const{builder.evaluator()(node.op, operands)[0]});
}

Value* from_scalars(Builder& builder, const Node& node, const FromScalars& op) {
  const std::optional<Dims> values = constants(op.values);
  if (!values) return nullptr;
  return builder.add(Const{Tensor::of_integers(node.result()->dtype(), op.shape, *values)});
}

Value* transpose(Builder& builder, const Node& node, const Transpose& op) {
  Value* x = node.operand(0);
  if (std::ranges::is_sorted(op.permutation)) return x;
  const auto* inner = x->made_by<Transpose>();
  if (inner == nullptr) return nullptr;
  Dims combined;
  for (const int64_t axis : op.permutation) combined.push_back(inner->permutation[axis]);
  return builder.add(Transpose{combined}, {x->producer()->operand(0)});
}

Value* slice(Builder& builder, const Node& node, const Slice& op) {
  Value* x = node.operand(0);
  if (op.shape == x->shape() && all_are(op.starts, 0) && all_are(op.steps, 1)) return x;
  const auto* inner = x->made_by<Slice>();
  if (inner == nullptr) return nullptr;
  Slice combined = op;
  for (size_t axis = 0; axis < op.shape.size(); ++axis) {
    combined.starts[axis] = inner->starts[axis] + op.starts[axis] * inner->steps[axis];
    combined.steps[axis] = op.steps[axis] * inner->steps[axis];
  }
  return builder.add(combined, {x->producer()->operand(0)});
}

// A reshape or a broadcast, of which only the last in a row matters.
template <class View>
Value* reshape_or_broadcast(Builder& builder, const Node& node, const View& op) {
  Value* x = node.operand(0);
  if (op.shape == x->shape()) return x;
  return x->made_by<View>() != nullptr ? builder.add(op, {x->producer()->operand(0)}) : nullptr;
}

// Any view of a tensor that is filled with one value is that value, broadcast.
Value* view_of_filled(Builder& builder, const Node& node) {
  Value* x = node.operand(0);
  if (node.is<Broadcast>() || all_are(x->shape(), 1)) return nullptr;
  Value* filler = filler_of(builder, x);
  return filler != nullptr ? builder.add(Broadcast{node.result()->shape()}, {filler}) : nullptr;
}

Value* concat(Builder& builder, const Node& node, const Concat& op) {
  Values parts = node.operands();
  std::erase_if(parts, [&](const Value* part) { return part->shape()[op.axis] == 0; });
  if (parts.empty()) return nullptr;
  Value* joined = nullptr;
  if (parts.size() == 1) {
    joined = parts[0];
  } else if (parts.size() < node.operands().size()) {
    joined = builder.add(op, parts);
  }
  return joined != nullptr ? builder.add(Reshape{node.result()->shape()}, {joined}) : nullptr;
}

// Moves uniform constants into the formula, and drops repeated, unused and broadcast operands.
Value* map(Builder& builder, const Node& node, const Map& op) {
  Formula formula;
  Values operands;
  std::vector<int32_t> reads(node.operands().size());
  for (const Instruction& instruction : op.formula.code) {
    if (instruction.op != ScalarOp::operand) continue;
    Value* operand = node.operand(instruction.integer);
    if (operand->made_by<Broadcast>() != nullptr) operand = operand->producer()->operand(0);
    const Tensor* uniform = uniform_constant(operand);
    if (uniform != nullptr && size_of(uniform->dtype) <= 8 && uniform->dtype != DType::c64) {
      reads[instruction.integer] = formula.constant_element(uniform->dtype, uniform->data);
      continue;
    }
    const int64_t number = std::ranges::find(operands, operand) - operands.begin();
    if (number == std::ssize(operands)) operands.push_back(operand);
    reads[instruction.integer] = formula.operand(number, operand->dtype());
  }
  formula = formula.ending_at(formula.splice(op.formula, reads));

  if (const Instruction& last = formula.code.back(); last.op == ScalarOp::operand) {
    return builder.add(Broadcast{op.shape}, {operands[last.integer]});
  }
  if (operands.empty() && !op.shape.empty()) {
    return builder.add(Broadcast{op.shape}, {builder.add(Map{formula, {}})});
  }
  return operands != node.operands() ? builder.add(Map{formula, op.shape}, operands) : nullptr;
}

Value* sequence_at(const Node& node, const SequenceAt& op) {
  const Value* sequence = node.operand(0);
  if (sequence->made_by<SequenceMake>() == nullptr || !node.binds.empty()) return nullptr;
  const Values& items = sequence->producer()->operands();
  const int64_t position = op.position.constant().value_or(-1);
  if (position < 0 || position >= std::ssize(items)) return nullptr;
  return items[position]->type == node.result()->type ? items[position] : nullptr;
}

Value* rewrite(Builder& builder, const Node& node) {
  if (const auto* op = node.as<Map>()) return map(builder, node, *op);
  if (const auto* op = node.as<Reshape>()) return reshape_or_broadcast(builder, node, *op);
  if (const auto* op = node.as<Broadcast>()) return reshape_or_broadcast(builder, node, *op);
  if (const auto* op = node.as<Transpose>()) return transpose(builder, node, *op);
  if (const auto* op = node.as<Slice>()) return slice(builder, node, *op);
  if (const auto* op = node.as<Concat>()) return concat(builder, node, *op);
  if (const auto* op = node.as<FromScalars>()) return from_scalars(builder, node, *op);
  if (const auto* op = node.as<SequenceAt>()) return sequence_at(node, *op);
  if (const auto* op = node.as<Pad>()) {
    return all_are(op->before, 0) && all_are(op->after, 0) ? node.operand(0) : nullptr;
  }
  if (const auto* op = node.as<Reduce>()) {
    const auto is_single = [&](int64_t axis) { return node.operand(0)->shape()[axis] == 1; };
    return std::ranges::all_of(op->axes, is_single) ? node.operand(0) : nullptr;
  }
  return nullptr;
}

Value* compute(Builder& builder, Node& node) {
  try {
    if (Value* constant = fold(builder, node)) return constant;
    if (std::optional<Extents> contents = derive_contents(builder, node)) {
      const Value* result = node.result();
      const Dims shape = constants(result->shape()).value_or(Dims());
      return builder.add(FromScalars{result->dtype(), shape, *std::move(contents)});
    }
  } catch (const Error& error) {
    // An index out of range, say. The node stays, and fails if it is ever run.
    if (error.kind() != ErrorKind::run_error) throw;
  }
  return nullptr;
}

}  // namespace

Value* simplify(Builder& builder, Node& node) {
  if (node.result_count() != 1 || !node.regions().empty()) return nullptr;
  if (Value* simpler = rewrite(builder, node)) return simpler;
  if (Value* computed = compute(builder, node)) return computed;
  return node.traits().has(Traits::view) ? view_of_filled(builder, node) : nullptr;
}

}  // namespace ringlet::ir
