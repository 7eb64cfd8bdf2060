#include "cpu/simd/reducers.hpp"

#include <algorithm>
#include <array>

#include "cpu/simd/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/reducers.cpp"
#include <hwy/foreach_target.h>  // Must come before the other Highway headers.

#include "cpu/simd/fold-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ringlet::cpu::HWY_NAMESPACE {
namespace {

using ir::Combine;

// The totals of as many short rows as there are lanes. Finishing them together takes one step for
// each row, rather than one for each halving of its vector.
template <class How, class T>
HWY_INLINE VectorOf<T> along_short_rows(const T* x, int64_t length) {
  const TagOf<T> d;
  std::array<VectorOf<T>, lanes_of<T>> parts;
  for (int64_t row = 0; row < lanes_of<T>; ++row) {
    parts[row] = fold_short<How>(x + row * length, 0, length, Itself{});
  }
#pragma GCC unroll 4
  for (int64_t count = lanes_of<T> / 2; count > 0; count /= 2) {
#pragma GCC unroll 8
    for (int64_t i = 0; i < count; ++i) {
      const VectorOf<T> low = parts[2 * i];
      const VectorOf<T> high = parts[2 * i + 1];
      parts[i] = How::step(hn::ConcatEven(d, high, low), hn::ConcatOdd(d, high, low));
    }
  }
  return parts[0];
}

template <class How, class T = typename How::T>
void along_rows(const void* from, int64_t rows, int64_t length, void* to) {
  constexpr int64_t lanes = lanes_of<T>;
  const auto* x = static_cast<const T*>(from);
  auto* out = static_cast<T*>(to);
  int64_t row = 0;
  if constexpr (sizeof(T) > 1) {
    for (; length < 4 * lanes && row + lanes <= rows; row += lanes) {
      hn::StoreU(along_short_rows<How>(x + row * length, length), TagOf<T>(), out + row);
    }
  }
  for (; row < rows; ++row) {
    out[row] = How::finish(fold_long<How>(x + row * length, 0, length, Itself{}));
  }
}

// Combines the taps for `Vectors` vectors side by side, of which each holds `count` elements.
// Runs of taps are totalled apart, which keeps a long sum accurate.
template <class How, int Vectors, class T>
HWY_INLINE void across_strip(const T* x, const Taps& taps, int64_t run, int64_t count, T* out) {
  constexpr int64_t lanes = lanes_of<T>;
  std::array<VectorOf<T>, Vectors> totals;
  std::array<VectorOf<T>, Vectors> parts;
#pragma GCC unroll 4
  for (int v = 0; v < Vectors; ++v) totals[v] = hn::Set(TagOf<T>(), How::identity);
  for (const int64_t start : taps.starts) {
    const T* tap = x + start;
    for (int64_t left = taps.count; left > 0; left -= run) {
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) parts[v] = load(tap + v * lanes, count);
      tap += taps.stride;
      for (int64_t more = std::min(left, run) - 1; more > 0; --more, tap += taps.stride) {
#pragma GCC unroll 4
        for (int v = 0; v < Vectors; ++v)
          parts[v] = How::step(parts[v], load(tap + v * lanes, count));
      }
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) totals[v] = How::step(totals[v], parts[v]);
    }
  }
#pragma GCC unroll 4
  for (int v = 0; v < Vectors; ++v) store(totals[v], out + v * lanes, count);
}

template <class How, class T = typename How::T>
void across_rows(const void* from, const Taps& shared_taps, int64_t width, int64_t repeats,
                 int64_t x_step, void* to, int64_t out_step) {
  constexpr int64_t lanes = lanes_of<T>;
  const auto* x = static_cast<const T*>(from);
  auto* out = static_cast<T*>(to);
  const Taps taps = shared_taps;
  int64_t run = 64;
  while (run * run < taps.count) run *= 2;
  for (; repeats > 0; --repeats, x += x_step, out += out_step) {
    if (width < lanes) {
      across_strip<How, 1>(x, taps, run, width, out);
      continue;
    }
    int64_t at = 0;
    for (; at + 4 * lanes <= width; at += 4 * lanes) {
      across_strip<How, 4>(x + at, taps, run, lanes, out + at);
    }
    for (; at < width; at += lanes) {
      const int64_t overlapping = std::min(at, width - lanes);
      across_strip<How, 1>(x + overlapping, taps, run, lanes, out + overlapping);
    }
  }
}

template <class How>
constexpr Reducer reducer{along_rows<How>, across_rows<How>};

template <class T>
const Reducer* typed_reducer(Combine combine) {
  if constexpr (sizeof(T) > 1) {
    if (combine == Combine::add) return &reducer<Sum<T>>;
  }
  if (combine == Combine::min) return &reducer<Extreme<T, false>>;
  return combine == Combine::max ? &reducer<Extreme<T, true>> : nullptr;
}

const Reducer* choose_reducer(Combine combine, DType dtype) {
  switch (dtype) {
    case DType::f32: return typed_reducer<float>(combine);
    case DType::f64: return typed_reducer<double>(combine);
    case DType::i32: return typed_reducer<int32_t>(combine);
    case DType::i64: return typed_reducer<int64_t>(combine);
    case DType::u8: return typed_reducer<uint8_t>(combine);
    default: return nullptr;
  }
}

int64_t add_up_bytes(const std::byte* from, int64_t length, uint8_t flip) {
  const TagOf<uint8_t> d;
  const auto* x = reinterpret_cast<const uint8_t*>(from);
  auto total = hn::Zero(TagOf<uint64_t>());
  for_vectors<uint8_t>(length, [&](int64_t at, int64_t count) HWY_ATTR {
    const auto flipped = hn::Xor(load(x + at, count), hn::Set(d, flip));
    const bool is_whole = count == lanes_of<uint8_t>;
    total = hn::Add(
        total, hn::SumsOf8(is_whole ? flipped : hn::IfThenElseZero(hn::FirstN(d, count), flipped)));
  });
  return static_cast<int64_t>(hn::ReduceSum(TagOf<uint64_t>(), total));
}

template <class T, Combine How>
struct Running {
  using Total = std::conditional_t<std::is_floating_point_v<T>, double, T>;
  static constexpr auto identity = static_cast<Total>(How == Combine::add ? -0.0 : 1.0);

  // Takes `count` elements into their totals, which it also writes out.
  static HWY_INLINE VectorOf<Total> step(VectorOf<Total> total, const T* x, int64_t count, T* out) {
    const hn::Rebind<T, TagOf<Total>> d;
    const bool is_whole = count == lanes_of<Total>;
    const auto take = [&](auto term) HWY_ATTR {
      return total = How == Combine::add ? hn::Add(total, term) : hn::Mul(total, term);
    };
    auto value = is_whole ? hn::LoadU(d, x) : hn::LoadN(d, x, count);
    if constexpr (std::is_same_v<T, Total>) {
      value = take(value);
    } else {
      value = hn::DemoteTo(d, take(hn::PromoteTo(TagOf<Total>(), value)));
    }
    is_whole ? hn::StoreU(value, d, out) : hn::StoreN(value, d, out, count);
    return total;
  }

  // Wide rows go in the order of memory. The totals of narrow ones stay in registers.
  static void scan(const ScanBlock& given) {
    const ScanBlock block = given;
    const TagOf<Total> d;
    const auto* x = static_cast<const T*>(block.x);
    auto* out = static_cast<T*>(block.out);
    auto* totals = static_cast<Total*>(block.totals);
    if (block.is_top) std::fill_n(totals, hwy::RoundUpTo(block.columns, lanes_of<Total>), identity);
    if (block.columns >= 8 * lanes_of<Total>) {
      for (int64_t row = 0; row < block.rows; ++row, x += block.x_row, out += block.out_row) {
        for_vectors<Total>(block.columns, [=](int64_t at, int64_t count) HWY_ATTR {
          hn::Store(step(hn::Load(d, totals + at), x + at, count, out + at), d, totals + at);
        });
      }
      return;
    }
    for_vectors<Total>(block.columns, [=](int64_t at, int64_t count) HWY_ATTR {
      auto total = hn::Load(d, totals + at);
      for (int64_t row = 0; row < block.rows; ++row) {
        total = step(total, x + row * block.x_row + at, count, out + row * block.out_row + at);
      }
      hn::Store(total, d, totals + at);
    });
  }
};

template <Combine How>
Scanner typed_scanner(DType dtype) {
  switch (dtype) {
    case DType::f32: return Running<float, How>::scan;
    case DType::f64: return Running<double, How>::scan;
    case DType::i32:
    case DType::u32: return Running<uint32_t, How>::scan;
    case DType::i64:
    case DType::u64: return Running<uint64_t, How>::scan;
    default: return nullptr;
  }
}

Scanner choose_scanner(Combine combine, DType dtype) {
  if (combine == Combine::add) return typed_scanner<Combine::add>(dtype);
  return combine == Combine::mul ? typed_scanner<Combine::mul>(dtype) : nullptr;
}

}  // namespace
}  // namespace ringlet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ringlet::cpu {

const Reducer* find_reducer(ir::Combine combine, DType dtype) {
  return RINGLET_DISPATCH(choose_reducer)(combine, dtype);
}

int64_t sum_of_bytes(const std::byte* x, int64_t length, uint8_t flip) {
  return RINGLET_DISPATCH(add_up_bytes)(x, length, flip);
}

Scanner find_scanner(ir::Combine combine, DType dtype) {
  return RINGLET_DISPATCH(choose_scanner)(combine, dtype);
}

}  // namespace ringlet::cpu
#endif
