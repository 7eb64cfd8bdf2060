// Copies matrices into panels, and converts panels between float32 and the 16-bit types.
#include <cstring>

#if defined(RINGLET_CPU_GEMM_PANELS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef RINGLET_CPU_GEMM_PANELS_INL
#undef RINGLET_CPU_GEMM_PANELS_INL
#else
#define RINGLET_CPU_GEMM_PANELS_INL
#endif

#include "cpu/gemm/sums-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ringlet::cpu::HWY_NAMESPACE::gemm {

template <class Stored>
HWY_INLINE Vector load_widened(const Stored* from) {
  if constexpr (std::is_same_v<Stored, float>) {
    return hn::LoadU(floats, from);
  } else if constexpr (std::is_same_v<Stored, Pair>) {
    return hn::LoadU(floats, &from->bits);
  } else {
    return hn::PromoteTo(floats, hn::LoadU(hn::Rebind<Stored, Floats>(), from));
  }
}

template <class Stored>
void widen_from(const Stored* from, int64_t count, float* to) {
  for (int64_t i = 0; i < count; i += lanes) hn::StoreU(load_widened(from + i), floats, to + i);
}

inline void widen(const std::byte* from, int64_t count, DType storage, float* to) {
  if (storage == DType::f16) {
    widen_from(reinterpret_cast<const hwy::float16_t*>(from), count, to);
  } else {
    widen_from(reinterpret_cast<const hwy::bfloat16_t*>(from), count, to);
  }
}

template <class Stored>
bool narrow_to(const float* from, int64_t count, Stored* to) {
  const hn::Rebind<Stored, Floats> stored;
  const hn::RebindToUnsigned<Floats> bits;
  auto changed = hn::Zero(bits);
  for (int64_t i = 0; i < count; i += lanes) {
    const Vector value = hn::LoadU(floats, from + i);
    const auto narrowed = hn::DemoteTo(stored, value);
    hn::StoreU(narrowed, stored, to + i);
    changed = hn::Or(changed, hn::BitCast(bits, hn::Xor(value, hn::PromoteTo(floats, narrowed))));
  }
  return hn::AllTrue(bits, hn::Eq(changed, hn::Zero(bits)));
}

inline bool narrow(const float* from, int64_t count, DType storage, std::byte* to) {
  return storage == DType::f16 ? narrow_to(from, count, reinterpret_cast<hwy::float16_t*>(to))
                               : narrow_to(from, count, reinterpret_cast<hwy::bfloat16_t*>(to));
}

HWY_INLINE const std::byte* element(const StridedMatrix& matrix, int64_t row, int64_t column) {
  return matrix.data + (row * matrix.row_step + column * matrix.column_step) * int64_t{4};
}

// Copies four rows of four columns, where it is the columns that are contiguous.
HWY_INLINE void transpose_square(const StridedMatrix& from, int64_t row, int64_t column, float* to,
                                 int64_t row_step) {
  const hn::Full128<float> four;
  const auto load = [&](int64_t offset) HWY_ATTR {
    const auto* bytes = reinterpret_cast<const uint8_t*>(element(from, row, column + offset));
    return hn::BitCast(four, hn::LoadU(hn::Full128<uint8_t>(), bytes));
  };
  const auto even_low = hn::InterleaveLower(four, load(0), load(2));
  const auto even_high = hn::InterleaveUpper(four, load(0), load(2));
  const auto odd_low = hn::InterleaveLower(four, load(1), load(3));
  const auto odd_high = hn::InterleaveUpper(four, load(1), load(3));
  to += row * row_step + column;
  hn::StoreU(hn::InterleaveLower(four, even_low, odd_low), four, to);
  hn::StoreU(hn::InterleaveUpper(four, even_low, odd_low), four, to + row_step);
  hn::StoreU(hn::InterleaveLower(four, even_high, odd_high), four, to + 2 * row_step);
  hn::StoreU(hn::InterleaveUpper(four, even_high, odd_high), four, to + 3 * row_step);
}

inline void pack_panel(const StridedMatrix& matrix, float* to, int64_t row_step) {
  const StridedMatrix from = matrix;  // A copy, which the stores cannot alias.
  if (from.column_step == 1 && from.columns == panel_width) {
    const hn::Repartition<uint8_t, Floats> bytes;
    for (int64_t row = 0; row < from.rows; ++row) {
      RINGLET_UNROLLED for (int64_t column = 0; column < panel_width; column += lanes) {
        const auto* source = reinterpret_cast<const uint8_t*>(element(from, row, 0)) + column * 4;
        hn::StoreU(hn::BitCast(floats, hn::LoadU(bytes, source)), floats,
                   to + row * row_step + column);
      }
    }
    return;
  }
  const int64_t square_rows = from.row_step == 1 ? from.rows / 4 * 4 : 0;
  const int64_t square_columns = from.columns / 4 * 4;
  for (int64_t row = 0; row < from.rows && from.columns < panel_width; ++row) {
    std::memset(to + row * row_step, 0, panel_width * sizeof(float));
  }
  for (int64_t row = 0; row < square_rows; row += 4) {
    for (int64_t column = 0; column < square_columns; column += 4) {
      transpose_square(from, row, column, to, row_step);
    }
  }
  for (int64_t row = 0; row < from.rows; ++row) {
    if (from.column_step == 1) {
      std::memcpy(to + row * row_step, element(from, row, 0), from.columns * sizeof(float));
      continue;
    }
    for (int64_t column = row < square_rows ? square_columns : 0; column < from.columns; ++column) {
      std::memcpy(to + row * row_step + column, element(from, row, column), sizeof(float));
    }
  }
}

}  // namespace ringlet::cpu::HWY_NAMESPACE::gemm
HWY_AFTER_NAMESPACE();

#endif
