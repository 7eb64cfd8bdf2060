// Writes the same model within the ONNX rules, for other engines.
#pragma once

#include "tools/console.hpp"
#include "tools/json.hpp"
#include "tools/settings.hpp"

namespace ringlet::tools {

// Each input that is given a value becomes a weight. The output may replace the model's own ONNX
// file, but no other file that is read.
Json repair(const std::string& model_path, const std::string& output, const Settings& settings,
            Console& console);

}  // namespace ringlet::tools
