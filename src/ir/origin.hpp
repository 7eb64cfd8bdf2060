// Where in the ONNX model a piece of IR came from.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "support/error.hpp"

namespace ringlet::ir {

// One ONNX node, and its place among the nested bodies.
struct Origin {
  std::string op_type;
  std::string name;                      // The node's name, or else that of its first output.
  std::shared_ptr<const Origin> parent;  // The node whose body this is in; null in the main graph.
  std::string body;                      // The attribute of `parent` that holds that body.
};

using Origins = std::vector<std::shared_ptr<const Origin>>;

// Appends those of `more` that are not there yet.
void merge_origins(Origins& origins, const Origins& more);

// Says which iteration a loop is in, if that loop is running.
using IterationOf = std::function<std::optional<int64_t>(const Origin& loop)>;

// Of the first origin, which is the one that an error names. Empty if there is none.
Traceback traceback_of(const Origins& origins, const IterationOf& iteration_of = {});

}  // namespace ringlet::ir
