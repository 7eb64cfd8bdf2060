// Finds the results of Winograd's method that may be mostly rounding error, and sums their windows.
#include <limits>

#include "cpu/conv/winograd_kernels.hpp"

#if defined(RINGLET_CPU_CONV_SCREEN_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef RINGLET_CPU_CONV_SCREEN_INL
#undef RINGLET_CPU_CONV_SCREEN_INL
#else
#define RINGLET_CPU_CONV_SCREEN_INL
#endif

#include "cpu/gemm/panels-inl.hpp"
#include "cpu/gemm/sums-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ringlet::cpu::HWY_NAMESPACE::gemm {

// A narrow strip keeps the transformed filters and the sums small.
constexpr int strip_vectors = 2;
constexpr int64_t strip_width = strip_vectors * lanes;
static_assert(strip_vectors == 2 && strip_width <= widest_strip);

// Watches one vector of a patch's columns. Its scale is the total magnitude of its results and of
// some of its points: about 50 typical results, and 2^23 times their worst errors. In case the
// channels cancel within every point, it also counts the largest pixel times the largest weight.
class Screen {
 public:
  // It keeps each result's magnitude at `magnitudes`.
  HWY_INLINE Screen(Gauge& gauge, int64_t left, float* magnitudes)
      : needed_(gauge.needed.data() + left),
        magnitudes_(magnitudes),
        scale_(hn::Mul(hn::Set(floats, gauge.largest_pixel),
                       hn::LoadU(floats, gauge.largest_weights.data() + left))) {}

  HWY_INLINE void note_points(Vector a, Vector b) {
    scale_ = hn::Add(scale_, hn::Add(hn::Abs(a), hn::Abs(b)));
  }
  HWY_INLINE void note_result(int index, Vector result) {
    const Vector magnitude = hn::Abs(result);
    hn::Store(magnitude, floats, magnitudes_ + index * lanes);
    scale_ = hn::Add(scale_, magnitude);
    least_ = hn::Min(least_, magnitude);
  }

  // Gives a bit for each faint result, and tells the gauge what a window needs.
  HWY_INLINE uint32_t faint_results(int count) const {
    hn::StoreU(hn::Mul(scale_, hn::Set(floats, 1 / lightest_window)), floats, needed_);
    if (HWY_LIKELY(stands_out(least_))) return 0;
    uint32_t faint = 0;
    for (int index = 0; index < count; ++index) {
      faint |= uint32_t{!stands_out(hn::Load(floats, magnitudes_ + index * lanes))} << index;
    }
    return faint;
  }

 private:
  // The scale may be this many times a result. One in 400 is fainter by chance.
  static constexpr float faintest_result = 0x1p14F;
  // And this many times a window's products, which in an even patch add up to a fifth of it.
  static constexpr float lightest_window = 0x1p8F;

  // Nothing stands out from an infinite or NaN scale.
  HWY_INLINE bool stands_out(Vector magnitude) const {
    const Vector margin = hn::MulSub(magnitude, hn::Set(floats, faintest_result), scale_);
    return hn::AllTrue(floats, hn::Ge(margin, hn::Zero(floats)));
  }

  float* needed_;
  float* magnitudes_;
  Vector scale_;
  Vector least_ = hn::Set(floats, std::numeric_limits<float>::infinity());
};

inline void gauge_filters(const float* point, int64_t rows, Gauge& gauge) {
  Sums<1, strip_vectors> largest;
  largest.clear();
  largest.add({gauge.largest_weights.data()}, 0, 0, Whole{});
  for (int64_t row = 0; row < rows; ++row, point += strip_width) {
    largest.each([&](Vector& most, int, int64_t column)
                     HWY_ATTR { most = hn::Max(most, hn::Abs(hn::Load(floats, point + column))); });
  }
  largest.each([&](Vector& most, int, int64_t column)
                   HWY_ATTR { hn::StoreU(most, floats, gauge.largest_weights.data() + column); });
}

template <class Test>
HWY_INLINE bool holds_for_strip(const float* row, const Test& test) {
  return hn::AllTrue(floats,
                     hn::And(test(hn::LoadU(floats, row)), test(hn::LoadU(floats, row + lanes))));
}

HWY_INLINE bool is_blank(const float* pixel, int64_t channels) {
  for (int64_t channel = 0; channel < channels; channel += lanes) {
    const Vector values = hn::LoadN(floats, pixel + channel, channels - channel);
    if (!hn::AllTrue(floats, hn::Eq(values, hn::Zero(floats)))) return false;
  }
  return true;
}

template <class Stored>
bool add_stored_tap(const float* pixel, const FilterRows& tap, WindowSum& window) {
  const auto* weights = reinterpret_cast<const Stored*>(tap.data);
  const int64_t channels = tap.count;
  // Holes and missing data can fill much of an image. Only finite weights leave a finite need.
  if (holds_for_strip(window.sums.data(), [](Vector v) HWY_ATTR { return hn::IsNaN(v); }) ||
      (holds_for_strip(window.needed.data(), [](Vector v) HWY_ATTR { return hn::IsFinite(v); }) &&
       is_blank(pixel, channels))) {
    return false;
  }
  for (int64_t first = 0; first < channels; first += block_channels) {
    Sums<2, strip_vectors> block;  // Of the products, and of their magnitudes.
    block.clear();
    const int64_t end = std::min(first + block_channels, channels);
    for (int64_t channel = first; channel < end; ++channel, weights += panel_width) {
      RINGLET_UNROLLED for (int i = 0; i < strip_vectors; ++i) {
        const Vector product =
            hn::Mul(hn::Set(floats, pixel[channel]), load_widened(weights + i * lanes));
        block.at[0][i] = hn::Add(block.at[0][i], product);
        block.at[1][i] = hn::Sub(block.at[1][i], hn::Abs(product));
      }
    }
    block.each([&](Vector& sum, int row, int64_t column) HWY_ATTR {
      float* total = (row == 0 ? window.sums : window.needed).data() + column;
      hn::StoreU(hn::Add(hn::LoadU(floats, total), sum), floats, total);
    });
    const auto is_met = [](Vector need) HWY_ATTR { return hn::Le(need, hn::Zero(floats)); };
    if (holds_for_strip(window.needed.data(), is_met)) return true;
  }
  return false;
}

inline bool add_tap(const float* pixel, const FilterRows& tap, WindowSum& window) {
  switch (tap.storage) {
    case DType::f16: return add_stored_tap<hwy::float16_t>(pixel, tap, window);
    case DType::bf16: return add_stored_tap<hwy::bfloat16_t>(pixel, tap, window);
    default: return add_stored_tap<float>(pixel, tap, window);
  }
}

}  // namespace ringlet::cpu::HWY_NAMESPACE::gemm
HWY_AFTER_NAMESPACE();

#endif
