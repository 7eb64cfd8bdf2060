// CompiledFormula against the reference, called directly so that stray writes show.
#include <doctest/doctest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <numbers>

#include "cpu/elementwise/code.hpp"
#include "cpu/elementwise/compiled_formula.hpp"
#include "reference/reference.hpp"
#include "support/element.hpp"
#include "support/error.hpp"
#include "testing/cpu_kit.hpp"

namespace ringlet::cpu {
namespace {

using enum ir::ScalarOp;
using ir::Formula;
using ir::ScalarOp;
using testing::Random;
using testing::Tolerance;

// Builds a formula on f32 out of instruction numbers.
struct Writer {
  Formula formula;
  int32_t x = formula.operand(0, DType::f32);

  int32_t operator()(double value) { return formula.constant(DType::f32, value); }
  int32_t operator()(ScalarOp op, int32_t a, int32_t b = 0, int32_t c = 0) {
    const bool compares = op == less || op == less_equal || op == equal;
    return formula.append({op, compares ? DType::boolean : DType::f32, {a, b, c}});
  }
};

Formula one_instruction(ScalarOp op, const std::vector<DType>& arguments, DType result) {
  Formula formula;
  ir::Instruction instruction{op, result};
  for (size_t i = 0; i < arguments.size(); ++i) {
    instruction.arguments[i] = formula.operand(static_cast<int64_t>(i), arguments[i]);
  }
  formula.append(instruction);
  return formula;
}

// The operands are matrices of one shape. The output's rows lie `gap` elements apart, among guards.
std::string formula_difference(const Formula& formula, const std::vector<Tensor>& operands,
                               Tolerance tolerance = {}, int64_t gap = 0) {
  const Dims& shape = operands[0].shape;
  const Tensor expected = reference::compute(ir::Map{formula, ir::shape_of(shape)}, operands)[0];
  std::vector<Strided> matrices;
  matrices.reserve(operands.size());
  for (const Tensor& x : operands) matrices.push_back({x.data, x.strides[0], x.strides[1]});

  constexpr std::byte guard{0xa5};
  const Tensor memory = Tensor::empty(formula.dtype(), {shape[0] + 128, shape[1] + gap});
  const Tensor out = memory.sliced(Dims{64, 0}, Dims{1, 1}, shape);
  std::string problem;
  testing::for_each_isa([&] {
    std::fill_n(memory.data, memory.bytes(), guard);
    CompiledFormula(formula).run(shape[0], shape[1], matrices.data(), out.data, out.strides[0]);
    problem += testing::difference(out, expected, tolerance);
    const int64_t size = size_of(out.dtype);
    for (int64_t row = 0; row < shape[0]; ++row) {
      std::fill_n(out.data + row * out.strides[0] * size, shape[1] * size, guard);
    }
    if (std::count(memory.data, memory.data + memory.bytes(), guard) != memory.bytes()) {
      problem += "a guard byte was overwritten";
    }
  });
  return problem;
}

// Dense, a row, a column, a scalar, transposed, or stepped and reversed.
Tensor random_matrix(Random& random, DType dtype, int64_t rows, int64_t columns) {
  switch (random.integer(0, 7)) {
    case 0: return random.tensor(dtype, {1, columns}).broadcast_to({rows, columns});
    case 1: return random.tensor(dtype, {rows, 1}).broadcast_to({rows, columns});
    case 2: return random.tensor(dtype, {1, 1}).broadcast_to({rows, columns});
    case 3: return random.tensor(dtype, {columns, rows}).transposed(Dims{1, 0});
    case 4:
      return random.tensor(dtype, {2 * rows, columns})
          .sliced(Dims{0, columns - 1}, Dims{2, -1}, {rows, columns});
    case 5:
      return random.tensor(dtype, {rows, 3})
          .sliced(Dims{0, 1}, Dims{1, 1}, {rows, 1})
          .broadcast_to({rows, columns});
    default: return random.tensor(dtype, {rows, columns});
  }
}

// One row of awkward values, converted to the type.
Tensor edge_values(DType dtype) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  std::vector<double> values{std::nan("")};
  for (const double value :
       {0.0,    1e-42,      6e-8,       0.5,    1.0,   1.00390625, 1.5,     2.5,
        3.0,    31.0,       33.0,       127.0,  255.9, 2049.0,     65519.0, 7e4,
        0x1p31, 0x1p32 + 5, 0x1p52 - 1, 0x1p63, 3e38,  infinity}) {
    values.insert(values.end(), {value, -value});
  }
  return Tensor::of_reals(dtype, {1, std::ssize(values)}, values);
}

constexpr std::array common_types{DType::f32,  DType::i32, DType::i64, DType::boolean, DType::f16,
                                  DType::bf16, DType::u8,  DType::i8,  DType::f64,     DType::i16,
                                  DType::u16,  DType::u32, DType::u64};

TEST_CASE("exact instructions agree bit for bit on every pair of awkward values") {
  for (const DType dtype : common_types) {
    const int64_t count = edge_values(dtype).size();
    const Tensor a = edge_values(dtype).broadcast_to({count, count});
    const Tensor b = a.transposed(Dims{1, 0});
    std::vector ops{min, max, equal, less, less_equal};
    if (dtype != DType::boolean)
      ops.insert(ops.end(), {neg, abs, sign, add, sub, mul, div, rem, mod});
    if (is_float(dtype)) ops.insert(ops.end(), {floor, ceil, round, sqrt});
    if (!is_float(dtype)) ops.insert(ops.end(), {bit_not, bit_and, bit_or, bit_xor});
    if (is_integer(dtype)) ops.insert(ops.end(), {shift_left, shift_right});
    for (const ScalarOp op : ops) {
      INFO(names(op)[static_cast<size_t>(op)], " on ", format_as(dtype));
      const DType result = op >= equal ? DType::boolean : dtype;
      const Formula formula = one_instruction(op, std::vector(arity(op), dtype), result);
      CHECK(formula_difference(formula, {a, b}) == "");
    }
    const Tensor mask = Random().tensor(DType::boolean, {count, count});
    const Formula choice = one_instruction(select, {DType::boolean, dtype, dtype}, dtype);
    CHECK(formula_difference(choice, {mask, a, b}) == "");
  }
}

TEST_CASE("casts agree bit for bit") {
  for (const DType from : common_types) {
    for (const DType to : common_types) {
      INFO(format_as(from), " to ", format_as(to));
      CHECK(formula_difference(one_instruction(cast, {from}, to), {edge_values(from)}) == "");
    }
  }
}

TEST_CASE("transcendental functions are within a few units in the last place everywhere") {
  std::vector<float> values;
  for (uint64_t bits = 0; bits < (uint64_t{1} << 32); bits += 40009) {
    values.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
  }
  for (int step = -11000; step < 11000; ++step) values.push_back(static_cast<float>(step) / 100);
  const Tensor sweep = Tensor::of<float>({std::ssize(values), 1}, values);
  for (const ScalarOp op : {exp, log, tanh, sigmoid, erf, softplus, sin, cos, tan, asin, acos, atan,
                            sinh, cosh, asinh, acosh, atanh}) {
    INFO(names(op)[static_cast<size_t>(op)]);
    const Tolerance tolerance{4 * 0x1p-23, 0x1p-149};
    const Formula formula = one_instruction(op, {DType::f32}, DType::f32);
    CHECK(formula_difference(formula, {sweep}, tolerance) == "");
    CHECK(formula_difference(formula, {edge_values(DType::f32)}, tolerance) == "");
  }
}

TEST_CASE("so are those of float64") {
  std::vector<double> values = edge_values(DType::f64).reals();
  for (uint64_t step = 0; step < 8192; ++step) {
    values.push_back(std::bit_cast<double>(step * 0x0008'0000'1357'9bdf));
  }
  for (int step = -7600; step < 7600; ++step) values.push_back(step / (step % 2 == 0 ? 10 : 3e3));
  for (int turns = 1; turns < 1 << 25; turns *= 3) values.push_back(turns * std::numbers::pi / 2);
  const Tensor sweep = Tensor::of<double>({1, std::ssize(values)}, values);
  for (const ScalarOp op : {exp, log, tanh, sigmoid, softplus, sin, cos, asin, acos, atan}) {
    INFO(names(op)[static_cast<size_t>(op)]);
    const Formula formula = one_instruction(op, {DType::f64}, DType::f64);
    CHECK(formula_difference(formula, {sweep}, {4 * 0x1p-52, 0x1p-1074}) == "");
  }
}

TEST_CASE("a power is within one unit of the last place, and a remainder is exact") {
  const int64_t count = edge_values(DType::f32).size();
  const Tensor edges = edge_values(DType::f32).broadcast_to({count, count});
  const Formula power = one_instruction(pow, {DType::f32, DType::f32}, DType::f32);
  const Tolerance one_unit{0x1p-23, 0x1p-149};
  CHECK(formula_difference(power, {edges, edges.transposed(Dims{1, 0})}, one_unit) == "");
  Random random;
  const auto draw = [&](DType dtype, double low, double high) {
    return random.tensor(dtype, {1, 3000}, low, high);
  };
  CHECK(formula_difference(power, {draw(DType::f32, 0, 4), draw(DType::f32, -70, 70)}, one_unit) ==
        "");
  for (const DType dtype : {DType::f32, DType::i64}) {
    for (const ScalarOp op : {div, rem, mod}) {
      for (const double most : {1e3, 1e9, 9e15}) {
        CHECK(formula_difference(one_instruction(op, {dtype, dtype}, dtype),
                                 {draw(dtype, -most, most), draw(dtype, -50, 50)}) == "");
      }
    }
  }
}

TEST_CASE("a copy takes any strides and alignment, and writes nothing else") {
  constexpr std::array<int64_t, 10> lengths{1, 2, 3, 4, 5, 16, 17, 64, 65, 150};
  Random random;
  for (int trial = 0; trial < 1500; ++trial) {
    const int64_t size = 1 << random.integer(0, 4);
    const int64_t rows = lengths[random.integer(0, 9)];
    const int64_t columns = lengths[random.integer(0, rows > 20 ? 6 : 9)];
    const int64_t step = random.integer(-1, 4);
    const std::array<Dims, 4> layouts{
        {{columns * std::abs(step), step}, {1, rows}, {0, step}, {1, 0}}};
    const Dims& from = layouts[random.integer(0, 3)];
    const std::array<Dims, 3> targets{{{columns, 1}, {columns + 1, 1}, {1, rows}}};
    const Dims& to = targets[random.integer(0, 2)];
    // The source ends with its last element, so that a sanitizer sees any read beyond it.
    const int64_t start = 1 + (from[1] < 0 ? (columns - 1) * size : 0);
    const int64_t reach = (rows - 1) * from[0] + (columns - 1) * std::max<int64_t>(from[1], 0) + 1;
    const Tensor source = random.tensor(DType::u8, {start + reach * size}, 0, 255);
    std::vector<std::byte> expected(rows * (columns + 1) * size + 65);
    for (int64_t i = 0; i < rows * columns; ++i) {
      const int64_t row = i / columns;
      const int64_t column = i % columns;
      std::memcpy(expected.data() + 1 + (row * to[0] + column * to[1]) * size,
                  source.data + start + (row * from[0] + column * from[1]) * size, size);
    }
    testing::for_each_isa([&] {
      std::vector<std::byte> actual(expected.size());
      copy_matrix(size, rows, columns, {source.data + start, from[0], from[1]}, actual.data() + 1,
                  to[0], to[1]);
      INFO("trial ", trial);
      CHECK(std::memcmp(actual.data(), expected.data(), actual.size()) == 0);
    });
  }
}

TEST_CASE("erf and tanh are within one unit of the last place as they near 1") {
  const Tensor x = Random().tensor(DType::f32, {1, 5000}, 2, 10);
  for (const ScalarOp op : {erf, tanh}) {
    CHECK(formula_difference(one_instruction(op, {DType::f32}, DType::f32), {x}, {0, 0x1p-24}) ==
          "");
  }
}

TEST_CASE("an activation is one step, however it is spelt") {
  using Spelling = int32_t (*)(Writer&);
  static constexpr auto erf_gate = [](Writer& f) {
    return f(add, f(erf, f(div, f.x, f(std::sqrt(2.0)))), f(1.0));
  };
  static constexpr auto tanh_gate = [](Writer& f) {
    const int32_t cube = f(mul, f(mul, f.x, f.x), f.x);
    const int32_t inner = f(add, f.x, f(mul, cube, f(0.044715)));
    return f(add, f(1.0), f(tanh, f(mul, inner, f(0.7978845608))));
  };
  static constexpr auto clamp = [](Writer& f, int32_t x, double top) {
    return f(min, f(max, x, f(0.0)), f(top));
  };
  const std::vector<Spelling> spellings{
      [](Writer& f) { return f(mul, f(mul, f.x, erf_gate(f)), f(0.5)); },
      [](Writer& f) { return f(mul, f(mul, f(0.5), f.x), erf_gate(f)); },
      [](Writer& f) { return f(mul, f.x, f(div, erf_gate(f), f(2.0))); },
      [](Writer& f) { return f(mul, f(mul, f.x, f(0.5)), tanh_gate(f)); },
      [](Writer& f) { return f(mul, f(sigmoid, f.x), f.x); },
      [](Writer& f) { return f(mul, f.x, clamp(f, f(add, f(div, f.x, f(6.0)), f(0.5)), 1)); },
      [](Writer& f) { return f(div, f(mul, f.x, clamp(f, f(add, f.x, f(3.0)), 6)), f(6.0)); },
      [](Writer& f) { return f(select, f(less, f.x, f(0.0)), f(mul, f.x, f(0.1)), f.x); },
      [](Writer& f) { return f(select, f(less_equal, f(0.0), f.x), f.x, f(mul, f(0.1), f.x)); },
      [](Writer& f) { return f(add, f(2.0), f(mul, f.x, f.x)); },
      [](Writer& f) { return clamp(f, f.x, 6); },
  };
  Random random;
  const Tensor x = testing::with_special_values(random.tensor(DType::f32, {3, 999}, -9, 9), random);
  for (const Spelling& spelling : spellings) {
    INFO("spelling ", &spelling - spellings.data());
    Writer f;
    const Formula formula = f.formula.ending_at(spelling(f));
    CHECK(lower_formula(formula).steps.size() == 1);
    CHECK(formula_difference(formula, {x}, {1e-6, 2e-6}) == "");
  }

  Writer f;  // Other constants make another function.
  const Formula near_miss = f.formula.ending_at(f(mul, f(mul, f.x, erf_gate(f)), f(0.501)));
  CHECK(formula_difference(near_miss, {x}, {1e-6, 2e-6}) == "");
}

TEST_CASE("requantising takes three steps, and saturates and rounds as its instructions do") {
  for (const DType dtype : {DType::u8, DType::i8}) {
    for (const double zero_point : {0, 3}) {
      const auto quantise = [&](Writer& f, int32_t x) {
        const int32_t shifted = zero_point == 0 ? f(round, x) : f(add, f(round, x), f(zero_point));
        const int32_t raised = f(max, shifted, f(lowest(dtype) + zero_point));
        return f.formula.ending_at(
            f.formula.append({cast, dtype, {f(min, raised, f(highest(dtype)))}}));
      };
      Writer f;
      const Tensor x = edge_values(DType::f32);
      CHECK(formula_difference(quantise(f, f.x), {x}) == "");

      const int32_t sums = f.formula.append(
          {sub, DType::i32, {f.formula.operand(1, DType::i32), f.formula.constant(DType::i32, 7)}});
      const Formula whole = quantise(f, f(add, f(mul, f(cast, sums), f(0.5)), f(1.0)));
      CHECK(lower_formula(whole).steps.size() == 3);
      CHECK(formula_difference(whole, {x, edge_values(DType::i32)}) == "");
    }
  }
}

TEST_CASE("scaling sums, quantising a quotient and dequantising are one step each") {
  for (const DType dtype : {DType::u8, DType::i8}) {
    Writer f;
    const int32_t sums = f(cast, f.formula.operand(1, DType::i32));
    const int32_t rounded = f(round, f(div, f(add, f(mul, sums, f(0.3)), f.x), f(0.7)));
    const int32_t raised = f(max, f(add, rounded, f(3.0)), f(lowest(dtype)));
    const int32_t codes = f.formula.append({cast, dtype, {f(min, raised, f(highest(dtype)))}});
    const Formula whole = f.formula.ending_at(f(mul, f(sub, f(cast, codes), f(3.0)), f(0.7)));
    CHECK(lower_formula(whole).steps.size() == 3);
    testing::Random random;
    const Tensor x = edge_values(DType::f32);
    CHECK(formula_difference(whole, {x, random.tensor(DType::i32, x.shape, -700, 700)}) == "");
  }
}

TEST_CASE("random formulas agree on every layout and length") {
  constexpr std::array ops{add, sub, mul, min, max, abs, floor, mod, add, mul};
  constexpr std::array<int64_t, 12> lengths{1, 1, 2, 3, 7, 8, 15, 16, 17, 33, 70, 1100};
  Random random;
  for (int trial = 0; trial < 600; ++trial) {
    const int64_t rows = lengths[random.integer(0, 11)];
    const int64_t columns = lengths[random.integer(0, rows > 100 ? 6 : rows > 8 ? 10 : 11)];
    Writer f;
    std::vector<int32_t> values{f.x, f(0.75), f.formula.operand(1, DType::f32),
                                f(cast, f.formula.operand(2, DType::i64))};
    const auto any = [&] { return values[random.integer(0, std::ssize(values) - 1)]; };
    for (int64_t left = random.integer(0, 12); left > 0; --left) {
      const ScalarOp op = ops[random.integer(0, ops.size() - 1)];
      const int32_t last = values.back();
      values.push_back(left % 5 == 0 ? f(select, f(less, any(), last), any(), last)
                                     : f(op, last, arity(op) == 2 ? any() : 0));
    }
    const std::vector operands{random_matrix(random, DType::f32, rows, columns),
                               random_matrix(random, DType::f32, rows, columns),
                               random_matrix(random, DType::i64, rows, columns)};
    INFO("trial ", trial);
    const Formula formula = f.formula.ending_at(trial % 20 == 0 ? any() : values.back());
    CHECK(formula_difference(formula, operands, {}, 3 * random.integer(0, 1)) == "");
  }
}

TEST_CASE("a formula may have thousands of live values") {
  Writer f;
  std::vector<int32_t> terms(1100);
  for (size_t i = 0; i < terms.size(); ++i) terms[i] = f(sub, f.x, f(static_cast<double>(i)));
  int32_t total = f.x;
  for (const int32_t term : terms) total = f(add, total, term);
  CHECK(formula_difference(f.formula, {Random().tensor(DType::f32, {5, 37})}) == "");
}

TEST_CASE("the output may replace an operand") {
  Writer f;
  f(add, f.x, f(1.0));
  testing::for_each_isa([&] {
    for (int64_t count = 1; count < 70; ++count) {
      const Tensor x = Tensor::zeros(DType::f32, {count});
      const Strided operand{x.data, 0, 1};
      CompiledFormula(f.formula).run(1, count, &operand, x.data, 0);
      CHECK(x.reals() == std::vector(count, 1.0));
    }
  });
}

}  // namespace
}  // namespace ringlet::cpu
