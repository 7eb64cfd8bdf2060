// Softmax and its relatives.
#include "onnx/ops/network/network.hpp"

namespace ringlet::onnx {
namespace {

// Before opset 13, these operators act on `axis` and all later axes together.
Expr over_axis(const Op& op, Expr (*function)(const Expr& x, int64_t axis)) {
  const Expr x = real_input(op, 0);
  const bool flattens = op.opset() < 13;
  const int64_t axis = x.axis(op.integer("axis", flattens ? 1 : -1));
  const Expr y = function(widen(flattens ? flattened_from(x, axis) : x), axis);
  return reshape(cast(y, x.dtype()), x.shape());
}

Expr softmax(Op& op) {
  return over_axis(op, [](const Expr& x, int64_t axis) { return make(ir::Softmax{axis}, {x}); });
}

Expr log_softmax(Op& op) {
  return over_axis(op,
                   [](const Expr& x, int64_t axis) { return make(ir::Softmax{axis, true}, {x}); });
}

Expr hardmax(Op& op) {
  return over_axis(op, [](const Expr& x, int64_t axis) {
    // An empty axis has no best element, so a new first axis is empty in its place.
    Shape shape = joined({min(x.extent(axis), 1)}, x.shape());
    shape[axis + 1] = max(x.extent(axis), 1);
    const Expr best = make(ir::ArgReduce{Combine::max, axis + 1}, {reshape(x, shape)});
    const Expr position = narrow_iota(x.builder(), shape[axis + 1], axis + 1, x.rank() + 1);
    return equal(position, cast(best, position.dtype()));
  });
}

}  // namespace

std::span<const Operator> softmax_operators() {
  static constexpr Operator table[] = {
      {"Hardmax", 1, hardmax},
      {"LogSoftmax", 1, log_softmax},
      {"Softmax", 1, softmax},
  };
  return table;
}

}  // namespace ringlet::onnx
