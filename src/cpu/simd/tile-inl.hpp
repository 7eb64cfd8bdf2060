// Turns a function on vectors into a TileRoutine.
#if defined(RINGLET_CPU_SIMD_TILE_INL_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef RINGLET_CPU_SIMD_TILE_INL_HPP
#undef RINGLET_CPU_SIMD_TILE_INL_HPP
#else
#define RINGLET_CPU_SIMD_TILE_INL_HPP
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <utility>

#include "cpu/simd/tile.hpp"

HWY_BEFORE_NAMESPACE();
namespace ringlet::cpu::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// Fewer elements than fill a vector. These are out of line because they are long for small types.
template <class D>
HWY_NOINLINE hn::Vec<D> load_few(D d, const hn::TFromD<D>* from, int64_t count) {
  return count == 1 ? hn::Set(d, *from) : hn::LoadN(d, from, count);
}

template <class D>
HWY_NOINLINE void store_few(hn::Vec<D> value, D d, hn::TFromD<D>* to, int64_t count) {
  if (count == 1) {
    *to = hn::GetLane(value);
  } else {
    hn::StoreN(value, d, to, count);
  }
}

// Walks along one row of an argument. A row that repeats one element is read from a vector of its
// copies with a step of zero, so that one loop serves every mixture of arrays and scalars.
template <class D>
class RowReader {
 public:
  using T = hn::TFromD<D>;

  HWY_INLINE RowReader(const Strided& argument, int64_t row, void* spare_vector)
      : next_(reinterpret_cast<const T*>(argument.data) + row * argument.row),
        step_(argument.column) {
    if (step_ != 0) return;
    hn::Store(hn::Set(D(), *next_), D(), static_cast<T*>(spare_vector));
    next_ = static_cast<T*>(spare_vector);
  }

  // The vector that ends the row, or if the row is shorter, that starts with it.
  HWY_INLINE hn::Vec<D> last(int64_t columns) const {
    const int64_t start = (columns - static_cast<int64_t>(hn::Lanes(D()))) * step_;
    return start >= 0 ? hn::LoadU(D(), next_ + start) : load_few(D(), next_, columns);
  }

  HWY_INLINE hn::Vec<D> read() {
    return hn::LoadU(D(), std::exchange(next_, next_ + step_ * hn::Lanes(D())));
  }

 private:
  const T* next_;
  int64_t step_;
};

// A ragged row ends with a whole vector that overlaps the one before. That is computed first, since
// the output may replace an argument.
template <class Function, class D, class... Readers>
HWY_INLINE void map_row(D d, hn::TFromD<D>* out, int64_t columns, Readers... readers) {
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  const int64_t whole = columns & -lanes;
  auto last = hn::Zero(d);
  if (whole != columns) {
    last = Function::apply(d, readers.last(columns)...);
    if (whole == 0) return store_few(last, d, out, columns);
  }
  for (int64_t i = 0; i < whole; i += lanes) {
    hn::StoreU(Function::apply(d, readers.read()...), d, out + i);
  }
  if (whole != columns) hn::StoreU(last, d, out + columns - lanes);
}

// Function::apply takes the result's tag, and then a vector of each argument.
template <class Function, class Out, class... In>
struct Elementwise {
  using Widest = hwy::UnsignedFromSize<std::max({sizeof(Out), sizeof(In)...})>;
  template <class T>
  using Tag = hn::Rebind<T, hn::ScalableTag<Widest>>;

  static void routine(const Tile& tile, const Strided& a, const Strided& b, const Strided& c) {
    run(tile, {a, b, c}, std::index_sequence_for<In...>());
  }

  template <size_t... Index>
  static HWY_INLINE void run(Tile tile, std::array<Strided, 3> arguments,
                             std::index_sequence<Index...> /*indices*/) {
    HWY_ALIGN std::array<std::array<std::byte, HWY_MAX_BYTES>, sizeof...(In)> spare;
    for (int64_t row = 0; row < tile.rows; ++row) {
      map_row<Function>(Tag<Out>(), reinterpret_cast<Out*>(tile.out) + row * tile.out_row,
                        tile.columns,
                        RowReader<Tag<In>>(arguments[Index], row, spare[Index].data())...);
    }
  }
};

// 1 where the mask is set and otherwise 0, in bytes.
template <class Bytes, class D>
HWY_INLINE hn::Vec<Bytes> bools_of(Bytes bytes, D d, hn::Mask<D> mask) {
  const hn::RebindToUnsigned<D> du;
  const auto ones = hn::And(hn::BitCast(du, hn::VecFromMask(d, mask)), hn::Set(du, 1));
  if constexpr (sizeof(hn::TFromD<D>) == 1) {
    return ones;
  } else {
    return hn::TruncateTo(bytes, ones);
  }
}

}  // namespace ringlet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
