// Joins the sources of several kernels into one translation unit, since a compiler spends much of
// its time starting.
#pragma once

#include "gpu/launch.hpp"

namespace ringlet::gpu {

Source unit_of(Dialect dialect, std::span<const Source* const> sources);
// What the unit calls the kernel of its source at this place.
std::string symbol_in_unit(const Source& source, size_t place);
// On CUDA, the form of a kernel that reads its arguments from a table.
std::string table_symbol(const std::string& symbol);

}  // namespace ringlet::gpu
