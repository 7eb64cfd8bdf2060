#include "passes/quantise/spellings.hpp"

#include <array>
#include <cmath>

#include "passes/operation.hpp"
#include "reference/reference.hpp"
#include "support/error.hpp"
#include "support/files/files.hpp"

namespace ringlet::passes {

using namespace ir;

namespace {

constexpr std::array<int64_t, 2> swapped_axes{1, 0};

// Constants that are still to be computed ---------------------------------------------------------

bool needs_only_constants(const Value* value, int& budget) {
  const Node* node = value->producer();
  if (node == nullptr || --budget < 0) return false;
  if (node->is<Const>()) return true;
  bool is_computable = node->is<Map>() || node->traits().has(Traits::view | Traits::copies);
  for_each_extent(*node, [&](const Extent& extent) { is_computable &= extent.is_constant(); });
  return is_computable && std::ranges::all_of(node->operands(), [&](const Value* operand) {
           return needs_only_constants(operand, budget);
         });
}

Tensor compute_constant(const Value* value) {
  if (const Tensor* known = constant_of(value)) return *known;
  const Node& node = *value->producer();
  std::vector<Tensor> operands;
  for (const Value* operand : node.operands()) operands.push_back(compute_constant(operand));
  Tensor result = reference::compute(node.op, operands)[0];
  if (!node.traits().has(Traits::view)) {
    for (const Tensor& operand : operands) release_pages(operand);
  }
  return result;
}

// Computes what folding has left alone, because the result is larger than its source.
std::optional<Tensor> evaluate_constant(const Value* value) {
  int budget = 128;  // Unpacking the scales of GGUF's formats takes up to half as many nodes.
  if (!needs_only_constants(value, budget)) return {};
  try {
    return compute_constant(value);
  } catch (const Error&) {
    return {};  // It must fail only when run, since it may be in a branch that never is.
  }
}

std::optional<ConstantWeights> weights_of_composite(const Node& node) {
  std::vector<Tensor> operands;
  for (const Value* operand : node.operands()) {
    std::optional<Tensor> tensor = evaluate_constant(operand);
    if (!tensor) return {};
    operands.push_back(*std::move(tensor));
  }
  return ConstantWeights{operands[0], *node.as<Dequantise>(), operands[1], operands[2],
                         floats_of(operands[3])};
}

// Maps of a matrix --------------------------------------------------------------------------------

// A scale or a zero point as a [rows, blocks] matrix, and the length of a block. A block of 0 means
// that it is the same along each row.
struct BlockValues {
  Tensor values;
  int64_t block = 0;
};

// `depth_axis` is the axis of the weights along which the matmul sums.
std::optional<BlockValues> block_values_of(const Argument& argument, int depth_axis) {
  if (argument.number)
    return BlockValues{Tensor::of_reals(DType::f32, {1, 1}, {&*argument.number, 1})};
  const auto by_row = [&](const Tensor& x) {
    return depth_axis == 1 ? x : x.transposed(swapped_axes);
  };
  if (const Tensor* constant = constant_of(argument.value)) {
    Dims shape = constant->shape;
    shape.insert(shape.begin(), 2 - shape.size(), 1);
    Tensor values = by_row(constant->broadcast_to(shape));
    if (values.shape[1] != 1 && values.strides[1] != 0) return {};
    values.shape[1] = 1;
    return BlockValues{values};
  }
  // Values for blocks are repeated along a new axis, merged with that, and cut to length.
  const Value* spread = argument.value;
  if (const auto* slice = spread->made_by<Slice>()) {
    if (slice->starts != Extents{0, 0} || slice->steps != Extents{1, 1}) return {};
    if (slice->shape[1 - depth_axis] != spread->producer()->operand(0)->shape()[1 - depth_axis])
      return {};
    spread = spread->producer()->operand(0);
  }
  if (spread->made_by<Reshape>() == nullptr || spread->rank() != 2) return {};
  const Value* repeated = spread->producer()->operand(0);
  std::optional<Tensor> values = repeated->rank() == 3 ? evaluate_constant(repeated) : std::nullopt;
  if (!values || values->strides[depth_axis + 1] != 0) return {};
  const int64_t block = values->shape[depth_axis + 1];
  values->shape.erase(values->shape.begin() + depth_axis + 1);
  values->strides.erase(values->strides.begin() + depth_axis + 1);
  if (spread->shape()[1 - depth_axis] != values->shape[1 - depth_axis]) return {};
  return BlockValues{by_row(*values), block};
}

// If the value is `rest op parameter`, moves on to the rest and gives the parameter.
Argument strip_argument(const Value*& value, ScalarOp op, double identity) {
  std::optional<Arguments> arguments = match(value, op);
  if (!arguments) return {.number = identity};
  auto& [rest, parameter] = *arguments;
  const auto is_whole = [&](const Argument& argument) {
    return argument.value != nullptr && argument.value->shape() == value->shape();
  };
  if (op != ScalarOp::sub && !is_whole(rest)) std::swap(rest, parameter);
  if (!is_whole(rest)) return {.number = identity};
  value = rest.value;
  return parameter;
}

// The value that this one is a cast of, if any.
const Value* cast_source(const Value* value) {
  const Map* map = value->made_by<Map>();
  if (map == nullptr) return nullptr;
  const std::vector<Instruction>& code = map->formula.code;
  if (code.size() != 2 || code[0].op != ScalarOp::operand || code[1].op != ScalarOp::cast) {
    return nullptr;
  }
  const Value* source = value->producer()->operand(code[0].integer);
  return source->shape() == value->shape() ? source : nullptr;
}

bool holds_codes(const Value* value) {
  return value != nullptr && is_integer(value->dtype()) && bit_width(value->dtype()) <= 8;
}

// (cast(values) - zero_point) * scale, in which either of the last two steps may be missing.
std::optional<ConstantWeights> weights_of_maps(const Value* value, int depth_axis) {
  const Argument scale = strip_argument(value, ScalarOp::mul, 1);
  const Argument zero_point = strip_argument(value, ScalarOp::sub, 0);
  const Value* integers = cast_source(value);
  const Tensor* values = holds_codes(integers) ? constant_of(integers) : nullptr;
  if (values == nullptr) return {};
  const std::optional<BlockValues> scales = block_values_of(scale, depth_axis);
  const std::optional<BlockValues> zero_points = block_values_of(zero_point, depth_axis);
  if (!scales || !zero_points || (zero_points->block != 0 && zero_points->block != scales->block))
    return {};

  ConstantWeights weights{.values = depth_axis == 1 ? *values : values->transposed(swapped_axes),
                          .codebook = codebook_of(values->dtype)};
  weights.values.dtype = DType::u8;
  const int64_t depth = weights.values.shape[1];
  const int64_t block = scales->block != 0 ? scales->block : depth;
  const Dims blocks{weights.values.shape[0], (depth + block - 1) / block};
  weights.op = {.bits = 8, .block = block, .columns = depth};
  weights.scales = scales->values.broadcast_to(blocks);
  weights.zero_points = zero_points->values.broadcast_to(blocks);
  return weights;
}

// Maps of a list of blocks ------------------------------------------------------------------------

// A number for each block, of a list of this shape, as a matrix of shape `blocks`.
std::optional<Tensor> numbers_by_block(const Argument& argument, Dims list, const Dims& blocks) {
  if (argument.number) {
    return Tensor::of_reals(DType::f32, {1, 1}, {&*argument.number, 1}).broadcast_to(blocks);
  }
  if (argument.value->rank() > 0 && argument.value->shape().back() != 1) return {};
  const std::optional<Tensor> numbers = evaluate_constant(argument.value);
  if (!numbers) return {};
  list.back() = 1;
  return numbers->broadcast_to(list).reshaped(blocks).dense();
}

// Codes that are cast to their levels, or that look them up.
std::optional<ConstantWeights> codes_of_levels(const Value* levels, const Dims& matrix) {
  const Node* lookup = levels->made_by<Gather>() != nullptr ? levels->producer() : nullptr;
  const Tensor* table = lookup != nullptr ? constant_of(lookup->operand(0)) : nullptr;
  if (lookup != nullptr && (table == nullptr || table->rank() != 1)) return {};
  const Value* integers = cast_source(lookup != nullptr ? lookup->operand(1) : levels);
  const std::optional<Tensor> codes =
      holds_codes(integers) ? evaluate_constant(integers) : std::nullopt;
  if (!codes) return {};

  ConstantWeights weights{
      .values = codes->reshaped(matrix).dense(),
      .op = {.bits = 8, .columns = matrix[1]},
      .codebook = table != nullptr ? floats_of(*table) : codebook_of(codes->dtype)};
  weights.values.dtype = DType::u8;
  const std::span bytes(weights.values.as<const uint8_t>(), weights.values.size());
  const uint8_t highest = std::ranges::max(bytes);
  if (table != nullptr && (codes->dtype != DType::u8 || highest >= table->size())) return {};
  if (highest < 16 && matrix[1] % 2 == 0) {
    const Tensor pairs = Tensor::empty(DType::u8, {matrix[0], matrix[1] / 2});
    for (size_t i = 0; i < bytes.size(); i += 2)
      pairs.as<uint8_t>()[i / 2] = bytes[i] | bytes[i + 1] << 4;
    release_pages(weights.values);
    weights.values = pairs;
    weights.op.bits = 4;
  }
  weights.codebook.resize(1 << weights.op.bits);
  return weights;
}

// Moves the offsets into the zero points. For that a scale of zero must become one that is merely
// too small to show. False if an offset is not finite.
bool absorb_offsets(ConstantWeights& weights, const Tensor& offsets, float sign) {
  std::vector<float> scales = floats_of(weights.scales);
  std::vector<float> zero_points = floats_of(weights.zero_points);
  for (size_t block = 0; const float offset : floats_of(offsets)) {
    const float least_scale = std::abs(offset) * 0x1p-40F;
    if (std::abs(scales[block]) < least_scale) scales[block] = least_scale;
    if (offset != 0) zero_points[block] -= sign * offset / scales[block];
    if (!std::isfinite(zero_points[block++])) return false;
  }
  weights.scales = Tensor::of(offsets.shape, scales);
  weights.zero_points = Tensor::of(offsets.shape, zero_points);
  return true;
}

// (levels - zero_point) * scale + offset, in which any but the product may be missing.
std::optional<ConstantWeights> weights_of_blocks(const Value* value, const Dims& matrix) {
  const std::optional<Dims> list = constants(value->shape());
  if (!list || list->empty() || matrix[1] % list->back() != 0) return {};
  const bool subtracts = match(value, ScalarOp::sub).has_value();
  const Argument offset = strip_argument(value, subtracts ? ScalarOp::sub : ScalarOp::add, 0);
  const Argument scale = strip_argument(value, ScalarOp::mul, 1);
  const Argument zero_point = strip_argument(value, ScalarOp::sub, 0);
  if (scale.value == nullptr) return {};

  const Dims blocks{matrix[0], matrix[1] / list->back()};
  const std::optional<Tensor> scales = numbers_by_block(scale, *list, blocks);
  const std::optional<Tensor> zero_points = numbers_by_block(zero_point, *list, blocks);
  const std::optional<Tensor> offsets = numbers_by_block(offset, *list, blocks);
  if (!scales || !zero_points || !offsets) return {};
  std::optional<ConstantWeights> weights = codes_of_levels(value, matrix);
  if (!weights) return {};
  weights->op.block = list->back();
  weights->scales = *scales;
  weights->zero_points = *zero_points;
  if (offset.number != 0 && !absorb_offsets(*weights, *offsets, subtracts ? -1 : 1)) return {};
  return weights;
}

// Whether the map only widens a 16-bit float, or rounds to one when the model did not ask for that.
bool only_changes_float_type(const Value* value) {
  const Value* source = cast_source(value);
  if (source == nullptr) return false;
  const auto is_half = [](DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; };
  if (value->dtype() == DType::f32) return is_half(source->dtype());
  return is_half(value->dtype()) && source->dtype() == DType::f32 &&
         std::ranges::none_of(value->producer()->origins, [](const auto& origin) {
           return origin->op_type.starts_with("Cast");
         });
}

}  // namespace

std::optional<ConstantWeights> read_quantised(const Value* matrix, int depth_axis) {
  if (!is_float(matrix->dtype()) || matrix->rank() != 2) return {};
  for (;; matrix = matrix->producer()->operand(0)) {
    if (const auto* transpose = matrix->made_by<Transpose>()) {
      depth_axis = static_cast<int>(transpose->permutation[depth_axis]);
    } else if (!only_changes_float_type(matrix)) {
      break;
    }
  }
  const std::optional<Dims> shape = constants(matrix->shape());
  if (matrix->dtype() != DType::f32 || !shape || element_count(*shape) == 0) return {};
  const bool is_list = matrix->made_by<Reshape>() != nullptr;
  if (!is_list && matrix->made_by<Dequantise>() == nullptr) {
    return weights_of_maps(matrix, depth_axis);
  }
  if (depth_axis != 1) return {};
  return is_list ? weights_of_blocks(matrix->producer()->operand(0), *shape)
                 : weights_of_composite(*matrix->producer());
}

}  // namespace ringlet::passes
