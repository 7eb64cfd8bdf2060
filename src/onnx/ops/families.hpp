// The families of operators. Each file in this folder defines one, and ends with its table.
#pragma once

#include <span>

#include "onnx/import/op.hpp"

namespace ringlet::onnx {

// Each of these joins the tables of several files.
std::vector<Operator> array_operators();
std::vector<Operator> classical_operators();
std::vector<Operator> network_operators();

std::span<const Operator> control_operators();
std::span<const Operator> quantised_weight_operators();
std::span<const Operator> sequence_operators();
std::span<const Operator> early_operators();
std::span<const Operator> withdrawn_operators();

}  // namespace ringlet::onnx
