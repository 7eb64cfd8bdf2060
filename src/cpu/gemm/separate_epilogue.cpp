#include "cpu/gemm/separate_epilogue.hpp"

#include <alloca.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "cpu/elementwise/code_idioms.hpp"
#include "ir/builder/integer_products.hpp"

namespace ringlet::cpu {
namespace {

bool is_sums(const ir::Instruction& instruction) {
  return instruction.op == ir::ScalarOp::operand && instruction.integer == 0 &&
         instruction.dtype == DType::i32;
}

bool varies_by_column(const ir::Value* operand) {
  const ir::Shape& shape = operand->shape();
  return shape.empty() ||
         std::all_of(shape.begin(), shape.end() - 1, [](const ir::Extent& x) { return x == 1; });
}

bool is_finite_constant(const ir::Value* operand) {
  const Tensor* known = constant_of(operand);
  return known != nullptr &&
         std::ranges::all_of(known->reals(), [](double x) { return std::isfinite(x); });
}

}  // namespace

// The first pass ends at the latest instruction that it can, if nothing after that reads the sums.
SeparateEpilogue::SeparateEpilogue(const ir::Node& product) {
  ir::Formula formula = *ir::epilogue_of(const_cast<ir::Op&>(product.op));
  if (formula.empty()) formula.operand(0, ir::sum_dtype(product.operand(0)->dtype()));
  const auto result = static_cast<int32_t>(formula.code.size()) - 1;
  for (int32_t last = result; last > 0; --last) {
    first_ = match_first_pass(product, formula, last);
    if (!first_) continue;
    const ir::Formula rest = formula_between(formula, last, 0, result);
    if (std::ranges::any_of(rest.code, is_sums)) continue;
    if (last != result) rest_.emplace(rest);
    return;
  }
  first_.reset();
  rest_.emplace(formula);
}

auto SeparateEpilogue::match_first_pass(const ir::Node& product, const ir::Formula& formula,
                                        int32_t last) -> std::optional<FirstPass> {
  using enum ir::ScalarOp;
  const auto parameter = [&](const ir::Instruction& x) -> std::optional<Parameter> {
    if (x.op == constant && x.dtype == DType::i32) return {{0, static_cast<int32_t>(x.integer)}};
    if (x.op == constant) {
      return {{0, std::bit_cast<int32_t>(static_cast<float>(x.real)), std::isfinite(x.real)}};
    }
    if (x.op != operand || x.integer == 0) return {};
    const ir::Value* value = product.operand(x.integer + 1);
    if (!varies_by_column(value)) return {};
    return {{x.integer, 0, x.dtype == DType::i32 || is_finite_constant(value)}};
  };
  const std::optional<CodeRounding> rounding = match_rounding(formula, last);
  const ir::Instruction* x = &formula.code[rounding ? rounding->x : last];
  const auto strip = [&](ir::ScalarOp op) -> std::optional<Parameter> {
    for (int side = 0; x->op == op && side < (op == sub ? 1 : 2); ++side) {
      if (const auto found = parameter(formula.code[x->arguments[1 - side]])) {
        x = &formula.code[x->arguments[side]];
        return found;
      }
    }
    return {};
  };

  if (x->dtype != DType::f32 || !ir::is_code_type(product.operand(0)->dtype())) return {};
  FirstPass pass{.biases = strip(add)};
  pass.scales = strip(mul).value_or(Parameter{0, std::bit_cast<int32_t>(1.0F)});
  if (x->op != cast) return {};
  x = &formula.code[x->arguments[0]];
  if (x->dtype != DType::i32) return {};
  pass.adds_offsets = x->op == add;
  pass.offsets = strip(pass.adds_offsets ? add : sub).value_or(Parameter{});
  if (!is_sums(*x)) return {};
  if (!rounding) return pass;
  if (!pass.scales.is_finite || (pass.biases && !pass.biases->is_finite)) return {};
  pass.coding = rounding->coding;
  return pass;
}

void SeparateEpilogue::run(const OutputTile& tile, std::span<const Strided> operands) const {
  if (!first_) {
    if (rest_) rest_->run(tile.rows, tile.columns, operands.data(), tile.out, tile.out_row);
    return;
  }
  const SumScaling scaling{.sums = operands[0],
                           .offsets = first_->offsets.among(operands),
                           .scales = first_->scales.among(operands),
                           .biases = first_->biases ? first_->biases->among(operands) : Strided{},
                           .adds_offsets = first_->adds_offsets,
                           .coding = first_->coding ? &*first_->coding : nullptr};
  if (!rest_) return code_routines().scale_sums(tile, scaling);

  // Floats take the place of their sums. Codes are dense, so that short rows make one long one.
  OutputTile between{const_cast<std::byte*>(operands[0].data), operands[0].row, tile.rows,
                     tile.columns};
  if (first_->coding) {
    between.out =
        static_cast<std::byte*>(__builtin_alloca_with_align(tile.rows * tile.columns, 512));
    between.out_row = tile.columns;
  }
  code_routines().scale_sums(between, scaling);
  auto* later = static_cast<Strided*>(alloca(operands.size_bytes()));
  std::ranges::copy(operands, later);
  later[0] = {between.out, between.out_row, 1};
  rest_->run(tile.rows, tile.columns, later, tile.out, tile.out_row);
}

}  // namespace ringlet::cpu
