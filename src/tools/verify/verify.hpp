// Checks models against their stored outputs, or against another engine.
#pragma once

#include "api/model.hpp"
#include "tools/console.hpp"
#include "tools/json.hpp"
#include "tools/settings.hpp"

namespace ringlet::tools {

struct Verification {
  Status status = Status::success;
  Json report;
};

// Each path is a model's file, a folder with data sets, or a folder of such folders. An error in
// one model becomes part of the report.
Verification verify(std::span<const std::string> paths, const Options& options,
                    const Settings& settings, Console& console);
// Throws if the model does not run. `name` is what the report calls it.
Verification verify(const Model& model, const std::string& name, const Settings& settings,
                    Console& console);

}  // namespace ringlet::tools
