// The inner loops of the f32 kernels that combine many elements into one.
#pragma once

#include <cstdint>

#include "ir/primitives.hpp"
#include "support/tensor.hpp"

namespace ringlet::cpu {

// Where the rows that are combined lie: at starts[i] + j * stride, for each j below `count`.
struct Taps {
  DimsView starts;
  int64_t count;
  int64_t stride;
};

// Over no elements, each gives the identity.
struct Reducer {
  // Combines each dense row into one element.
  void (*along_rows)(const float* x, int64_t rows, int64_t length, float* out);
  // Combines the taps into one row of `width` elements, and does so `repeats` times, moving `x` on
  // by `x_step` and `out` on by `out_step`.
  void (*across_rows)(const float* x, const Taps& taps, int64_t width, int64_t repeats,
                      int64_t x_step, float* out, int64_t out_step);
};

struct Normalisation {
  const float* scale;
  const float* bias;
  float epsilon;
  bool centre;
};

// Rows are dense and not empty. In softmax and layer_norm, `out` may be `x`.
struct ReductionRoutines {
  Reducer add;
  Reducer min;
  Reducer max;
  void (*softmax)(const float* x, int64_t rows, int64_t length, bool log, float* out);
  void (*layer_norm)(const float* x, int64_t rows, int64_t length, const Normalisation& how,
                     float* out);
  // The sum of weights[t] times row positions[t] of `x`.
  void (*blend_rows)(const float* x, DimsView positions, const float* weights, int64_t width,
                     float* out);
  // The two halves of a softmax. The peak may overlook a NaN. `exponentiate` replaces each element
  // with exp(element - peak), and gives their sum.
  float (*peak)(const float* x, int64_t length);
  float (*exponentiate)(float* x, int64_t length, float peak);

  // Null if there is none.
  const Reducer* reducer(ir::Combine combine) const {
    if (combine == ir::Combine::add) return &add;
    if (combine == ir::Combine::min) return &min;
    return combine == ir::Combine::max ? &max : nullptr;
  }
};

// For the current instruction set.
const ReductionRoutines& reduction_routines();

}  // namespace ringlet::cpu
