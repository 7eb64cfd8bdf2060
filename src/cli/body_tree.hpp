// The tree of a graph's nested bodies, and the outer values that each captures.
#pragma once

#include <string>
#include <vector>

#include "onnx/model.hpp"
#include "tools/json.hpp"

namespace ringlet::cli {

std::vector<std::string> draw_bodies(const onnx::Graph& graph);  // Long lists are cut short.
tools::Json bodies_as_json(const onnx::Graph& graph);

}  // namespace ringlet::cli
