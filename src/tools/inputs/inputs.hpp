// Turns the input settings into a value for each of a model's inputs.
#pragma once

#include <vector>

#include "api/model.hpp"
#include "tools/files/zoo.hpp"
#include "tools/inputs/fill.hpp"
#include "tools/settings.hpp"

namespace ringlet::tools {

// What --data names: a .npz file, or a folder of input_I.pb files.
Given read_data(const Model& model, const std::string& path);
// What the settings ask for each input, and for the named axes.
std::vector<Request> read_requests(const Model& model, const InputSettings& given);
Symbols read_symbols(const InputSettings& given);

// Notes what it had to fill in.
std::vector<Datum> gather_inputs(const Model& model, const InputSettings& given, Console& console);

// The paths that the options and the settings may name, which no tool may write over.
std::vector<std::string> files_named(const Options& options, const InputSettings& given);

}  // namespace ringlet::tools
