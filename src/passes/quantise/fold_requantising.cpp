// Folds the arithmetic between an 8-bit product and the rounding of its result into one offset and
// one scale for each column, which is how the QLinear operators are defined. A bias joins the
// offset where it is a whole number of the sums' units, and stays a float elsewhere.
//
//   %p = conv %x, %w  : i32                                  %p = conv %x, %w
//   %y = round((cast<f32>(%p - %c) * %s + %b) / 0.1)   =>    %y = round(cast<f32>(%p - %d) * %m)
#include <algorithm>
#include <cmath>

#include "ir/builder/integer_products.hpp"
#include "passes/passes.hpp"
#include "passes/rewriting.hpp"

namespace ringlet::passes {

using namespace ir;

namespace {

// A bias that was dequantised, and the scale that it is divided by, have been rounded a few times.
constexpr double bias_tolerance = 0x1p-22;
constexpr double largest_byte_product = 255 * 255;
// More than any layer has. A shape alone must not make the pass take much memory.
constexpr int64_t max_folded_columns = 1 << 18;

// clamp(cast<f32>(sum - offset) * scale + bias, low, high), for each column.
struct Requantising {
  std::vector<double> offsets, scales, biases;
  double low = -HUGE_VAL;
  double high = HUGE_VAL;
  double room = 0;  // The largest offset with which no sum wraps.

  bool is_bounded() const { return std::isfinite(low) || std::isfinite(high); }

  void add_bias(size_t column, double bias) {
    const double units = bias / scales[column];
    const double offset = offsets[column] - std::round(units);
    if (std::abs(units - std::round(units)) <= std::abs(units) * bias_tolerance &&
        std::abs(offset) <= room && std::abs(offsets[column]) <= room) {
      offsets[column] = offset;
    } else {
      biases[column] += bias;
    }
  }
};

struct ColumnStep {
  ScalarOp op;
  std::vector<double> numbers;  // One for each column.
};

// What the map does to `x`, if that is one operation with finite constants.
std::optional<ColumnStep> column_step_of(const Node& map, const Value* x, int64_t columns) {
  using enum ScalarOp;
  const std::vector<Instruction>& code = map.as<Map>()->formula.code;
  const Instruction& last = code.back();
  const auto is_x = [&](int side) {
    const Instruction& argument = code[last.arguments[side]];
    return argument.op == operand && map.operand(argument.integer) == x;
  };
  if (arity(last.op) == 0 || arity(last.op) > 2 || map.result()->shape() != x->shape()) return {};
  const bool is_swapped = arity(last.op) == 2 && !is_x(0) && last.op != sub && last.op != div;
  if (!is_x(is_swapped ? 1 : 0)) return {};
  if (arity(last.op) == 1) return ColumnStep{last.op, {}};

  const Instruction& other = code[last.arguments[is_swapped ? 0 : 1]];
  const Tensor* known = other.op == operand ? constant_of(map.operand(other.integer)) : nullptr;
  std::vector<double> numbers;
  if (other.op == constant) {
    numbers.assign(columns,
                   is_float(other.dtype) ? other.real : static_cast<double>(other.integer));
  } else if (known != nullptr && known->size() == columns && known->rank() > 0 &&
             known->shape.back() == columns) {
    numbers = known->reals();
  }
  const auto is_finite = [](double number) { return std::isfinite(number); };
  if (numbers.empty() || !std::ranges::all_of(numbers, is_finite)) return {};
  return ColumnStep{last.op, std::move(numbers)};
}

bool take_scale(Requantising& all, const ColumnStep& step) {
  const auto scaled = [&](double x, size_t column) -> double {
    const auto number = static_cast<float>(step.numbers[column]);
    return step.op == ScalarOp::mul ? static_cast<float>(x) * number
                                    : static_cast<float>(x) / number;
  };
  for (size_t column = 0; column < all.scales.size(); ++column) {
    const bool keeps_bounds = step.numbers[column] > 0 &&
                              scaled(all.low, column) == scaled(all.low, 0) &&
                              scaled(all.high, column) == scaled(all.high, 0);
    all.scales[column] = scaled(all.scales[column], column);
    all.biases[column] = scaled(all.biases[column], column);
    if ((all.is_bounded() && !keeps_bounds) ||
        !std::isnormal(static_cast<float>(all.scales[column])) ||
        !std::isfinite(all.biases[column])) {
      return false;
    }
  }
  if (!all.is_bounded()) return true;
  all.low = scaled(all.low, 0);
  all.high = scaled(all.high, 0);
  return true;
}

// False if the step, which gives this type, does not fit the form.
bool take_step(Requantising& all, const ColumnStep& step, DType dtype) {
  using enum ScalarOp;
  if (step.op == cast) return dtype == DType::f32;
  if ((step.op == add || step.op == sub) && !all.is_bounded()) {
    for (size_t column = 0; column < step.numbers.size(); ++column) {
      const double number = step.op == add ? step.numbers[column] : -step.numbers[column];
      if (dtype == DType::i32) all.offsets[column] -= number;
      if (dtype == DType::f32) all.add_bias(column, number);
    }
    return true;
  }
  if (dtype != DType::f32) return false;
  if (step.op == mul || step.op == div) return take_scale(all, step);
  if (step.op != min && step.op != max) return false;
  const auto [least, most] = std::ranges::minmax(step.numbers);
  (step.op == min ? all.high : all.low) = std::clamp(least, all.low, all.high);
  return least == most;
}

Expr write_requantising(const Expr& sums, const Requantising& all) {
  const auto by_column = [&](const std::vector<double>& numbers, DType dtype) {
    const auto [least, most] = std::ranges::minmax(numbers);
    const Dims shape = least == most ? Dims() : Dims{std::ssize(numbers)};
    const auto taken = std::span(numbers).first(element_count(shape));
    if (dtype == DType::f32) return constant(sums.builder(), Tensor::of_reals(dtype, shape, taken));
    // By way of i64, so that an offset wraps as the sums do.
    return constant(sums.builder(),
                    Tensor::of_integers(dtype, shape, Dims(taken.begin(), taken.end())));
  };
  const auto is_zero = [](const std::vector<double>& numbers) {
    return std::ranges::count(numbers, 0.0) == std::ssize(numbers);
  };
  Expr x = is_zero(all.offsets) ? sums : sums - by_column(all.offsets, DType::i32);
  x = cast(x, DType::f32) * by_column(all.scales, DType::f32);
  if (!is_zero(all.biases)) x = x + by_column(all.biases, DType::f32);
  if (std::isfinite(all.low)) x = maximum(x, all.low);
  return std::isfinite(all.high) ? minimum(x, all.high) : x;
}

void fold_after_product(Node& product) {
  Value* value = product.result();
  const int64_t columns = value->shape().back().constant().value_or(0);
  if (columns == 0 || columns > max_folded_columns) return;
  const Shape& weights = product.operand(1)->shape();
  const Extent depth =
      product.is<Conv>() ? ir::product(std::span(weights).subspan(1)) : weights[weights.size() - 2];
  const std::vector zeros(columns, 0.0);
  Requantising all{
      .offsets = zeros,
      .scales = std::vector(columns, 1.0),
      .biases = zeros,
      .room = INT32_MAX - static_cast<double>(depth.range().high) * largest_byte_product};
  Origins origins = product.origins;
  for (Node* map = sole_user(value); map != nullptr && map->is<Map>(); map = sole_user(value)) {
    const std::optional<ColumnStep> step = column_step_of(*map, value, columns);
    if (step && step->op == ScalarOp::round && value->dtype() == DType::f32 &&
        map->operands().size() == 1) {
      Builder builder = builder_before(*map);
      builder.origins = std::move(origins);
      return replace_operands(*map, {write_requantising({builder, product.result()}, all).value()});
    }
    if (!step || !take_step(all, *step, map->result()->dtype())) return;
    merge_origins(origins, map->origins);
    value = map->result();
  }
}

}  // namespace

void fold_requantising(Function& function) {
  std::vector<Node*> products;
  walk(function, [&](Node& node) {
    if (node.traits().has(Traits::contraction) && is_code_type(node.operand(0)->dtype()) &&
        epilogue_of(node.op)->empty()) {
      products.push_back(&node);
    }
  });
  for (Node* product : products) fold_after_product(*product);
}

}  // namespace ringlet::passes
