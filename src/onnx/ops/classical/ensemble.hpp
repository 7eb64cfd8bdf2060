// Decision trees as ONNX describes them, and their translation into the `trees` primitive.
#pragma once

#include "onnx/import/op.hpp"

namespace ringlet::onnx {

struct Ensemble {
  // Numbered as in TreeEnsemble, which has no `leaf`.
  enum class Test : uint8_t { at_most, less, at_least, more, equal, unequal, member, leaf };

  struct Node {
    Test test = Test::leaf;
    bool nan_is_true = false;  // Otherwise a NaN passes only `unequal`.
    int64_t feature = 0;
    double value = 0;
    int64_t if_true = 0;
    int64_t if_false = 0;
    int64_t members = 0;  // Which of `sets`.
  };

  struct Weight {
    int64_t leaf;
    int64_t target;
    double value;
  };

  // Every position among these is in range, but the nodes may yet form a cycle.
  std::vector<Node> nodes;
  std::vector<std::vector<double>> sets;
  Dims roots;
  std::vector<Weight> weights;
  int64_t targets = 0;
  DType dtype = DType::f32;  // Or f64: in which features are compared, and weights combined.
};

struct EnsembleScores {
  Expr scores;  // [rows, targets]. Where no weight was given, the identity of the combination.
  // Whether a weight was given. It broadcasts to the scores, and is a constant if it can be.
  Expr is_given;
};

// `x` is [rows, features]. Finding `is_given` may take as long again, so it must be asked for.
EnsembleScores score(Ensemble ensemble, const Expr& x, Combine combine, bool wants_is_given);

}  // namespace ringlet::onnx
