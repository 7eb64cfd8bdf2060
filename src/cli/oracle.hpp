// The engine that a target is checked against.
#pragma once

#include "api/parts/part.hpp"
#include "cli/arguments.hpp"

namespace ringlet::cli {

// The reference target or ONNX Runtime, as --against says. Throws if that is not installed.
parts::Engine oracle_of(const Arguments& arguments);

// The model as another engine needs it: within the rules, and with true declared types.
std::string write_within_rules(onnx::Model model);

}  // namespace ringlet::cli
