// Steps through the bodies of an If, a Loop, a Scan or a SequenceMap from outside any engine.
#pragma once

#include "tools/parts/part.hpp"

namespace ringlet::tools {

// One run of one body.
struct Visit {
  const onnx::Node* node;
  std::string_view attribute;
  std::optional<int64_t> iteration;  // A branch has none.

  const onnx::Graph& body() const { return onnx::body_of(*node, attribute); }
};

using Path = std::vector<Visit>;  // Outermost first.
// Innermost first, as in: in iteration 17 of Loop "decode"
std::vector<std::string> describe_path(const Path& path);
// The error, with the bodies that its part was in.
Error placed_in(const Path& path, const Error& error);

bool can_visit(const onnx::Node& node);
// How many of a body's first outputs the next visit depends on.
size_t carried_outputs(const onnx::Node& node);

// The node's inputs are among `values`. For each time that a body runs, this puts its inputs there
// and calls `visit`, which must add the carried outputs, or return false to stop.
void for_each_visit(const onnx::Node& node, NamedData& values,
                    const std::function<bool(const Visit&)>& visit);

}  // namespace ringlet::tools
