// Most activations are `x * gate(x)` times a constant. Exporters spell them in every order, so a
// product is taken apart into a coefficient and factors, and each factor is tried as the gate.
#include "cpu/elementwise/idioms.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "support/element.hpp"

namespace ringlet::cpu {
namespace {

using ir::ScalarOp;
using Index = int32_t;

// Whether two constants differ by no more than rounding to f32 a few times explains.
bool is_about(double value, double expected) {
  return std::abs(value - expected) <= 3e-7 * std::abs(expected);
}

struct Product {
  double coefficient = 1;
  std::vector<Index> factors;
};

// An instruction's other argument, and the constant beside it.
struct Beside {
  Index x;
  double constant;
};

// A function of `x` that makes `idiom` when it is multiplied by `coefficient * x`.
struct Gate {
  Idiom idiom;
  Index x;
  double coefficient;
};

std::optional<Idiom> quotient_idiom(DType codes) {
  switch (codes) {
    case DType::u8: return Idiom::quantise_quotient_u8;
    case DType::i8: return Idiom::quantise_quotient_i8;
    case DType::u16: return Idiom::quantise_quotient_u16;
    case DType::i16: return Idiom::quantise_quotient_i16;
    default: return {};
  }
}

class Matcher {
 public:
  explicit Matcher(const ir::Formula& formula) : code_(formula.code) {}

  std::optional<IdiomMatch> match(Index root) const {
    const DType dtype = code_[root].dtype;
    if (is(root, ScalarOp::cast) && quotient_idiom(dtype)) return quantise(root);
    if (dtype != DType::f32) return {};
    switch (code_[root].op) {
      case ScalarOp::mul: return is_distance(argument(root, 0)) ? dequantise(root) : gated(root);
      case ScalarOp::div: return gated(root);
      case ScalarOp::add: return multiply_add(root);
      case ScalarOp::cast: return float_difference(argument(root, 0));
      case ScalarOp::min: return clamp(root);
      case ScalarOp::select: return leaky_relu(root);
      default: return {};
    }
  }

 private:
  bool is(Index index, ScalarOp op) const { return code_[index].op == op; }
  Index argument(Index index, int which) const { return code_[index].arguments[which]; }
  bool is_zero(Index index) const {
    return is(index, ScalarOp::constant) && code_[index].real == 0;
  }

  std::optional<Beside> with_constant(Index index, ScalarOp op) const {
    for (int side = 0; side < 2 && is(index, op); ++side) {
      const ir::Instruction& other = code_[argument(index, 1 - side)];
      if (other.op == ScalarOp::constant) return Beside{argument(index, side), other.real};
    }
    return {};
  }

  // `index` as a constant times something, the constant being 1 if need be.
  Beside scaled(Index index) const {
    if (is(index, ScalarOp::div) && is(argument(index, 1), ScalarOp::constant)) {
      return {argument(index, 0), 1 / code_[argument(index, 1)].real};
    }
    return with_constant(index, ScalarOp::mul).value_or(Beside{index, 1});
  }

  // Leaves `whole` in one piece, and looks no deeper than any idiom goes.
  Product factorise(Index index, Index whole, int depth = 3) const {
    if (is(index, ScalarOp::constant)) return {code_[index].real, {}};
    if (index == whole || depth == 0) return {1, {index}};
    if (const auto [x, constant] = scaled(index); x != index) {
      Product product = factorise(x, whole, depth - 1);
      product.coefficient *= constant;
      return product;
    }
    if (!is(index, ScalarOp::mul)) return {1, {index}};
    Product left = factorise(argument(index, 0), whole, depth - 1);
    const Product right = factorise(argument(index, 1), whole, depth - 1);
    left.coefficient *= right.coefficient;
    left.factors.insert(left.factors.end(), right.factors.begin(), right.factors.end());
    return left;
  }

  bool is_product(Index index, double coefficient, const std::vector<Index>& factors) const {
    const Product product = factorise(index, factors.front());
    return is_about(product.coefficient, coefficient) &&
           std::ranges::is_permutation(product.factors, factors);
  }

  // 1 + erf(x / sqrt(2)), or 1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))
  std::optional<Gate> gelu_gate(Index index) const {
    using std::numbers::inv_sqrtpi, std::numbers::sqrt2;
    const auto curve = with_constant(index, ScalarOp::add);
    if (!curve || curve->constant != 1) return {};
    const auto [inner, slope] = scaled(argument(curve->x, 0));
    if (is(curve->x, ScalarOp::erf) && is_about(slope, 1 / sqrt2)) {
      return Gate{Idiom::gelu_erf, inner, 0.5};
    }
    if (!is(curve->x, ScalarOp::tanh) || !is_about(slope, sqrt2 * inv_sqrtpi)) return {};
    for (int side = 0; side < 2 && is(inner, ScalarOp::add); ++side) {
      const Index x = argument(inner, side);
      if (is_product(argument(inner, 1 - side), 0.044715, {x, x, x})) {
        return Gate{Idiom::gelu_tanh, x, 0.5};
      }
    }
    return {};
  }

  // min(max(top * (x / 6 + 1 / 2), 0), top), where `top` is commonly 1 or 6.
  std::optional<Gate> hard_swish_gate(Index index) const {
    const auto top = with_constant(index, ScalarOp::min);
    const auto bottom = top ? with_constant(top->x, ScalarOp::max) : std::nullopt;
    const auto sum = bottom ? with_constant(bottom->x, ScalarOp::add) : std::nullopt;
    if (!sum || bottom->constant != 0 || top->constant <= 0) return {};
    const auto [x, slope] = top->constant == 6 ? Beside{sum->x, 1} : scaled(sum->x);
    if (!is_about(slope * 6, top->constant) || sum->constant * 2 != top->constant) return {};
    return Gate{Idiom::hard_swish, x, 1 / top->constant};
  }

  std::optional<Gate> gate(Index index) const {
    if (is(index, ScalarOp::sigmoid)) return Gate{Idiom::silu, argument(index, 0), 1};
    return is(index, ScalarOp::add) ? gelu_gate(index) : hard_swish_gate(index);
  }

  std::optional<IdiomMatch> gated(Index root) const {
    for (const Index factor : factorise(root, -1).factors) {
      const auto found = gate(factor);
      if (found && is_product(root, found->coefficient, {found->x, factor})) {
        return IdiomMatch{found->idiom, {found->x}};
      }
    }
    return {};
  }

  std::optional<IdiomMatch> multiply_add(Index root) const {
    for (int side = 0; side < 2; ++side) {
      const Index product = argument(root, side);
      if (!is(product, ScalarOp::mul) || gated(product)) continue;
      if (is_distance(argument(product, 0))) continue;
      if (const Index x = argument(product, 0);
          is_cast_of(x, DType::i32) && !float_difference(argument(x, 0))) {
        return IdiomMatch{Idiom::scale_sums,
                          {argument(x, 0), argument(product, 1), argument(root, 1 - side)}};
      }
      return IdiomMatch{Idiom::multiply_add,
                        {argument(product, 0), argument(product, 1), argument(root, 1 - side)}};
    }
    return {};
  }

  std::optional<IdiomMatch> clamp(Index root) const {
    for (int side = 0; side < 2; ++side) {
      const Index raised = argument(root, side);
      if (!is(raised, ScalarOp::max)) continue;
      return IdiomMatch{Idiom::clamp,
                        {argument(raised, 0), argument(raised, 1), argument(root, 1 - side)}};
    }
    return {};
  }

  // select(x < 0, x * slope, x), or select(0 <= x, x, x * slope)
  std::optional<IdiomMatch> leaky_relu(Index root) const {
    const Index test = argument(root, 0);
    if (!is(test, ScalarOp::less) && !is(test, ScalarOp::less_equal)) return {};
    const int side = is(test, ScalarOp::less) ? 0 : 1;
    const Index x = argument(test, side);
    const Index leak = argument(root, 1 + side);
    if (!is_zero(argument(test, 1 - side)) || argument(root, 2 - side) != x) return {};
    for (int which = 0; which < 2 && is(leak, ScalarOp::mul); ++which) {
      if (argument(leak, which) != x) continue;
      return IdiomMatch{Idiom::leaky_relu, {x, argument(leak, 1 - which)}};
    }
    return {};
  }

  std::optional<IdiomMatch> float_difference(Index index) const {
    if (!is(index, ScalarOp::sub) || code_[index].dtype != DType::i32) return {};
    return IdiomMatch{Idiom::float_difference, {argument(index, 0), argument(index, 1)}};
  }

  bool is_cast_of(Index index, DType dtype) const {
    return is(index, ScalarOp::cast) && code_[argument(index, 0)].dtype == dtype;
  }

  // cast<f32>(8-bit codes) - zero point
  bool is_distance(Index index) const {
    return is(index, ScalarOp::sub) &&
           (is_cast_of(argument(index, 0), DType::u8) || is_cast_of(argument(index, 0), DType::i8));
  }

  IdiomMatch dequantise(Index root) const {
    const Index distance = argument(root, 0);
    const Index codes = argument(argument(distance, 0), 0);
    return {code_[codes].dtype == DType::u8 ? Idiom::dequantise_u8 : Idiom::dequantise_i8,
            {codes, argument(distance, 1), argument(root, 1)}};
  }

  std::optional<IdiomMatch> quantise_to(DType dtype, Index x, Index zero_point, Index low) const {
    const std::optional<Idiom> quotient = quotient_idiom(dtype);
    if (quotient && is(x, ScalarOp::div) && code_[low].real == lowest(dtype)) {
      return IdiomMatch{*quotient, {argument(x, 0), argument(x, 1), zero_point}};
    }
    if (size_of(dtype) > 1) return {};
    return IdiomMatch{dtype == DType::u8 ? Idiom::quantise_u8 : Idiom::quantise_i8,
                      {x, zero_point, low}};
  }

  std::optional<IdiomMatch> quantise(Index root) const {
    const DType dtype = code_[root].dtype;
    const auto top = with_constant(argument(root, 0), ScalarOp::min);
    const auto bottom = top ? with_constant(top->x, ScalarOp::max) : std::nullopt;
    if (!bottom || code_[top->x].dtype != DType::f32 || top->constant != highest(dtype) ||
        !(bottom->constant >= lowest(dtype))) {
      return {};
    }
    const Index shifted = bottom->x;
    const Index low = argument(top->x, argument(top->x, 0) == shifted ? 1 : 0);
    if (is(shifted, ScalarOp::round)) {
      return quantise_to(dtype, argument(shifted, 0), IdiomMatch::zero, low);
    }
    for (int side = 0; side < 2 && is(shifted, ScalarOp::add); ++side) {
      const Index rounded = argument(shifted, side);
      if (!is(rounded, ScalarOp::round)) continue;
      return quantise_to(dtype, argument(rounded, 0), argument(shifted, 1 - side), low);
    }
    return {};
  }

  const std::vector<ir::Instruction>& code_;
};

}  // namespace

std::optional<IdiomMatch> match_idiom(const ir::Formula& formula, int32_t root) {
  return Matcher(formula).match(root);
}

}  // namespace ringlet::cpu
