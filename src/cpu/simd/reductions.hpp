// The inner loops of the f32 kernels that normalise rows.
#pragma once

#include <cstdint>

#include "support/tensor.hpp"

namespace ringlet::cpu {

struct Normalisation {
  const float* scale;
  const float* bias;
  float epsilon;
  bool centre;
};

// Rows are dense and not empty. In softmax and layer_norm, `out` may be `x`.
struct ReductionRoutines {
  void (*softmax)(const float* x, int64_t rows, int64_t length, bool log, float* out);
  // In place, down each column. The width is a whole number of cache lines.
  void (*softmax_columns)(float* x, int64_t rows, int64_t width, bool log);
  void (*layer_norm)(const float* x, int64_t rows, int64_t length, const Normalisation& how,
                     float* out);
  // The two halves of a softmax. The peak may overlook a NaN. `exponentiate` replaces each element
  // with exp(element - peak), or with zero if that is subnormal, and gives their sum.
  float (*peak)(const float* x, int64_t length);
  float (*exponentiate)(float* x, int64_t length, float peak);
};

// For the current instruction set.
const ReductionRoutines& reduction_routines();

}  // namespace ringlet::cpu
