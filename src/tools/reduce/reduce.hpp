// Writes the smallest model and inputs that still show a mismatch.
#pragma once

#include "api/model.hpp"
#include "tools/console.hpp"
#include "tools/json.hpp"
#include "tools/settings.hpp"

namespace ringlet::tools {

// The folder must be new or empty. Throws if there is no mismatch.
Json reduce(const Model& model, const std::string& folder, const Settings& settings,
            Console& console);

}  // namespace ringlet::tools
