#include "support/element.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "support/error.hpp"

namespace ringlet {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

template <class T>
T read(const void* element) {
  T value;
  std::memcpy(&value, element, sizeof value);
  return value;
}

template <class T>
void write(void* element, T value) {
  std::memcpy(element, &value, sizeof value);
}

template <class Integer>
Integer saturate(double value) {
  using Limits = std::numeric_limits<Integer>;
  if (std::isnan(value)) return 0;
  if (value <= static_cast<double>(Limits::min())) return Limits::min();
  if (value >= static_cast<double>(Limits::max())) return Limits::max();
  return static_cast<Integer>(value);
}

// Exact, for the exponents of normal doubles.
double power_of_two(int exponent) {
  return std::bit_cast<double>(static_cast<uint64_t>(exponent + 1023) << 52);
}

// Which codes of a small float stand for something other than a finite number.
enum class Specials : uint8_t {
  none,
  ieee,              // The top exponent holds the infinities and the NaNs.
  nan_at_top,        // The largest magnitude is NaN.
  nan_at_sign_only,  // What would be negative zero is NaN.
};

// A float of 16 bits or fewer. Its code is a sign bit and then a magnitude.
struct SmallFloat {
  int exponent_bits;
  int mantissa_bits;
  int bias;
  Specials specials;

  // A type with no mantissa holds only powers of two: it has no sign, no zero and no subnormals.
  bool is_scale() const { return mantissa_bits == 0; }
  int min_exponent() const { return is_scale() ? -bias : 1 - bias; }
  int sign_bit() const { return 1 << (exponent_bits + mantissa_bits); }

  int largest_code() const {
    if (specials == Specials::ieee) return sign_bit() - (1 << mantissa_bits) - 1;
    return specials == Specials::nan_at_top ? sign_bit() - 2 : sign_bit() - 1;
  }

  int nan_code(int sign) const {
    switch (specials) {
      case Specials::ieee: return sign | (largest_code() + 1) | (1 << (mantissa_bits - 1));
      case Specials::nan_at_top: return sign | (sign_bit() - 1);
      case Specials::nan_at_sign_only: return sign_bit();
      default: return 0;
    }
  }

  int overflow_code(int sign) const {
    if (specials == Specials::ieee) return sign | (largest_code() + 1);
    return specials == Specials::none ? sign | largest_code() : nan_code(sign);
  }

  double decode(int code) const {
    const int magnitude = code & (sign_bit() - 1);
    const double sign = (code & sign_bit()) != 0 ? -1 : 1;
    if (specials == Specials::nan_at_sign_only && code == sign_bit()) return not_a_number;
    if (specials == Specials::ieee && magnitude == largest_code() + 1) return sign * infinity;
    if (magnitude > largest_code()) return std::copysign(not_a_number, sign);
    const int exponent = std::max((magnitude >> mantissa_bits) - bias, min_exponent());
    const int significand = magnitude - first_code(exponent);
    return sign * significand * power_of_two(exponent - mantissa_bits);
  }

  int encode(double value) const {
    if (is_scale() && !(value > 0)) return nan_code(0);
    const int sign = std::signbit(value) ? sign_bit() : 0;
    if (std::isnan(value)) return nan_code(sign);
    const double size = std::fabs(value);
    const int own_exponent = static_cast<int>(std::bit_cast<uint64_t>(size) >> 52) - 1023;
    const int exponent = std::max(own_exponent, min_exponent());
    if (exponent + bias >= 1 << exponent_bits) return overflow_code(sign);
    // A significand that rounds up to the next power of two carries into the exponent.
    const auto significand =
        static_cast<int>(std::lrint(size * power_of_two(mantissa_bits - exponent)));
    const int magnitude = std::max(first_code(exponent) + significand, 0);
    if (magnitude > largest_code()) return overflow_code(sign);
    return magnitude == 0 && specials == Specials::nan_at_sign_only ? 0 : sign | magnitude;
  }

  // At one exponent, a magnitude is this plus the significand with its leading one.
  int first_code(int exponent) const { return (exponent + bias - 1) * (1 << mantissa_bits); }
};

// Out of line, or flattening would copy the whole formatter into each caller.
[[noreturn, gnu::noinline]] void fail_not_numeric(DType dtype) {
  fail(ErrorKind::unsupported, "cannot compute with {} elements", dtype);
}

SmallFloat small_float(DType dtype) {
  using enum Specials;
  switch (dtype) {
    case DType::f16: return {5, 10, 15, ieee};
    case DType::bf16: return {8, 7, 127, ieee};
    case DType::f8e4m3fn: return {4, 3, 7, nan_at_top};
    case DType::f8e4m3fnuz: return {4, 3, 8, nan_at_sign_only};
    case DType::f8e5m2: return {5, 2, 15, ieee};
    case DType::f8e5m2fnuz: return {5, 2, 16, nan_at_sign_only};
    case DType::f8e8m0: return {8, 0, 127, nan_at_top};
    case DType::f6e2m3: return {2, 3, 1, none};
    case DType::f6e3m2: return {3, 2, 3, none};
    case DType::f4e2m1: return {2, 1, 1, none};
    default: fail_not_numeric(dtype);
  }
}

int64_t sign_extend(int bits, int width) {
  const int sign = 1 << (width - 1);
  return ((bits & (2 * sign - 1)) ^ sign) - sign;
}

}  // namespace

// Flattening folds each two-byte format into a codec of its own, which is several times quicker.
[[gnu::flatten]] double load_real(DType dtype, const void* element) {
  switch (dtype) {
    case DType::f32: return read<float>(element);
    case DType::f64: return read<double>(element);
    case DType::f16: return small_float(DType::f16).decode(read<uint16_t>(element));
    case DType::bf16: return small_float(DType::bf16).decode(read<uint16_t>(element));
    case DType::u64: return static_cast<double>(read<uint64_t>(element));
    default:
      if (is_float(dtype)) return small_float(dtype).decode(read<uint8_t>(element));
      return static_cast<double>(load_integer(dtype, element));
  }
}

int64_t load_integer(DType dtype, const void* element) {
  switch (dtype) {
    case DType::i64:
    case DType::u64: return read<int64_t>(element);
    case DType::i32: return read<int32_t>(element);
    case DType::u32: return read<uint32_t>(element);
    case DType::i16: return read<int16_t>(element);
    case DType::u16: return read<uint16_t>(element);
    case DType::i8: return sign_extend(read<uint8_t>(element), 8);
    case DType::u8: return read<uint8_t>(element);
    case DType::i4: return sign_extend(read<uint8_t>(element), 4);
    case DType::u4: return read<uint8_t>(element) & 0xf;
    case DType::i2: return sign_extend(read<uint8_t>(element), 2);
    case DType::u2: return read<uint8_t>(element) & 0x3;
    case DType::boolean: return read<uint8_t>(element) != 0 ? 1 : 0;
    default:
      if (!is_float(dtype)) fail_not_numeric(dtype);
      return saturate<int64_t>(load_real(dtype, element));
  }
}

[[gnu::flatten]] void store_real(DType dtype, void* element, double value) {
  switch (dtype) {
    case DType::f32: return write(element, static_cast<float>(value));
    case DType::f64: return write(element, value);
    case DType::f16: return write<uint16_t>(element, small_float(DType::f16).encode(value));
    case DType::bf16: return write<uint16_t>(element, small_float(DType::bf16).encode(value));
    case DType::i64: return write(element, saturate<int64_t>(value));
    case DType::u64: return write(element, saturate<uint64_t>(value));
    case DType::u32: return write(element, saturate<uint32_t>(value));
    case DType::boolean: return write(element, value != 0);
    default:
      if (is_integer(dtype)) return store_integer(dtype, element, saturate<int32_t>(value));
      return write<uint8_t>(element, small_float(dtype).encode(value));
  }
}

void store_integer(DType dtype, void* element, int64_t value) {
  switch (dtype) {
    case DType::i64:
    case DType::u64: return write(element, value);
    case DType::i32:
    case DType::u32: return write(element, static_cast<uint32_t>(value));
    case DType::i16:
    case DType::u16: return write(element, static_cast<uint16_t>(value));
    case DType::i8:
    case DType::u8: return write(element, static_cast<uint8_t>(value));
    case DType::i4:
    case DType::u4: return write(element, static_cast<uint8_t>(value & 0xf));
    case DType::i2:
    case DType::u2: return write(element, static_cast<uint8_t>(value & 0x3));
    case DType::f32: return write(element, static_cast<float>(value));  // Rounds only once.
    default: return store_real(dtype, element, static_cast<double>(value));
  }
}

double lowest(DType dtype) {
  if (is_signed(dtype)) return -power_of_two(bit_width(dtype) - 1);
  if (dtype == DType::f8e8m0) return small_float(dtype).decode(0);
  return is_float(dtype) ? -highest(dtype) : 0;
}

double highest(DType dtype) {
  if (dtype == DType::f32) return std::numeric_limits<float>::max();
  if (dtype == DType::f64) return std::numeric_limits<double>::max();
  if (dtype == DType::boolean) return 1;
  if (is_integer(dtype)) return power_of_two(bit_width(dtype) - (is_signed(dtype) ? 1 : 0)) - 1;
  const SmallFloat format = small_float(dtype);
  return format.decode(format.largest_code());
}

}  // namespace ringlet
