#include "ir/builder/containers.hpp"

namespace ringlet::ir {
namespace {

// Adds a primitive whose one result has this type, binding the extents that vary.
Expr declare(Op op, const Expr& operand, const Type& type) {
  Builder& builder = operand.builder();
  Node& node = builder.insert(std::move(op), {operand.value()});
  return {builder, node.add_result(bind_varying(type, node.binds))};
}

// The value, with at least its kind known.
Expr narrowed(const Expr& value, Type::Kind kind, DType dtype) {
  if (value.type().kind != Type::Kind::any) return value;
  return retype(value, {kind, dtype, {}, Type::Rank::unknown});
}

}  // namespace

Expr retype(const Expr& value, const Type& type) { return declare(Retype{}, value, type); }

Expr join(const Expr& sequence, int64_t axis, bool stack) {
  Type type = sequence.type();
  type.kind = Type::Kind::tensor;
  if (type.rank == Type::Rank::known) {
    axis = normalise_axis(axis, sequence.rank() + (stack ? 1 : 0));
    const Extent length = sequence.builder().length(sequence.value());
    if (stack) type.shape.insert(type.shape.begin() + axis, 1);
    if (type.shape[axis] != Extent::varying()) type.shape[axis] = type.shape[axis] * length;
  }
  return declare(SequenceJoin{axis, stack}, sequence, type);
}

Expr element_of(const Expr& sequence, const Extent& position) {
  if (sequence.value()->made_by<SequenceMake>() != nullptr && position.is_constant()) {
    return {sequence.builder(), sequence.value()->producer()->operand(position.offset())};
  }
  Type type = sequence.type();
  type.kind = Type::Kind::tensor;
  return declare(SequenceAt{position}, sequence, type);
}

Entries entries_of(const Expr& dictionary) {
  Builder& builder = dictionary.builder();
  builder.require(equal(builder.length(dictionary.value()), 2), "a map needs keys and values");
  const auto part = [&](int64_t position, DType dtype) {
    return declare(SequenceAt{position}, dictionary, Type::tensor(dtype, {Extent::varying()}));
  };
  const Expr keys = part(0, dictionary.type().key);
  return {keys, reshape(part(1, dictionary.dtype()), keys.shape())};
}

Expr empty_sequence(Builder& builder, DType dtype) {
  return {builder, builder.add(SequenceMake{dtype})};
}

Expr append(const Expr& sequence, const Expr& element) {
  const Expr list = narrowed(sequence, Type::Kind::sequence, DType::undefined);
  const Extent end = list.builder().length(list.value());
  return make(SequenceInsert{end}, {list, narrowed(element, Type::Kind::tensor, list.dtype())});
}

}  // namespace ringlet::ir
