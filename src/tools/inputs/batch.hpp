// Finds the axes along which separate runs of a model may be merged into one.
#pragma once

#include "api/model.hpp"
#include "tools/json.hpp"

namespace ringlet::tools {

// As ringlet_find_batch() reports it.
Json find_batch(const Model& model);

}  // namespace ringlet::tools
