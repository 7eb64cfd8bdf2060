// Codes of a few bits, packed into words.
#include <bit>

#include "onnx/ops/array/array.hpp"
#include "onnx/ops/operands.hpp"

namespace ringlet::onnx {
namespace {

// Each group of digits is one number, which is stored in `bits` bits.
struct Coding {
  int64_t radix;
  Dims place_values;
  int64_t bits;

  int64_t group_size() const { return std::ssize(place_values); }
  Expr places(ir::Builder& builder) const {
    return constant(builder, Tensor::of({group_size()}, place_values));
  }
};

Coding read_coding(const Op& op) {
  if (op.has("bits")) {
    const int64_t bits = op.integer("bits");
    if (bits < 1 || bits > 8) fail(ErrorKind::invalid_model, "bits cannot be {}", bits);
    return {int64_t{1} << bits, {1}, bits};
  }
  const int64_t radix = op.integer("radix");
  const int64_t group_size = op.integer("group_size");
  bool is_valid = radix >= 2 && radix <= 256 && group_size >= 1;
  Dims place_values;
  int64_t power = 1;
  while (is_valid && std::ssize(place_values) < group_size) {
    place_values.push_back(power);
    is_valid = !__builtin_mul_overflow(power, radix, &power);
  }
  if (!is_valid) {
    fail(ErrorKind::invalid_model, "cannot pack groups of {} in radix {}", group_size, radix);
  }
  return {radix, place_values, static_cast<int64_t>(std::bit_width<uint64_t>(power - 1))};
}

int64_t word_bits(DType dtype) {
  if (dtype != DType::u8 && dtype != DType::u32) {
    fail(ErrorKind::invalid_model, "packed words must be uint8 or uint32, not {}", dtype);
  }
  return bit_width(dtype);
}

Expr pad_rows(const Expr& rows, const Extent& amount) {
  Extents after(rows.rank());
  after.back() = amount;
  return pad(rows, Extents(rows.rank()), after);
}

// Reads each row of i64 fields that are `from` bits wide as `count` fields that are `to` bits wide.
Expr regroup(const Expr& rows, int64_t from, int64_t to, const Extent& count) {
  const int64_t max_spanned = (to + from - 2) / from + 1;
  const Expr padded = pad_rows(rows, max_spanned);
  const Expr first_bit = iota(rows.builder(), count) * to;
  const Expr first = first_bit / from;
  const Expr skipped = first_bit - first * from;
  Expr fields = ir::apply(ScalarOp::shift_right, {gather(padded, -1, {first}), skipped});
  for (int64_t i = 1; i < max_spanned; ++i) {
    const Expr next = gather(padded, -1, {first + i});
    fields = fields | ir::apply(ScalarOp::shift_left, {next, i * from - skipped});
  }
  return fields & ((uint64_t{1} << to) - 1);
}

Expr pack_codes(Op& op) {
  const Coding coding = read_coding(op);
  const DType word = op.dtype("output_type", DType::u8);
  const int64_t axis = op.integer("axis", -1);
  const Expr digits = move_axis(cast(op.input(0), DType::i64), axis, -1);
  const Extent groups = ceil_div(digits.extent(-1), coding.group_size());

  Shape shape = digits.shape();
  shape.back() = groups;
  shape.emplace_back(coding.group_size());
  const Expr whole = pad_rows(digits, groups * coding.group_size() - digits.extent(-1));
  const Expr numbers =
      squeeze(sum(reshape(whole, shape) * coding.places(op.builder()), {-1}), {-1});
  const Extent words = ceil_div(groups * coding.bits, word_bits(word));
  return move_axis(cast(regroup(numbers, coding.bits, word_bits(word), words), word), -1, axis);
}

Expr unpack_codes(Op& op) {
  const Coding coding = read_coding(op);
  const int64_t width = word_bits(op.input(0).dtype());
  const int64_t axis = op.integer("axis", -1);
  const Expr words = move_axis(cast(op.input(0), DType::i64), axis, -1);
  const Extent count = op.extent(1);
  require_length(op.builder(), count, "the count");
  const Extent groups = ceil_div(count, coding.group_size());
  op.builder().require(equal(words.extent(-1), ceil_div(groups * coding.bits, width)), count,
                       " codes do not take ", words.extent(-1), " words");

  const Expr numbers = unsqueeze(regroup(words, width, coding.bits, groups), {-1});
  const Expr digits =
      ir::apply(ScalarOp::rem, {numbers / coding.places(op.builder()), coding.radix});
  Shape shape = words.shape();
  shape.back() = groups * coding.group_size();
  return move_axis(slice(reshape(cast(digits, DType::u8), shape), -1, 0, count), -1, axis);
}

}  // namespace

std::span<const Operator> packing_operators() {
  static constexpr Operator table[] = {
      {"Pack", 29, pack_codes},
      {"Unpack", 29, unpack_codes},
  };
  return table;
}

}  // namespace ringlet::onnx
