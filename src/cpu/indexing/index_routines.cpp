#include "cpu/indexing/index_routines.hpp"

#include <algorithm>
#include <limits>

#include "cpu/simd/dispatch.hpp"
#include "support/error.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/indexing/index_routines.cpp"
#include <hwy/foreach_target.h>  // Must come before the other Highway headers.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ringlet::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<int64_t> longs;
constexpr hn::ScalableTag<uint8_t> bytes;
constexpr hn::ScalableTag<float> floats;
constexpr int64_t long_lanes = hn::MaxLanes(longs);
constexpr int64_t byte_lanes = hn::MaxLanes(bytes);
constexpr int64_t float_lanes = hn::MaxLanes(floats);

template <class Index>
HWY_INLINE void add_typed_offsets(const IndexRun& run, int64_t count, int64_t base,
                                  const int64_t* offsets, int64_t* out) {
  const auto* indices = reinterpret_cast<const Index*>(run.data);
  const auto [data, dtype, step, extent, stride] = run;
  int64_t i = 0;
  // An index out of range is left for the second loop to report.
  for (; step == 1 && i + long_lanes <= count; i += long_lanes) {
    hn::Vec<decltype(longs)> index;
    if constexpr (sizeof(Index) == 8) {
      index = hn::LoadU(longs, indices + i);
    } else {
      index = hn::PromoteTo(longs, hn::LoadU(hn::Rebind<Index, decltype(longs)>(), indices + i));
    }
    const auto position =
        hn::Add(index, hn::And(hn::BroadcastSignBit(index), hn::Set(longs, extent)));
    const auto spare = hn::Sub(hn::Set(longs, extent - 1), position);
    if (!hn::AllFalse(longs, hn::IsNegative(hn::Or(position, spare)))) break;
    const auto rest = hn::Add(hn::LoadU(longs, offsets + i), hn::Set(longs, base));
    hn::StoreU(hn::Add(hn::Mul(position, hn::Set(longs, stride)), rest), longs, out + i);
  }
  for (; i < count; ++i) {
    const int64_t index = indices[i * step];
    int64_t position = index + (index >> 63 & extent);
    if (position < 0 || position >= extent) position = checked_position(index, extent);
    out[i] = base + offsets[i] + position * stride;
  }
}

void add_offsets(const IndexRun& run, int64_t count, int64_t base, const int64_t* offsets,
                 int64_t* out) {
  if (run.dtype == DType::i64) return add_typed_offsets<int64_t>(run, count, base, offsets, out);
  add_typed_offsets<int32_t>(run, count, base, offsets, out);
}

HWY_INLINE auto true_lanes(const uint8_t* mask) {
  return hn::Ne(hn::LoadU(bytes, mask), hn::Zero(bytes));
}

int64_t count_true(const uint8_t* mask, int64_t count) {
  size_t found = 0;
  int64_t i = 0;
  for (; i + byte_lanes <= count; i += byte_lanes)
    found += hn::CountTrue(bytes, true_lanes(mask + i));
  for (; i < count; ++i) found += mask[i] != 0 ? 1 : 0;
  return static_cast<int64_t>(found);
}

// Appends `first` plus the number of each bit that is set.
template <class Position>
HWY_INLINE Position* list_bits(uint64_t bits, int64_t first, Position* out) {
  for (; bits != 0; bits &= bits - 1) *out++ = static_cast<Position>(first + __builtin_ctzll(bits));
  return out;
}

int64_t list_true(const uint8_t* mask, int64_t begin, int64_t end, int64_t* out) {
  int64_t* next = out;
  // A whole word at a time, since the end of each list of bits is mispredicted.
  for (; begin + 64 <= end; begin += 64) {
    uint64_t bits = 0;
    for (int64_t at = 0; at < 64; at += byte_lanes) {
      bits |= hn::BitsFromMask(bytes, true_lanes(mask + begin + at)) << at;
    }
    next = list_bits(bits, begin, next);
  }
  for (; begin < end; ++begin) {
    if (mask[begin] != 0) *next++ = begin;
  }
  return next - out;
}

int64_t list_above(const float* x, int64_t count, float threshold, int32_t* out) {
  int32_t* next = out;
  int32_t i = 0;
  for (; i + float_lanes <= count; i += float_lanes) {
    const auto passes = hn::Gt(hn::LoadU(floats, x + i), hn::Set(floats, threshold));
    next = list_bits(hn::BitsFromMask(floats, passes), i, next);
  }
  for (; i < count; ++i) {
    if (x[i] > threshold) *next++ = i;
  }
  return next - out;
}

bool is_hidden(const BoxSides& box, const float* boxes, int64_t pitch, int64_t count, float limit) {
  const auto top = hn::Set(floats, box[0]);
  const auto left = hn::Set(floats, box[1]);
  const auto bottom = hn::Set(floats, box[2]);
  const auto right = hn::Set(floats, box[3]);
  const auto area = hn::Mul(hn::Sub(bottom, top), hn::Sub(right, left));
  // The lanes past the end hold boxes of no size, which hide nothing. Nor does a side that is NaN,
  // as it spoils the union.
  for (int64_t i = 0; i < count; i += float_lanes) {
    const auto side = [&](int64_t which) HWY_ATTR {
      const float* row = boxes + which * pitch + i;
      return i + float_lanes <= count ? hn::LoadU(floats, row) : hn::LoadN(floats, row, count - i);
    };
    const auto height = hn::Sub(hn::Min(side(2), bottom), hn::Max(side(0), top));
    const auto width = hn::Sub(hn::Min(side(3), right), hn::Max(side(1), left));
    const auto shared = hn::Mul(height, width);
    const auto meets = hn::Gt(hn::Min(height, shared), hn::Zero(floats));
    if (hn::AllFalse(floats, meets)) continue;
    const auto other = hn::Mul(hn::Sub(side(2), side(0)), hn::Sub(side(3), side(1)));
    const auto overlap = hn::Div(shared, hn::Sub(hn::Add(other, area), shared));
    if (!hn::AllFalse(floats, hn::And(meets, hn::Gt(overlap, hn::Set(floats, limit))))) return true;
  }
  return false;
}

void rank(const float* x, int64_t count, int64_t* keys) {
  constexpr hn::Rebind<float, decltype(longs)> numbers;
  constexpr hn::RebindToSigned<decltype(numbers)> orders;
  auto places = hn::Xor(hn::Iota(longs, 0), hn::Set(longs, 0xffffffff));
  const auto next_keys = [&](auto number) HWY_ATTR {
    const auto magnitude = hn::BitCast(orders, hn::Abs(number));
    const auto order = hn::IfThenElse(
        hn::RebindMask(orders, hn::IsNaN(number)),
        hn::Set(orders, std::numeric_limits<int32_t>::max()),
        hn::IfNegativeThenElse(hn::BitCast(orders, number), hn::Neg(magnitude), magnitude));
    const auto key = hn::Or(hn::ShiftLeft<32>(hn::PromoteTo(longs, order)), places);
    places = hn::Sub(places, hn::Set(longs, long_lanes));
    return key;
  };
  int64_t i = 0;
  for (; i + long_lanes <= count; i += long_lanes) {
    hn::StoreU(next_keys(hn::LoadU(numbers, x + i)), longs, keys + i);
  }
  hn::StoreN(next_keys(hn::LoadN(numbers, x + i, count - i)), longs, keys + i, count - i);
}

void keep_larger(const int64_t* keys, int64_t step, int64_t rows, int64_t width, int64_t* out) {
  if (width == 1) {
#pragma GCC unroll 4
    for (int64_t row = 0; row < rows; ++row) out[row] = std::max(out[row], keys[row * step]);
    return;
  }
  for (; rows > 0; --rows, keys += step, out += width) {
    int64_t i = 0;
    for (; i + long_lanes <= width; i += long_lanes) {
      hn::StoreU(hn::Max(hn::LoadU(longs, out + i), hn::LoadU(longs, keys + i)), longs, out + i);
    }
    for (; i < width; ++i) out[i] = std::max(out[i], keys[i]);
  }
}

const IndexRoutines* find_routines() {
  static constexpr IndexRoutines routines{add_offsets, count_true, list_true,  list_above,
                                          is_hidden,   rank,       keep_larger};
  return &routines;
}

}  // namespace
}  // namespace ringlet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ringlet::cpu {

const IndexRoutines& index_routines() { return *RINGLET_DISPATCH(find_routines)(); }

int64_t checked_position(int64_t index, int64_t extent) {
  if (index < -extent || index >= extent) {
    fail(ErrorKind::run_error, "index {} is out of range for an axis of extent {}", index, extent);
  }
  return index < 0 ? index + extent : index;
}

}  // namespace ringlet::cpu
#endif
