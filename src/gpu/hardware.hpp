// What kernels are printed for. It is plain data, so they can be printed with no device at hand.
#pragma once

#include <cstdint>
#include <string_view>

#include "support/dtype.hpp"

namespace ringlet::gpu {

enum class Dialect : uint8_t { opencl, cuda, hip };
std::string_view name_of(Dialect dialect);  // The name of its target.

// The default limits hold for every CUDA and HIP device that Ringlet supports.
struct Hardware {
  Dialect dialect = Dialect::opencl;
  int max_threads = 256;            // In one group. Kernels may count on 256.
  int64_t shared_bytes = 32 << 10;  // For one group. Kernels may count on 32 KiB.
  int64_t parameter_bytes = 4096;   // For one launch. At least 1024.
  bool has_f64 = true;
  bool has_matrix_cores = false;    // Of a kind that kernels/matrix/instructions.cuh knows.
  DType narrow = DType::undefined;  // What the precision lets matrix cores round float32 to.
  // These two may choose among kernels and size their grids, but must not change their source.
  int compute_units = 108;
  bool is_cpu = false;
};

}  // namespace ringlet::gpu
