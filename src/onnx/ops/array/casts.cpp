// Conversions between element types.
#include "onnx/ops/array/array.hpp"
#include "onnx/ops/operands.hpp"
#include "support/element.hpp"

namespace ringlet::onnx {
namespace {

enum class ExponentRounding : uint8_t { up, down, nearest };

// An f8e8m0 is a biased exponent alone, so it is read from the bits of an f64.
Expr to_power_of_two(const Expr& input, ExponentRounding rounding, bool saturate) {
  constexpr int fraction_bits = 52;
  constexpr int64_t unit = int64_t{1} << fraction_bits;
  constexpr int bias_difference = 1023 - 127;
  constexpr int highest_code = 254;
  constexpr int nan_code = 255;
  constexpr int64_t carries[] = {unit - 1, 0, unit / 2};

  const Expr x = abs(cast(input, DType::f64));
  const Expr rounded = bitcast(x, DType::i64) + carries[static_cast<int>(rounding)];
  const Expr code = ir::apply(ScalarOp::shift_right, {rounded, fraction_bits}) - bias_difference;
  const Expr is_valid = saturate ? equal(x, x) : (code >= 0) & (code <= highest_code);
  const Expr byte = cast(select(is_valid, clamp(code, 0, highest_code), nan_code), DType::u8);
  return bitcast(byte, DType::f8e8m0);
}

Expr cast_to(Op& op, DType dtype) {
  const Expr x = op.input(0);
  const bool saturate = op.flag("saturate", true);
  const auto rounding =
      static_cast<ExponentRounding>(op.choice("round_mode", {"up", "down", "nearest"}));
  if (dtype == DType::f8e8m0 && x.dtype() != dtype) return to_power_of_two(x, rounding, saturate);
  return convert(x, dtype, saturate);
}

Expr cast_operator(Op& op) { return cast_to(op, op.dtype("to")); }

Expr cast_like(Op& op) { return cast_to(op, op.input(1).dtype()); }

Expr bit_cast(Op& op) { return bitcast(op.input(0), op.dtype("to")); }

}  // namespace

Expr convert(const Expr& x, DType dtype, bool saturate) {
  if (x.dtype() == dtype) return x;
  if (saturate && is_float(dtype) && bit_width(dtype) == 8) {
    return cast(clamp(as_real(x), lowest(dtype), highest(dtype)), dtype);
  }
  if (is_float(x.dtype()) && is_integer(dtype) && bit_width(dtype) < 8) {
    // ONNX leaves a float that is out of range undefined. It gives 0 in ml_dtypes, and so here.
    const Expr wide = widen(x);
    return cast(select((wide > lowest(dtype) - 1) & (wide < highest(dtype) + 1), wide, 0), dtype);
  }
  return cast(x, dtype);
}

std::span<const Operator> cast_operators() {
  static constexpr Operator table[] = {
      {"BitCast", 26, bit_cast},
      {"Cast", 6, cast_operator},
      {"CastLike", 15, cast_like},
  };
  return table;
}

}  // namespace ringlet::onnx
