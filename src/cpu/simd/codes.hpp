// The loops that make 8-bit codes: from a product's sums, from floats, from other codes by a table,
// and from two operands of codes.
#pragma once

#include <array>

#include "cpu/simd/tile.hpp"

namespace ringlet::cpu {

// A number x has the code clamp(round(x) + zero, low, high). These count from the type's lowest.
struct Coding {
  bool is_signed = false;
  int zero = 0;
  int low = 0;
  int high = 255;
};

// cast<f32>(sums ± offsets) * scales + biases, or the codes of that. All but the sums are the same
// for every row, and only the biases may be absent.
struct SumScaling {
  Strided sums;
  Strided offsets;
  Strided scales;
  Strided biases;
  bool adds_offsets;
  const Coding* coding;  // If there is one, no result is NaN.
};

// The result for each byte, as if unsigned.
struct alignas(64) ByteTable {
  std::array<uint8_t, 256> entries;
  std::array<uint8_t, 256> paired;  // Entries 0 and 128, then 1 and 129, and so on.
};

// The codes of ((a - zero) * scale op (b - zero) * scale) / divisor. None of that is NaN.
struct CodeArithmetic {
  struct Operand {
    bool is_signed = false;
    int zero = 0;  // Counted from the type's lowest.
    float scale = 1;
  };
  std::array<Operand, 2> operands;
  bool multiplies = false;  // Otherwise it adds.
  float divisor = 1;
  Coding coding;
};

struct CodeRoutines {
  // Each row of sums is readable up to a whole vector.
  void (*scale_sums)(const OutputTile& tile, const SumScaling& scaling);
  // The codes of x / scale. Declines unless each row fills a vector, and has one scale and one
  // zero point, which is a code.
  bool (*quantise_rows)(const OutputTile& tile, const Strided& x, const Strided& scale,
                        const Strided& zero_point, bool is_signed);
  // The last argument of these is one element: the address of a ByteTable, or of a CodeArithmetic.
  TileRoutine look_up;
  TileRoutine combine;
};

const CodeRoutines& code_routines();  // For the current instruction set.

}  // namespace ringlet::cpu
