// What every row of the table of weight formats must do. A new row needs a sample that it takes.
#include <doctest/doctest.h>

#include <algorithm>

#include "cpu/gemm/pack_weights.hpp"
#include "cpu/isa.hpp"
#include "cpu/target.hpp"
#include "lower/compile.hpp"
#include "passes/passes.hpp"
#include "reference/reference.hpp"
#include "runtime/program.hpp"
#include "testing/cpu_kit.hpp"

namespace ringlet::cpu {
namespace {

// The values are small whole numbers, so every format is exact.
struct FormatSample {
  std::string_view format;
  DType left;
  DType stored;
  DType precision = DType::f32;
  bool may_round_left = false;
};

constexpr std::array format_samples{
    FormatSample{"float", DType::f32, DType::f32},
    FormatSample{"float", DType::f32, DType::f16},
    FormatSample{"bf16_pairs", DType::f32, DType::f32, DType::bf16},
    FormatSample{"quantised", DType::f32, DType::i8},
    FormatSample{"wide", DType::f64, DType::f64},
    FormatSample{"wide", DType::i32, DType::i32},
    FormatSample{"quantised_dots", DType::f32, DType::i8, DType::f32, true},
    FormatSample{"int8", DType::u8, DType::i8},
    FormatSample{"int8", DType::i8, DType::u8},
};

constexpr int64_t sample_depth = 530;    // More than one block of unpacked weights.
constexpr int64_t sample_columns = 133;  // With a ragged panel on every instruction set.

// x times the transpose of a table, and a gather of some of the table's rows.
void build_sample(ir::Function& function, const FormatSample& sample, const Tensor& table) {
  ir::Builder builder(function);
  const ir::Shape shape{function.binds.emplace_back(ir::Extent::symbol()), sample_depth};
  const ir::Expr x(builder, function.add_argument(ir::Type::tensor(sample.left, shape)));
  const ir::Expr weights = constant(builder, table.transposed(Dims{1, 0}));
  const ir::Expr picks = constant(builder, Tensor::of({3}, Dims{sample_columns - 1, 0, 70}));
  const ir::Exprs results{
      make(ir::MatMul{.may_round_left = sample.may_round_left},
           {x, sample.left == DType::f32 ? cast(weights, DType::f32) : weights}),
      make(ir::Gather{0}, {constant(builder, table), picks})};
  builder.insert(ir::Yield{}, values_of(results));
}

void check_sample(const FormatSample& sample) {
  testing::Random random;
  const auto whole_numbers = [&](DType dtype, const Dims& shape) {
    const DType source = dtype == DType::u8 ? dtype : DType::i8;
    return Tensor::of_reals(dtype, shape, random.tensor(source, shape, -100, 100).reals());
  };
  const Tensor table = whole_numbers(sample.stored, {sample_columns, sample_depth});
  ir::Function definition;
  build_sample(definition, sample, table);

  testing::for_each_isa([&] {
    if (sample.format == bf16_pairs_format.name && !has_bfloat16_dots()) return;
    const auto threads = make_thread_pool(3);
    ir::Function function;
    build_sample(function, sample, table);
    passes::recognise_dequantise(function, has_weight_format);
    WeightPacker packer({*threads, sample.precision});
    packer.pack_quantised(function);
    packer.pack_rest(function);
    const auto packed_operand = [&](size_t result, size_t operand) {
      return function.yield().operand(result)->producer()->operand(operand)->made_by<ir::Packed>();
    };
    REQUIRE(packed_operand(0, 1) != nullptr);
    const WeightFormat& format = *PackedForm::of(*packed_operand(0, 1)).format;
    CHECK(format.name == sample.format);
    CHECK((packed_operand(1, 0) != nullptr) == (format.gather_row != nullptr));

    const runtime::Program program(lower::compile(function, target()), threads);
    for (const int64_t rows : {1, 3, 8}) {
      const Tensor x = whole_numbers(sample.left, {rows, sample_depth});
      // With this in every block, rounding to bytes keeps whole numbers.
      for (int64_t i = 0; sample.may_round_left && i < x.size(); i += 5) x.as<float>()[i] = 127;
      const std::vector inputs{Datum::of(x)};
      const std::vector<Datum> actual = program.run(inputs);
      const std::vector<Datum> expected = reference::run(definition, inputs);
      for (const size_t i : {0, 1}) CHECK(testing::difference(actual[i], expected[i], {}) == "");
    }
  });
}

TEST_CASE("each weight format packs, multiplies and gathers") {
  for (const WeightFormat* format : weight_formats) {
    INFO(std::string(format->name));
    CHECK(std::ranges::count(format_samples, format->name, &FormatSample::format) > 0);
    for (const FormatSample& sample : format_samples) {
      if (sample.format == format->name) check_sample(sample);
    }
  }
}

}  // namespace
}  // namespace ringlet::cpu
