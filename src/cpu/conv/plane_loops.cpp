#include "cpu/conv/plane_loops.hpp"

#include <algorithm>

#include "cpu/simd/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/conv/plane_loops.cpp"
#include <hwy/foreach_target.h>

#include "cpu/gemm/sums-inl.hpp"

// NOLINTBEGIN(*-avoid-c-arrays): registers.
HWY_BEFORE_NAMESPACE();
namespace ringlet::cpu::HWY_NAMESPACE::gemm {
namespace {

// Eight sums hide the latency of two multiply-add units.
constexpr int run_vectors = 8;
static_assert(run_vectors * lanes <= run_overshoot);
// Up to this step, picking from whole vectors beats loading each element.
constexpr int64_t max_picked_step = std::max<int64_t>(lanes / 2 - 1, 2);

// Copies lines by vectors, given `read(from, count)`. The last overlaps the one before it, since
// only AVX-512 stores part of a vector quickly.
template <class Read>
HWY_INLINE void copy_by_vectors(const LineCopy copy, const Read& read) {
  const int64_t last = copy.count - lanes;
  for (int64_t line = 0; line < copy.lines; ++line) {
    const float* from = copy.from + line * copy.from_line;
    float* to = copy.to + line * copy.to_line;
    if (last < 0) {
      hn::StoreN(read(from, copy.count), floats, to, copy.count);
      continue;
    }
    for (int64_t i = 0; i < last; i += lanes) {
      hn::StoreU(read(from + i * copy.from_step, lanes + 1), floats, to + i);
    }
    hn::StoreU(read(from + last * copy.from_step, lanes), floats, to + last);
  }
}

// Loads the vector that starts at `first`, or as much of it as lies before `end`.
HWY_INLINE Vector load_before(const float* from, int64_t first, int64_t end) {
  if (end - first >= lanes) return hn::LoadU(floats, from + first);
  return end > first ? hn::LoadN(floats, from + first, end - first) : hn::Zero(floats);
}

void copy_picked(const LineCopy& copy) {
  const hn::RebindToSigned<Floats> integers;
  const int64_t step = copy.from_step;
  const auto places = hn::Mul(hn::Iota(integers, 0), hn::Set(integers, static_cast<int>(step)));
  const auto picks = hn::IndicesFromVec(floats, hn::And(places, hn::Set(integers, lanes - 1)));
  copy_by_vectors(copy, [&](const float* from, int64_t count) HWY_ATTR {
    const int64_t end = (count - 1) * step + 1;
    Vector picked = hn::Zero(floats);
    for (int first = 0; first < step * lanes; first += lanes) {
      const auto is_earlier = hn::RebindMask(floats, hn::Lt(places, hn::Set(integers, first)));
      picked = hn::IfThenElse(is_earlier, picked,
                              hn::TableLookupLanes(load_before(from, first, end), picks));
    }
    return picked;
  });
}

void copy_lines(const LineCopy& copy) {
  const int64_t step = copy.from_step;
  if (step == 1) {
    return copy_by_vectors(copy, [](const float* from, int64_t count)
                                     HWY_ATTR { return load_before(from, 0, count); });
  }
  if (step == 2) {
    return copy_by_vectors(copy, [](const float* from, int64_t count) HWY_ATTR {
      const int64_t end = 2 * count - 1;
      return hn::ConcatEven(floats, load_before(from, lanes, end), load_before(from, 0, end));
    });
  }
  if (step > 1 && step <= max_picked_step) return copy_picked(copy);
  for (int64_t line = 0; line < copy.lines; ++line) {
    const float* from = copy.from + line * copy.from_line;
    float* to = copy.to + line * copy.to_line;
    _Pragma("GCC unroll 4") for (int64_t i = 0; i < copy.count; ++i) to[i] = from[i * step];
  }
}

void fill_run(float* to, int64_t count, float value) {
  for (int64_t i = 0; i < count; i += lanes) hn::StoreU(hn::Set(floats, value), floats, to + i);
}

template <int Filters, int Vectors>
HWY_INLINE void convolve_vectors(const RunProduct& product, int64_t first) {
  const float* weights[Filters];
  RINGLET_UNROLLED for (int filter = 0; filter < Filters; ++filter) {
    weights[filter] = product.weights + filter * product.filter_step;
  }
  Sums<Filters, Vectors> sums;
  sums.clear();
  for (const Term& term : product.terms) {
    sums.multiply_add(weights, term.weight, product.pixels + first + term.pixels);
  }
  sums.each([&](Vector& sum, int filter, int64_t lane) HWY_ATTR {
    hn::StoreU(sum, floats, product.sums + filter * product.sums_step + first + lane);
  });
}

template <int Filters = 4>
void convolve_runs(const RunProduct& given) {
  RunProduct product = given;
  constexpr int vectors = Filters == 1 ? run_vectors : HWY_REGISTERS >= 32 ? 4 : 6 - Filters;
  for (; product.filters >= Filters; product.filters -= Filters) {
    int64_t first = 0;
    for (; product.count - first > vectors / 2 * lanes; first += vectors * lanes) {
      convolve_vectors<Filters, vectors>(product, first);
    }
    if (first < product.count) convolve_vectors<Filters, vectors / 2>(product, first);
    product.weights += Filters * product.filter_step;
    product.sums += Filters * product.sums_step;
  }
  if constexpr (Filters > 1) convolve_runs<Filters - 1>(product);
}

HWY_INLINE Vector maximum_keeping_nan(Vector a, Vector b) {
#if HWY_ARCH_X86  // Where either is NaN, the instruction gives its second operand.
  return hn::IfThenElse(hn::IsNaN(b), b, hn::Max(b, a));
#else
  return hn::IfThenElse(hn::IsEitherNaN(a, b), hn::Add(a, b), hn::Max(a, b));
#endif
}

template <bool IsMaximum>
void pool_runs(const float* pixels, std::span<const Term> terms, int64_t count, float* to) {
  constexpr int vectors = 4;
  for (int64_t first = 0; first < count; first += vectors * lanes, pixels += vectors * lanes) {
    Sums<1, vectors> totals;
    totals.each([&](Vector& total, int, int64_t lane)
                    HWY_ATTR { total = hn::LoadU(floats, pixels + terms[0].pixels + lane); });
    for (const Term& term : terms.subspan(1)) {
      totals.each([&](Vector& total, int, int64_t lane) HWY_ATTR {
        const Vector next = hn::LoadU(floats, pixels + term.pixels + lane);
        total = IsMaximum ? maximum_keeping_nan(total, next) : hn::Add(total, next);
      });
    }
    totals.each([&](Vector& total, int, int64_t lane)
                    HWY_ATTR { hn::StoreU(total, floats, to + first + lane); });
  }
}

void interleave_two(const float* even, const float* odd, int64_t count, float* to) {
  for (int64_t i = 0; i < count; i += lanes) {
    hn::StoreInterleaved2(hn::LoadU(floats, even + i), hn::LoadU(floats, odd + i), floats,
                          to + 2 * i);
  }
}

}  // namespace
}  // namespace ringlet::cpu::HWY_NAMESPACE::gemm

namespace ringlet::cpu::HWY_NAMESPACE {

const PlaneLoops* plane_table() {
  using namespace gemm;
  static constexpr PlaneLoops table{
      .copy_lines = copy_lines,
      .fill = fill_run,
      .convolve = convolve_runs<>,
      .sum = pool_runs<false>,
      .maximum = pool_runs<true>,
      .interleave_two = interleave_two,
  };
  return &table;
}

}  // namespace ringlet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
// NOLINTEND(*-avoid-c-arrays)

#if HWY_ONCE
namespace ringlet::cpu {

const PlaneLoops& plane_loops() { return *RINGLET_DISPATCH(plane_table)(); }

}  // namespace ringlet::cpu
#endif
