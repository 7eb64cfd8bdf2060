#include "ir/type_rules.hpp"

#include <algorithm>

namespace ringlet::ir {
namespace {

bool is_index(DType dtype) { return dtype == DType::i32 || dtype == DType::i64; }

bool may_match(const Shape& a, const Shape& b) { return std::ranges::equal(a, b, may_be_equal); }

bool may_broadcast_to(const Shape& from, const Shape& to) {
  return from.size() <= to.size() &&
         std::equal(from.rbegin(), from.rend(), to.rbegin(), [](const Extent& a, const Extent& b) {
           return may_be_equal(a, b) || may_be_equal(a, 1);
         });
}

// Of two extents that are equal when run, the one that more of the graph is likely to share. A
// KV cache's own symbol would otherwise spread, and stop residuals from fusing.
bool is_preferred(const Extent& a, const Extent& b) {
  if (a.is_constant() || !b.is_symbol()) return a.is_constant();
  return !a.is_symbol() || a.term()->serial < b.term()->serial;
}

// One overload for each primitive that has a rule.
class Rules {
 public:
  explicit Rules(const Node& node) : node_(node) {}

  using Types = std::vector<Type>;

  Types operator()(const Const& op) const { return one(op.value.dtype, shape_of(op.value.shape)); }
  Types operator()(const Iota& op) const { return one(DType::i64, {op.count}); }
  Types operator()(const Random& op) const { return one(DType::f32, op.shape); }

  Types operator()(const Map& op) const {
    std::vector<DType> dtypes;
    for (size_t i = 0; i < count(); ++i) dtypes.push_back(broadcast_operand(i, op.shape));
    return one(formula_dtype(op.formula, dtypes), op.shape);
  }

  Types operator()(const Strings& op) const {
    valid((dtype(0) == DType::string) != (op.function == StringFunction::spell),
          "the operand has the wrong element type");
    if (op.function == StringFunction::join) {
      same_dtype(1);
      fit(may_match(shape(0), shape(1)), "the shapes differ");
    }
    if (op.function == StringFunction::match) return one(DType::boolean, shape(0));
    return one(op.function == StringFunction::rank ? DType::i64 : DType::string, shape(0));
  }

  Types operator()(const Lookup& op) const {
    valid(dtype(0) == op.keys.dtype && (dtype(0) == DType::i64 || dtype(0) == DType::string),
          "the operand and the keys must both be int64 or both be strings");
    valid(op.keys.rank() == 1 && op.keys.size() <= INT32_MAX, "the keys are not a short vector");
    return one(DType::i64, shape(0));
  }

  Types operator()(const Tokenise& op) const {
    valid(dtype(0) == DType::string, "the operand must hold strings");
    valid(
        op.rule == TokenRule::spaces || op.rule == TokenRule::characters ||
            (!op.patterns.empty() && (op.rule != TokenRule::delimiter || !op.patterns[0].empty())),
        "the pattern is missing");
    Shape tokens = shape(0);
    tokens.push_back(found());
    return {like(tokens)[0], one(DType::i64, shape(0))[0]};
  }

  Types operator()(const Trees& op) const {
    same_dtype(1);
    valid(is_index(dtype(0)), "the features must be int32 or int64");
    valid(dtype(5) == DType::f32 || dtype(5) == DType::f64, "the weights have the wrong type");
    valid(op.combine != Combine::replace && op.combine != Combine::mul, "cannot combine so");
    for (size_t i = 2; i < 5; ++i) {
      valid(dtype(i) == DType::i32 && shape(i).size() == 1, "a table is not a vector of int32");
    }
    fit(shape(0).size() == 2 && shape(1).size() == 2 && shape(1)[1] == 4 && shape(4) == shape(5),
        "the tables do not fit");
    return one(dtype(5), {shape(0)[0], op.targets});
  }

  Types operator()(const Reshape& op) const {
    fit(may_be_equal(product(shape(0)), product(op.shape)), "the sizes differ");
    return like(op.shape);
  }

  Types operator()(const Transpose& op) const {
    Dims sorted = op.permutation;
    std::ranges::sort(sorted);
    fit(sorted.size() == shape(0).size() && std::ranges::adjacent_find(sorted) == sorted.end(),
        "the permutation does not name each axis once");
    Shape result;
    for (const int64_t axis : op.permutation) result.push_back(extent(0, axis));
    return like(result);
  }

  Types operator()(const Broadcast& op) const {
    broadcast_operand(0, op.shape);
    return like(op.shape);
  }

  Types operator()(const Slice& op) const {
    per_axis({op.starts.size(), op.steps.size(), op.shape.size()}, shape(0).size());
    return like(op.shape);
  }

  Types operator()(const Concat& op) const {
    Shape result = with(op.axis, 0);
    for (size_t i = 0; i < count(); ++i) {
      same_dtype(i);
      fit(shape(i).size() == result.size(), "the ranks differ");
      for (int64_t axis = 0; axis < std::ssize(result); ++axis) {
        const Extent& part = shape(i)[axis];
        if (axis == op.axis) {
          result[axis] = result[axis] + part;
          continue;
        }
        fit(may_be_equal(result[axis], part), "the extents differ off the axis");
        if (is_preferred(part, result[axis])) result[axis] = part;
      }
    }
    return like(result);
  }

  Types operator()(const Pad& op) const {
    same_dtype(1);
    fit(shape(1).empty(), "the fill is not a scalar");
    Shape result = shape(0);
    per_axis({op.before.size(), op.after.size()}, result.size());
    for (size_t i = 0; i < result.size(); ++i) result[i] = op.before[i] + result[i] + op.after[i];
    return like(result);
  }

  Types operator()(const Gather& op) const { return like(gathered(op.axis, 1)); }

  Types operator()(const Scatter& op) const {
    same_dtype(1);
    fit(may_match(shape(1), gathered(op.axis, 2)), "the updates do not match the indices");
    return like(shape(0));
  }

  Types operator()(const WriteCache& op) const {
    same_dtype(1);
    valid(op.axis > 0 && dtype(2) == DType::i64, "each sequence needs an int64 start");
    Shape result = with(op.axis, op.length);
    fit(shape(1).size() == result.size(), "the ranks differ");
    fit(may_match(shape(2), {result[0]}), "the starts do not match the batch");
    for (int64_t axis = 0; axis < std::ssize(result); ++axis) {
      if (axis == op.axis) continue;
      fit(may_be_equal(result[axis], shape(1)[axis]), "the extents differ off the axis");
      if (is_preferred(shape(1)[axis], result[axis])) result[axis] = shape(1)[axis];
    }
    return like(result);
  }

  Types operator()(const Reduce& op) const { return like(reduced(op, shape(0))); }

  Types operator()(const ArgReduce& op) const { return one(DType::i64, with(op.axis, 1)); }
  Types operator()(const Cumulative& op) const { return along(op.axis); }

  Types operator()(const TopK& op) const {
    const Shape result = with(op.axis, op.k);
    return {like(result)[0], one(DType::i64, result)[0]};
  }

  Types operator()(const Pool& op) const {
    per_axis({op.kernel.size() + 2}, shape(0).size());
    return like(windowed(op.window, shape(0).back()));
  }

  Types operator()(const MatMul& op) const {
    factors();
    return with_epilogue(op.epilogue, multiplied(shape(0), shape(1)));
  }

  Types operator()(const Conv& op) const {
    filter(op.groups);
    fit(may_be_equal(shape(0).back(), shape(1).back() * op.groups), "the channels differ");
    return with_epilogue(op.epilogue, windowed(op.window, shape(1).front()));
  }

  Types operator()(const ConvTranspose& op) const {
    filter(op.groups);
    fit(may_be_equal(shape(0).back(), shape(1).front()), "the channels differ");
    return with_epilogue(op.epilogue, windowed(op.window, shape(1).back() * op.groups));
  }

  Types operator()(const Fourier& /*op*/) const {
    valid(is_float(dtype(0)), "the operand must hold floats");
    fit(shape(0).size() >= 2 && may_be_equal(shape(0).back(), 2), "the signal is not complex");
    return like(shape(0));
  }

  Types operator()(const NonZero& /*op*/) const {
    fit(!shape(0).empty(), "the operand is a scalar");
    return one(DType::i64, {std::ssize(shape(0)), found()});
  }

  Types operator()(const Nms& /*op*/) const {
    for (size_t i = 0; i < 4; ++i) valid(dtype(i) == DType::f32, "the operands must be float32");
    fit(shape(0).size() == 3 && shape(1).size() == 3 && shape(2).empty() && shape(3).empty() &&
            may_match(shape(0), {shape(1)[0], shape(1)[2], 4}),
        "the boxes and scores do not match");
    return one(DType::i64, {found(), 3});
  }

  Types operator()(const Yield& /*op*/) const { return {}; }

  Types operator()(const Check& op) const {
    valid(op.text.size() == op.values.size() + 1, "the text must surround the values");
    return {};
  }

  Types operator()(const Let& /*op*/) const {
    found();
    return {};
  }

  Types operator()(const SequenceMake& op) const {
    Type type{Type::Kind::sequence, op.dtype, {}, Type::Rank::vacant};
    for (size_t i = 0; i < count(); ++i) type = holding(type, i);
    return {type};
  }

  Types operator()(const DictionaryMake& /*op*/) const {
    fit(!shape(1).empty() && may_match(shape(0), {shape(1).back()}), "each key needs a value");
    Type dictionary = one(dtype(1), Shape(shape(1).size(), Extent::varying()))[0];
    dictionary.kind = Type::Kind::sequence;
    dictionary.key = dtype(0);
    return {dictionary};
  }

  Types operator()(const SequenceInsert& /*op*/) const { return {holding(sequence(), 1)}; }
  Types operator()(const SequenceErase& /*op*/) const { return {sequence()}; }

  Types operator()(const Length& /*op*/) const {
    valid(type(0).kind == Type::Kind::sequence || type(0).is_optional,
          "the operand must be a sequence or an optional");
    found();
    return {};
  }

  Types operator()(const ToHost& /*op*/) const {
    valid(is_integer(dtype(0)) || dtype(0) == DType::boolean, "the operand must hold integers");
    valid(product(shape(0)) == std::ssize(node_.binds), "it must bind a symbol to each element");
    return {};
  }

  Types operator()(const FromScalars& op) const {
    valid(is_integer(op.dtype) || op.dtype == DType::boolean, "the result must hold integers");
    valid(element_count(op.shape) == std::ssize(op.values), "it needs a value for each element");
    return one(op.dtype, shape_of(op.shape));
  }

  Types operator()(const Softmax& op) const { return along(op.axis); }

  Types operator()(const LayerNorm& /*op*/) const {
    const Shape row{extent(0, std::ssize(shape(0)) - 1)};
    for (size_t i = 1; i < 3; ++i) {
      same_dtype(i);
      fit(may_match(shape(i), row), "the scale and the bias must match the last axis");
    }
    return like(shape(0));
  }

  Types operator()(const Resample& op) const {
    return like(with(op.axis, resampled_extent(1, dtype(0))));
  }

  Types operator()(const SeparableResample& op) const {
    valid(!op.axes.empty() && count() == 1 + 2 * op.axes.size(), "each axis needs its taps");
    valid(std::ranges::adjacent_find(op.axes, std::greater_equal()) == op.axes.end(),
          "the axes do not rise");
    const DType blended = op.before.empty() ? dtype(0) : formula_dtype(op.before, {dtype(0)});
    Shape result = shape(0);
    for (size_t i = 0; i < op.axes.size(); ++i) {
      extent(0, op.axes[i]);
      result[op.axes[i]] = resampled_extent(1 + 2 * i, blended);
    }
    return one(op.after.empty() ? blended : formula_dtype(op.after, {blended}), result);
  }

  Types operator()(const Interpolate& op) const {
    valid(is_float(dtype(0)), "the images must hold floats");
    valid(!op.shape.empty() && count() == 1 + op.shape.size(), "each axis needs a coordinate");
    fit(shape(0).size() == 3 && may_be_equal(shape(0)[2], product(op.shape)),
        "the images do not match the shape");
    for (size_t i = 1; i < count(); ++i) {
      valid(is_float(dtype(i)), "the coordinates must be floats");
      fit(may_match(shape(i), {shape(0)[0], extent(1, 1)}), "the coordinates do not match");
    }
    return like(with(2, extent(1, 1)));
  }

  Types operator()(const ArgPool& op) const {
    valid(is_float(dtype(0)), "the operand must hold floats");
    per_axis({op.kernel.size() + 1}, shape(0).size());
    return one(DType::i64, windows(op.window, op.kernel.size()));
  }

  Types operator()(const Determinant& /*op*/) const {
    valid(dtype(0) == DType::f64, "the operand must be float64");
    fit(shape(0).size() == 3 && may_be_equal(shape(0)[1], shape(0)[2]),
        "the matrices are not square");
    return one(DType::f64, {shape(0)[0]});
  }

  Types operator()(const Move& op) const {
    Type moved = type(0);
    moved.memory = op.to_device ? Memory::device : Memory::host;
    return {std::move(moved)};
  }

  Types operator()(const MapReduce& op) const {
    return one((*this)(op.map)[0].dtype, reduced(op.reduce, op.map.shape));
  }

  Types operator()(const Attention& op) const {
    valid(is_float(dtype(0)), "the operands must be floats");
    for (const size_t i : {1, 2}) {
      const bool is_half = dtype(i) == DType::f16 || dtype(i) == DType::bf16;
      if (!is_half || dtype(0) != DType::f32) same_dtype(i);
    }
    valid(count() >= 3 + op.row_operand_count(), "an operand is missing");
    const size_t first_of_rows = count() - op.row_operand_count();
    const Shape scores = multiplied(shape(0), shape(1));
    std::vector<DType> dtypes{dtype(0)};
    for (size_t i = 3; i < first_of_rows; ++i) dtypes.push_back(broadcast_operand(i, scores));
    valid(op.scores.empty() ? first_of_rows == 3 : formula_dtype(op.scores, dtypes) == dtype(0),
          "the scores do not fit the operands");
    Shape rows = scores;
    rows.back() = 1;
    for (size_t i = first_of_rows; i < count(); ++i) {
      const bool are_sinks = op.has_sinks && i + 1 == count();
      valid(broadcast_operand(i, rows) == (are_sinks ? dtype(0) : DType::i64),
            "the bounds must be int64, and the sinks like the queries");
    }
    return like(multiplied(scores, shape(2)));
  }

  Types operator()(const Dequantise& op) const {
    valid(op.bits == 2 || op.bits == 4 || op.bits == 8, "a code must have 2, 4 or 8 bits");
    valid(op.block > 0 && op.columns >= 0, "the block or the number of columns is out of range");
    valid(dtype(0) == DType::u8, "the codes must be uint8");
    valid(is_float(dtype(1)) && dtype(2) == dtype(1) && dtype(3) == dtype(1),
          "the scales, zeros and levels must have one float type");
    fit(shape(0).size() == 2 && less(shape(0)[1] * (8 / op.bits), op.columns) != 1,
        "the codes are too few");
    const Shape blocks{shape(0)[0], (op.columns - 1 + op.block) / op.block};
    fit(may_match(shape(1), blocks) && may_match(shape(2), blocks),
        "each block needs a scale and a zero");
    fit(may_match(shape(3), Shape{1 << op.bits}), "each code needs a level");
    return one(dtype(1), {shape(0)[0], op.columns});
  }

  template <class Primitive>
    requires((Primitive::traits.flags & Traits::declares_type) != 0)
  Types operator()(const Primitive& /*op*/) const {
    fail(ErrorKind::internal, "{} declares its own types", Primitive::traits.name);
  }

 private:
  std::string complaint(std::string_view problem) const {
    std::string operands;
    for (const Value* operand : node_.operands()) {
      operands += (operands.empty() ? " of " : ", ") + to_string(operand->type);
    }
    return fmt::format("{}{}: {}", node_.traits().name, operands, problem);
  }
  void valid(bool holds, std::string_view problem) const {
    if (!holds) throw Error(ErrorKind::invalid_model, complaint(problem));
  }
  void fit(bool holds, std::string_view problem) const {
    if (!holds) throw ShapeError(complaint(problem));
  }

  size_t count() const { return node_.operands().size(); }
  const Type& type(size_t operand) const {
    valid(operand < count(), "an operand is missing");
    return node_.operand(operand)->type;
  }
  const Type& plain(size_t operand) const {
    valid(type(operand).is_plain(), "the operands must be tensors of known rank");
    return type(operand);
  }
  DType dtype(size_t operand) const { return plain(operand).dtype; }
  const Shape& shape(size_t operand) const { return plain(operand).shape; }
  const Extent& extent(size_t operand, int64_t axis) const {
    fit(axis >= 0 && axis < std::ssize(shape(operand)), "an axis is out of range");
    return shape(operand)[axis];
  }
  const Extent& found() const {
    valid(node_.binds.size() == 1, "it must bind one symbol");
    return node_.binds[0];
  }
  void same_dtype(size_t operand) const {
    valid(dtype(operand) == dtype(0), "the element types differ");
  }
  void factors() const {
    if (product_dtype(dtype(0)) == dtype(0) || product_dtype(dtype(1)) == dtype(1)) same_dtype(1);
  }
  void per_axis(std::initializer_list<size_t> lengths, size_t rank) const {
    for (const size_t length : lengths) fit(length == rank, "the attributes do not match the rank");
  }

  Types one(DType element, Shape result) const {
    for (const Extent& length : result) fit(length.range().high >= 0, "an extent is negative");
    Type tensor = Type::tensor(element, std::move(result));
    if (count() > 0) tensor.memory = type(0).memory;
    return {std::move(tensor)};
  }
  Types like(Shape result) const { return one(dtype(0), std::move(result)); }
  Types along(int64_t axis) const { return like(with(axis, extent(0, axis))); }
  Shape with(int64_t axis, const Extent& length) const {
    extent(0, axis);
    Shape result = shape(0);
    result[axis] = length;
    return result;
  }

  Shape reduced(const Reduce& op, Shape result) const {
    valid(op.combine != Combine::replace, "cannot combine by replacing");
    valid(std::ranges::adjacent_find(op.axes, std::greater_equal()) == op.axes.end(),
          "the axes do not rise");
    for (const int64_t axis : op.axes) {
      fit(axis >= 0 && axis < std::ssize(result), "an axis is out of range");
      result[axis] = 1;
    }
    return result;
  }

  Shape multiplied(const Shape& a, const Shape& b) const {
    fit(a.size() >= 2 && b.size() >= 2, "the operands are not matrices");
    fit(may_be_equal(a.back(), b[b.size() - 2]), "the inner extents differ");
    Shape result = broadcast_shapes({a.begin(), a.end() - 2}, {b.begin(), b.end() - 2});
    result.insert(result.end(), {a[a.size() - 2], b.back()});
    return result;
  }

  DType broadcast_operand(size_t operand, const Shape& to) const {
    fit(may_broadcast_to(shape(operand), to), "an operand does not broadcast to the result");
    return dtype(operand);
  }

  DType formula_dtype(const Formula& formula, const std::vector<DType>& operands) const {
    valid(!formula.empty(), "the formula is empty");
    for (int32_t index = 0; index < std::ssize(formula.code); ++index) {
      const Instruction& instruction = formula.code[index];
      std::array<DType, 3> arguments{};
      for (int i = 0; i < arity(instruction.op); ++i) {
        const int32_t argument = instruction.arguments[i];
        valid(argument >= 0 && argument < index, "an instruction reads a later one");
        arguments[i] = formula.code[argument].dtype;
      }
      if (instruction.op == ScalarOp::operand) {
        valid(static_cast<size_t>(instruction.integer) < operands.size(), "an operand is missing");
        arguments[0] = operands[instruction.integer];
      }
      valid(is_well_typed(instruction, arguments), "the element types do not fit the formula");
    }
    return formula.dtype();
  }

  static bool is_well_typed(const Instruction& instruction, std::array<DType, 3> arguments) {
    const auto [a, b, c] = arguments;
    const DType result = instruction.dtype;
    switch (instruction.op) {
      case ScalarOp::constant: return true;
      case ScalarOp::cast: return result != DType::string || a == result;
      case ScalarOp::bitcast: return bit_width(a) == bit_width(result);
      case ScalarOp::equal:
      case ScalarOp::less:
      case ScalarOp::less_equal: return a == b && result == DType::boolean;
      case ScalarOp::select: return a == DType::boolean && b == result && c == result;
      default: return a == result && (arity(instruction.op) < 2 || b == result);
    }
  }

  Types with_epilogue(const Formula& epilogue, const Shape& result) const {
    valid(!epilogue.empty() || count() == 2, "only an epilogue takes further operands");
    if (epilogue.empty()) return one(product_dtype(dtype(0)), result);
    std::vector<DType> dtypes{sum_dtype(dtype(0))};
    for (size_t i = 2; i < count(); ++i) dtypes.push_back(broadcast_operand(i, result));
    return one(formula_dtype(epilogue, dtypes), result);
  }

  Shape gathered(int64_t axis, size_t first_index) const {
    const Shape& indices = shape(first_index);
    for (size_t i = first_index; i < count(); ++i) {
      valid(is_index(dtype(i)), "the indices must be int32 or int64");
      fit(may_match(shape(i), indices), "the indices differ in shape");
    }
    const auto end = static_cast<int64_t>(axis + count() - first_index);
    fit(axis >= 0 && end <= std::ssize(shape(0)), "an axis is out of range");
    Shape result(shape(0).begin(), shape(0).begin() + axis);
    result.insert(result.end(), indices.begin(), indices.end());
    result.insert(result.end(), shape(0).begin() + end, shape(0).end());
    return result;
  }

  void filter(int64_t groups) const {
    factors();
    fit(shape(0).size() >= 2 && shape(1).size() == shape(0).size(), "the ranks differ");
    valid(groups > 0, "there must be at least one group");
  }

  // The number of results that these positions, and the weights after them, give.
  const Extent& resampled_extent(size_t positions, DType blended) const {
    valid(dtype(positions + 1) == blended, "the element types differ");
    valid(dtype(positions) == DType::i64, "the positions must be int64");
    fit(shape(positions).size() == 2 && may_match(shape(positions), shape(positions + 1)),
        "the taps do not match");
    return shape(positions)[0];
  }

  Shape windowed(const Window& window, const Extent& channels) const {
    Shape result = windows(window, shape(0).size() - 2);
    result.push_back(channels);
    return result;
  }

  // The batch, and then the number of windows on each spatial axis.
  Shape windows(const Window& window, size_t rank) const {
    per_axis({window.strides.size(), window.dilations.size(), window.before.size(),
              window.output.size()},
             rank);
    const auto is_positive = [](int64_t step) { return step > 0; };
    valid(std::ranges::all_of(window.strides, is_positive) &&
              std::ranges::all_of(window.dilations, is_positive),
          "strides and dilations must be positive");
    Shape result{shape(0)[0]};
    result.insert(result.end(), window.output.begin(), window.output.end());
    return result;
  }

  const Type& sequence() const {
    valid(type(0).kind == Type::Kind::sequence && !type(0).is_optional, "it needs a sequence");
    return type(0);
  }

  // The type of a sequence once it also holds this operand.
  Type holding(const Type& list, size_t operand) const {
    Type element = type(operand);
    valid(element.kind == Type::Kind::tensor && !element.is_optional, "it needs a tensor");
    valid(element.dtype == list.dtype || list.rank == Type::Rank::vacant,
          "the element types differ");
    element.kind = Type::Kind::sequence;
    return common_type(list, element);
  }

  const Node& node_;
};

}  // namespace

std::vector<Type> infer_types(const Node& node) { return std::visit(Rules(node), node.op); }

bool may_be_equal(const Extent& a, const Extent& b) {
  // Only constants count: a range can change under substitution, in code that a check guards.
  return a == b || !a.is_constant() || !b.is_constant();
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  for (size_t i = 1; i <= std::min(a.size(), b.size()); ++i) {
    result[result.size() - i] = broadcast(a[a.size() - i], b[b.size() - i]);
  }
  return result;
}

}  // namespace ringlet::ir
