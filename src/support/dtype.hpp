// Element types.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <type_traits>

namespace ringlet {

// Numbered as in ONNX. In memory a type of fewer than 8 bits takes the low bits of one byte, as in
// ml_dtypes (signed integers are not sign-extended); a bool is one byte, 0 or 1; and a string is a
// std::string_view whose characters belong to whatever owns the elements.
// clang-format off
enum class DType : uint8_t {
  undefined, f32, u8, i8, u16, i16, i32, i64, string, boolean, f16, f64, u32, u64, c64, c128, bf16,
  f8e4m3fn, f8e4m3fnuz, f8e5m2, f8e5m2fnuz, u4, i4, f4e2m1, f8e8m0, u2, i2, f6e2m3, f6e3m2,
};
// clang-format on

// Short names as the IR prints them ("f32"), indexed by DType.
std::span<const std::string_view> names(DType);
// The name that users know from NumPy ("float32"). Messages use this one.
std::string_view format_as(DType dtype);

int bit_width(DType dtype);
int64_t size_of(DType dtype);  // Bytes per element in memory.
bool is_float(DType dtype);
bool is_integer(DType dtype);  // Not bool.
bool is_signed(DType dtype);   // A signed integer.

template <class T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, float>) return DType::f32;
  if constexpr (std::is_same_v<T, double>) return DType::f64;
  if constexpr (std::is_same_v<T, bool>) return DType::boolean;
  if constexpr (std::is_same_v<T, int8_t>) return DType::i8;
  if constexpr (std::is_same_v<T, int16_t>) return DType::i16;
  if constexpr (std::is_same_v<T, int32_t>) return DType::i32;
  if constexpr (std::is_same_v<T, int64_t>) return DType::i64;
  if constexpr (std::is_same_v<T, uint8_t>) return DType::u8;
  if constexpr (std::is_same_v<T, uint16_t>) return DType::u16;
  if constexpr (std::is_same_v<T, uint32_t>) return DType::u32;
  if constexpr (std::is_same_v<T, uint64_t>) return DType::u64;
  if constexpr (std::is_same_v<T, std::string_view>) return DType::string;
  return DType::undefined;
}

}  // namespace ringlet
