#include "reference/symbols.hpp"

#include "reference/wide.hpp"
#include "support/error.hpp"

namespace ringlet::reference {

void Symbols::bind(const ir::Extent& symbol, int64_t value) {
  const ir::Range range = symbol.range();
  if (value < range.low || value > range.high) {
    fail(ErrorKind::run_error, "a size or count of {} is outside the range {} to {}", value,
         range.low, range.high);
  }
  values_[symbol.term()] = value;
}

void Symbols::learn(const ir::Shape& shape, DimsView actual) {
  if (shape.size() != actual.size()) return;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (is_free(shape[axis])) bind(shape[axis], actual[axis]);
  }
}

void Symbols::forget(const ir::Extents& symbols) {
  for (const ir::Extent& symbol : symbols) epoch_ += values_.erase(symbol.term());
}

bool Symbols::is_free(const ir::Extent& extent) const {
  return extent.is_symbol() && !values_.contains(extent.term()) && extent != ir::Extent::varying();
}

int64_t Symbols::evaluate(const ir::Extent& extent) {
  int64_t total = extent.offset();
  for (const ir::Monomial& monomial : extent.monomials()) {
    int64_t product = monomial.coefficient;
    for (const auto& factor : monomial.factors) product = multiply(product, evaluate(*factor));
    total = add(total, product);
  }
  return total;
}

int64_t Symbols::evaluate(const ir::Term& term) {
  if (term.kind == ir::Term::Kind::symbol) {
    const auto found = values_.find(&term);
    if (found != values_.end()) return found->second;
    fail(ErrorKind::internal, "symbol {} has no value", quote(term.name));
  }
  Remembered& remembered = terms_[&term];
  if (remembered.epoch != epoch_) {
    Dims arguments;
    for (const ir::Extent& argument : term.arguments) arguments.push_back(evaluate(argument));
    remembered = {ir::evaluate_term(term.kind, arguments), epoch_};
  }
  return remembered.value;
}

bool Symbols::matches(const ir::Shape& shape, DimsView actual) {
  if (shape.size() != actual.size()) return false;
  const ir::Extent varying = ir::Extent::varying();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != varying && evaluate(shape[axis]) != actual[axis]) return false;
  }
  return true;
}

ir::Op Symbols::resolve(ir::Op op) {
  for_each_extent(op, [&](ir::Extent& extent) { extent = evaluate(extent); });
  return op;
}

}  // namespace ringlet::reference
