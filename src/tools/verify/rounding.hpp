// Tells a fault from rounding, in a model that rounds to whole numbers on its way.
//
// A value that lies near a tie rounds either way, by its last place. Everything after it then
// differs by far more than any tolerance, in two engines that are both right.
#pragma once

#include <memory>

#include "tools/verify/locate.hpp"

namespace ringlet::tools {

// A value of which some elements were rounded the other way. It points into the subject.
struct Tie {
  const onnx::Node* node;
  Path path;
  std::string value;
  int64_t tipped;  // Zero where the rounding is inside the node, and so cannot be counted.
  int64_t elements;
};

// Why a target's outputs differ from the oracle's. With no tie and no culprit, they agree.
struct Diagnosis {
  std::optional<Culprit> culprit;
  std::vector<Tie> ties;
  // If there are ties and no culprit: the greatest error norm of an output over its own norm, and
  // the same for the oracle against itself, once its weights and inputs move in their last places.
  double error = 0;
  double spread = 0;
  bool is_rounding = false;  // Whether the ties account for that error.

  std::unique_ptr<Subject> stretch;  // What the culprit points into, if not the subject.
};

bool has_rounding(const onnx::Graph& graph);  // At any depth.
Diagnosis diagnose(Subject& subject, const Engines& engines, const Tolerance& tolerance,
                   Console& console);

}  // namespace ringlet::tools
