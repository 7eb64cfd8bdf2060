// Lets every matmul by quantised weights round its activations to 8 bits.
//
//   %y = matmul %x, %w     =>     %y = matmul %x, %w  may_round_left
#include "passes/quantise/precision.hpp"

namespace ringlet::passes {

void allow_rounding(ir::Function& function) {
  walk(function, [](ir::Node& node) {
    if (auto* product = node.as<ir::MatMul>()) product->may_round_left = true;
  });
}

}  // namespace ringlet::passes
