// Reads the ZIP archives that NumPy calls .npz files.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "support/files.hpp"

namespace ringlet::cli {

// Each member's name and content. A stored member points into `archive`.
std::vector<std::pair<std::string, Bytes>> read_zip(const Bytes& archive);

// Decodes a DEFLATE stream, which must give exactly `size` bytes.
std::string inflate(std::string_view stream, uint64_t size);

}  // namespace ringlet::cli
