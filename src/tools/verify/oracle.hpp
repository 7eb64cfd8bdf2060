// The engine that a target is checked against.
#pragma once

#include "tools/parts/part.hpp"
#include "tools/settings.hpp"

namespace ringlet::tools {

// The reference target or ONNX Runtime, as `against` says. Throws if that is not installed.
Engine oracle_of(const Settings& settings, const onnx::Callbacks& callbacks);

// The model as another engine needs it: within the rules, and with true declared types.
std::string write_within_rules(onnx::Model model);

}  // namespace ringlet::tools
