// Loads a model whose `calibration` may name a table, or sample inputs from which to make one.
#pragma once

#include "api/model.hpp"
#include "tools/console.hpp"

namespace ringlet::tools {

bool has_samples(const Options& options);
// If the options name samples, runs the model on those, and gives options with the ranges instead.
Options calibrated(const std::string& model_path, Options options);
// Passes the model's warnings on.
Model load(const std::string& path, const Options& options, Console& console);

}  // namespace ringlet::tools
