#include "cpu/fourier/butterflies.hpp"

#include <algorithm>

#include "cpu/simd/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/fourier/butterflies.cpp"
#include <hwy/foreach_target.h>  // Must come before the other Highway headers.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ringlet::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

struct Loops {
  using T = double;
  using Complex = Butterflies::Complex;
  static constexpr hn::ScalableTag<T> d{};
  using V = hn::Vec<hn::ScalableTag<T>>;
  static constexpr int64_t lanes = hn::MaxLanes(d) / 2;

  static HWY_INLINE V load(const Complex* x) { return hn::LoadU(d, reinterpret_cast<const T*>(x)); }
  static HWY_INLINE void store(V x, Complex* to) { hn::StoreU(x, d, reinterpret_cast<T*>(to)); }

  static HWY_INLINE V times_minus_i(V x) {
    return hn::Xor(hn::Reverse2(d, x), hn::OddEven(hn::SignBit(d), hn::Zero(d)));
  }

  static HWY_INLINE V times(V x, Complex factor) {
    return hn::NegMulAdd(times_minus_i(x), hn::Set(d, factor.imag()),
                         hn::Mul(x, hn::Set(d, factor.real())));
  }

  // Where the vector that covers element `at` of a run starts. The last overlaps the one before. A
  // run that is shorter than a vector spills into the next, which must be written after it.
  static HWY_INLINE int64_t start_of(int64_t at, int64_t run) {
    return std::min(at, std::max<int64_t>(run - lanes, 0));
  }

  // The transform of `Radix` samples, given the roots of unity for that length.
  template <int Radix>
  static HWY_INLINE std::array<V, Radix> butterfly(const std::array<V, Radix>& x,
                                                   const std::array<Complex, Radix>& roots) {
    if constexpr (Radix == 2) {
      return {hn::Add(x[0], x[1]), hn::Sub(x[0], x[1])};
    } else if constexpr (Radix == 4) {
      const V even_sum = hn::Add(x[0], x[2]);
      const V even_gap = hn::Sub(x[0], x[2]);
      const V odd_sum = hn::Add(x[1], x[3]);
      const V odd_gap = times_minus_i(hn::Sub(x[1], x[3]));
      return {hn::Add(even_sum, odd_sum), hn::Add(even_gap, odd_gap), hn::Sub(even_sum, odd_sum),
              hn::Sub(even_gap, odd_gap)};
    } else {
      // Samples j and Radix - j meet conjugate roots, and so do results k and Radix - k.
      std::array<V, Radix> y;
      y[0] = x[0];
#pragma GCC unroll 3
      for (int k = 1; k <= Radix / 2; ++k) {
        V cosines = x[0];
        V sines = hn::Zero(d);
#pragma GCC unroll 3
        for (int j = 1; j <= Radix / 2; ++j) {
          const Complex root = roots[j * k % Radix];
          cosines = hn::MulAdd(hn::Add(x[j], x[Radix - j]), hn::Set(d, root.real()), cosines);
          sines = hn::MulAdd(hn::Sub(x[j], x[Radix - j]), hn::Set(d, root.imag()), sines);
        }
        y[0] = hn::Add(y[0], hn::Add(x[k], x[Radix - k]));
        y[k] = hn::Sub(cosines, times_minus_i(sines));
        y[Radix - k] = hn::Add(cosines, times_minus_i(sines));
      }
      return y;
    }
  }

  template <int Radix>
  static void pass(const Complex* x, int64_t rest, int64_t run, const Complex* roots,
                   int64_t root_step, Complex* out) {
    std::array<Complex, Radix> own_roots;
    for (int k = 0; k < Radix; ++k) own_roots[k] = roots[k * rest * root_step];
    for (int64_t i = 0; i < rest; ++i, x += run, out += Radix * run) {
      for (int64_t next = 0; next < run; next += lanes) {
        const int64_t at = start_of(next, run);
        std::array<V, Radix> samples;
#pragma GCC unroll 7
        for (int j = 0; j < Radix; ++j) samples[j] = load(x + j * rest * run + at);
        const std::array<V, Radix> y = butterfly<Radix>(samples, own_roots);
        store(y[0], out + at);
#pragma GCC unroll 7
        for (int k = 1; k < Radix; ++k) {
          store(times(y[k], roots[k * i * root_step]), out + k * run + at);
        }
      }
    }
  }

  static void scale(const Complex* x, int64_t step, int64_t count, int64_t run,
                    const Complex* factors, Complex* out) {
    for (int64_t i = 0; i < count; ++i) {
      for (int64_t next = 0; next < run; next += lanes) {
        const int64_t at = start_of(next, run);
        store(times(load(x + i * step + at), factors[i]), out + i * run + at);
      }
    }
  }
};

const Butterflies* find_butterflies() {
  static constexpr Butterflies all{
      {Loops::pass<4>, Loops::pass<2>, Loops::pass<3>, Loops::pass<5>, Loops::pass<7>},
      Loops::scale};
  return &all;
}

}  // namespace
}  // namespace ringlet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ringlet::cpu {

const Butterflies& butterflies() { return *RINGLET_DISPATCH(find_butterflies)(); }

}  // namespace ringlet::cpu
#endif
