// The ways in which real exporters bend the ONNX rules, and which Ringlet forgives.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "support/error.hpp"

namespace ringlet::onnx {

enum class Repair : uint8_t {
  unsorted_nodes,
  shadowed_name,
  outer_value_as_body_output,
  break_without_condition,
  loop_control_is_not_scalar,
  keepdims_with_scalar_split,
  repeated_constant,
  leftover_attribute,
  signal_without_last_axis,
  empty_part_of_other_shape,
};

// Collects one warning for each kind of repair, which describes its first instance.
class Repairs {
 public:
  explicit Repairs(bool strict) : strict_(strict) {}

  // Under `strict` this throws instead.
  void note(Repair kind, const std::string& what, const Traceback& place);
  const std::vector<std::string>& warnings() const { return warnings_; }

 private:
  bool strict_;
  std::vector<Repair> seen_;
  std::vector<std::string> warnings_;
};

}  // namespace ringlet::onnx
