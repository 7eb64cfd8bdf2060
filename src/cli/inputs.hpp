// Turns the input flags into a value for each of a model's inputs.
#pragma once

#include <vector>

#include "api/model.hpp"
#include "cli/arguments.hpp"

namespace ringlet::cli {

// Says on standard error what it had to fill in.
std::vector<Datum> gather_inputs(const Model& model, const InputFlags& flags);

}  // namespace ringlet::cli
