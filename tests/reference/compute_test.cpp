// Each primitive on small operands, against values worked out by hand.
#include <doctest/doctest.h>

#include <array>
#include <cmath>

#include "ir/verifier.hpp"
#include "reference/program.hpp"
#include "testing/tensors.hpp"

namespace ringlet::reference {
namespace {

using Texts = std::vector<std::string>;

// Gives the results of one node, whose operands are written as constants, or its error's first
// line.
std::string node(const std::string& primitive, const std::string& attributes, const Texts& operands,
                 const std::string& results = "%y") {
  std::string text = "function {";
  std::string names;
  for (size_t i = 0; i < operands.size(); ++i) {
    text += fmt::format(" %{} = const value={}", i, operands[i]);
    names += fmt::format("{}%{}", i == 0 ? "" : ", ", i);
  }
  const std::string outcome = run_text(fmt::format("{0} {1} = {2}({3}) {4} yield({1}) }}", text,
                                                   results, primitive, names, attributes));
  return outcome.substr(0, outcome.find('\n'));
}

std::string map(const std::string& formula, const Texts& operands) {
  const std::string shape = to_string(tensor(operands[0]).shape);
  return node("map", "formula={" + formula + "} shape=" + shape, operands);
}

const char* const grid = "i32[2, 3]{1, 2, 3, 4, 5, 6}";

TEST_CASE("integer arithmetic wraps, and never traps") {
  const Texts pairs{"i32[5]{7, -7, 7, 7, -2147483648}", "i32[5]{2, 2, -2, 0, -1}"};
  CHECK(map("$0 / $1", pairs) == "i32[5]{3, -3, -3, 0, -2147483648}");
  CHECK(map("rem($0, $1)", pairs) == "i32[5]{1, -1, 1, 0, 0}");
  CHECK(map("mod($0, $1)", pairs) == "i32[5]{1, 1, -1, 0, 0}");
  CHECK(map("$0 / -1", {"i64[]{-9223372036854775808}"}) == "i64[]{-9223372036854775808}");
  CHECK(map("($0 + 100) / 2", {"i8[]{100}"}) == "i8[]{-28}");
  CHECK(map("pow($0, $1)", {"i64[4]{3, 2, -1, 0}", "i64[4]{39, -1, -3, 0}"}) ==
        "i64[4]{4052555153018976267, 0, -1, 1}");
  CHECK(map("shift_right(-8, $0)", {"i8[3]{1, 100, -1}"}) == "i8[3]{-4, -1, -1}");
  CHECK(map("shift_left(3, $0)", {"u8[3]{1, 7, 64}"}) == "u8[3]{6, 128, 0}");
  CHECK(map("sign($0) * abs(neg($0))", {"i4[3]{-3, 0, 5}"}) == "i4[3]{-3, 0, 5}");
}

TEST_CASE("64-bit integers keep every bit") {
  const Texts large{"u64[2]{18446744073709551615, 9007199254740993}"};
  CHECK(map("max($0, 5) / 3", large) == "u64[2]{6148914691236517205, 3002399751580331}");
  CHECK(map("cast<f32>($0)", large) == "f32[2]{1.8446744e+19, 9.007199e+15}");
  CHECK(node("reduce", "combine=min axes=[0]", large) == "u64[1]{9007199254740993}");
  CHECK(map("less($0, 9007199254740993)", {"i64[]{9007199254740992}"}) == "bool[]{true}");
}

TEST_CASE("floats round at each instruction, and NaN wins") {
  CHECK(map("$0 + 1 + 1", {"f16[]{2048}"}) == "f16[]{2048}");
  CHECK(map("round($0)", {"f32[4]{0.5, 1.5, 2.5, -2.6}"}) == "f32[4]{0, 2, 2, -3}");
  CHECK(map("min(max(0, $0), 1)", {"f32[3]{nan, -1, 2}"}) == "f32[3]{nan, 0, 1}");
  CHECK(map("mod($0, -2)", {"f32[2]{3, -3.5}"}) == "f32[2]{-1, -1.5}");
  CHECK(map("softplus($0)", {"f32[3]{-1000, 0, 1000}"}) == "f32[3]{0, 0.6931472, 1000}");
  CHECK(map("sigmoid($0)", {"f32[3]{-1000, 0, 1000}"}) == "f32[3]{0, 0.5, 1}");
  CHECK(map("bitcast<u32>($0)", {"f32[]{1}"}) == "u32[]{1065353216}");
  CHECK(map("bit_not(cast<bool>($0))", {"f32[2]{0, 0.5}"}) == "bool[2]{true, false}");
  CHECK(map("bit_not($0)", {"f32[]{1}"}) == "bit_not is not defined for float32 elements");
}

TEST_CASE("each function of one real is the one that its name says") {
  const std::vector<std::pair<std::string, double>> at_a_half{
      {"sqrt", 0.707107},  {"exp", 1.648721},   {"log", -0.693147}, {"sin", 0.479426},
      {"cos", 0.877583},   {"tan", 0.546302},   {"asin", 0.523599}, {"acos", 1.047198},
      {"atan", 0.463648},  {"sinh", 0.521095},  {"cosh", 1.127626}, {"tanh", 0.462117},
      {"asinh", 0.481212}, {"atanh", 0.549306}, {"erf", 0.520500},  {"ceil", 1},
      {"floor", 0}};
  for (const auto& [name, expected] : at_a_half) {
    CHECK(tensor(map(name + "($0)", {"f64[]{0.5}"})).reals()[0] == doctest::Approx(expected));
  }
  CHECK(map("acosh($0)", {"f32[]{2}"}) == "f32[]{1.316958}");
}

TEST_CASE("strings compare, move and cast") {
  const std::string words = R"(string[3]{"1.5", "-inf", "+7"})";
  CHECK(map("cast<f32>($0)", {words}) == "f32[3]{1.5, -inf, 7}");
  CHECK(map("cast<i64>($0)", {R"(string[]{"9007199254740993"})"}) == "i64[]{9007199254740993}");
  CHECK(map("cast<i32>($0)", {R"(string[]{"7 up"})"}) == R"(cannot read "7 up" as a number)");
  CHECK(node("strings", "function=spell", {"f32[3]{0.1, nan, -inf}"}) ==
        R"(string[3]{"0.1", "NaN", "-INF"})");
  CHECK(map("select(equal($0, $1), $2, $0)", {words, R"(string[]{"+7"})", R"(string[]{"x"})"}) ==
        R"(string[3]{"1.5", "-inf", "x"})");
  CHECK(node("gather", "", {words, "i32[2]{2, 0}"}) == R"(string[2]{"+7", "1.5"})");
}

TEST_CASE("a map reads strided, broadcast and unaligned operands across many blocks") {
  testing::Random random;
  const Tensor a = random.tensor(DType::i32, {70, 3, 5}).transposed(Dims{2, 1, 0});
  const Tensor aligned = random.tensor(DType::i32, {5, 1, 70});
  Tensor b = aligned;
  std::vector<std::byte> bytes(b.bytes() + 1);
  b.data = static_cast<std::byte*>(std::memcpy(&bytes[1], aligned.data, b.bytes()));

  ir::Formula formula;
  formula.append(
      {ir::ScalarOp::sub, a.dtype, {formula.operand(0, a.dtype), formula.operand(1, a.dtype)}});
  const Tensor result = compute(ir::Map{formula, {5, 3, 70}}, std::array{a, b})[0];
  Dims expected = a.integers();
  const Dims subtracted = aligned.broadcast_to(a.shape).integers();
  for (size_t i = 0; i < expected.size(); ++i) expected[i] -= subtracted[i];
  CHECK(result.integers() == expected);
}

TEST_CASE("sources") {
  CHECK(node("iota", "count=3", {}) == "i64[3]{0, 1, 2}");
  CHECK(node("from_scalars", "dtype=i32 shape=[2] values=[4, -1]", {}) == "i32[2]{4, -1}");
  for (const bool normal : {false, true}) {
    const ir::Random op{{20000}, normal};
    const std::vector<double> values = compute(op, {})[0].reals();
    double sum = 0;
    double squares = 0;
    for (const double value : values) sum += value, squares += value * value;
    CHECK(std::abs(sum / 20000 - (normal ? 0 : 0.5)) < 0.04);
    CHECK(std::abs(squares / 20000 - (normal ? 1 : 1.0 / 3)) < 0.05);
    CHECK(values == compute(op, {})[0].reals());
    CHECK(values != compute(ir::Random{{20000}, normal, 1}, {})[0].reals());
  }
}

TEST_CASE("views") {
  CHECK(node("transpose", "permutation=[1, 0]", {grid}) == "i32[3, 2]{1, 4, 2, 5, 3, 6}");
  CHECK(node("broadcast", "shape=[2, 2]", {"i32[2]{1, 2}"}) == "i32[2, 2]{1, 2, 1, 2}");
  CHECK(node("slice", "starts=[1, 2] steps=[-1, -2] shape=[2, 2]", {grid}) ==
        "i32[2, 2]{6, 4, 3, 1}");
  CHECK(node("slice", "starts=[0, 2] steps=[1, 1] shape=[2, 2]", {grid}) ==
        "a slice is out of range, and no check caught it");
  const Tensor x = tensor(grid);
  CHECK(compute(ir::Reshape{{6}}, {&x, 1})[0].data == x.data);
}

TEST_CASE("concat and pad") {
  CHECK(node("concat", "axis=1", {"i32[2, 1]{8, 9}", "i32[2, 0]{}", grid}) ==
        "i32[2, 4]{8, 1, 2, 3, 9, 4, 5, 6}");
  const Texts row{"i8[3]{1, 2, 3}", "i8[]{9}"};
  CHECK(node("pad", "before=[1] after=[2]", row) == "i8[6]{9, 1, 2, 3, 9, 9}");
  CHECK(node("pad", "before=[1] after=[2] mode=edge", row) == "i8[6]{1, 1, 2, 3, 3, 3}");
  CHECK(node("pad", "before=[4] after=[1] mode=wrap", row) == "i8[8]{3, 1, 2, 3, 1, 2, 3, 1}");
  CHECK(node("pad", "before=[4] after=[1] mode=reflect", row) == "i8[8]{1, 2, 3, 2, 1, 2, 3, 2}");
  CHECK(node("pad", "before=[1] after=[1]", {"i8[0]{}", "i8[]{9}"}) == "i8[2]{9}");
}

TEST_CASE("gather and scatter") {
  CHECK(node("gather", "axis=1", {grid, "i64[1, 2]{-1, 0}"}) == "i32[2, 1, 2]{3, 1, 6, 4}");
  CHECK(node("gather", "", {grid, "i32[2]{1, 0}", "i64[2]{0, 2}"}) == "i32[2]{4, 3}");
  CHECK(node("gather", "axis=1", {grid, "i64[]{3}"}) ==
        "index 3 is out of range for an axis of extent 3");
  const Texts twice{grid, "i32[2, 2]{10, 20, 30, 40}", "i64[2]{0, -3}"};
  CHECK(node("scatter", "axis=1", twice) == "i32[2, 3]{20, 2, 3, 40, 5, 6}");
  CHECK(node("scatter", "axis=1 combine=add", twice) == "i32[2, 3]{31, 2, 3, 74, 5, 6}");
  CHECK(node("scatter", "combine=max", {grid, "i32[3]{5}", "i64[]{1}"}) ==
        "i32[2, 3]{1, 2, 3, 5, 5, 6}");
  CHECK(node("scatter", "", {grid, "i32[3]{0}", "i64[]{-3}"}) ==
        "index -3 is out of range for an axis of extent 2");
}

TEST_CASE("reductions") {
  CHECK(node("reduce", "axes=[0]", {grid}) == "i32[1, 3]{5, 7, 9}");
  CHECK(node("reduce", "combine=mul axes=[0, 1]", {grid}) == "i32[1, 1]{720}");
  CHECK(node("reduce", "axes=[0]", {"f16[4096]{1}"}) == "f16[1]{4096}");
  CHECK(node("reduce", "combine=max axes=[0]", {"f32[0]{}"}) == "f32[1]{-inf}");
  CHECK(node("reduce", "combine=min axes=[0]", {"i64[0]{}"}) == "i64[1]{9223372036854775807}");
  CHECK(node("reduce", "combine=min axes=[0]", {"bool[0]{}"}) == "bool[1]{true}");
  CHECK(node("reduce", "combine=max axes=[0]", {"f32[3]{1, nan, 2}"}) == "f32[1]{nan}");
  CHECK(node("cumulative", "", {grid}) == "i32[2, 3]{1, 2, 3, 5, 7, 9}");
  CHECK(node("cumulative", "combine=mul axis=1", {grid}) == "i32[2, 3]{1, 2, 6, 4, 20, 120}");
}

TEST_CASE("rankings break ties by position, and put NaN on top") {
  const Texts rows{"f32[2, 4]{3, 1, 3, 1, 0, nan, 5, nan}"};
  CHECK(node("arg_reduce", "axis=1", rows) == "i64[2, 1]{0, 1}");
  CHECK(node("arg_reduce", "combine=min axis=1 last=true", rows) == "i64[2, 1]{3}");
  CHECK(node("topk", "k=3 axis=1", rows, "%v, %i") ==
        "f32[2, 3]{3, 3, 1, nan, nan, 5}; i64[2, 3]{0, 2, 1, 1, 3, 2}");
  CHECK(node("topk", "k=1 largest=false", rows, "%v, %i") ==
        "f32[1, 4]{0, 1, 3, 1}; i64[1, 4]{1, 0, 0, 0}");
}

TEST_CASE("matmul") {
  const std::string columns = "i32[2, 3, 1]{1, 0, -1, 1, 1, 1}";
  CHECK(node("matmul", "", {grid, columns}) == "i32[2, 2, 1]{-2, -2, 6, 15}");
  CHECK(node("matmul", "epilogue={max(cast<f32>($0) + $1, 0)}", {grid, columns, "f32[]{0.5}"}) ==
        "f32[2, 2, 1]{0, 0, 6.5, 15.5}");
  CHECK(node("matmul", "", {"f32[1, 0]{}", "f32[0, 2]{}"}) == "f32[1, 2]{0}");

  const Tensor wide = testing::Random().tensor(DType::f32, {150, 2}).transposed(Dims{1, 0});
  const std::array operands{tensor("f32[2, 2]{1, 0, 0, 1}"), wide};
  CHECK(testing::difference(compute(ir::MatMul{}, operands)[0], wide) == "");
}

TEST_CASE("a product of bytes is an exact int32") {
  const Texts extremes{"u8[1, 2]{255}", "i8[2, 2]{-128, 127, -128, 127}"};
  CHECK(node("matmul", "", extremes) == "i32[1, 2]{-65280, 64770}");
  CHECK(node("matmul", "epilogue={cast<f32>($0 + 1)}", extremes) == "f32[1, 2]{-65279, 64771}");
  CHECK(node("conv", "strides=[1] dilations=[1] before=[0] output=[1]",
             {"i8[1, 1, 2]{-128}", "u8[1, 1, 2]{255}"}) == "i32[1, 1, 1]{-65280}");
}

TEST_CASE("dequantise looks up each code, and scales it by its block") {
  // The bytes are 0b11'10'01'00 and 0b00'00'00'11.
  const Texts operands{"u8[1, 2]{228, 3}", "f32[1, 2]{1, 10}", "f32[1, 2]{0, 1}",
                       "f32[4]{0, 2, 4, 8}"};
  CHECK(node("dequantise", "bits=2 block=3 columns=5", operands) == "f32[1, 5]{0, 2, 4, 70, 70}");
  CHECK(node("dequantise", "bits=2 block=3 columns=5 high_first=true", operands) ==
        "f32[1, 5]{8, 4, 2, -10, -10}");
}

TEST_CASE("windows") {
  const std::string line = "f32[1, 4, 1]{1, 2, 3, 4}";
  const std::string window = "strides=[2] dilations=[2] before=[1] output=[3]";
  CHECK(node("pool", "combine=add kernel=[2] " + window, {line}) == "f32[1, 3, 1]{2, 6, 4}");
  CHECK(node("pool", "kernel=[2, 2] strides=[1, 1] dilations=[1, 1] before=[1, 0] output=[2, 1]",
             {"i8[1, 2, 2, 1]{-4, -3, -1, -2}"}) == "i8[1, 2, 1, 1]{-3, -1}");
  CHECK(node("conv", window, {line, "f32[2, 2, 1]{1, 10, 0, -1}"}) ==
        "f32[1, 3, 2]{20, -2, 42, -4, 4, 0}");
  CHECK(node("conv_transpose", "strides=[2] dilations=[1] before=[1] output=[4]",
             {"f32[1, 2, 1]{1, 2}", "f32[1, 3, 1]{1, 10, 100}"}) ==
        "f32[1, 4, 1]{10, 102, 20, 200}");

  const std::string grouped = "strides=[1] dilations=[1] before=[0] output=[1] groups=2";
  const Texts channels{"f32[1, 1, 4]{1, 2, 3, 4}", "f32[4, 1, 2]{1, 0, 1, 1, 0, 1, 2, 2}"};
  CHECK(node("conv", grouped, channels) == "f32[1, 1, 4]{1, 3, 4, 14}");
  CHECK(node("conv_transpose", grouped, channels) == "f32[1, 1, 4]{3, 2, 8, 11}");
}

TEST_CASE("results whose size depends on the data") {
  CHECK(node("nonzero<n>", "", {"f32[2, 2]{0, 0.5, nan, -0}"}) == "i64[2, 2]{0, 1, 1, 0}");
  CHECK(node("nonzero<n>", "", {"bool[3]{false}"}) == "i64[1, 0]{}");
  const Texts boxes{"f32[1, 3, 4]{0, 0, 2, 2, 2, 2.5, 0, 0, 5, 5, 6, 6}",
                    "f32[1, 2, 3]{0.8, 0.9, 0.3, 0.7, 0.1, 0.2}", "f32[]{0.5}", "f32[]{0.2}"};
  CHECK(node("nms<n>", "per_class=5", boxes) == "i64[3, 3]{0, 0, 1, 0, 0, 2, 0, 1, 0}");
  CHECK(node("nms<n>", "per_class=1", boxes) == "i64[2, 3]{0, 0, 1, 0, 1, 0}");
  CHECK(node("nms<n>", "per_class=5 centred=true", boxes) ==
        "i64[4, 3]{0, 0, 1, 0, 0, 0, 0, 0, 2, 0, 1, 0}");
}

TEST_CASE("composites expand to their definitions") {
  CHECK(node("softmax", "", {"f32[2, 2]{1000, -inf, 1000, 3}"}) == "f32[2, 2]{0.5, 0, 0.5, 1}");
  CHECK(node("softmax", "log=true", {"f32[2]{0, -200}"}) == "f32[2]{0, -200}");
  CHECK(node("softmax", "log=true", {"f32[2]{5, 5}"}) == "f32[2]{-0.6931472}");
  const Tensor logs = tensor(node("softmax", "log=true", {"f32[3]{0, -18, -18}"}));
  CHECK(logs.reals()[0] / (-2 * std::exp(-18.0)) == doctest::Approx(1).epsilon(1e-7));
  // The squares overflow f16.
  CHECK(node("layer_norm", "", {"f16[1, 2]{1000, 3000}", "f16[2]{2, 3}", "f16[2]{0, 1}"}) ==
        "f16[1, 2]{-2, 4}");
  CHECK(node("layer_norm", "epsilon=3 centre=false", {"f32[2]{1}", "f32[2]{1, 4}", "f32[2]{0}"}) ==
        "f32[2]{0.5, 2}");
  CHECK(node("resample", "",
             {"f32[2, 2]{1, 2, 5, 10}", "i64[3, 2]{0, 0, 0, 1, 1, 0}",
              "f32[3, 2]{1, 0, 0.5, 0.5, 0.75, 0.25}"}) == "f32[3, 2]{1, 2, 3, 6, 4, 8}");
}

TEST_CASE("a claimed composite stays") {
  const auto function = ir::parse(R"(function<n>(%x: f32[n]) {
    %a = softmax(%x)
    %b = softmax(%a) log=true
    yield(%b) })");
  ir::expand_composites(*function,
                        [](const ir::Node& node) { return node.as<ir::Softmax>()->log; });
  ir::verify(*function);
  const ir::Node& last = *function->yield().operand(0)->producer();
  CHECK(last.is<ir::Softmax>());
  CHECK(last.operand(0)->producer()->is<ir::Map>());
}

}  // namespace
}  // namespace ringlet::reference
