// What the kernels on quantised panels share: reading a block's header, and storing totals.
#include "cpu/gemm/formats/quantised_panels.hpp"

#if defined(RINGLET_CPU_GEMM_QUANTISED_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef RINGLET_CPU_GEMM_QUANTISED_INL
#undef RINGLET_CPU_GEMM_QUANTISED_INL
#else
#define RINGLET_CPU_GEMM_QUANTISED_INL
#endif

#include "cpu/gemm/sums-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ringlet::cpu::HWY_NAMESPACE::gemm {

// A vector of a block's header. Its zero points start a panel's width after its scales.
HWY_INLINE Vector load_header(const void* block, DType type, int64_t position) {
  const auto widen = [&]<class Half>(const Half* halves) HWY_ATTR {
    return hn::PromoteTo(floats, hn::LoadU(hn::Rebind<Half, Floats>(), halves + position));
  };
  if (type == DType::bf16) return widen(static_cast<const hwy::bfloat16_t*>(block));
  if (type == DType::f16) return widen(static_cast<const hwy::float16_t*>(block));
  return hn::LoadU(floats, static_cast<const float*>(block) + position);
}

// Fetches the lines of so many bytes, which may lie past the end of the weights.
HWY_INLINE void prefetch_bytes(const void* origin, int64_t offset, int64_t count) {
  RINGLET_ROLLED for (int64_t at = offset; at < offset + count; at += line_bytes) {
    __builtin_prefetch(displaced(static_cast<const float*>(origin), at));
  }
}

// Finishes these rows of the panel that starts at this column of the tile. Out of line, since it
// runs once a panel and would otherwise be most of the code.
template <int Vectors>
HWY_NOINLINE void store_totals(const Tile& tile, Interval rows, int64_t left, const float* totals) {
  constexpr int64_t width = Vectors * lanes;
  const int64_t count = std::min(width, tile.columns - left);
  RINGLET_ROLLED for (int64_t row = rows.begin; row < rows.end; ++row, totals += width) {
    if (count == width) {
      Sums<1, Vectors> sums;
      sums.each([&](Vector& sum, int, int64_t column)
                    HWY_ATTR { sum = hn::Load(floats, totals + column); });
      sums.store(tile, row, left);
      continue;
    }
    RINGLET_ROLLED for (int64_t column = 0; column < count; column += lanes) {
      const Partial access{static_cast<size_t>(std::min(lanes, count - column))};
      Sums<1, 1>{{{hn::Load(floats, totals + column)}}}.store(tile, row, left + column, access);
    }
  }
}

}  // namespace ringlet::cpu::HWY_NAMESPACE::gemm
HWY_AFTER_NAMESPACE();

#endif
