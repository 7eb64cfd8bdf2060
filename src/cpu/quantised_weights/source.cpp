#include "cpu/quantised_weights/source.hpp"

#include <array>

#include "cpu/products/arithmetic.hpp"
#include "passes/operation.hpp"
#include "reference/reference.hpp"
#include "reference/wide.hpp"
#include "support/element.hpp"

namespace ringlet::cpu {
namespace {

constexpr std::array<int64_t, 2> swapped_axes{1, 0};
// An importer unpacks and converts scales and zeros in fewer steps than this.
constexpr int most_preparation_steps = 8;

// Computes what folding has left alone, because the result is larger than its source.
std::optional<Tensor> evaluate_constant(const ir::Value* value,
                                        int steps = most_preparation_steps) {
  if (const Tensor* known = constant_of(value)) return *known;
  const ir::Node* node = value->producer();
  if (steps == 0 || node == nullptr) return {};
  bool is_computable = node->is<ir::Map>() || node->traits().has(ir::Traits::view);
  for_each_extent(*node, [&](const ir::Extent& extent) { is_computable &= extent.is_constant(); });
  if (!is_computable) return {};
  std::vector<Tensor> operands;
  for (const ir::Value* operand : node->operands()) {
    std::optional<Tensor> tensor = evaluate_constant(operand, steps - 1);
    if (!tensor) return {};
    operands.push_back(*std::move(tensor));
  }
  return reference::compute(node->op, operands)[0];
}

std::optional<QuantisedSource> source_of_composite(const ir::Node& node) {
  std::vector<Tensor> operands;
  for (const ir::Value* operand : node.operands()) {
    std::optional<Tensor> tensor = evaluate_constant(operand);
    if (!tensor) return {};
    operands.push_back(*std::move(tensor));
  }
  return QuantisedSource{*node.as<ir::Dequantise>(), operands[0], operands[1], operands[2],
                         floats_of(operands[3])};
}

// A scale or a zero as a [rows, blocks] matrix, and the length of a block. A block of 0 means that
// it is the same along each row.
struct BlockValues {
  Tensor values;
  int64_t block = 0;
};

// `depth_axis` is the axis of the weights along which the product sums.
std::optional<BlockValues> block_values_of(const passes::Argument& argument, int depth_axis) {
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
  const ir::Value* spread = argument.value;
  if (const auto* slice = spread->made_by<ir::Slice>()) {
    if (slice->starts != ir::Extents{0, 0} || slice->steps != ir::Extents{1, 1}) return {};
    if (slice->shape[1 - depth_axis] != spread->producer()->operand(0)->shape()[1 - depth_axis])
      return {};
    spread = spread->producer()->operand(0);
  }
  if (spread->made_by<ir::Reshape>() == nullptr || spread->rank() != 2) return {};
  const ir::Value* repeated = spread->producer()->operand(0);
  std::optional<Tensor> values = repeated->rank() == 3 ? evaluate_constant(repeated) : std::nullopt;
  if (!values || values->strides[depth_axis + 1] != 0) return {};
  const int64_t block = values->shape[depth_axis + 1];
  values->shape.erase(values->shape.begin() + depth_axis + 1);
  values->strides.erase(values->strides.begin() + depth_axis + 1);
  if (spread->shape()[1 - depth_axis] != values->shape[1 - depth_axis]) return {};
  return BlockValues{by_row(*values), block};
}

// If the value is `rest op parameter`, moves on to the rest and gives the parameter.
passes::Argument strip_parameter(const ir::Value*& value, ir::ScalarOp op, double identity) {
  const std::optional<passes::Arguments> arguments = passes::match(value, op);
  if (!arguments) return {.number = identity};
  const auto& [rest, parameter] = *arguments;
  if (rest.value == nullptr || rest.value->shape() != value->shape()) return {.number = identity};
  value = rest.value;
  return parameter;
}

// (cast(codes) - zero) * scale, in which either of the last two steps may be missing.
std::optional<QuantisedSource> source_of_maps(const ir::Value* value, int depth_axis) {
  const passes::Argument scale = strip_parameter(value, ir::ScalarOp::mul, 1);
  const passes::Argument zero = strip_parameter(value, ir::ScalarOp::sub, 0);
  const std::optional<passes::Arguments> cast = passes::match(value, ir::ScalarOp::cast);
  const ir::Value* integers = cast ? (*cast)[0].value : nullptr;
  if (integers == nullptr || integers->shape() != value->shape()) return {};
  const Tensor* codes = constant_of(integers);
  if (codes == nullptr || !is_integer(codes->dtype) || bit_width(codes->dtype) > 8) return {};
  const std::optional<BlockValues> scales = block_values_of(scale, depth_axis);
  const std::optional<BlockValues> zeros = block_values_of(zero, depth_axis);
  if (!scales || !zeros || (zeros->block != 0 && zeros->block != scales->block)) return {};

  QuantisedSource source{.codes = depth_axis == 1 ? *codes : codes->transposed(swapped_axes)};
  const int64_t depth = source.codes.shape[1];
  source.op = {.bits = 8, .block = scales->block != 0 ? scales->block : depth, .columns = depth};
  const Dims blocks{source.codes.shape[0], divide_up(depth, source.op.block)};
  source.scales = scales->values.broadcast_to(blocks);
  source.zeros = zeros->values.broadcast_to(blocks);
  for (int code = 0; code < 1 << bit_width(codes->dtype); ++code) {
    const auto byte = static_cast<uint8_t>(code);
    source.levels.push_back(static_cast<float>(load_real(codes->dtype, &byte)));
  }
  return source;
}

}  // namespace

std::vector<float> floats_of(const Tensor& tensor) {
  const Tensor dense = reference::converted(tensor, DType::f32);
  return {dense.as<float>(), dense.as<float>() + dense.size()};
}

bool QuantisedSource::operator==(const QuantisedSource& other) const {
  const auto parts = [](const QuantisedSource& x) {
    return std::tie(x.codes.data, x.codes.shape, x.codes.strides, x.op.bits, x.op.block,
                    x.op.columns, x.op.high_first, x.levels);
  };
  return parts(*this) == parts(other) && floats_of(scales) == floats_of(other.scales) &&
         floats_of(zeros) == floats_of(other.zeros);
}

std::optional<QuantisedSource> find_quantised_source(const ir::Value* matrix) {
  const std::optional<Dims> shape = constants(matrix->shape());
  if (matrix->dtype() != DType::f32 || !shape || shape->size() != 2) return {};
  if (element_count(*shape) == 0) return {};
  int depth_axis = 0;
  while (const auto* transpose = matrix->made_by<ir::Transpose>()) {
    depth_axis = static_cast<int>(transpose->permutation[depth_axis]);
    matrix = matrix->producer()->operand(0);
  }
  if (matrix->made_by<ir::Dequantise>() == nullptr) return source_of_maps(matrix, depth_axis);
  return depth_axis == 1 ? source_of_composite(*matrix->producer()) : std::nullopt;
}

}  // namespace ringlet::cpu
