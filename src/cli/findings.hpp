// What `verify` finds inside a model: the first difference, the first NaN, and unreached branches.
#pragma once

#include "cli/arguments.hpp"
#include "cli/json.hpp"
#include "cli/locate.hpp"

namespace ringlet::cli {

struct Finding {
  std::vector<std::string> lines;
  Json json;  // Null if nothing was found.
};

void require_distinct_engines(const Arguments& arguments);  // Throws UsageError.
Engines engines_of(const Model& model, const Arguments& arguments);
Tolerance with_flags(Tolerance tolerance, const Arguments& arguments);

Finding describe_culprit(const Culprit& culprit, const Arguments& arguments);
std::optional<Finding> find_first_nan(const Model& model, std::span<const Datum> inputs);
// The branches, in a model that has any, that none of the runs enters.
Finding find_unreached_branches(const Model& model, const std::vector<std::vector<Datum>>& runs);

}  // namespace ringlet::cli
