// A block of sums that lives in registers, and how it is finished and stored.
#include "cpu/gemm/microkernels.hpp"

#if defined(RINGLET_CPU_GEMM_SUMS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef RINGLET_CPU_GEMM_SUMS_INL
#undef RINGLET_CPU_GEMM_SUMS_INL
#else
#define RINGLET_CPU_GEMM_SUMS_INL
#endif

#include <hwy/highway.h>

#include "cpu/simd/math-inl.hpp"

// An array stays in registers only if every loop over it is unrolled.
#define RINGLET_UNROLLED _Pragma("GCC unroll 24")
#define RINGLET_ROLLED _Pragma("GCC unroll 1")

HWY_BEFORE_NAMESPACE();
namespace ringlet::cpu::HWY_NAMESPACE::gemm {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
constexpr Floats floats;
constexpr int64_t lanes = hn::MaxLanes(floats);
constexpr int panel_vectors = HWY_REGISTERS >= 32 ? 4 : 2;
constexpr int64_t panel_width = panel_vectors * lanes;

// Whether part of a vector is loaded and stored as quickly as the whole.
constexpr bool has_quick_masks = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3;

// Two ways to reach the last vector of a row: whole, or by its first few lanes.
struct Whole {
  HWY_INLINE Vector load(const float* from) const { return hn::LoadU(floats, from); }
  HWY_INLINE void store(Vector value, float* to) const { hn::StoreU(value, floats, to); }
};
struct Partial {
  size_t count;
  HWY_INLINE Vector load(const float* from) const { return hn::LoadN(floats, from, count); }
  HWY_INLINE void store(Vector value, float* to) const { hn::StoreN(value, floats, to, count); }
};

HWY_INLINE Vector clamp_keeping_nan(Vector value, Vector low, Vector high) {
#if HWY_ARCH_X86  // Where either is NaN, these instructions give their second operand.
  return hn::Min(high, hn::Max(low, value));
#else
  return hn::IfThenElse(hn::IsNaN(value), value, hn::Min(high, hn::Max(low, value)));
#endif
}

// a * b + sum, in the register that holds `sum`. With nearly every register taken, GCC otherwise
// moves an unrolled loop's sums about and reloads its operands, which costs a fifth of the speed.
HWY_INLINE Vector accumulate(Vector a, Vector b, Vector sum) {
#if HWY_ARCH_X86 && HWY_NATIVE_FMA
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  return sum;
#else
  return hn::MulAdd(a, b, sum);
#endif
}

// Two bf16 of neighbouring depths. They travel as a float, on which no arithmetic may be done.
struct Pair {
  float bits;
};

// Spelt as an instruction, it needs no compilation of every kernel for one more instruction set.
#undef RINGLET_HAS_PAIRS
#define RINGLET_HAS_PAIRS (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3)
template <class Stored>
HWY_INLINE Vector accumulate_as(Vector a, Vector b, Vector sum) {
  if constexpr (std::is_same_v<Stored, Pair>) {
#if RINGLET_HAS_PAIRS
    asm volatile("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
#endif
  } else {
    return accumulate(a, b, sum);
  }
}

template <int Rows, int Vectors>
struct Sums {
  Vector at[Rows][Vectors];  // NOLINT(*-avoid-c-arrays): a template would drop the alignment.

  // Calls `visit(sum, row, column)` for each vector.
  template <class Visit>
  HWY_INLINE void each(const Visit& visit) {
    RINGLET_UNROLLED for (int row = 0; row < Rows; ++row) {
      RINGLET_UNROLLED for (int vector = 0; vector < Vectors; ++vector) {
        visit(at[row][vector], row, vector * lanes);
      }
    }
  }

  HWY_INLINE void clear() {
    each([](Vector& sum, int, int64_t) HWY_ATTR { sum = hn::Zero(floats); });
  }

  // Adds the outer product of the numbers `left[row][k]` and the vectors at `right`.
  template <class Stored = float, class Left>
  HWY_INLINE void multiply_add(const Left& left, int64_t k, const float* right) {
    Vector loaded[Vectors];  // NOLINT(*-avoid-c-arrays)
    RINGLET_UNROLLED for (int vector = 0; vector < Vectors; ++vector) {
      loaded[vector] = hn::LoadU(floats, right + vector * lanes);
    }
    RINGLET_UNROLLED for (int row = 0; row < Rows; ++row) {
      const Vector factor = hn::Set(floats, left[row][k]);
      RINGLET_UNROLLED for (int vector = 0; vector < Vectors; ++vector) {
        at[row][vector] = accumulate_as<Stored>(factor, loaded[vector], at[row][vector]);
      }
    }
  }

  static constexpr bool is_last(int64_t column) { return column == (Vectors - 1) * lanes; }

  template <class Access>
  HWY_INLINE void add(const Addend& addend, int64_t top, int64_t left, Access access,
                      int64_t gap = 1) {
    if (addend.data == nullptr) return;
    const float* first = addend.data + top * addend.row_step + left;
    each([&](Vector& sum, int row, int64_t column) HWY_ATTR {
      const float* from = first + row * gap * addend.row_step + column;
      sum = hn::Add(sum, is_last(column) ? access.load(from) : hn::LoadU(floats, from));
    });
  }

  HWY_INLINE void activate(const TileEpilogue& epilogue) {
    if (epilogue.activation == TileEpilogue::Activation::clamp) {
      const Vector low = hn::Set(floats, epilogue.low);
      const Vector high = hn::Set(floats, epilogue.high);
      each([&](Vector& sum, int, int64_t) HWY_ATTR { sum = clamp_keeping_nan(sum, low, high); });
    } else if (epilogue.activation == TileEpilogue::Activation::leaky) {
      const Vector slope = hn::Set(floats, epilogue.slope);
      each([&](Vector& sum, int, int64_t) HWY_ATTR {
        sum = hn::IfThenElse(hn::Lt(sum, hn::Zero(floats)), hn::Mul(sum, slope), sum);
      });
    } else if (epilogue.activation == TileEpilogue::Activation::hard_swish) {
      each([&](Vector& sum, int, int64_t) HWY_ATTR { sum = hard_swish(floats, sum); });
    }
  }

  template <class Access>
  HWY_INLINE void apply(const TileEpilogue& epilogue, int64_t top, int64_t left, Access access,
                        int64_t gap = 1) {
    if (epilogue.scale != 1) {
      const Vector scale = hn::Set(floats, epilogue.scale);
      each([&](Vector& sum, int, int64_t) HWY_ATTR { sum = hn::Mul(sum, scale); });
    }
    add(epilogue.addends[0], top, left, access, gap);
    add(epilogue.addends[1], top, left, access, gap);
    activate(epilogue);
    add(epilogue.addends[2], top, left, access, gap);
  }

  // Finishes the sums and writes them at this row and column of the tile, in rows `gap` apart.
  template <class Access = Whole>
  HWY_INLINE void store(const Tile& tile, int64_t top, int64_t left, Access access = {},
                        int64_t gap = 1) {
    const int64_t step = tile.c_row_step;
    if (tile.accumulate) add({tile.c, step}, top, left, access, gap);
    if (tile.epilogue != nullptr) apply(*tile.epilogue, top, left, access, gap);
    float* first = tile.c + top * step + left;
    each([&](Vector& sum, int row, int64_t column) HWY_ATTR {
      float* to = first + row * gap * step + column;
      is_last(column) ? access.store(sum, to) : hn::StoreU(sum, floats, to);
    });
  }
};

}  // namespace ringlet::cpu::HWY_NAMESPACE::gemm
HWY_AFTER_NAMESPACE();

#endif
