// Quantises both operands of a product to 8 bits, as a model that was quantised beforehand would.
//
//                             %q = map cast<u8>(clamp(round(%x * %gains) + 3, 0, 255))
//   %y = conv %x, %w    =>    %a = map (cast<f32>(%q) - 3) * 0.1
//                             %y = conv %a, cast<f32>(%codes) * %scales
//
// quantise_products then multiplies the codes. Each filter has a scale of its own, but the channels
// of %x must share one, and a few of them are often far larger than the rest. So each is first
// divided by the square root of its excess, and its weights take that factor on.
#include <algorithm>
#include <atomic>
#include <cmath>

#include "ir/builder/expr.hpp"
#include "passes/passes.hpp"
#include "passes/quantise/precision.hpp"
#include "passes/weights.hpp"

namespace ringlet::passes {

using namespace ir;

namespace {

// With fewer channels or outputs there is little time to save, and these are a network's first and
// last layers, whose errors matter most.
constexpr int64_t min_quantised_side = 16;
constexpr double highest_input_code = 255;
constexpr float highest_weight_code = 127;

// Channel c of the input is about (code - zero) * step * divisors[c].
struct InputCoding {
  std::vector<float> divisors;
  double step = 0;
  double zero = 0;
};

// Nothing, if there was only ever zero.
std::optional<InputCoding> choose_coding(const ChannelRanges& ranges) {
  std::vector<float> sizes;
  for (const auto [low, high] : ranges) {
    if (low < high) sizes.push_back(std::max(-low, high));
  }
  if (sizes.empty()) return {};
  std::ranges::sort(sizes);
  // A channel that was small in calibration may not always be, so none is made larger.
  const double usual = sizes[sizes.size() / 2];

  InputCoding coding;
  double least = 0;
  double most = 0;
  for (const auto [low, high] : ranges) {
    const double divisor = std::sqrt(std::max(std::max(-low, high) / usual, 1.0));
    coding.divisors.push_back(static_cast<float>(divisor));
    least = std::min(least, low / divisor);
    most = std::max(most, high / divisor);
  }
  coding.step = (most - least) / highest_input_code;
  coding.zero = std::round(-least / coding.step);
  if (!std::isnormal(static_cast<float>(coding.step))) return {};
  return coding;
}

struct CodedFilters {
  Tensor codes, scales;
};

// Nothing, if a weight is not finite.
std::optional<CodedFilters> code_filters(const Tensor& filters, std::span<const float> factors,
                                         ThreadPool& threads) {
  Dims by_filter(filters.rank(), 1);
  by_filter[0] = filters.shape[0];
  CodedFilters coded{Tensor::empty(DType::i8, filters.shape), Tensor::empty(DType::f32, by_filter)};
  std::atomic<bool> is_finite = true;
  for_each_filter(filters, threads, [&](int64_t output, std::span<const float> filter) {
    const auto each_weight = [&](const auto& visit) {
      for (auto weight = filter.begin(); weight != filter.end();) {
        for (const float factor : factors) visit(*weight++ * factor);
      }
    };
    float largest = 0;
    each_weight([&](float weight) {
      if (!std::isfinite(weight)) is_finite = false;
      largest = std::max(largest, std::abs(weight));
    });
    if (!is_finite) return;
    // A filter that training has all but erased gets zeros.
    const float scale = std::max(largest / highest_weight_code, 0x1p-50F);
    coded.scales.as<float>()[output] = scale;
    int8_t* code = coded.codes.as<int8_t>() + output * filter.size();
    each_weight([&](float weight) { *code++ = static_cast<int8_t>(std::lrint(weight / scale)); });
  });
  if (!is_finite) return {};
  return coded;
}

Expr coded_input(const Expr& x, const InputCoding& coding) {
  std::vector<double> gains;
  for (const float divisor : coding.divisors) gains.push_back(1 / (coding.step * divisor));
  const Expr gain = constant(x.builder(), Tensor::of_reals(DType::f32, {std::ssize(gains)}, gains));
  const Expr codes = cast(clamp(round(x * gain) + coding.zero, 0, highest_input_code), DType::u8);
  return (cast(codes, DType::f32) - coding.zero) * coding.step;
}

Expr coded_weights(Builder& builder, const Node& product, const CodedFilters& coded) {
  const auto in_place = [&](const Tensor& tensor) {
    return constant(builder, product.is<MatMul>() ? tensor.transposed(Dims{1, 0}) : tensor);
  };
  return cast(in_place(coded.codes), DType::f32) * in_place(coded.scales);
}

}  // namespace

std::optional<Tensor> quantisable_filters(const Node& node) {
  std::optional<Tensor> filters = filters_of(node);
  if (!filters || filters->size() < min_quantised_weights) return {};
  if (std::min(filters->shape.front(), filters->shape.back()) < min_quantised_side) return {};
  return filters;
}

void quantise_by_ranges(Function& function, const Ranges& ranges, ThreadPool& threads) {
  WeightCache<std::optional<CodedFilters>> cache;
  walk(function, [&](Node& node) {
    const std::optional<Tensor> filters = quantisable_filters(node);
    if (!filters) return;
    const auto seen = ranges.find(Ranges::key_of(*filters), filters->shape.back());
    const std::optional<InputCoding> coding = seen ? choose_coding(*seen) : std::nullopt;
    if (!coding) return;
    const auto coded = cache.get({*filters}, {},
                                 [&] { return code_filters(*filters, coding->divisors, threads); });
    if (!coded) return;

    Builder builder(node);  // It has no evaluator, which would undo the quantising.
    node.set_operand(0, coded_input({builder, node.operand(0)}, *coding).value());
    node.set_operand(1, coded_weights(builder, node, *coded).value());
  });
  quantise_products(function);
  remove_dead_code(function);
  fold_constants(function);
}

}  // namespace ringlet::passes
