// Reads the ZIP archives that NumPy calls .npz files.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "support/files/files.hpp"

namespace ringlet::tools {

// Each member's name and content. A stored member points into `archive`.
std::vector<std::pair<std::string, Bytes>> read_zip(const Bytes& archive);

}  // namespace ringlet::tools
