#include "support/dtype.hpp"

#include <array>

namespace ringlet {
namespace {

enum class Family : uint8_t { other, real, signed_integer, unsigned_integer };

struct Description {
  std::string_view short_name;
  std::string_view numpy_name;
  int bits;
  Family family;
};

using enum Family;
constexpr auto descriptions = std::to_array<Description>({
    {"undefined", "undefined", 0, other},
    {"f32", "float32", 32, real},
    {"u8", "uint8", 8, unsigned_integer},
    {"i8", "int8", 8, signed_integer},
    {"u16", "uint16", 16, unsigned_integer},
    {"i16", "int16", 16, signed_integer},
    {"i32", "int32", 32, signed_integer},
    {"i64", "int64", 64, signed_integer},
    {"string", "string", 8 * sizeof(std::string_view), other},
    {"bool", "bool", 8, other},
    {"f16", "float16", 16, real},
    {"f64", "float64", 64, real},
    {"u32", "uint32", 32, unsigned_integer},
    {"u64", "uint64", 64, unsigned_integer},
    {"c64", "complex64", 64, other},
    {"c128", "complex128", 128, other},
    {"bf16", "bfloat16", 16, real},
    {"f8e4m3fn", "float8_e4m3fn", 8, real},
    {"f8e4m3fnuz", "float8_e4m3fnuz", 8, real},
    {"f8e5m2", "float8_e5m2", 8, real},
    {"f8e5m2fnuz", "float8_e5m2fnuz", 8, real},
    {"u4", "uint4", 4, unsigned_integer},
    {"i4", "int4", 4, signed_integer},
    {"f4e2m1", "float4_e2m1fn", 4, real},
    {"f8e8m0", "float8_e8m0fnu", 8, real},
    {"u2", "uint2", 2, unsigned_integer},
    {"i2", "int2", 2, signed_integer},
    {"f6e2m3", "float6_e2m3fn", 6, real},
    {"f6e3m2", "float6_e3m2fn", 6, real},
});

constexpr auto short_names = [] {
  std::array<std::string_view, descriptions.size()> list;
  for (size_t i = 0; i < list.size(); ++i) list[i] = descriptions[i].short_name;
  return list;
}();

const Description& describe(DType dtype) { return descriptions[static_cast<size_t>(dtype)]; }

}  // namespace

std::span<const std::string_view> names(DType) { return short_names; }
std::string_view format_as(DType dtype) { return describe(dtype).numpy_name; }
int bit_width(DType dtype) { return describe(dtype).bits; }
int64_t size_of(DType dtype) { return (bit_width(dtype) + 7) / 8; }
bool is_float(DType dtype) { return describe(dtype).family == real; }
bool is_signed(DType dtype) { return describe(dtype).family == signed_integer; }
bool is_integer(DType dtype) {
  return is_signed(dtype) || describe(dtype).family == unsigned_integer;
}

}  // namespace ringlet
