#include "reference/scalar.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "reference/spelling.hpp"
#include "reference/wide.hpp"
#include "support/element.hpp"
#include "support/error.hpp"

namespace ringlet::reference {
namespace {

using ir::ScalarOp;

// Elements widened at a time: two such arrays take 4 KB of the stack.
constexpr int64_t chunk = 256;

[[noreturn]] void fail_undefined(ScalarOp op, DType dtype) {
  fail(ErrorKind::unsupported, "{} is not defined for {} elements",
       names(op)[static_cast<size_t>(op)], dtype);
}

template <class T>
using Function = T (*)(T a, T b);  // One that takes a single argument ignores `b`.

template <class T>
T power(T base, T exponent) {
  if constexpr (std::is_signed_v<T>) {
    if (exponent < 0 && base != 1 && base != -1) return 0;
  }
  T result = 1;
  for (auto bits = static_cast<uint64_t>(exponent); bits != 0; bits >>= 1) {
    if ((bits & 1) != 0) result = multiply(result, base);
    base = multiply(base, base);
  }
  return result;
}

template <class T>
bool is_negative(T value) {
  if constexpr (std::is_signed_v<T>) return value < 0;
  return false;
}

template <class T>
T quotient(T a, T b) {
  if (b == 0) return 0;
  return is_negative(b) && b == T(-1) ? subtract<T>(0, a) : a / b;
}

template <class T>
T remainder(T a, T b) {
  return b == 0 ? 0 : subtract(a, multiply(quotient(a, b), b));
}

// From a remainder with the dividend's sign to one with the divisor's.
template <class T>
T toward_divisor(T rest, T divisor) {
  return rest != 0 && is_negative(rest) != is_negative(divisor) ? rest + divisor : rest;
}

double real_modulo(double a, double b) {
  return std::copysign(toward_divisor(std::fmod(a, b), b), b);
}

// A shift by a negative amount, or by the width or more, shifts everything out.
template <class T>
T shift_left(T a, T amount) {
  return static_cast<uint64_t>(amount) < 64 ? a << amount : 0;
}

template <class T>
T shift_right(T a, T amount) {
  if (static_cast<uint64_t>(amount) < 64) return a >> amount;
  return is_negative(a) ? T(-1) : 0;
}

// Each of these three gives null for an instruction that it does not define.

Function<double> real_function(ScalarOp op) {
  using enum ScalarOp;
  switch (op) {
    case neg: return [](double a, double) { return -a; };
    case abs: return [](double a, double) { return std::fabs(a); };
    case floor: return [](double a, double) { return std::floor(a); };
    case ceil: return [](double a, double) { return std::ceil(a); };
    case round: return [](double a, double) { return std::nearbyint(a); };
    case sqrt: return [](double a, double) { return std::sqrt(a); };
    case exp: return [](double a, double) { return std::exp(a); };
    case log: return [](double a, double) { return std::log(a); };
    case sin: return [](double a, double) { return std::sin(a); };
    case cos: return [](double a, double) { return std::cos(a); };
    case tan: return [](double a, double) { return std::tan(a); };
    case asin: return [](double a, double) { return std::asin(a); };
    case acos: return [](double a, double) { return std::acos(a); };
    case atan: return [](double a, double) { return std::atan(a); };
    case sinh: return [](double a, double) { return std::sinh(a); };
    case cosh: return [](double a, double) { return std::cosh(a); };
    case tanh: return [](double a, double) { return std::tanh(a); };
    case asinh: return [](double a, double) { return std::asinh(a); };
    case acosh: return [](double a, double) { return std::acosh(a); };
    case atanh: return [](double a, double) { return std::atanh(a); };
    case erf: return [](double a, double) { return std::erf(a); };
    case sigmoid: return [](double a, double) { return 1 / (1 + std::exp(-a)); };
    case softplus:
      return [](double a, double) { return larger(a, 0.0) + std::log1p(std::exp(-std::fabs(a))); };
    case div: return [](double a, double b) { return a / b; };
    case rem: return [](double a, double b) { return std::fmod(a, b); };
    case mod: return real_modulo;
    case pow: return [](double a, double b) { return std::pow(a, b); };
    default: return nullptr;
  }
}

template <class T>
Function<T> integer_function(ScalarOp op, DType dtype) {
  switch (op) {
    case ScalarOp::neg: return [](T a, T) { return subtract<T>(0, a); };
    case ScalarOp::abs: return [](T a, T) { return is_negative(a) ? subtract<T>(0, a) : a; };
    case ScalarOp::floor:
    case ScalarOp::ceil:
    case ScalarOp::round: return [](T a, T) { return a; };
    case ScalarOp::bit_not:
      if (dtype == DType::boolean) return [](T a, T) { return a ^ 1; };
      return [](T a, T) { return ~a; };
    case ScalarOp::div: return quotient<T>;
    case ScalarOp::rem: return remainder<T>;
    case ScalarOp::mod: return [](T a, T b) { return toward_divisor(remainder<T>(a, b), b); };
    case ScalarOp::pow: return power<T>;
    case ScalarOp::bit_and: return [](T a, T b) { return a & b; };
    case ScalarOp::bit_or: return [](T a, T b) { return a | b; };
    case ScalarOp::bit_xor: return [](T a, T b) { return a ^ b; };
    case ScalarOp::shift_left: return shift_left<T>;
    case ScalarOp::shift_right: return shift_right<T>;
    default: return nullptr;
  }
}

template <class T>
Function<T> function_of(ScalarOp op, DType dtype) {
  switch (op) {
    case ScalarOp::sign: return [](T a, T) { return is_nan(a) ? a : T(a > 0) - T(is_negative(a)); };
    case ScalarOp::add: return add<T>;
    case ScalarOp::sub: return subtract<T>;
    case ScalarOp::mul: return multiply<T>;
    case ScalarOp::min: return smaller<T>;
    case ScalarOp::max: return larger<T>;
    case ScalarOp::equal: return [](T a, T b) { return T(a == b); };
    case ScalarOp::less: return [](T a, T b) { return T(a < b); };
    case ScalarOp::less_equal: return [](T a, T b) { return T(a <= b); };
    default:
      if constexpr (std::is_integral_v<T>) {
        return integer_function<T>(op, dtype);
      } else {
        return real_function(op);
      }
  }
}

template <class T>
void apply_widened(Function<T> function, std::span<const Block> arguments, DType result,
                   std::byte* out, int64_t count) {
  const DType dtype = arguments[0].dtype;
  std::array<std::array<T, chunk>, 2> wide;  // NOLINT(*-member-init)
  T* a = wide[0].data();
  const T* b = wide[arguments.size() - 1].data();
  for (int64_t start = 0; start < count; start += chunk) {
    const int64_t length = std::min(chunk, count - start);
    for (size_t i = 0; i < arguments.size(); ++i) {
      convert(dtype, arguments[i].data + start * size_of(dtype), dtype_of<T>(), &wide[i], length);
    }
    for (int64_t i = 0; i < length; ++i) a[i] = function(a[i], b[i]);
    convert(dtype_of<T>(), a, result, out + start * size_of(result), length);
  }
}

void compute_numbers(ScalarOp op, std::span<const Block> arguments, DType result, std::byte* out,
                     int64_t count) {
  const DType dtype = arguments[0].dtype;
  with_wide_type(dtype, [&]<class T>(T) {
    if (const Function<T> function = function_of<T>(op, dtype)) {
      apply_widened(function, arguments, result, out, count);
    } else if (const Function<double> real = real_function(op)) {
      apply_widened(real, arguments, result, out, count);  // Such as the erf of an integer.
    } else {
      fail_undefined(op, dtype);
    }
  });
}

std::string_view string_at(const Block& block, int64_t index) {
  std::string_view text;
  std::memcpy(&text, block.data + index * sizeof(std::string_view), sizeof(std::string_view));
  return text;
}

void compute_strings(ScalarOp op, std::span<const Block> arguments, DType result, std::byte* out,
                     int64_t count) {
  if (op != ScalarOp::cast && op != ScalarOp::equal) fail_undefined(op, DType::string);
  for (int64_t i = 0; i < count; ++i, out += size_of(result)) {
    const std::string_view text = string_at(arguments[0], i);
    if (op == ScalarOp::cast) {
      read_number(text, result, out);
    } else {
      store_integer(result, out, text == string_at(arguments[1], i) ? 1 : 0);
    }
  }
}

void fill(const ir::Instruction& constant, std::byte* out, int64_t count) {
  if (is_float(constant.dtype)) {
    store_real(constant.dtype, out, constant.real);
  } else {
    store_integer(constant.dtype, out, constant.integer);
  }
  const int64_t size = size_of(constant.dtype);
  for (int64_t done = 1; done < count; done *= 2) {
    std::memcpy(out + done * size, out, std::min(done, count - done) * size);
  }
}

void select(std::span<const Block> arguments, std::byte* out, int64_t count) {
  const int64_t size = size_of(arguments[1].dtype);
  for (int64_t i = 0; i < count; ++i) {
    const Block& chosen = arguments[arguments[0].data[i] != std::byte{0} ? 1 : 2];
    std::memmove(out + i * size, chosen.data + i * size, size);
  }
}

}  // namespace

void compute_block(const ir::Instruction& instruction, std::span<const Block> arguments,
                   std::byte* out, int64_t count) {
  const ScalarOp op = instruction.op;
  const DType result = instruction.dtype;
  if (count == 0) return;
  if (op == ScalarOp::constant) return fill(instruction, out, count);
  if (op == ScalarOp::select) return select(arguments, out, count);
  const Block& first = arguments[0];
  if (op == ScalarOp::bitcast || (op == ScalarOp::cast && first.dtype == result)) {
    return convert(result, first.data, result, out, count);
  }
  if (first.dtype == DType::string) return compute_strings(op, arguments, result, out, count);
  if (op == ScalarOp::cast) return convert(first.dtype, first.data, result, out, count);
  compute_numbers(op, arguments, result, out, count);
}

}  // namespace ringlet::reference
