// Tile routines whose lanes change type: casts and select.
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
    if constexpr (hwy::IsFloat<From>()) {
      const V number = hn::IfThenZeroElse(hn::IsNaN(x), x);
      if constexpr (sizeof(To) == 8) return hn::PromoteTo(d, number);
      if constexpr (sizeof(To) == 4) return hn::ConvertTo(d, number);
    } else if constexpr (hwy::IsFloat<To>()) {
      if constexpr (sizeof(From) == 8) return hn::DemoteTo(d, x);
      if constexpr (sizeof(From) == 4) return hn::ConvertTo(d, x);
    } else if constexpr (sizeof(To) > sizeof(From)) {
      return hn::PromoteTo(d, x);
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

constexpr std::array casts{
    cast<float, int32_t>(),
    cast<float, int64_t>(),
    cast<int32_t, float>(),
    cast<int32_t, int64_t>(),
    cast<int64_t, float>(),
    cast<int64_t, int32_t>(),
    cast<uint8_t, int32_t>(),
    cast<int8_t, int32_t>(),
    cast<int32_t, uint8_t>(),
    cast<int32_t, uint8_t>(DType::i32, DType::i8),
    cast<uint8_t, float, ThroughInt32>(),
    cast<float, uint8_t, ThroughInt32>(),
    cast<float, uint8_t, ThroughInt32>(DType::f32, DType::i8),
    cast<uint8_t, int32_t>(DType::boolean),
    cast<uint8_t, float, ThroughInt32>(DType::boolean),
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

TileRoutine find_cast(DType from, DType to) {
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

HWY_EXPORT(find_cast);
HWY_EXPORT(find_select);

TileRoutine cast_routine(DType from, DType to) { return HWY_DYNAMIC_DISPATCH(find_cast)(from, to); }

TileRoutine select_routine(int64_t element_size) {
  return HWY_DYNAMIC_DISPATCH(find_select)(element_size);
}

}  // namespace ringlet::cpu
#endif
