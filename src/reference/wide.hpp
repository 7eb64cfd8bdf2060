// Arithmetic for every element type from three: each widens exactly to double, int64_t or
// uint64_t, is computed there, and is then rounded or wrapped back.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "support/dtype.hpp"
#include "support/tensor.hpp"

namespace ringlet::reference {

// Calls `function` with a zero of the type that `dtype` widens to.
template <class Function>
auto with_wide_type(DType dtype, const Function& function) {
  if (is_float(dtype)) return function(double{});
  if (is_signed(dtype)) return function(int64_t{});
  return function(uint64_t{});
}

// Casts consecutive numbers, at any alignment. The two ranges are the same or do not overlap.
void convert(DType from, const void* source, DType to, void* target, int64_t count);

// A dense and aligned tensor of another numeric type. It is `tensor` itself, if that will do.
Tensor converted(const Tensor& tensor, DType dtype);

// Integers wrap, where C++ would leave signed overflow undefined.
template <class T>
using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;

template <class T>
T add(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) + static_cast<Wrapping<T>>(b));
}

template <class T>
T subtract(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) - static_cast<Wrapping<T>>(b));
}

template <class T>
T multiply(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) * static_cast<Wrapping<T>>(b));
}

template <class T>
bool is_nan(T value) {
  if constexpr (std::is_floating_point_v<T>) return __builtin_isnan(value);
  return false;
}

// NaN wins in both.
template <class T>
T smaller(T a, T b) {
  return b < a || is_nan(b) ? b : a;
}

template <class T>
T larger(T a, T b) {
  return b > a || is_nan(b) ? b : a;
}

}  // namespace ringlet::reference
