// Where a model's steps would run. For CUDA and HIP this needs no device.
#pragma once

#include "api/model.hpp"
#include "runtime/step_places.hpp"

namespace ringlet {

struct Placement {
  std::vector<std::string> warnings;  // As Model::warnings().
  std::vector<runtime::StepPlace> steps;
};

// Nothing unless the target is a GPU. Defined with the model, whose importer it shares.
std::optional<Placement> find_placement(onnx::Model source, const Options& options);

}  // namespace ringlet
