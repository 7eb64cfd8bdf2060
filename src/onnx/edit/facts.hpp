// What importing a model proves about each of its values, whatever the file declares.
#pragma once

#include <optional>
#include <string>
#include <unordered_map>

#include "onnx/callbacks.hpp"
#include "onnx/model.hpp"

namespace ringlet::onnx {

// It holds on every path and in every iteration.
struct Fact {
  // An extent has a name if it equals the inputs' extents of that name.
  DeclaredType type;
  bool has_no_tensor = false;  // It is always an empty sequence, or an absent optional.
  std::optional<Tensor> constant;
};

// By resolved name. There is none for a value that is never computed, or whose part is deferred.
using Facts = std::unordered_map<std::string, Fact>;

// Throws what loading the model would.
Facts learn_facts(Model model, bool strict = false, const Callbacks& callbacks = {});

}  // namespace ringlet::onnx
