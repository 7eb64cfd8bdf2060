// Turns the input flags into a value for each of a model's inputs.
#pragma once

#include <vector>

#include "api/model.hpp"
#include "cli/arguments.hpp"
#include "cli/fill.hpp"
#include "cli/zoo.hpp"

namespace ringlet::cli {

// What --data names: a .npz file, or a folder of input_I.pb files.
Given read_data(const Model& model, const std::string& path);
// What the flags ask for each input, and for the named axes.
std::vector<Request> read_requests(const Model& model, const InputFlags& flags);
Symbols read_symbols(const InputFlags& flags);

// Says on standard error what it had to fill in.
std::vector<Datum> gather_inputs(const Model& model, const InputFlags& flags);

}  // namespace ringlet::cli
