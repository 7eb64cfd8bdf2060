// Counts what a repair did.
#pragma once

#include <cstdint>
#include <string>

namespace ringlet::onnx {

struct Changes {
  int64_t renamed_values = 0;
  int64_t renamed_nodes = 0;
  int64_t named_graphs = 0;
  int64_t sorted_graphs = 0;
  int64_t outer_outputs = 0;  // Given an Identity.
  int64_t loop_conditions = 0;
  int64_t loop_controls = 0;  // Made scalars.
  int64_t splits = 0;
  int64_t repeated_constants = 0;
  int64_t leftover_attributes = 0;
  int64_t signals = 0;      // Given their last axis.
  int64_t empty_parts = 0;  // Taken out of a Concat.
  int64_t declared_types = 0;
  int64_t imported_domains = 0;
  int64_t inlined_functions = 0;
  int64_t chosen_outputs = 0;
  int64_t reshaped_inputs = 0;
  int64_t decided_ifs = 0;
  int64_t removed_nodes = 0;
  std::string unchecked;  // Why types could not be worked out, if they could not.
};

}  // namespace ringlet::onnx
