// A formula as a list of calls on numbered registers, each of which holds a block of elements.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "cpu/simd/tile.hpp"
#include "ir/formula.hpp"

namespace ringlet::cpu {

// The registers are the inputs, then the temporaries, and then the constants.
struct FormulaCode {
  struct Input {
    int32_t operand;
    int32_t element_size;
  };

  struct RoutineCall {
    TileRoutine routine;               // If null, the reference target computes `op`.
    std::array<int32_t, 3> arguments;  // Unused ones repeat the first.
    int32_t result;                    // Never one of the arguments.
    int32_t argument_count;
    ir::ScalarOp op;
    std::array<DType, 3> argument_types;
    DType result_type;
  };

  using Element = std::array<int64_t, 2>;  // Room for one of any type.

  std::vector<Input> inputs;
  std::vector<Element> constants;
  std::vector<std::shared_ptr<const void>> parameters;  // What some constants are the addresses of.
  std::vector<RoutineCall> steps;  // At least one. The last gives the formula's result.
  int32_t temporaries = 0;

  int64_t result_size = 0;  // Bytes for each element, as is the next.
  int64_t widest = 0;
  int64_t block = 0;  // The most elements that a register holds.
  int64_t work = 0;   // For each element, as task_count() measures it.

  int64_t writable_registers() const { return std::ssize(inputs) + temporaries; }
};

FormulaCode lower_formula(const ir::Formula& formula);

}  // namespace ringlet::cpu
