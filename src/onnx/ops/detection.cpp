// The operators of object detectors, which work on boxes.
#include <limits>

#include "onnx/ops/network.hpp"

namespace ringlet::onnx {
namespace {

using namespace network;

Expr non_max_suppression(Op& op) {
  ir::Builder& builder = op.builder();
  const Expr scores = with_rank(op.input(1), 3, "the scores");
  const Expr boxes = with_shape(op.input(0), {scores.extent(0), scores.extent(2), 4}, "the boxes");
  const auto threshold = [&](size_t input, double fallback) {
    return op.has_input(input) ? reshape(op.input(input), {})
                               : scalar(builder, DType::f32, fallback);
  };
  const Extent limit =
      op.has_input(2) ? builder.to_host(reshape(op.input(2), {}).value())[0] : Extent(0);
  const ir::Nms nms{clamp(limit, 0, ir::longest_axis), op.flag("center_point_box")};
  const Exprs operands{boxes, scores, threshold(3, 0),
                       threshold(4, -std::numeric_limits<double>::infinity())};
  return {builder, builder.insert(nms, values_of(operands), {Extent::symbol()}).result()};
}

constexpr Operator table[] = {
    {"NonMaxSuppression", 10, non_max_suppression},
};

}  // namespace

std::span<const Operator> detection_operators() { return table; }

}  // namespace ringlet::onnx
