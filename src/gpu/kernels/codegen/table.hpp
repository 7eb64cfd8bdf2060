// Lets a kernel read its arguments from a table in device memory, so that a graph which holds it
// can be replayed with other offsets, lengths and addresses.
//
// The table is one more parameter, which is null in a plain launch. It has the kernel's words in
// order, and before them how many of the grid's groups have work.
#pragma once

#include <string>

#include "gpu/hardware.hpp"

namespace ringlet::gpu::kernels {

// Parameters are named a0, a1 and so on, and then n0, n1 and so on. Neither is for OpenCL.
std::string table_parameter(Dialect dialect);
std::string table_reads(Dialect dialect, size_t pointer_count, size_t number_count);

}  // namespace ringlet::gpu::kernels
