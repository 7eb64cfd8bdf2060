// The operators of com.microsoft that are standard ones under another name, or nearly so.
#include "onnx/ops/network/network.hpp"

namespace ringlet::onnx {
namespace {

// Calls a standard operator with all of this node's attributes, and any others.
Expr forward(const Op& op, const std::string& name, Exprs inputs,
             std::vector<Attribute> attributes = {}) {
  for (const Attribute& attribute : op.node().attributes) {
    op.ignore(attribute.name);
    attributes.push_back(attribute);
  }
  return call_operator(op, name, std::move(inputs), std::move(attributes))[0];
}

Expr namesake(Op& op) {
  Exprs inputs(op.input_count());
  for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = op.optional_input(i);
  return forward(op, op.node().op_type, inputs);
}

Expr expand_dims(Op& op) {
  const Dims axis = op.constant_integers(1);
  if (axis.size() != 1) ir::fail_shape("there are {} axes, but must be one", axis.size());
  return unsqueeze(op.input(0), axis);
}

Expr pad_by_matrix(Op& op) {
  return forward(op, "Pad",
                 {op.input(0), vector_of(op.builder(), op.extents(1)), op.optional_input(2)});
}

Expr range_with_default_step(Op& op) {
  const Expr step = op.has_input(2) ? op.input(2) : scalar(op.builder(), op.input(0).dtype(), 1);
  return forward(op, "Range", {op.input(0), op.input(1), step});
}

Exprs unique_by_arrival(Op& op) {
  const Exprs results = call_operator(op, "Unique", {ranked_input(op, 0, 1, "the input")},
                                      {integer_attribute("sorted", 0)});
  return {results[0], results[2], results[3]};
}

Expr channels_last_max_pool(Op& op) {
  return channels_last(forward(op, "MaxPool", {channels_first(with_channels(op.input(0)))}));
}

Expr conv_transpose_with_dynamic_pads(Op& op) {
  std::vector<Attribute> attributes;
  if (op.has_input(2)) {
    const Dims pads = op.constant_integers(2);
    attributes.push_back({.name = "pads",
                          .kind = Attribute::Kind::integer,
                          .is_list = true,
                          .integers = {pads.begin(), pads.end()}});
  }
  return forward(op, "ConvTranspose", {op.input(0), op.input(1), op.optional_input(3)}, attributes);
}

Expr mat_mul_of_shorts(Op& op) {
  const bool is_unsigned = op.input(0).dtype() == DType::u16 && op.input(1).dtype() == DType::u16;
  const Expr sums = matmul(cast(op.input(0), DType::i32), cast(op.input(1), DType::i32));
  return is_unsigned ? bitcast(sums, DType::u32) : sums;
}

// As in ONNX Runtime, |a|^2 + |b|^2 - 2 a.b, which is one matmul.
Expr pairwise_distances(Op& op) {
  const Expr a = ranked_input(op, 0, 2, "A");
  const Expr b = transpose(ranked_input(op, 1, 2, "B"), {1, 0});
  const Expr squares = abs(matmul(a, b) * -2 + sum(a * a, {1}) + sum(b * b, {0}));
  return op.choice("metric", {"sqeuclidean", "euclidean"}) == 0 ? squares : sqrt(squares);
}

Expr unfold_tensor(Op& op) {
  const Expr x = op.input(0);
  const int64_t axis = x.axis(op.integer("dim", -1));
  const int64_t size = count_attribute(op, "size");
  const int64_t step = count_attribute(op, "step", 1);
  op.builder().require(less_equal(size, x.extent(axis)), "a slice of ", size, " does not fit ",
                       x.shape());
  const Extent count = floor_div(x.extent(axis) - size, step) + 1;
  const Expr positions = iota(op.builder(), count, 0, 2) * step + iota(op.builder(), size);
  return move_axis(gather(x, axis, {positions}), axis + 1, -1);
}

}  // namespace

std::span<const Operator> alias_operators() {
  static constexpr Operator table[] = {
      {"CDist", 1, pairwise_distances, "com.microsoft"},
      {"ConvTransposeWithDynamicPads", 1, conv_transpose_with_dynamic_pads, "com.microsoft"},
      {"ExpandDims", 1, expand_dims, "com.microsoft"},
      {"GatherND", 1, namesake, "com.microsoft"},
      {"GridSample", 1, namesake, "com.microsoft"},
      {"MatMulInteger16", 1, mat_mul_of_shorts, "com.microsoft"},
      {"NhwcMaxPool", 1, channels_last_max_pool, "com.microsoft"},
      {"Pad", 1, pad_by_matrix, "com.microsoft"},
      {"Range", 1, range_with_default_step, "com.microsoft"},
      {"Trilu", 1, namesake, "com.microsoft"},
      {"UnfoldTensor", 1, unfold_tensor, "com.microsoft"},
      {"Unique", 1, unique_by_arrival, "com.microsoft"},
  };
  return table;
}

}  // namespace ringlet::onnx
