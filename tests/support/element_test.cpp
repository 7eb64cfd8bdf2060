#include "support/element.hpp"

#include <doctest/doctest.h>

#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "support/error.hpp"

namespace ringlet {
namespace {

using enum DType;
constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr std::array small_floats{f16,        bf16,   f8e4m3fn, f8e4m3fnuz, f8e5m2,
                                  f8e5m2fnuz, f8e8m0, f6e2m3,   f6e3m2,     f4e2m1};

uint64_t code_of(DType dtype, double value) {
  uint64_t code = 0;
  store_real(dtype, &code, value);
  return code;
}

double value_of(DType dtype, uint64_t code) { return load_real(dtype, &code); }
double rounded(DType dtype, double value) { return value_of(dtype, code_of(dtype, value)); }

int64_t wrapped(DType dtype, int64_t value) {
  int64_t element = 0;
  store_integer(dtype, &element, value);
  return load_integer(dtype, &element);
}

TEST_CASE("small floats have their published limits") {
  struct Limits {
    DType dtype;
    double largest;
    double after_first;
  };
  for (const Limits& limits : {Limits{f16, 65504, 0x1p-24},
                               {bf16, 0x1.fep127, 0x1p-133},
                               {f8e4m3fn, 448, 0x1p-9},
                               {f8e4m3fnuz, 240, 0x1p-10},
                               {f8e5m2, 57344, 0x1p-16},
                               {f8e5m2fnuz, 57344, 0x1p-17},
                               {f8e8m0, 0x1p127, 0x1p-126},
                               {f6e2m3, 7.5, 0.125},
                               {f6e3m2, 28, 0.0625},
                               {f4e2m1, 6, 0.5}}) {
    CAPTURE(format_as(limits.dtype));
    CHECK(highest(limits.dtype) == limits.largest);
    CHECK(value_of(limits.dtype, 1) == limits.after_first);
  }
}

TEST_CASE("every code of a small float reads and writes back") {
  for (const DType dtype : small_floats) {
    int wrong = 0;
    for (uint64_t code = 0; code < uint64_t{1} << bit_width(dtype); ++code) {
      const double value = value_of(dtype, code);
      const bool survives =
          std::isnan(value) ? std::isnan(rounded(dtype, value)) : code_of(dtype, value) == code;
      wrong += survives ? 0 : 1;
    }
    CHECK_MESSAGE(wrong == 0, format_as(dtype));
  }
}

TEST_CASE("a bfloat16 is the top half of a float32") {
  int wrong = 0;
  for (uint32_t code = 0; code <= 0x7f80; ++code) {
    wrong += value_of(bf16, code) == std::bit_cast<float>(code << 16) ? 0 : 1;
  }
  CHECK(wrong == 0);
}

TEST_CASE("small floats round to the nearest, and halves to the even code") {
  for (const DType dtype : small_floats) {
    int wrong = 0;
    for (uint64_t code = 0; value_of(dtype, code) < highest(dtype); ++code) {
      const double middle = (value_of(dtype, code) + value_of(dtype, code + 1)) / 2;
      const uint64_t tie = dtype == f8e8m0 ? code + 1 : code + code % 2;
      wrong += code_of(dtype, std::nextafter(middle, 0)) == code ? 0 : 1;
      wrong += code_of(dtype, std::nextafter(middle, infinity)) == code + 1 ? 0 : 1;
      wrong += code_of(dtype, middle) == tie ? 0 : 1;
    }
    CHECK_MESSAGE(wrong == 0, format_as(dtype));
  }
}

TEST_CASE("an overflow gives the best that the type has") {
  CHECK(rounded(f16, 65519) == 65504);
  CHECK(rounded(f16, -65520) == -infinity);
  CHECK(rounded(f8e4m3fn, 464) == 448);
  CHECK(std::isnan(rounded(f8e4m3fn, 465)));
  CHECK(std::isnan(rounded(f8e5m2fnuz, infinity)));
  CHECK(rounded(f4e2m1, -1e300) == -6);
  CHECK(code_of(f8e4m3fnuz, -1e-9) == 0);
  CHECK(std::isnan(rounded(f8e8m0, -1)));
}

TEST_CASE("integers wrap to their width") {
  CHECK(wrapped(i8, 200) == -56);
  CHECK(wrapped(u16, -1) == 65535);
  CHECK(wrapped(u32, -1) == 4294967295);
  CHECK(wrapped(i4, 8) == -8);
  CHECK(wrapped(i2, 2) == -2);
  CHECK(wrapped(u2, 7) == 3);
  CHECK(wrapped(boolean, 256) == 1);
  CHECK(code_of(i4, -1) == 0x0f);
}

TEST_CASE("reals truncate to integers") {
  CHECK(rounded(i32, -2.9) == -2);
  CHECK(rounded(i32, 1e20) == highest(i32));
  CHECK(rounded(i64, -infinity) == lowest(i64));
  CHECK(rounded(u8, 257.5) == 1);
  CHECK(rounded(i64, std::nan("")) == 0);
  CHECK(rounded(u64, 0x1.8p63) == 0x1.8p63);
  CHECK(rounded(boolean, 0.25) == 1);
}

TEST_CASE("only numbers can be read as numbers") {
  CHECK_THROWS_WITH_AS(value_of(c64, 0), "cannot compute with complex64 elements", Error);
}

}  // namespace
}  // namespace ringlet
