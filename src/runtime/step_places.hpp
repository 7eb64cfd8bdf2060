// Where each of a program's steps runs, and which of them wait for the device.
#pragma once

#include <string>
#include <vector>

#include "runtime/steps.hpp"

namespace ringlet::runtime {

struct StepPlace {
  enum class Place : uint8_t { host, device, upload, download };

  int64_t step;
  std::string name;
  Place place;
  bool has_floats;  // Among the tensors that it reads or writes.
  bool waits;
  int64_t loop_depth;
  std::string op_type, node;
};

// Of the steps that read or write elements. The others only pass references or work on extents.
std::vector<StepPlace> step_places(const LinkedProgram& plan);

}  // namespace ringlet::runtime
