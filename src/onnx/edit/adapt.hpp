// Makes a model into the one that its caller asked for: with other outputs, other shapes for its
// inputs, and the caller's own operators.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "onnx/callbacks.hpp"
#include "onnx/model.hpp"
#include "onnx/resolve/repairs.hpp"

namespace ringlet::onnx {

using InputShapes = std::map<std::string, std::vector<Dimension>>;

struct Adaptation {
  std::vector<std::string> outputs;  // Values of the main graph. If empty, the model's own.
  InputShapes shapes;
  std::vector<std::string> functions;  // Each a FunctionProto.
  Callbacks callbacks;

  // Whether adapt() does more than resolve() would.
  bool edits() const {
    return !outputs.empty() || !shapes.empty() || !functions.empty() || !callbacks.empty();
  }
  // Each replaces any operator of that name that was added before.
  void add_function(std::string message);
  void add_callback(std::shared_ptr<const Callback> callback);
};

Function read_function(const std::string& message);

// Resolves the model too. An input that the chosen outputs do not need stays, but not its default.
void adapt(Model& model, const Adaptation& adaptation, Repairs& repairs);

}  // namespace ringlet::onnx
