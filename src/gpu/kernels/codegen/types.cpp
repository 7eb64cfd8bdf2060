#include "gpu/kernels/codegen/types.hpp"

#include "support/element.hpp"
#include "support/error.hpp"

namespace ringlet::gpu::kernels {
namespace {

bool is_native_float(DType dtype) { return dtype == DType::f32 || dtype == DType::f64; }

bool is_native(DType dtype) {
  return is_native_float(dtype) || (is_integer(dtype) && bit_width(dtype) >= 8);
}

std::string_view short_name(DType dtype) { return names(dtype)[static_cast<size_t>(dtype)]; }

}  // namespace

DType bits_type(DType dtype) {
  switch (size_of(dtype)) {
    case 1: return DType::u8;
    case 2: return DType::u16;
    case 4: return DType::u32;
    case 8: return DType::u64;
    default: return DType::c128;
  }
}

DType stored_type(DType dtype) { return is_native(dtype) ? dtype : bits_type(dtype); }

DType value_type(DType dtype) {
  if (size_of(dtype) >= 8) return dtype;
  if (is_float(dtype)) return DType::f32;
  return is_signed(dtype) ? DType::i32 : DType::u32;
}

std::string_view c_name(DType dtype) { return short_name(stored_type(dtype)); }

std::string decoded(DType dtype, std::string_view stored) {
  if (dtype == value_type(dtype)) return std::string(stored);
  if (is_native(dtype) || dtype == DType::boolean) {
    return fmt::format("({})({})", c_name(value_type(dtype)), stored);
  }
  return fmt::format("decode_{}({})", short_name(dtype), stored);
}

std::string encoded(DType dtype, std::string_view value) {
  if (dtype == DType::boolean) return fmt::format("(u8)(({}) != 0)", value);
  if (is_native(dtype)) return fmt::format("({})({})", c_name(dtype), value);
  return fmt::format("encode_{}({})", short_name(dtype), value);
}

std::string from_bits(DType dtype, std::string_view bits) {
  if (!is_native_float(dtype)) return fmt::format("({})({})", c_name(dtype), bits);
  return fmt::format("{}_of_bits(({})({}))", c_name(dtype), c_name(bits_type(dtype)), bits);
}

std::string to_bits(DType dtype, std::string_view stored) {
  if (!is_native_float(dtype)) return std::string(stored);
  return fmt::format("bits_of_{}({})", c_name(dtype), stored);
}

int64_t bits_of(DType dtype, double value) {
  int64_t element = 0;
  store_real(dtype, &element, value);
  return load_integer(bits_type(dtype), &element);
}

std::string literal(DType dtype, int64_t bits) {
  return from_bits(dtype, fmt::format("{:#x}UL", static_cast<uint64_t>(bits)));
}

}  // namespace ringlet::gpu::kernels
