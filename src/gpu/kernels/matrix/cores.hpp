// The kernels for matrix cores, as their planners see them.
//
// They are the .cuh files of this folder: C++ that CUDA and HIP both accept, which the build
// embeds. A printer puts them after what is particular to a node, such as its epilogue.
#pragma once

#include <optional>

#include "gpu/kernels/codegen/plan.hpp"

namespace ringlet::gpu::kernels {

namespace embedded {
extern const std::string_view instructions, tiles, codes, gemm, attention;
}  // namespace embedded

// How a tile's threads read a factor.
struct Reading {
  bool along_depth = true;  // Its memory is nearer to contiguous that way than from line to line.
  bool in_chunks = false;   // That way, eight elements can be one load if the first is aligned.
};

// Whether a contiguous axis of this extent is all aligned chunks, given the other axes' strides.
bool has_chunks(int64_t extent, int64_t stride, DimsView other_strides);

// The 16-bit type that matrix cores multiply for a product of this type, if they may take it.
std::optional<DType> factor_type(const Hardware& hardware, DType dtype);

// Adds the instructions and the tiles, which each of the kernels needs before it.
Printer& add_matrix_cores(Printer& printer, const Hardware& hardware, DType factor);

}  // namespace ringlet::gpu::kernels
