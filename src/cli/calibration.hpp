// What --calibration names: a table, or sample inputs from which to make one.
#pragma once

#include "api/model.hpp"

namespace ringlet::cli {

// If the options name samples, runs the model on those, and gives options with the ranges instead.
Options calibrated(const std::string& model_path, Options options);

}  // namespace ringlet::cli
