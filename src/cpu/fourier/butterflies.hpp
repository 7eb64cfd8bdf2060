// The inner loops of the Fourier transform.
//
// Several signals are interleaved, so a sample is a run of complex numbers with one from each.
// Vectors lie along the runs. Any buffer may be read and written up to 64 bytes past its end.
#pragma once

#include <array>
#include <complex>
#include <cstdint>

namespace ringlet::cpu {

// Fours come first, as they cost least for each bit of the length.
constexpr std::array<int64_t, 5> fourier_radices{4, 2, 3, 5, 7};

struct Butterflies {
  using Complex = std::complex<double>;

  // One of Stockham's passes for each radix. It splits a transform of radix * `rest` samples, each
  // a run of `run`, into one of `rest` whose runs are radix times as long. `roots[i * root_step]`
  // is the i-th root of unity for the longer transform.
  using Pass = void (*)(const Complex* x, int64_t rest, int64_t run, const Complex* roots,
                        int64_t root_step, Complex* out);
  std::array<Pass, fourier_radices.size()> passes;

  // Sets run i of `out` to factors[i] times the run at x + i * step.
  void (*scale)(const Complex* x, int64_t step, int64_t count, int64_t run, const Complex* factors,
                Complex* out);
};

// For the current instruction set.
const Butterflies& butterflies();

}  // namespace ringlet::cpu
