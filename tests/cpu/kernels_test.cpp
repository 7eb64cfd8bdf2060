// Each kernel against the reference, on random shapes, layouts and attributes.
#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "cpu/simd/reductions.hpp"
#include "cpu/target.hpp"
#include "support/element.hpp"
#include "support/error.hpp"
#include "testing/cpu_kit.hpp"

namespace ringlet::cpu {
namespace {

using ir::Combine;
using ir::Exprs;
using testing::cpu_difference;
using testing::Inputs;
using testing::kernel_difference;
using testing::random_shape;
using testing::Tolerance;
using testing::with_special_values;

constexpr Tolerance rounding{2e-6, 2e-5};

struct Trials {
  testing::Random random;

  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[random.integer(0, std::ssize(choices) - 1)];
  }

  bool coin() { return random.integer(0, 1) == 1; }
  int64_t axis_of(const Dims& shape) { return random.integer(0, std::ssize(shape) - 1); }
  DType any_size() { return one_of({DType::u8, DType::f16, DType::f32, DType::f32, DType::i64}); }
  DType number() { return one_of({DType::f32, DType::f32, DType::i32, DType::i64, DType::i8}); }
  DType any_number() {
    using enum DType;
    return one_of({f32, f32, f32, f64, f64, i32, i64, u8, i8, i16, u16, u32, u64});
  }
  Combine combine() { return one_of({Combine::add, Combine::mul, Combine::min, Combine::max}); }

  Tensor values(DType dtype, const Dims& shape) {
    if (dtype == DType::f64 || dtype == DType::f16) {
      return Tensor::of_reals(dtype, shape, values(DType::f32, shape).reals());
    }
    const Tensor x = random.tensor(dtype, shape);
    return dtype == DType::f32 && random.integer(0, 2) == 0 ? with_special_values(x, random) : x;
  }

  Dims full_shape(int min_rank) {
    Dims shape = random_shape(random, min_rank);
    for (int64_t& extent : shape) extent = std::max<int64_t>(extent, 1);
    return shape;
  }

  // Appends indices for some of x's axes from `axis` on, and gives the shape that they gather.
  Dims add_indices(const Dims& shape, int64_t axis, Inputs& operands) {
    const int64_t end = random.integer(axis + 1, std::ssize(shape));
    const auto picks = one_of<Dims>({{}, {1}, {0}, {5}, {3, 4}});
    for (int64_t at = axis; at < end; ++at) {
      const auto extent = static_cast<double>(shape[at]);
      operands.push_back(
          random.tensor(one_of({DType::i32, DType::i64}), picks, -extent, extent - 1));
    }
    Dims gathered(shape.begin(), shape.begin() + axis);
    gathered.insert(gathered.end(), picks.begin(), picks.end());
    gathered.insert(gathered.end(), shape.begin() + end, shape.end());
    return gathered;
  }

  void check(const ir::Op& op, const Inputs& operands, Tolerance tolerance = {}) {
    INFO(ir::traits_of(op).name, " of ", format_as(operands[0].dtype),
         to_string(operands[0].shape));
    CHECK(kernel_difference(op, operands, random, tolerance) == "");
  }
};

constexpr int trials = 120;

TEST_CASE_FIXTURE(Trials, "a map broadcasts strided operands") {
  for (int trial = 0; trial < trials; ++trial) {
    const Dims shape = trial % 20 == 0 ? Dims{3, 130, 257} : random_shape(random);
    const DType dtype = number();
    Inputs operands;
    for (int i = 0; i < 3; ++i) {
      Dims own(shape.begin() + (coin() ? 0 : random.integer(0, std::ssize(shape))), shape.end());
      for (int64_t& extent : own) extent = random.integer(0, 3) == 0 ? 1 : extent;
      operands.push_back(values(dtype, own));
    }
    ir::Formula f;
    const int32_t gap =
        f.append({ir::ScalarOp::sub, dtype, {f.operand(0, dtype), f.operand(1, dtype)}});
    f.append({ir::ScalarOp::mul, dtype, {gap, f.operand(2, dtype)}});
    check(ir::Map{f, ir::shape_of(shape)}, operands);
  }
}

TEST_CASE_FIXTURE(Trials, "concat, and with one part a copy") {
  for (int trial = 0; trial < trials; ++trial) {
    Dims shape = trial % 20 == 0 ? Dims{2, 301, 190} : random_shape(random, 1);
    const int64_t axis = axis_of(shape);
    const DType dtype = any_size();
    Inputs parts;
    for (int64_t left = random.integer(1, 3); left > 0; --left) {
      parts.push_back(random.tensor(dtype, shape));
      shape[axis] = random.integer(0, 5);
    }
    check(ir::Concat{axis}, parts);
  }
  const Tensor words = Tensor::of_strings({2, 2}, {"a", "", "longer than sixteen bytes", "d"});
  check(ir::Concat{1}, {words, words});
}

TEST_CASE_FIXTURE(Trials, "pad, even by more than the extent") {
  using enum ir::PadMode;
  for (int trial = 0; trial < trials; ++trial) {
    ir::Pad op{{}, {}, one_of({constant, reflect, edge, wrap})};
    const Dims shape = op.mode == constant ? random_shape(random) : full_shape(0);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      op.before.emplace_back(one_of({0, 0, 1, 2, shape.size() < 4 ? 11 : 3}));
      op.after.emplace_back(one_of({0, 0, 1, 3, shape.size() < 4 ? 9 : 2}));
    }
    const DType dtype = any_size();
    check(op, {random.tensor(dtype, shape), random.tensor(dtype, {})});
  }
}

TEST_CASE_FIXTURE(Trials, "gather") {
  for (int trial = 0; trial < trials; ++trial) {
    const Dims shape = full_shape(1);
    const int64_t axis = axis_of(shape);
    Inputs operands{random.tensor(any_size(), shape)};
    add_indices(shape, axis, operands);
    check(ir::Gather{axis}, operands);
  }
  const Tensor picks = random.tensor(DType::i64, {500}, -40, 39);
  check(ir::Gather{0}, {random.tensor(DType::f32, {40, 300}), picks});
  check(ir::Gather{1}, {random.tensor(DType::f32, {100, 40}), picks});
}

TEST_CASE_FIXTURE(Trials, "indices that are broadcast, in rows longer and shorter than a block") {
  const auto body = [](const Exprs& arguments) -> Exprs {
    const ir::Expr& x = arguments[0];
    const ir::Expr in_order = iota(x.builder(), arguments[2].extent(1), 1, 2) / 1000;
    const Exprs indices{arguments[1], arguments[2], arguments[3]};
    const ir::Expr picked = gather(x, 0, indices);
    return {picked, gather(x, 1, {arguments[1], arguments[2]}),
            gather(x, 1, {arguments[3], arguments[3]}), gather(x, 0, {arguments[1], in_order}),
            scatter(x, 0, indices, picked, Combine::add)};
  };
  std::vector<Inputs> runs;
  for (const Dims& shape : {Dims{2, 4500}, {3, 1500}, {1300, 2}, {40, 50}, {1, 1}}) {
    const auto indices = [&](const Dims& own) { return random.tensor(DType::i64, own, -5, 4); };
    runs.push_back({random.tensor(DType::i32, {5, 5, 5}), indices({shape[0], 1}),
                    indices({1, shape[1]}), indices(shape)});
  }
  CHECK(cpu_difference(body, runs) == "");
}

TEST_CASE_FIXTURE(Trials, "scatter, with repeated indices") {
  for (int trial = 0; trial < trials; ++trial) {
    const Dims shape = full_shape(1);
    const int64_t axis = axis_of(shape);
    const DType dtype = number();
    Inputs operands{values(dtype, shape), {}};
    const Dims gathered = add_indices(shape, axis, operands);
    operands[1] = values(dtype, gathered);
    check(ir::Scatter{axis, coin() ? Combine::replace : combine()}, operands);
  }
}

TEST_CASE_FIXTURE(Trials, "an index out of range is an error that gives it and the extent") {
  const Tensor x = random.tensor(DType::f32, {3, 2});
  for (const int64_t index : {int64_t{3}, int64_t{-4}, INT64_MAX, INT64_MIN}) {
    const Tensor indices = Tensor::of<int64_t>({3}, {0, index, 1});
    const auto message = fmt::format("index {} is out of range for an axis of extent 3", index);
    CHECK_THROWS_WITH_AS(kernel_difference(ir::Gather{0}, {x, indices}, random),
                         doctest::Contains(message.c_str()), Error);
    CHECK_THROWS_WITH_AS(kernel_difference(ir::Scatter{0}, {x, x, indices}, random),
                         doctest::Contains(message.c_str()), Error);
  }
}

TEST_CASE_FIXTURE(Trials, "reduce over any axes") {
  for (int trial = 0; trial < 2 * trials; ++trial) {
    const Dims shape = trial % 20 == 0 ? Dims{5, 70, 3, 150} : random_shape(random);
    const DType dtype = trial % 7 == 0 ? DType::boolean : any_number();
    ir::Reduce op{dtype == DType::boolean ? one_of({Combine::min, Combine::max}) : combine()};
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      if (coin()) op.axes.push_back(axis);
    }
    check(op, {values(dtype, shape)}, rounding);
  }
}

TEST_CASE_FIXTURE(Trials, "reduce a long axis in chunks, and narrow rows side by side") {
  for (const Dims& shape : {Dims{2, 9000, 1}, {1, 4201, 3}, {2, 130, 70}, {2100, 3, 1}}) {
    for (const DType dtype : {DType::f64, DType::i32, DType::u8}) {
      check(ir::Reduce{combine(), {1}}, {values(dtype, shape)}, {1e-12, 1e-12});
    }
  }
}

TEST_CASE_FIXTURE(Trials, "a product stays finite although every other factor is huge") {
  std::vector<float> factors(17 * 64, 0x1p100F);
  for (size_t i = 1; i < factors.size(); i += 2) factors[i] = 0x1p-100F;
  check(ir::Reduce{Combine::mul, {1}}, {Tensor::of<float>({17, 64}, factors)});
}

TEST_CASE_FIXTURE(Trials, "a long sum does not drift") {
  const auto tenths = [&](const Dims& shape) { return random.tensor(DType::f32, shape, 0.1, 0.1); };
  check(ir::Reduce{Combine::add, {0}}, {tenths({300001})}, {1e-6});
  check(ir::Reduce{Combine::add, {0}}, {tenths({100001, 3})}, {1e-5});
}

TEST_CASE_FIXTURE(Trials, "cumulative, arg_reduce and topk") {
  for (int trial = 0; trial < trials; ++trial) {
    const Dims shape = trial % 20 == 0 ? Dims{30, 700} : full_shape(1);
    const int64_t axis = axis_of(shape);
    const Tensor x = values(any_number(), shape);
    const int64_t k = random.integer(0, coin() ? shape[axis] : std::min<int64_t>(shape[axis], 3));
    check(ir::Cumulative{combine(), axis}, {x});
    check(ir::ArgReduce{one_of({Combine::min, Combine::max}), axis, coin()}, {x});
    check(ir::TopK{k, axis, coin()}, {x});
  }
}

TEST_CASE_FIXTURE(Trials,
                  "topk in lanes, by a rising bar, and by sorting, with ties and extremes") {
  for (const DType dtype : {DType::f32, DType::f16, DType::f64, DType::i32, DType::u64}) {
    for (const auto& [shape, k] : {std::pair<Dims, int64_t>{{70, 40, 1}, 32},
                                   {{1, 90, 67}, 3},
                                   {{2, 1300, 1}, 1},
                                   {{1, 1300, 2}, 40},
                                   {{1, 700, 1}, 600}}) {
      const Tensor x = is_float(dtype) ? values(dtype, shape) : [&, &shape = shape] {
        std::vector<double> huge = random.tensor(DType::i32, shape).reals();
        for (double& each : huge) each *= highest(dtype) / 8;
        return Tensor::of_reals(dtype, shape, huge);
      }();
      check(ir::TopK{k, 1, coin()}, {x});
      check(ir::ArgReduce{one_of({Combine::min, Combine::max}), 1, coin()}, {x});
    }
  }
}

TEST_CASE_FIXTURE(Trials, "float64 and integer matmuls, with constant weights or not") {
  for (int trial = 0; trial < 30; ++trial) {
    const DType dtype = one_of({DType::f64, DType::f64, DType::i32, DType::i64, DType::u32});
    const int64_t depth = trial % 10 == 0 ? 300 : one_of({0, 1, 7, 35});
    const Tensor a = random.tensor(dtype, {one_of({1, 2}), one_of({1, 2, 5, 15}), depth});
    const Tensor b = random.tensor(dtype, {a.shape[0], depth, one_of({1, 3, 5, 32, 150})});
    check(ir::MatMul{}, {a, b}, {1e-13, 1e-13});
    const auto body = [&](const Exprs& x) -> Exprs {
      return {maximum(matmul(x[0], constant(x[0].builder(), b)) + x[1], 1)};
    };
    const Tensor bias = random.tensor(dtype, {b.shape.back()});
    CHECK(cpu_difference(body, {{a, bias}}, {1e-13, 1e-13}) == "");
  }
}

TEST_CASE_FIXTURE(Trials, "a reduction of a map, in other types than float32") {
  const auto body = [](const Exprs& x) -> Exprs { return {sum((x[0] - x[1]) * x[0], {1})}; };
  for (const DType dtype : {DType::f64, DType::i32, DType::i64}) {
    std::vector<Inputs> runs;
    for (const Dims& shape : {Dims{200, 20}, {2, 5000}, {3, 0}}) {
      runs.push_back({random.tensor(dtype, shape), random.tensor(dtype, {shape[1]})});
    }
    CHECK(cpu_difference(body, runs, {1e-12, 1e-12}) == "");
  }
}

TEST_CASE_FIXTURE(Trials, "pool, with windows that hang over every edge") {
  for (int trial = 0; trial < trials; ++trial) {
    ir::Pool op{one_of({Combine::add, Combine::max})};
    Dims shape{random.integer(1, 2)};
    for (int64_t left = random.integer(1, 3); left > 0; --left) {
      shape.push_back(random.integer(0, 9));
      op.kernel.push_back(random.integer(1, 3));
      op.window.strides.push_back(random.integer(1, 3));
      op.window.dilations.push_back(random.integer(1, 2));
      op.window.before.emplace_back(random.integer(-1, 3));
      op.window.output.emplace_back(random.integer(1, 6));
    }
    shape.push_back(one_of({1, 3, 8, 19, 64, 85}));
    check(op, {values(one_of({DType::f32, DType::f32, DType::u8, DType::i8, DType::i32}), shape)},
          rounding);
  }
}

TEST_CASE_FIXTURE(Trials, "softmax and layer_norm") {
  for (int trial = 0; trial < trials; ++trial) {
    const Dims shape = trial % 20 == 0 ? Dims{9, 5003} : random_shape(random, 1);
    const Tensor scores = random.tensor(DType::f32, shape, -20, 20);
    check(ir::Softmax{std::ssize(shape) - 1, coin()},
          {trial % 3 == 0 ? with_special_values(scores, random) : scores}, {2e-6, 1e-6});
    const Tensor scale = random.tensor(DType::f32, {shape.back()});
    const Tensor bias = random.tensor(DType::f32, {shape.back()});
    check(ir::LayerNorm{1e-3, coin()}, {values(DType::f32, shape), scale, bias}, rounding);
  }
}

TEST_CASE_FIXTURE(Trials, "softmax down columns, and along many short rows") {
  for (const Dims& shape :
       {Dims{2, 21, 250}, {3, 300, 9}, {3000, 2, 1}, {50, 32, 1}, {40, 70, 1}}) {
    const Tensor scores = random.tensor(DType::f32, shape, -20, 20);
    for (const bool log : {false, true}) {
      check(ir::Softmax{1, log}, {scores}, {2e-6, 1e-6});
      check(ir::Softmax{1, log}, {with_special_values(scores, random)}, {2e-6, 1e-6});
    }
  }
}

TEST_CASE("a log-softmax keeps a logarithm that is nearly zero") {
  const std::array scores{0.0F, -18.0F, -18.0F};
  testing::for_each_isa([&] {
    std::array<float, 3> logarithms{};
    reduction_routines().softmax(scores.data(), 1, 3, true, logarithms.data());
    CHECK(logarithms[0] / (-2 * std::exp(-18.0)) == doctest::Approx(1));
  });
}

TEST_CASE_FIXTURE(Trials, "resample") {
  for (int trial = 0; trial < trials; ++trial) {
    const Dims shape = full_shape(1);
    const int64_t axis = axis_of(shape);
    const Dims table{random.integer(0, 9), random.integer(1, 4)};
    const auto last = static_cast<double>(shape[axis] - 1);
    check(ir::Resample{axis},
          {values(DType::f32, shape), random.tensor(DType::i64, table, 0, last),
           random.tensor(DType::f32, table)},
          rounding);
  }
}

TEST_CASE_FIXTURE(Trials, "separable_resample, with formulas at either end") {
  ir::Formula widen;
  widen.append({ir::ScalarOp::cast, DType::f32, {widen.operand(0, DType::u8)}});
  ir::Formula negate;
  negate.append({ir::ScalarOp::neg, DType::f32, {negate.operand(0, DType::f32)}});
  for (int trial = 0; trial < trials / 2; ++trial) {
    const Dims shape = trial % 10 == 0 ? Dims{2, 40, 70, one_of({1, 3, 70})} : full_shape(2);
    const bool is_narrow = coin();
    ir::SeparableResample op{
        {}, is_narrow ? widen : ir::Formula(), coin() ? negate : ir::Formula()};
    Inputs operands{random.tensor(is_narrow ? DType::u8 : DType::f32, shape)};
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      if (axis != 1 && coin()) continue;
      const Dims table{random.integer(1, shape[axis] + 2), one_of({1, 2, 2, 4, 6})};
      op.axes.push_back(axis);
      operands.push_back(random.tensor(DType::i64, table, 0, static_cast<double>(shape[axis] - 1)));
      operands.push_back(random.tensor(DType::f32, table, -0.5, 0.5));
    }
    check(op, operands, rounding);
  }
}

TEST_CASE_FIXTURE(Trials, "interpolate, inside and far outside the image") {
  for (int trial = 0; trial < trials / 2; ++trial) {
    ir::Interpolate op{{},
                       static_cast<ir::Interpolation>(random.integer(0, 2)),
                       static_cast<ir::Surround>(random.integer(0, 2)),
                       static_cast<ir::Ruler>(random.integer(0, 2))};
    const Dims points{random.integer(1, 2), one_of({1, 5, 70})};
    const double reach = one_of({1.0, 1.3, 9.0});
    Inputs operands(1);
    int64_t pixels = 1;
    for (int64_t left = one_of({1, 2, 2, 2, 3}); left > 0; --left) {
      pixels *= op.shape.emplace_back(one_of({1, 2, 5, 8})).offset();
      const Tensor at = random.tensor(DType::f32, points, -reach, reach);
      operands.push_back(trial % 4 == 0 ? with_special_values(at, random) : at);
    }
    operands[0] = values(DType::f32, {points[0], one_of({1, 3, 9, 70}), pixels});
    check(op, operands, {1e-5, 1e-4});
  }
}

TEST_CASE_FIXTURE(Trials, "arg_pool, with ties and windows that hang over every edge") {
  for (int trial = 0; trial < trials; ++trial) {
    ir::ArgPool op;
    Dims shape{random.integer(1, 3)};
    for (int64_t left = random.integer(1, 3); left > 0; --left) {
      shape.push_back(random.integer(1, 12));
      op.kernel.push_back(random.integer(1, 3));
      op.window.strides.push_back(random.integer(1, 3));
      op.window.dilations.push_back(random.integer(1, 2));
      op.window.before.emplace_back(random.integer(-1, 3));
      op.window.output.emplace_back(random.integer(1, 10));
    }
    const Tensor x = Tensor::of_reals(DType::f32, shape, random.tensor(DType::i32, shape).reals());
    check(op, {coin() ? x : with_special_values(x, random)});
  }
}

TEST_CASE_FIXTURE(Trials, "fourier, of lengths with small and large factors") {
  for (const int64_t length : {1, 2, 3, 4, 5, 7, 8, 11, 20, 49, 64, 97, 210, 400, 9000}) {
    for (const DType dtype : {DType::f32, DType::f64}) {
      const int64_t signals = length > 400 ? 1 : one_of({1, 3, 8, 21});
      const double error = (dtype == DType::f32 ? 2e-6 : 1e-13) * std::sqrt(length);
      check(ir::Fourier{coin()}, {random.tensor(dtype, {signals, length, 2})}, {0, error});
    }
  }
}

TEST_CASE_FIXTURE(Trials, "a norm and a large product of constants are computed at load") {
  const Tensor table = random.tensor(DType::f32, {210, 210});
  const auto body = [&](const Exprs& arguments) -> Exprs {
    const ir::Expr rows = constant(arguments[0].builder(), table);
    const ir::Expr normed = make(ir::LayerNorm{}, {rows, index(rows, 0, 0), index(rows, 0, 1)});
    return {arguments[0] + matmul(normed, rows)};
  };
  CHECK(cpu_difference(body, {{table}}, {1e-5, 1e-4}) == "");

  ir::Function function;
  ir::Builder builder(function);
  builder.origins = {std::make_shared<ir::Origin>("Test", "body")};
  ir::Value* x = function.add_argument(ir::Type::tensor(DType::f32, {210, 210}));
  builder.insert(ir::Yield{}, values_of(body({{builder, x}})));
  passes::Pipeline pipeline(function);
  target().optimise(pipeline, *make_thread_pool(1));
  const ir::Node& sum = *function.yield().operand(0)->producer();
  REQUIRE(sum.is<ir::Map>());
  CHECK(constant_of(sum.operand(1)) != nullptr);
}

TEST_CASE_FIXTURE(Trials, "nonzero and nms") {
  for (int trial = 0; trial < trials; ++trial) {
    check(ir::NonZero{}, {values(coin() ? DType::boolean : number(), random_shape(random, 1))});

    const Dims shape{random.integer(0, 2), random.integer(1, 3), one_of({0, 1, 7, 60, 200})};
    const std::vector ties = random.tensor(DType::i32, shape).reals();
    check(ir::Nms{one_of<int64_t>({0, 3, 40, INT64_MAX}), coin()},
          {random.tensor(DType::f32, {shape[0], shape[2], 4}),
           Tensor::of_reals(DType::f32, shape, ties), random.tensor(DType::f32, {}, 0, 0.7),
           random.tensor(DType::f32, {}, -9, 3)});
  }
}

TEST_CASE_FIXTURE(Trials, "kernels plan again when sizes change") {
  const auto body = [](const Exprs& arguments) -> Exprs {
    const ir::Expr x = pad(tanh(arguments[0] * 2), {1, 2}, {2, 0}, 0, ir::PadMode::edge);
    const ir::Expr both = ir::concat({x, -x}, 1);
    const ir::Expr evens = iota(x.builder(), x.extent(1)) * 2;
    return {gather(both, 1, {evens}), sum(both, {0}), make(ir::Softmax{0}, {x})};
  };
  std::vector<Inputs> runs;
  for (const Dims& shape : {Dims{4, 9}, {1, 1}, {300, 200}, {2, 1}, {1, 40}, {4, 9}}) {
    runs.push_back({random.tensor(DType::f32, shape)});
  }
  CHECK(cpu_difference(body, runs, {1e-5, 1e-4}) == "");
}

TEST_CASE_FIXTURE(Trials, "a result does not overwrite an operand that another one still views") {
  const auto body = [](const Exprs& arguments) -> Exprs {
    const ir::Expr x = make(ir::Cumulative{}, arguments);
    const ir::Expr y = make(ir::Cumulative{}, {x - transpose(x, {1, 0})});
    const ir::Expr z = scatter(y, 0, {iota(x.builder(), 70)}, reverse(y, 0));
    return {z + 1};
  };
  CHECK(cpu_difference(body, {{random.tensor(DType::i32, {70, 70})}}) == "");
}

TEST_CASE_FIXTURE(Trials, "numbers become strings that outlive the kernel") {
  const auto body = [](const Exprs& arguments) -> Exprs {
    return {cast(arguments[0], DType::string)};
  };
  CHECK(cpu_difference(body, {{random.tensor(DType::i32, {2, 3})}}) == "");
}

}  // namespace
}  // namespace ringlet::cpu
