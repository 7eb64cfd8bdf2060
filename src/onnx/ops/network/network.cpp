#include "onnx/ops/network/network.hpp"

#include "onnx/ops/families.hpp"

namespace ringlet::onnx {

std::vector<Operator> network_operators() {
  std::vector<Operator> all;
  for (const std::span<const Operator> table :
       {alias_operators(), expert_operators(), linear_attention_operators(), attention_operators(),
        convolution_operators(), detection_operators(), fused_attention_operators(),
        fused_layer_operators(), group_query_operators(), loss_operators(),
        normalisation_operators(), pooling_operators(), product_operators(),
        projecting_attention_operators(), recurrent_operators(), resize_operators(),
        softmax_operators(), warping_operators()}) {
    all.insert(all.end(), table.begin(), table.end());
  }
  return all;
}

Exprs call_operator(const Op& caller, const std::string& name, Exprs inputs,
                    std::vector<Attribute> attributes, std::string_view domain) {
  const Node node{.op_type = name, .attributes = std::move(attributes), .opset = newest_opset};
  Op op(caller.importer(), node, std::move(inputs));
  Exprs results = find_operator(domain, name)->definition(op);
  op.refuse_unread_attributes();
  return results;
}

Attribute integer_attribute(std::string name, int64_t value) {
  return {.name = std::move(name), .kind = Attribute::Kind::integer, .integers = {value}};
}

Expr ranked_input(const Op& op, size_t index, int64_t rank, std::string_view what) {
  require_rank(op.input(index), rank, what);
  return op.input(index);
}

Expr with_channels(const Expr& x) {
  require_min_rank(x, 2, "a tensor with a batch and channels");
  return x;
}

int64_t count_attribute(const Op& op, std::string_view name, std::optional<int64_t> fallback) {
  const int64_t count = op.integer(name, fallback);
  if (count < 1 || count > ir::longest_axis) {
    fail(ErrorKind::invalid_model, "{} is {}, which is out of range", name, count);
  }
  return count;
}

Extent equal_part(ir::Builder& builder, const Extent& whole, const Extent& parts,
                  std::string_view what) {
  if (whole == parts && parts != 0) return 1;
  Extent part = floor_div(whole, parts);
  builder.require(equal(part * parts, whole), what, " is ", whole, ", which ", parts,
                  " does not divide");
  return part;
}

void require_all(const Expr& condition, std::string_view message) {
  const Expr all = reduce(condition, Combine::min, all_axes(condition.rank()));
  all.builder().require(all.builder().to_host(all.value())[0], message);
}

Shape spatial_shape(const Expr& x) { return extents_between(with_channels(x), 2, x.rank()); }

Dims spatial_axes(const Expr& x) { return axes_between(2, x.rank()); }

Dims axes_between(int64_t first, int64_t end) {
  Dims axes;
  for (int64_t axis = first; axis < end; ++axis) axes.push_back(axis);
  return axes;
}

Shape joined(Shape front, const Shape& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

Expr along(const Expr& vector, int64_t axis, int64_t rank) {
  Shape shape(rank - axis, 1);
  shape[0] = vector.size();
  return reshape(vector, shape);
}

Expr per_channel(const Expr& vector, const Expr& x, std::string_view what) {
  return along(require_shape(vector, {x.extent(1)}, what), 1, x.rank());
}

Expr flattened_from(const Expr& x, int64_t axis) {
  return reshape(
      x, joined(extents_between(x, 0, axis), {product(extents_between(x, axis, x.rank()))}));
}

}  // namespace ringlet::onnx
