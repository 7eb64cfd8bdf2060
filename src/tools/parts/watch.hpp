// Shows a model's inner values as they are computed, and the bodies that it enters.
#pragma once

#include "tools/parts/visits.hpp"

namespace ringlet::tools {

struct Sighting {
  const std::string& name;
  const Datum& value;
  const onnx::Node* producer;  // Null for an input or an initializer.
  const Path& path;
};

struct Watcher {
  std::function<bool(const std::string& name)> wants = [](const auto& /*name*/) { return false; };
  // Called in running order. False ends the watch.
  std::function<bool(const Sighting&)> sees;
  // If set, it is told of each body that is about to run. False skips the rest of that node.
  std::function<bool(const Path&)> enters;
  // How many watched values one part may compute, and so how many are in memory at once.
  size_t stride = 32;
};

// Computes only what the watcher depends on.
void watch(Subject& subject, const Engine& engine, const Watcher& watcher,
           const RunControl& control = {});

// The values whose names in the file match any of the patterns, in which `*` is any text. Throws
// for a pattern that matches none.
onnx::Names find_values(const onnx::Graph& graph, std::span<const std::string> patterns);

}  // namespace ringlet::tools
