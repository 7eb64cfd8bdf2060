// Combines the elements of a row, or a function of each, into one.
#if defined(RINGLET_CPU_SIMD_FOLD_INL_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef RINGLET_CPU_SIMD_FOLD_INL_HPP
#undef RINGLET_CPU_SIMD_FOLD_INL_HPP
#else
#define RINGLET_CPU_SIMD_FOLD_INL_HPP
#endif

#include <limits>

#include "cpu/simd/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ringlet::cpu::HWY_NAMESPACE {

template <class T>
using TagOf = hn::ScalableTag<T>;
template <class T>
using VectorOf = hn::Vec<TagOf<T>>;
template <class T>
constexpr int64_t lanes_of = hn::MaxLanes(TagOf<T>());

template <class T>
HWY_INLINE VectorOf<T> load(const T* from, int64_t count) {
  return count == lanes_of<T> ? hn::LoadU(TagOf<T>(), from) : hn::LoadN(TagOf<T>(), from, count);
}

template <class T>
HWY_INLINE void store(VectorOf<T> value, T* to, int64_t count) {
  count == lanes_of<T> ? hn::StoreU(value, TagOf<T>(), to)
                       : hn::StoreN(value, TagOf<T>(), to, count);
}

// Calls `visit(at, count)` for each vector of a row.
template <class T, class Visit>
HWY_INLINE void for_vectors(int64_t length, const Visit& visit) {
  int64_t at = 0;
  for (; at + lanes_of<T> <= length; at += lanes_of<T>) visit(at, lanes_of<T>);
  if (at < length) visit(at, length - at);
}

// Each way to combine has an identity, a step on vectors, and a finish across the lanes.

template <class Element>
struct Sum {
  using T = Element;
  static constexpr T identity = 0;
  static HWY_INLINE VectorOf<T> step(VectorOf<T> a, VectorOf<T> b) { return hn::Add(a, b); }
  static HWY_INLINE T finish(VectorOf<T> x) { return hn::ReduceSum(TagOf<T>(), x); }
};

template <class Element, bool IsMax>
struct Extreme {
  using T = Element;
  using Limits = std::numeric_limits<T>;
  static constexpr T top = Limits::has_infinity ? Limits::infinity() : Limits::max();
  static constexpr T identity = !IsMax ? top : Limits::has_infinity ? T(-top) : Limits::lowest();

  static HWY_INLINE VectorOf<T> step(VectorOf<T> a, VectorOf<T> b) {
    // In this order, the test for a NaN need not wait for the total so far.
    return IsMax ? maximum(TagOf<T>(), b, a) : minimum(TagOf<T>(), b, a);
  }
  static HWY_INLINE T finish(VectorOf<T> x) {
    if constexpr (Limits::has_quiet_NaN) {
      if (!hn::AllFalse(TagOf<T>(), hn::IsNaN(x))) return Limits::quiet_NaN();
    }
    return IsMax ? hn::ReduceMax(TagOf<T>(), x) : hn::ReduceMin(TagOf<T>(), x);
  }
};

// What is made of each element before it is combined. `at` and `count` say where the elements are.
struct Itself {
  template <class V>
  HWY_INLINE V operator()(V x, int64_t /*at*/, int64_t /*count*/) const {
    return x;
  }
};

template <class How, class T, class Term>
HWY_INLINE VectorOf<T> fold_short(const T* x, int64_t at, int64_t end, Term term) {
  using V = VectorOf<T>;
  constexpr int64_t step = lanes_of<T>;
  const TagOf<T> tag;
  const V identity = hn::Set(tag, How::identity);
  V total = identity;
  if (at + 4 * step <= end) {
    // In an array, g++ 12 would keep these on the stack.
    V a = identity;
    V b = identity;
    V c = identity;
    V d = identity;
    for (; at + 4 * step <= end; at += 4 * step) {
      a = How::step(a, term(hn::LoadU(tag, x + at), at, step));
      b = How::step(b, term(hn::LoadU(tag, x + at + step), at + step, step));
      c = How::step(c, term(hn::LoadU(tag, x + at + 2 * step), at + 2 * step, step));
      d = How::step(d, term(hn::LoadU(tag, x + at + 3 * step), at + 3 * step, step));
    }
    total = How::step(How::step(a, b), How::step(c, d));
  }
  for (; at + step <= end; at += step) {
    total = How::step(total, term(hn::LoadU(tag, x + at), at, step));
  }
  if (at == end) return total;
  const V rest = term(hn::LoadN(tag, x + at, end - at), at, end - at);
  return How::step(total, hn::IfThenElse(hn::FirstN(tag, end - at), rest, identity));
}

// No lane adds up more than 64 numbers in a row. Beyond that, the sum is pairwise.
template <class How, class T, class Term>
HWY_NOINLINE VectorOf<T> fold_long(const T* x, int64_t at, int64_t end, Term term) {
  constexpr int64_t step = 4 * lanes_of<T>;
  if (end - at <= 64 * step) return fold_short<How>(x, at, end, term);
  const int64_t middle = at + (end - at) / (2 * step) * step;
  const VectorOf<T> first = fold_long<How>(x, at, middle, term);
  return How::step(first, fold_long<How>(x, middle, end, term));
}

template <class How, class T, class Term = Itself>
HWY_INLINE T fold(const T* x, int64_t length, Term term = {}) {
  return How::finish(length < 4 * lanes_of<T> ? fold_short<How>(x, 0, length, term)
                                              : fold_long<How>(x, 0, length, term));
}

}  // namespace ringlet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
