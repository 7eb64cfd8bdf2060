// Finds the first node on which a target and an oracle differ, however deep in the bodies it is.
#pragma once

#include "tools/console.hpp"
#include "tools/parts/visits.hpp"
#include "tools/verify/compare.hpp"

namespace ringlet::tools {

struct Engines {
  Engine target, oracle;
};

struct Difference {
  std::string value;  // Empty if the target failed.
  Comparison comparison;
};

// How the part's outputs differ from the subject's values, which the oracle left there.
std::optional<Difference> difference_in(Part& target, const Subject& subject,
                                        const Tolerance& tolerance, const RunControl& control = {});

// It points into the subject.
struct Culprit {
  enum class Needs : uint8_t {
    nothing,        // It differs when run alone on the oracle's values.
    earlier_nodes,  // Only when it is compiled and run with those before it.
    whole_body,     // Alone, though no one visit to its body does.
  };

  const onnx::Node* node;
  Path path;
  Needs needs;
  std::optional<int64_t> iteration;  // For a whole Loop: the first after which it differs.
  Difference difference;
  Tolerance tolerance;  // Under which it does.
  Example example;      // The part that shows it.
};

// Nothing if the outputs agree.
std::optional<Culprit> locate(Subject& subject, const Engines& engines, const Tolerance& tolerance,
                              Console& console);

}  // namespace ringlet::tools
