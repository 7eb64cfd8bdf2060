// Turns the input flags into a value for each of a model's inputs.
#pragma once

#include <vector>

#include "api/model.hpp"
#include "cli/arguments.hpp"
#include "cli/zoo.hpp"

namespace ringlet::cli {

// What --data names: a .npz file, or a folder of input_I.pb files.
Given read_data(const Model& model, const std::string& path);

// Says on standard error what it had to fill in.
std::vector<Datum> gather_inputs(const Model& model, const InputFlags& flags);

}  // namespace ringlet::cli
