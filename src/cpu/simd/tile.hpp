// The precompiled elementwise loops from which a formula is assembled.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cpu/strided.hpp"
#include "ir/formula.hpp"

namespace ringlet::cpu {

// Where a routine writes. Neither extent is zero.
struct OutputTile {
  std::byte* out;
  int64_t out_row;  // In elements.
  int64_t rows;
  int64_t columns;
};

// Each argument's column stride is 0 or 1. The output may be the very elements of an argument.
// A routine with fewer than three arguments ignores the rest.
using TileRoutine = void (*)(const OutputTile& tile, const Strided& a, const Strided& b,
                             const Strided& c);

// Chains of mostly f32 instructions that have a routine of their own.
enum class Idiom : uint8_t {
  multiply_add,  // a * b + c, rounded twice
  clamp,         // min(max(a, b), c)
  leaky_relu,    // a < 0 ? a * b : a
  gelu_erf,
  gelu_tanh,
  silu,
  hard_swish,
  float_difference,  // cast<f32>(a - b), of i32
  quantise_u8,       // cast<u8>(clamp(round(a) + b, c, 255)), where c is a number in range
  quantise_i8,
  quantise_quotient_u8,  // cast<u8>(clamp(round(a / b) + c, 0, 255))
  quantise_quotient_i8,
  quantise_quotient_u16,
  quantise_quotient_i16,
  dequantise_u8,  // (cast<f32>(a) - b) * c
  dequantise_i8,
  scale_sums,  // cast<f32>(a) * b + c, where a is i32
};

// These give routines for the current instruction set, or null if there is none.
TileRoutine idiom_routine(Idiom idiom);
TileRoutine arithmetic_routine(ir::ScalarOp op, DType argument);
TileRoutine function_routine(ir::ScalarOp op, DType argument);  // For what that one lacks.
TileRoutine cast_routine(DType from, DType to);
TileRoutine select_routine(int64_t element_size);
TileRoutine copy_routine(int64_t element_size);

}  // namespace ringlet::cpu
