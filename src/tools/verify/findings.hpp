// What `verify` finds inside a model: the first difference or tie, the first NaN, and unreached
// branches.
#pragma once

#include "tools/json.hpp"
#include "tools/settings.hpp"
#include "tools/verify/rounding.hpp"

namespace ringlet::tools {

struct Finding {
  std::vector<std::string> lines;
  Json json;  // Null if nothing was found.
};

void require_distinct_engines(const Options& options,
                              const Settings& settings);  // Throws UsageError.
Engines engines_of(const Model& model, const Settings& settings, const Console& console);
Tolerance with_settings(Tolerance tolerance, const Settings& settings);

Finding describe_culprit(const Culprit& culprit, const std::string& against);
Finding describe_ties(const Diagnosis& diagnosis, const std::string& against);
std::optional<Finding> find_first_nan(const Model& model, std::span<const Datum> inputs,
                                      Console& console);
// The branches, in a model that has any, that none of the runs enters.
Finding find_unreached_branches(const Model& model, const std::vector<std::vector<Datum>>& runs,
                                Console& console);

}  // namespace ringlet::tools
