// Where compiled kernels and the results of tuning are kept.
#pragma once

#include <string>

namespace ringlet::gpu {

// A folder of this name under RINGLET_CACHE_DIR or the user's cache. Empty if there is to be none.
std::string user_cache_folder(const std::string& name);

}  // namespace ringlet::gpu
