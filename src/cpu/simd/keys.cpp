#include "cpu/simd/keys.hpp"

#include <algorithm>

#include "cpu/simd/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/keys.cpp"
#include <hwy/foreach_target.h>  // Must come before the other Highway headers.

#include "cpu/simd/fold-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ringlet::cpu::HWY_NAMESPACE {
namespace {

template <class Key, bool IsFloat>
struct StoredKey {
  KeyOrder<Key> order;
  Key* keys;

  HWY_INLINE VectorOf<Key> operator()(VectorOf<Key> bits, int64_t at, int64_t count) const {
    const TagOf<Key> d;
    VectorOf<Key> key = hn::Xor(bits, hn::Set(d, order.flip));
    if constexpr (IsFloat) {
      const auto magnitude = hn::AndNot(hn::SignBit(d), bits);
      const auto infinity = hn::BitCast(d, hn::Inf(hn::RebindToFloat<TagOf<Key>>()));
      key = hn::Xor(hn::IfNegativeThenElse(bits, hn::Neg(magnitude), bits), hn::Set(d, order.flip));
      key = hn::IfThenElse(hn::Gt(magnitude, infinity), hn::Set(d, order.nan), key);
    }
    store(key, keys + at, count);
    return key;
  }
};

template <class Key, bool IsFloat>
Key make_keys(const void* x, int64_t count, KeyOrder<Key> order, Key* keys) {
  using Best = Extreme<Key, true>;
  return Best::finish(
      fold_short<Best>(static_cast<const Key*>(x), 0, count, StoredKey<Key, IsFloat>{order, keys}));
}

template <class Key>
int64_t find_key(const Key* keys, int64_t count, Key least) {
  const TagOf<Key> d;
  for (int64_t at = 0; at < count; at += lanes_of<Key>) {
    const auto some = load(keys + at, std::min(count - at, lanes_of<Key>));
    const intptr_t lane = hn::FindFirstTrue(d, hn::Ge(some, hn::Set(d, least)));
    if (lane >= 0) return std::min<int64_t>(at + lane, count);
  }
  return count;
}

// An insertion sort in each lane.
template <class Key>
void rank_columns(const Key* keys, int64_t rows, int64_t columns, Key top,
                  const Leaders<Key>& given) {
  const Leaders<Key> leaders = given;
  const TagOf<Key> d;
  for (int64_t row = top; row < top + rows; ++row, keys += columns) {
    const int64_t filled = std::min(row, leaders.k);
    for_vectors<Key>(columns, [&](int64_t at, int64_t count) HWY_ATTR {
      const auto newcomer = load(keys + at, count);
      auto key = newcomer;
      auto position = hn::Set(d, static_cast<Key>(row));
      Key* held_keys = leaders.keys + at;
      Key* held_rows = leaders.rows + at;
      for (int64_t place = 0; place < filled; ++place) {
        const auto held_key = hn::Load(d, held_keys);
        const auto held_row = hn::Load(d, held_rows);
        const auto is_beaten = hn::Gt(newcomer, held_key);
        hn::Store(hn::IfThenElse(is_beaten, key, held_key), d, held_keys);
        hn::Store(hn::IfThenElse(is_beaten, position, held_row), d, held_rows);
        key = hn::IfThenElse(is_beaten, held_key, key);
        position = hn::IfThenElse(is_beaten, held_row, position);
        held_keys += leaders.pitch;
        held_rows += leaders.pitch;
      }
      if (filled == leaders.k) return;
      hn::Store(key, d, held_keys);
      hn::Store(position, d, held_rows);
    });
  }
}

template <class Key>
constexpr KeyRoutines<Key> routines_of{make_keys<Key, true>, make_keys<Key, false>, find_key<Key>,
                                       rank_columns<Key>};

}  // namespace
}  // namespace ringlet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ringlet::cpu {

template <class Key>
const KeyRoutines<Key>& key_routines() {
  return *RINGLET_DISPATCH(routines_of<Key>);
}

template const KeyRoutines<int32_t>& key_routines();
template const KeyRoutines<int64_t>& key_routines();

}  // namespace ringlet::cpu
#endif
