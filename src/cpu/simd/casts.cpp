// Tile routines whose lanes change type: casts and select. And the copy, which many casts are.
#include <bit>

#include "cpu/simd/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/casts.cpp"
#include <hwy/foreach_target.h>  // Must come before the other Highway headers.

#include "cpu/simd/tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ringlet::cpu::HWY_NAMESPACE {
namespace {

// Converts as store_real() and store_integer() do.
struct Convert {
  template <class D, class V>
  static HWY_INLINE hn::Vec<D> apply(D d, V x) {
    using From = hn::TFromV<V>;
    using To = hn::TFromD<D>;
    if constexpr (hwy::IsFloat<From>() && !hwy::IsFloat<To>()) {
      x = hn::IfThenZeroElse(hn::IsNaN(x), x);
    }
    if constexpr (std::is_same_v<From, To>) {
      return x;
    } else if constexpr (sizeof(To) > sizeof(From)) {
      return hn::PromoteTo(d, x);
    } else if constexpr (sizeof(To) == sizeof(From)) {
      return hn::ConvertTo(d, x);
    } else if constexpr (hwy::IsFloat<From>() || hwy::IsFloat<To>()) {
      return hn::DemoteTo(d, x);
    } else {
      const auto bits = hn::BitCast(hn::RebindToUnsigned<hn::DFromV<V>>(), x);
      return hn::BitCast(d, hn::TruncateTo(hn::RebindToUnsigned<D>(), bits));
    }
  }
};

struct ThroughInt32 {
  template <class D, class V>
  static HWY_INLINE hn::Vec<D> apply(D d, V x) {
    return Convert::apply(d, Convert::apply(hn::Rebind<int32_t, D>(), x));
  }
};

struct IsNonZero {
  template <class D, class V>
  static HWY_INLINE hn::Vec<D> apply(D d, V x) {
    const hn::DFromV<V> from;
    return bools_of(d, from, hn::Not(hn::Eq(x, hn::Zero(from))));
  }
};

// Between f32 and the bits of a 16-bit float.
template <class Half>
struct Widen {
  template <class D, class V>
  static HWY_INLINE hn::Vec<D> apply(D d, V bits) {
    return hn::PromoteTo(d, hn::BitCast(hn::Rebind<Half, D>(), bits));
  }
};

template <class Half>
struct Narrow {
  template <class D, class V>
  static HWY_INLINE hn::Vec<D> apply(D d, V x) {
    return hn::BitCast(d, hn::DemoteTo(hn::Rebind<Half, D>(), x));
  }
};

struct Select {
  template <class D, class Bytes, class V>
  static HWY_INLINE V apply(D d, Bytes condition, V if_true, V if_false) {
    if constexpr (sizeof(hn::TFromD<D>) == 1) {
      return hn::IfThenElse(hn::Eq(condition, hn::Zero(d)), if_false, if_true);
    } else {
      return hn::IfThenElse(hn::Eq(hn::PromoteTo(d, condition), hn::Zero(d)), if_false, if_true);
    }
  }

  template <class T>
  static constexpr TileRoutine routine = Elementwise<Select, T, uint8_t, T, T>::routine;
};

struct Cast {
  DType from;
  DType to;
  TileRoutine routine;
};

template <class From, class To, class Function = Convert>
constexpr Cast cast(DType from = dtype_of<From>(), DType to = dtype_of<To>()) {
  return {from, to, Elementwise<Function, To, From>::routine};
}

// Other casts are made of two or three of these.
constexpr std::array casts{
    cast<float, double>(),
    cast<float, int32_t>(),
    cast<float, int64_t>(),
    cast<float, uint8_t, ThroughInt32>(),
    cast<float, uint8_t, ThroughInt32>(DType::f32, DType::i8),
    cast<double, float>(),
    cast<double, int32_t>(),
    cast<double, int64_t>(),
    cast<int32_t, float>(),
    cast<int32_t, double>(),
    cast<int32_t, int8_t>(),
    cast<int32_t, int16_t>(),
    cast<int32_t, int64_t>(),
    cast<int64_t, float>(),
    cast<int64_t, double>(),
    cast<int64_t, int32_t>(),
    cast<uint8_t, float, ThroughInt32>(),
    cast<uint8_t, int32_t>(),
    cast<uint8_t, int64_t>(),
    cast<int8_t, int32_t>(),
    cast<uint16_t, int32_t>(),
    cast<int16_t, int32_t>(),
    cast<uint32_t, int64_t>(),
    cast<double, uint8_t, IsNonZero>(DType::f64, DType::boolean),
    cast<float, uint8_t, IsNonZero>(DType::f32, DType::boolean),
    cast<int32_t, uint8_t, IsNonZero>(DType::i32, DType::boolean),
    cast<int64_t, uint8_t, IsNonZero>(DType::i64, DType::boolean),
    cast<uint16_t, float, Widen<hwy::bfloat16_t>>(DType::bf16),
    cast<float, uint16_t, Narrow<hwy::bfloat16_t>>(DType::f32, DType::bf16),
#if HWY_TARGET != HWY_SSE2  // Highway's emulation there does not keep infinities and NaNs.
    cast<uint16_t, float, Widen<hwy::float16_t>>(DType::f16),
    cast<float, uint16_t, Narrow<hwy::float16_t>>(DType::f32, DType::f16),
#endif
};

TileRoutine find_copy(int64_t element_size) {
  switch (element_size) {
    case 1: return cast<uint8_t, uint8_t>().routine;
    case 2: return cast<uint16_t, uint16_t>().routine;
    case 4: return cast<uint32_t, uint32_t>().routine;
    case 8: return cast<uint64_t, uint64_t>().routine;
    default: return nullptr;
  }
}

DType signed_form(DType integer) {
  constexpr std::array by_size{DType::i8, DType::i16, DType::i32, DType::i64};
  return by_size[std::countr_zero(static_cast<uint64_t>(size_of(integer)))];
}

TileRoutine find_cast(DType from, DType to) {
  const auto is_whole_bytes = [](DType dtype) {
    return is_integer(dtype) && bit_width(dtype) >= 8;
  };
  if (from == DType::boolean) from = DType::u8;
  if (is_whole_bytes(from) && is_whole_bytes(to)) {
    // Between integers, only the sign of one that is widened matters.
    if (size_of(from) == size_of(to)) return find_copy(size_of(to));
    if (size_of(from) > size_of(to)) from = signed_form(from);
    to = signed_form(to);
  }
  for (const Cast& candidate : casts) {
    if (candidate.from == from && candidate.to == to) return candidate.routine;
  }
  return nullptr;
}

TileRoutine find_select(int64_t element_size) {
  switch (element_size) {
    case 1: return Select::routine<uint8_t>;
    case 2: return Select::routine<uint16_t>;
    case 4: return Select::routine<uint32_t>;
    case 8: return Select::routine<uint64_t>;
    default: return nullptr;
  }
}

}  // namespace
}  // namespace ringlet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ringlet::cpu {

TileRoutine cast_routine(DType from, DType to) { return RINGLET_DISPATCH(find_cast)(from, to); }

TileRoutine copy_routine(int64_t element_size) { return RINGLET_DISPATCH(find_copy)(element_size); }

TileRoutine select_routine(int64_t element_size) {
  return RINGLET_DISPATCH(find_select)(element_size);
}

}  // namespace ringlet::cpu
#endif
