// Folds a zero pad before a convolution into its window, and a scale after it into its weights.
//
//   %p = pad %x, 0  before [0, 1, 1, 0] ...
//   %c = conv %p, %w  before [0, 0]                %c = conv %x, (%w * %s)  before [1, 1]
//   %a = map add(%c, %b)                     =>    %y = map add(%c, (%b * %s))
//   %y = map mul(%a, %s)
//
// That is how a batch norm disappears. It runs before fusion, while each map is one operation.
#include <algorithm>
#include <cmath>

#include "passes/layout/axes.hpp"
#include "passes/passes.hpp"
#include "passes/rewriting.hpp"

namespace ringlet::passes {

using namespace ir;

namespace {

bool is_zero(const Value* value) {
  const Tensor* tensor = constant_of(value);
  return tensor != nullptr && tensor->reals() == std::vector{0.0};
}

void fold_zero_pad(Node& conv) {
  Value* input = conv.operand(0);
  Dims permutation = identity_permutation(input->rank());
  if (const auto* transpose = input->made_by<Transpose>()) {
    permutation = transpose->permutation;
    input = input->producer()->operand(0);
  }
  const Pad* pad = input->made_by<Pad>();
  if (pad == nullptr || pad->mode != PadMode::constant) return;
  const Node& padding = *input->producer();
  const Extents before = permuted(pad->before, permutation);
  const Extents after = permuted(pad->after, permutation);
  const bool is_spatial =
      before.front() == 0 && after.front() == 0 && before.back() == 0 && after.back() == 0;
  if (!is_spatial || !is_zero(padding.operand(1))) return;

  Extents& window_before = conv.as<Conv>()->window.before;
  for (size_t axis = 0; axis < window_before.size(); ++axis) {
    window_before[axis] = window_before[axis] + before[axis + 1];
  }
  inherit_origins(conv, padding);
  Values operands = conv.operands();
  operands[0] = builder_before(conv).add(Transpose{permutation}, {padding.operand(0)});
  replace_operands(conv, std::move(operands));
}

// For each channel, scale * x + shift, where x is the convolution's result.
struct Affine {
  std::vector<double> scale, shift;

  bool is_constant() const { return scale.empty(); }
};

std::optional<Affine> per_channel_constant(const Value* value, int64_t channels) {
  const Tensor* tensor = constant_of(value);
  if (tensor == nullptr) return std::nullopt;
  if (tensor->size() == 1) return Affine{{}, std::vector(channels, tensor->reals()[0])};
  if (tensor->size() != channels || tensor->shape.back() != channels) return std::nullopt;
  return Affine{{}, tensor->reals()};
}

std::optional<Affine> combine(ScalarOp op, Affine a, Affine b) {
  using enum ScalarOp;
  if (a.is_constant() && (op == add || op == mul)) std::swap(a, b);
  if (a.is_constant() || !b.is_constant()) return std::nullopt;
  for (size_t channel = 0; channel < a.shift.size(); ++channel) {
    const double number = b.shift[channel];
    if (op == add || op == sub) {
      a.shift[channel] += op == add ? number : -number;
    } else {
      const double factor = op == mul ? number : 1 / number;
      a.scale[channel] *= factor;
      a.shift[channel] *= factor;
    }
  }
  return a;
}

// The map's result, if that is affine given that its operand `x` is.
std::optional<Affine> apply_map(const Node& map, const Value* x, const Affine& affine) {
  using enum ScalarOp;
  const int64_t channels = std::ssize(affine.shift);
  std::vector<Affine> values;
  for (const Instruction& instruction : map.as<Map>()->formula.code) {
    const ScalarOp op = instruction.op;
    std::optional<Affine> value;
    if (instruction.dtype != DType::f32) return std::nullopt;
    if (op == operand) {
      const Value* source = map.operand(instruction.integer);
      value = source == x ? affine : per_channel_constant(source, channels);
    } else if (op == constant) {
      value = Affine{{}, std::vector(channels, instruction.real)};
    } else if (op == add || op == sub || op == mul || op == div) {
      value = combine(op, values[instruction.arguments[0]], values[instruction.arguments[1]]);
    }
    if (!value) return std::nullopt;
    values.push_back(std::move(*value));
  }
  if (values.back().is_constant()) return std::nullopt;
  return values.back();
}

// An infinite weight would turn the zeros of the input into NaN.
bool is_moderate(const Affine& affine) {
  const auto is_small = [](double number) { return std::abs(number) < 0x1p32; };
  return std::ranges::all_of(affine.scale, is_small) && std::ranges::all_of(affine.shift, is_small);
}

Tensor scale_rows(const Tensor& weights, const std::vector<double>& scale) {
  const Tensor scaled = weights.clone();
  const int64_t row_size = scaled.size() / std::ssize(scale);
  auto* row = scaled.as<float>();
  for (const double factor : scale) {
    for (int64_t index = 0; index < row_size; ++index) row[index] *= static_cast<float>(factor);
    row += row_size;
  }
  return scaled;
}

Value* add_shift(Builder& builder, Value* value, const std::vector<double>& shift) {
  if (std::ranges::all_of(shift, [](double number) { return number == 0; })) return value;
  Formula sum;
  sum.append({ScalarOp::add, DType::f32, {sum.operand(0, DType::f32), sum.operand(1, DType::f32)}});
  Value* bias = builder.add(Const{Tensor::of_reals(DType::f32, {std::ssize(shift)}, shift)});
  return builder.add(Map{sum, value->shape()}, {value, bias});
}

void fold_scale(Node& conv) {
  const Tensor* weights = constant_of(conv.operand(1));
  if (weights == nullptr || weights->dtype != DType::f32 || weights->size() == 0) return;
  if (!conv.as<Conv>()->epilogue.empty() || conv.operand(1)->uses().size() > 1) return;

  const std::vector ones(weights->shape[0], 1.0);
  Affine affine{ones, std::vector(ones.size(), 0.0)};
  Value* last = conv.result();
  Origins origins = conv.origins;
  while (const Node* map = sole_user(last)) {
    if (!map->is<Map>() || map->result()->type != last->type) break;
    std::optional<Affine> next = apply_map(*map, last, affine);
    if (!next || !is_moderate(*next)) break;
    affine = std::move(*next);
    last = map->result();
    merge_origins(origins, map->origins);
  }
  if (affine.scale == ones) return;

  Builder builder = builder_before(conv);
  builder.origins = std::move(origins);
  Value* scaled = builder.add(Const{scale_rows(*weights, affine.scale)});
  Value* product = builder.add(conv.op, {conv.operand(0), scaled});
  replace_node(*last->producer(), add_shift(builder, product, affine.shift));
}

}  // namespace

void fold_into_convs(Function& function) {
  std::vector<Node*> convs;
  walk(function, [&](Node& node) {
    if (node.is<Conv>() && !node.result()->uses().empty()) convs.push_back(&node);
  });
  for (Node* conv : convs) {
    fold_zero_pad(*conv);
    fold_scale(*conv);
  }
}

}  // namespace ringlet::passes
