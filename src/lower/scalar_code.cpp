#include "lower/scalar_code.hpp"

#include <algorithm>

#include "support/error.hpp"

#include "runtime/execute.hpp"

namespace ringlet::lower {
namespace {

using Kind = ScalarInstruction::Kind;

// Large enough to survive the five halvings of a convolutional network.
constexpr int64_t typical_extent = 64;

Kind instruction_for(ir::Term::Kind kind) {
  switch (kind) {
    case ir::Term::Kind::floor_div: return Kind::floor_div;
    case ir::Term::Kind::min: return Kind::min;
    case ir::Term::Kind::max: return Kind::max;
    case ir::Term::Kind::broadcast: return Kind::broadcast;
    case ir::Term::Kind::less: return Kind::less;
    case ir::Term::Kind::equal: return Kind::equal;
    case ir::Term::Kind::select: return Kind::select;
    default: fail(ErrorKind::internal, "a symbol is used where it is not bound");
  }
}

}  // namespace

ScalarCode::ScalarCode() { locate(0); }

void ScalarCode::open_block(std::vector<ScalarInstruction>& block) { blocks_.push_back(&block); }

Register ScalarCode::add_register() {
  values_.push_back(0);
  is_constant_.push_back(false);
  return static_cast<Register>(values_.size() - 1);
}

void ScalarCode::bind(const ir::Extent& symbol, Register home) {
  known_[symbol] = {home, blocks_.size() - 1};
}

Registers ScalarCode::of(std::span<const ir::Extent> extents) {
  Registers homes;
  homes.reserve(extents.size());
  for (const ir::Extent& extent : extents) homes.push_back(of(extent));
  return homes;
}

Dims ScalarCode::typical_values() const {
  Dims values = values_;
  for (size_t home = 0; home < values.size(); ++home) {
    if (!is_constant_[home]) values[home] = typical_extent;
  }
  for (const auto* block : blocks_) run_scalar_code(*block, values.data());
  return values;
}

ScalarCode::Known ScalarCode::locate(const ir::Extent& extent) {
  if (const auto found = known_.find(extent); found != known_.end()) return found->second;
  const Known known = compute(extent);
  return known_[extent] = known;
}

ScalarCode::Known ScalarCode::compute(const ir::Extent& extent) {
  if (extent.is_constant()) {
    const Register home = add_register();
    values_[home] = extent.offset();
    is_constant_[home] = true;
    return {home, 0};
  }
  if (const ir::Term* term = extent.term()) return compute(*term);

  Known total = locate(extent.offset());
  for (const ir::Monomial& monomial : extent.monomials()) {
    // Factors are in order of age, so the older ones are multiplied further out.
    ir::Extent older = monomial.coefficient;
    for (size_t i = 0; i + 1 < monomial.factors.size(); ++i) {
      older = older * ir::extent_of(monomial.factors[i]);
    }
    const Known multiplier = locate(older);
    const Known newest = locate(ir::extent_of(monomial.factors.back()));
    total = emit(Kind::multiply_add, multiplier, newest, total);
  }
  return total;
}

ScalarCode::Known ScalarCode::compute(const ir::Term& term) {
  const Kind kind = instruction_for(term.kind);
  std::vector<Known> arguments;
  for (const ir::Extent& argument : term.arguments) arguments.push_back(locate(argument));
  if (kind == Kind::select) return emit(kind, arguments[0], arguments[1], arguments[2]);
  Known result = arguments[0];
  for (size_t i = 1; i < arguments.size(); ++i) result = emit(kind, result, arguments[i]);
  return result;
}

ScalarCode::Known ScalarCode::emit(Kind kind, Known a, Known b, Known c) {
  const Known result{add_register(), std::max({a.block, b.block, c.block})};
  blocks_[result.block]->push_back({kind, result.home, a.home, b.home, c.home});
  return result;
}

}  // namespace ringlet::lower
