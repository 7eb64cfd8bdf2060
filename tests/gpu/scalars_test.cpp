// Every scalar function and conversion. One kernel holds many, and an operand chooses among them.
#include <doctest/doctest.h>

#include <cmath>
#include <limits>

#include "kernel_kit.hpp"

namespace ringlet::gpu {
namespace {

using enum DType;
using ir::ScalarOp;

constexpr std::array small_floats{f16,        bf16,   f8e4m3fn, f8e4m3fnuz, f8e5m2,
                                  f8e5m2fnuz, f8e8m0, f6e2m3,   f6e3m2,     f4e2m1};
constexpr std::array integer_types{boolean, i2, u2, i4, u4, i8, u8, i16, u16, i32, u32, i64, u64};

// A formula that gives whichever of its choices operand 0 names.
class Choices {
 public:
  explicit Choices(DType result) : result_(result) {}

  int32_t input(const Tensor& values) {
    inputs_.push_back(values);
    return formula_.operand(std::ssize(inputs_), values.dtype);
  }
  int32_t apply(ScalarOp op, DType dtype, int32_t a, int32_t b = 0) {
    return formula_.append({op, dtype, {a, arity(op) > 1 ? b : 0}});
  }
  void add(int32_t choice) { choices_.push_back(apply(ScalarOp::cast, result_, choice)); }

  std::string difference(testing::Tolerance tolerance = {}) {
    const int32_t which = formula_.operand(0, i32);
    int32_t chosen = choices_[0];
    Dims numbers{0};
    for (size_t i = 1; i < choices_.size(); ++i) {
      const int32_t number = formula_.constant(i32, static_cast<double>(numbers.emplace_back(i)));
      const int32_t is_chosen = apply(ScalarOp::equal, boolean, which, number);
      chosen = formula_.append({ScalarOp::select, result_, {is_chosen, choices_[i], chosen}});
    }
    Inputs inputs{Tensor::of_integers(i32, {std::ssize(numbers), 1}, numbers)};
    inputs.insert(inputs.end(), inputs_.begin(), inputs_.end());
    const testing::Body body = [&](const ir::Exprs& x) {
      return ir::Exprs{
          make(ir::Map{formula_.ending_at(chosen), {x[0].extent(0), x[1].extent(0)}}, x)};
    };
    return gpu_difference(body, {inputs}, {tolerance});
  }

 private:
  DType result_;
  ir::Formula formula_;
  Inputs inputs_;
  std::vector<int32_t> choices_;
};

// Every pair of the values, as two vectors.
std::array<Tensor, 2> pairs_of(const Tensor& values) {
  const int64_t count = values.size();
  const Tensor square = values.broadcast_to({count, count});
  return {square.reshaped({count * count}),
          square.transposed(Dims{1, 0}).reshaped({count * count})};
}

Tensor awkward_reals(DType dtype) {
  using Limits = std::numeric_limits<double>;
  std::vector<double> values{Limits::quiet_NaN()};
  for (const double size :
       {0.0, 1e-40, 1e-3, 0.5, 1.0, 1.5, 2.5, 3.0, 30.0, 1e30, Limits::infinity()}) {
    values.insert(values.end(), {size, -size});
  }
  return Tensor::of_reals(dtype, {std::ssize(values)}, values);
}

Tensor awkward_integers(DType dtype) {
  Dims values{3, 5, 33, 100};
  for (const int bit : {1, 3, 5, 6, 7, 15, 24, 31, 40, 63}) {
    const auto power = uint64_t{1} << bit;
    // The last is just over halfway between two bfloat16, by less than a float32 can show.
    for (const uint64_t size : {power, power - 1, power + (power >> 8) + (power >> 40 | 1)}) {
      values.insert(values.end(), {static_cast<int64_t>(size), static_cast<int64_t>(0 - size)});
    }
  }
  values.push_back(0);
  return Tensor::of_integers(dtype, {std::ssize(values)}, values);
}

// Ties of every small format at each scale, with the numbers on either side of them.
Tensor rounding_cases(DType dtype) {
  std::vector<double> values = awkward_reals(f64).reals();
  const double nudge = dtype == f64 ? 0x1p-40 : 0x1p-23;
  for (int exponent = -150; exponent <= 128;
       exponent += std::abs(exponent + 5) < 22 || std::abs(exponent) > 120 ? 1 : 2) {
    for (const int bit : {1, 2, 3, 4, 8, 11}) {
      const double half = std::ldexp(1, -bit);
      for (const double significand : {1 + half - nudge, -1 - half, 1 + half + nudge, 2 - half}) {
        values.push_back(std::ldexp(significand, exponent));
      }
    }
  }
  for (const int exponent : {31, 32, 63, 64}) {
    values.insert(values.end(), {std::ldexp(1, exponent), -std::ldexp(1, exponent)});
  }
  return Tensor::of_reals(dtype, {std::ssize(values)}, values);
}

TEST_CASE("float functions agree with their definitions on awkward numbers") {
  using enum ScalarOp;
  for (const DType dtype : {f32, f64}) {
    const auto [first, second] = pairs_of(awkward_reals(dtype));
    Choices choices(dtype);
    const int32_t a = choices.input(first);
    const int32_t b = choices.input(second);
    for (int code = static_cast<int>(neg); code <= static_cast<int>(max); ++code) {
      const auto op = static_cast<ScalarOp>(code);
      if (op < bit_not || op > bitcast) choices.add(choices.apply(op, dtype, a, b));
    }
    for (const ScalarOp op : {equal, less, less_equal})
      choices.add(choices.apply(op, boolean, a, b));
    CHECK(choices.difference({dtype == f32 ? 2e-6 : 1e-14, 1e-44}) == "");
  }
}

TEST_CASE("16-bit floats round after each operation") {
  testing::Random random;
  Choices choices(f32);
  for (const DType dtype : {f16, bf16}) {
    const int32_t a = choices.input(random.tensor(dtype, {500}, -300, 300));
    const int32_t b = choices.input(random.tensor(dtype, {500}, -300, 300));
    for (const ScalarOp op : {ScalarOp::add, ScalarOp::mul, ScalarOp::div}) {
      choices.add(choices.apply(ScalarOp::sub, dtype, choices.apply(op, dtype, a, b), a));
    }
    choices.add(choices.apply(ScalarOp::bitcast, u16, a));
  }
  CHECK(choices.difference() == "");
}

TEST_CASE("integer functions wrap, and are defined for every divisor and shift") {
  using enum ScalarOp;
  for (const std::vector<DType>& dtypes : {std::vector{boolean, i4, u8, i32}, {u32, i64, u64}}) {
    Choices choices(i64);
    for (const DType dtype : dtypes) {
      const auto [first, second] = pairs_of(awkward_integers(dtype));
      const int32_t a = choices.input(first);
      const int32_t b = choices.input(second);
      for (const ScalarOp op :
           {neg, abs, sign, round, sqrt, bit_not, add,    sub,     mul,        div,
            rem, mod, pow,  min,   max,  bit_and, bit_or, bit_xor, shift_left, shift_right}) {
        choices.add(choices.apply(op, dtype, a, b));
      }
      choices.add(choices.apply(less, boolean, a, b));
    }
    CHECK(choices.difference() == "");
  }
}

TEST_CASE("every code of every small float decodes exactly") {
  Dims codes(1 << 16);
  for (size_t code = 0; code < codes.size(); ++code) codes[code] = static_cast<int64_t>(code);
  for (const bool is_wide : {false, true}) {
    Choices choices(f32);
    for (const DType dtype : small_floats) {
      if ((size_of(dtype) == 2) != is_wide) continue;
      const int64_t count = is_wide ? 1 << 16 : 1 << 8;
      Tensor all = Tensor::of_integers(is_wide ? u16 : u8, {count}, std::span(codes).first(count));
      all.dtype = dtype;
      choices.add(choices.input(all));
    }
    CHECK(choices.difference() == "");
  }
}

TEST_CASE("casts from floats round once and saturate") {
  for (const DType from : {f32, f64}) {
    Choices floats(f64);
    Choices integers(i64);
    const int32_t x = floats.input(rounding_cases(from));
    integers.input(rounding_cases(from));
    for (const DType to : small_floats) floats.add(floats.apply(ScalarOp::cast, to, x));
    floats.add(floats.apply(ScalarOp::cast, f32, x));
    for (const DType to : integer_types) integers.add(integers.apply(ScalarOp::cast, to, x));
    CHECK(floats.difference() == "");
    CHECK(integers.difference() == "");
  }
}

TEST_CASE("casts from integers round once or wrap") {
  Choices choices(f64);
  for (const DType from : {i4, u8, i32, i64, u64}) {
    const int32_t x = choices.input(awkward_integers(from));
    for (const DType to : {f64, f32, bf16, f16, f8e8m0, boolean, u2, i8, u32}) {
      choices.add(choices.apply(ScalarOp::cast, to, x));
    }
  }
  CHECK(choices.difference() == "");
}

}  // namespace
}  // namespace ringlet::gpu
