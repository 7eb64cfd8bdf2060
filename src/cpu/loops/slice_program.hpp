// A fused loop as flat lists of steps, which take one slice of its lanes through the iterations.
#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "lower/target.hpp"
#include "runtime/steps.hpp"

namespace ringlet::cpu {

struct SliceProgram {
  using Register = runtime::Register;
  using Registers = runtime::Registers;

  // Where a tensor lies. The storages are the kernel's operands, its results, and then temporaries.
  struct Place {
    size_t storage = 0;
    Register offset = runtime::zero_register;  // In bytes.
    DType dtype = DType::undefined;
    Registers shape, strides;
    bool is_split = false;
  };

  // It runs a kernel, or checks a condition, or else writes its scalars to its one place.
  struct Step {
    runtime::Kernel kernel;
    std::optional<runtime::step::Check> check;
    std::string_view primitive;
    std::vector<Place> places;  // The operands and then the results.
    size_t operands = 0;
    Registers scalars;
    ir::Origins origins;
    bool is_for_first_slice = false;  // It copies a shared value to a result.
    // It copies all of a temporary, which can instead be computed in place if that is dense.
    bool may_be_spared = false;
  };

  // Temporaries whose lives do not overlap have one slot.
  struct Temporary {
    Register bytes = runtime::zero_register;
    size_t slot = 0;
  };

  std::vector<Step> before, body, after;
  std::vector<Temporary> temporaries;
  size_t first_temporary = 0;
  size_t slots = 0;
  // The two storages of each carried value, which change places after each iteration.
  std::vector<std::pair<size_t, size_t>> carried;
  bool has_lanes_last = false;  // In some carried value or scan output.
  bool has_scan_outputs = false;
  ir::Origins origins;  // Of the loop.

  Dims registers;
  std::vector<runtime::ScalarInstruction> code_of_slice, code_of_iteration;
  Register first = 0, width = 0, iteration = 0;  // The runner sets these, and the next two.
  Registers scalar_homes;
  std::vector<Registers> stride_homes;  // For each of the kernel's operands.
  Register lanes = 0, iterations = 0;

  ir::Extents scalars;  // As the kernel has them, and likewise the next.
  std::vector<runtime::Needs> needs;
};

SliceProgram lower_lane_loop(const ir::Node& fusion, const lower::Target& target);

}  // namespace ringlet::cpu
