// Formulas as text:
//
//   {t0 = $0 * 0.5 + cast<f32>($1); t0 * sigmoid(t0)}
//
// $i is operand i. A bare number takes the type of the argument beside it, and any other is written
// as f32(0.5).
#pragma once

#include <span>
#include <string>

#include "ir/formula.hpp"
#include "ir/text/scanner.hpp"

namespace ringlet::ir {

std::string spell_formula(const Formula& formula);
Formula read_formula(Scanner& scanner, std::span<const DType> operands);

}  // namespace ringlet::ir
