// What a lower precision costs in accuracy: how far each output moves from the float32 model's.
#pragma once

#include <string>
#include <vector>

#include "api/model.hpp"
#include "tools/json.hpp"

namespace ringlet::tools {

class PrecisionCost {
 public:
  explicit PrecisionCost(const Model& model);  // If it is float32, nothing is measured.

  void add_run(std::span<const Datum> inputs, std::span<const Datum> outputs);

  std::vector<std::string> lines() const;  // One for each output.
  Json json() const;                       // Null for float32.

 private:
  // Over all runs.
  struct Drift {
    std::string name;
    double error_squares = 0;
    double own_squares = 0;
    double largest = 0;
    // A choice is an integer, or the position of the largest float along the last axis.
    int64_t choices = 0;
    int64_t same_choices = 0;
    int64_t reshaped_runs = 0;  // In which a shape differed, so that nothing could be compared.

    void add(const Tensor& actual, const Tensor& exact);
    double relative_error() const;
  };

  std::string precision_;
  std::optional<Model> exact_;
  std::vector<Drift> drifts_;  // Empty before the first run.
};

}  // namespace ringlet::tools
