// One pass of a separable resample. It makes each line of the result from a few lines of the
// source, which stay in the cache.
#pragma once

#include "cpu/elementwise/compiled_formula.hpp"
#include "cpu/kernels.hpp"
#include "cpu/sampling/blends.hpp"

namespace ringlet::cpu {

// Resamples [images, down.from, across.from, channels] on one or both of its middle axes. One that
// it leaves alone has no taps, and an extent of 1.
struct ResamplePass {
  struct End {
    std::byte* data;
    int64_t element_size;
    const CompiledFormula* formula;  // To f32 from the source, or from f32 to the result. Or null.
  };

  int64_t images;
  std::optional<AxisTaps> down, across;
  int64_t channels;

  // The scratch memory that run() needs for all its threads together.
  int64_t shared_bytes(const BlendRoutines& routines) const;
  void run(const Call& call, const BlendRoutines& routines, const End& from, const End& to,
           std::byte* shared) const;
};

}  // namespace ringlet::cpu
