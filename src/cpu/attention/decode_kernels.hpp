// The inner loops of decode attention, in which a few rows share each read of a KV cache.
#pragma once

#include "cpu/gemm/microkernels.hpp"

namespace ringlet::cpu {

// Each reads a `b` of f32 or f16 where it lies, and takes one tap. A key or a value must be at
// least a vector wide.
struct DecodeKernels {
  void (*score)(const Tile& tile);  // As Microkernels::dot, but it never accumulates.
  void (*mix)(const Tile& tile);    // For a `b` whose rows are contiguous. It has no epilogue.
};

const DecodeKernels& decode_kernels();  // Those of the current instruction set.

}  // namespace ringlet::cpu
