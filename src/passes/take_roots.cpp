// Computes a power of one half as a square root. The two differ only at -0 and -infinity.
//
//   %y = map pow(%x, 0.5)       =>      %y = map sqrt(%x == -inf ? inf : %x + 0)
#include <cmath>
#include <limits>

#include "ir/builder/expr.hpp"
#include "passes/operation.hpp"
#include "passes/passes.hpp"
#include "passes/rewriting.hpp"

namespace ringlet::passes {

using namespace ir;

void take_roots(Function& function) {
  walk(function, [](Node& node) {
    const auto power = node.is<Map>() ? match(node.result(), ScalarOp::pow) : std::nullopt;
    if (!power) return;
    const auto& [base, exponent] = *power;
    if (base.value == nullptr || std::abs(exponent.number.value_or(0)) != 0.5) return;

    constexpr double infinity = std::numeric_limits<double>::infinity();
    Builder builder = builder_before(node);
    const Expr x(builder, base.value);
    const Expr unsigned_zero = x + 0.0;
    const Expr root = sqrt(select(equal(x, -infinity), infinity, unsigned_zero));
    const Expr y = exponent.number > 0 ? root : 1 / root;
    replace_node(node, builder.add(Broadcast{node.result()->shape()}, {y.value()}));
  });
}

}  // namespace ringlet::passes
