// Sequences and optionals.
#include <algorithm>

#include "ir/builder/containers.hpp"
#include "onnx/import/import.hpp"
#include "onnx/import/importer.hpp"
#include "onnx/ops/families.hpp"

namespace ringlet::onnx {
namespace {

using ir::Type;

// A split into more pieces than this is a loop, however well their number is known.
constexpr int64_t max_unrolled_pieces = 256;

// An input of which at least the kind is known.
Expr typed_input(const Op& op, size_t index) {
  const Expr x = op.any_input(index);
  if (x.type().kind == Type::Kind::any) throw MustDefer{index, ir::DeferredOn::rank};
  return x;
}

Expr sequence_input(const Op& op, size_t index) {
  const Expr x = typed_input(op, index);
  if (x.type().kind != Type::Kind::sequence || x.type().is_optional) {
    fail(ErrorKind::invalid_model, "input {} must be a sequence", index);
  }
  return x;
}

Extent length_of(const Expr& container) { return container.builder().length(container.value()); }

// A position from -length to `last`, made non-negative.
Extent position_in(const Expr& sequence, const Extent& position, const Extent& last) {
  const Extent length = length_of(sequence);
  sequence.builder().require(
      both(less_equal(0, last), both(less_equal(-length, position), less_equal(position, last))),
      "position ", position, " is out of range for a sequence of ", length);
  return select(less(position, 0), position + length, position);
}

Expr sequence_of(ir::Builder& builder, DType dtype, const Exprs& elements) {
  return {builder, builder.add(ir::SequenceMake{dtype}, values_of(elements))};
}

Expr sequence_empty(Op& op) { return empty_sequence(op.builder(), op.dtype("dtype", DType::f32)); }

Expr sequence_construct(Op& op) {
  Exprs elements{typed_input(op, 0)};
  while (elements.size() < op.input_count()) elements.push_back(typed_input(op, elements.size()));
  return sequence_of(op.builder(), elements[0].dtype(), elements);
}

Expr sequence_length(Op& op) { return scalar_of(op.builder(), length_of(sequence_input(op, 0))); }

Expr sequence_at(Op& op) {
  const Expr sequence = sequence_input(op, 0);
  return element_of(sequence, position_in(sequence, op.extent(1), length_of(sequence) - 1));
}

Expr sequence_insert(Op& op) {
  const Expr sequence = sequence_input(op, 0);
  const Expr element = typed_input(op, 1);
  if (!op.has_input(2)) return append(sequence, element);
  const Extent position = position_in(sequence, op.extent(2), length_of(sequence));
  return make(ir::SequenceInsert{position}, {sequence, element});
}

Expr sequence_erase(Op& op) {
  const Expr sequence = sequence_input(op, 0);
  const Extent position = op.has_input(1) ? op.extent(1) : -1;
  return make(ir::SequenceErase{position_in(sequence, position, length_of(sequence) - 1)},
              {sequence});
}

Expr concat_from_sequence(Op& op) {
  const Expr sequence = sequence_input(op, 0);
  const int64_t axis = op.integer("axis");
  const bool is_stacked = op.flag("new_axis");
  op.builder().require(less(0, length_of(sequence)), "cannot concatenate an empty sequence");
  if (sequence.value()->made_by<ir::SequenceMake>() == nullptr ||
      sequence.type().rank != Type::Rank::known) {
    return join(sequence, axis, is_stacked);
  }
  Exprs parts;
  for (ir::Value* part : sequence.value()->producer()->operands()) {
    parts.emplace_back(op.builder(), part);
  }
  return is_stacked ? stack(parts, axis) : concat(parts, axis);
}

// The sequence of piece(0), piece(1) and so on.
Expr collect(const Op& op, DType dtype, const Extent& count,
             const std::function<Expr(const Extent&)>& piece) {
  if (count.is_constant() && count.offset() <= max_unrolled_pieces) {
    Exprs pieces;
    while (std::ssize(pieces) < count.offset()) pieces.push_back(piece(std::ssize(pieces)));
    return sequence_of(op.builder(), dtype, pieces);
  }
  ir::LoopPlan plan{.count = count, .initial = {empty_sequence(op.builder(), dtype)}};
  plan.body = [&](const Extent& number, const Exprs& carried) {
    return ir::Iteration{{append(carried[0], piece(number))}};
  };
  return op.importer().build_loop(op.node(), std::move(plan))[0];
}

Expr split_by_lengths(const Op& op, const Expr& x, int64_t axis, const Expr& lengths) {
  ir::Builder& builder = op.builder();
  if (lengths.rank() != 1) ir::fail_shape("the split has rank {}, not 0 or 1", lengths.rank());
  const auto read = [&](const Expr& value) { return builder.to_host(value.value())[0]; };
  const Expr wide = cast(lengths, DType::i64);
  const Extent total = read(sum(wide, {0}));
  builder.require(equal(total, x.extent(axis)), "the split adds up to ", total, ", but axis ", axis,
                  " of ", x.shape(), " is ", x.extent(axis), " long");
  const Expr starts = make(ir::Cumulative{}, {wide}) - wide;
  return collect(op, x.dtype(), wide.extent(0), [&, start = Extent()](const Extent& i) mutable {
    if (!i.is_constant()) start = read(index(starts, 0, i));
    const Extent length = read(index(wide, 0, i));
    builder.require(both(less_equal(0, length), less_equal(length, x.extent(axis) - start)),
                    "the split has a length of ", length, ", which does not fit axis ", axis,
                    " of ", x.shape());
    return slice(x, axis, std::exchange(start, start + length), max(length, 0));
  });
}

Expr split_to_sequence(Op& op) {
  const Expr x = op.input(0);
  const int64_t axis = x.axis(op.integer("axis", 0));
  const bool keeps_axis = op.flag("keepdims", true);
  if (op.has_input(1) && op.input(1).rank() > 0) return split_by_lengths(op, x, axis, op.input(1));

  Extent size = 1;
  if (op.has_input(1)) size = keeps_axis ? op.extent(1) : op.constant_integers(1).at(0);
  op.builder().require(less(0, size), "the split must be positive, but is ", size);
  const bool drops_axis = !keeps_axis && size == 1;
  if (drops_axis && op.has_input(1)) {
    op.note_repair(Repair::keepdims_with_scalar_split,
                   "SplitToSequence has keepdims=0 beside a split of 1, which drops the axis");
  }
  const Extent& length = x.extent(axis);
  return collect(op, x.dtype(), ceil_div(length, size), [&](const Extent& i) {
    if (drops_axis) return index(x, axis, i);
    const bool is_even = floor_mod(length, size) == 0;
    return slice(x, axis, i * size, is_even ? size : clamp(length - i * size, 0, max(size, 0)));
  });
}

Exprs sequence_map(Op& op) {
  ir::LoopPlan plan{.count = length_of(sequence_input(op, 0))};
  Exprs inputs;
  for (size_t i = 0; i < op.input_count(); ++i) {
    if (inputs.emplace_back(typed_input(op, i)).type().kind != Type::Kind::sequence) continue;
    op.builder().require(equal(length_of(inputs[i]), plan.count), "the sequences have lengths ",
                         plan.count, " and ", length_of(inputs[i]));
  }
  const std::vector<ValueInfo>& outputs = op.graph("body").outputs;
  for (const ValueInfo& output : outputs) {
    plan.initial.push_back(empty_sequence(op.builder(), output.type.dtype));
  }
  if (plan.count == 0) return plan.initial;
  plan.body = [&](const Extent& i, Exprs carried) {
    Exprs arguments = inputs;
    for (Expr& x : arguments) x = x.type().kind == Type::Kind::sequence ? element_of(x, i) : x;
    const Exprs results = op.importer().import_body(op, "body", arguments);
    for (size_t k = 0; k < results.size(); ++k) carried[k] = append(carried[k], results[k]);
    return ir::Iteration{std::move(carried)};
  };
  return op.importer().build_loop(op.node(), std::move(plan));
}

Expr optional(Op& op) {
  Type type = op.has_input(0) ? typed_input(op, 0).type() : type_of(op.type("type"));
  type.is_optional = true;
  op.ignore("type");
  if (op.has_input(0)) return retype(op.any_input(0), type);
  if (type.kind == Type::Kind::any) fail(ErrorKind::invalid_model, "the type is incomplete");
  type.rank = Type::Rank::vacant;
  type.shape.clear();
  return {op.builder(), op.builder().insert(ir::Retype{}).add_result(type)};
}

Extent is_present(const Expr& x) { return x.type().is_optional ? length_of(x) : 1; }

Expr optional_has_element(Op& op) {
  const Extent present = op.has_input(0) ? is_present(typed_input(op, 0)) : 0;
  return scalar_of(op.builder(), present, DType::boolean);
}

Expr optional_get_element(Op& op) {
  const Expr x = typed_input(op, 0);
  op.builder().require(is_present(x), "the optional is empty");
  Type type = x.type();
  return std::exchange(type.is_optional, false) ? retype(x, type) : x;
}

}  // namespace

std::span<const Operator> sequence_operators() {
  static constexpr Operator table[] = {
      {"ConcatFromSequence", 11, concat_from_sequence},
      {"Optional", 15, optional},
      {"OptionalGetElement", 15, optional_get_element},
      {"OptionalHasElement", 15, optional_has_element},
      {"SequenceAt", 11, sequence_at},
      {"SequenceConstruct", 11, sequence_construct},
      {"SequenceEmpty", 11, sequence_empty},
      {"SequenceErase", 11, sequence_erase},
      {"SequenceInsert", 11, sequence_insert},
      {"SequenceLength", 11, sequence_length},
      {"SequenceMap", 17, sequence_map},
      {"SplitToSequence", 11, split_to_sequence},
  };
  return table;
}

}  // namespace ringlet::onnx
