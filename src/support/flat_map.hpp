// A hash map for what has an entry for each node of a graph. Once that outgrows the processor's
// cache, a look-up here waits for memory once, where std::unordered_map would three or four times.
#pragma once

#include <bit>
#include <cstdint>
#include <deque>
#include <functional>
#include <stdexcept>
#include <utility>
#include <vector>

namespace ringlet {

// Entries never move, and are never erased.
template <class Key, class T>
class FlatMap {
 public:
  using Entry = std::pair<const Key, T>;

  // Also says whether the entry is new.
  std::pair<Entry*, bool> try_emplace(const Key& key) {
    if (2 * entries_.size() >= slots_.size()) grow();
    const uint32_t hash = hash_of(key);
    Slot& slot = slots_[slot_of(key, hash)];
    if (slot.number != 0) return {&entries_[slot.number - 1], false};
    Entry& entry = entries_.emplace_back(key, T());
    slot = {hash, static_cast<uint32_t>(entries_.size())};
    return {&entry, true};
  }
  T& operator[](const Key& key) { return try_emplace(key).first->second; }

  const T* find(const Key& key) const {
    const uint32_t number = slots_[slot_of(key, hash_of(key))].number;
    return number != 0 ? &entries_[number - 1].second : nullptr;
  }
  const T& at(const Key& key) const {
    if (const T* found = find(key)) return *found;
    throw std::out_of_range("a key is missing from a map");
  }

 private:
  struct Slot {
    uint32_t hash = 0;
    uint32_t number = 0;  // Of the entry, from 1.
  };

  static uint32_t hash_of(const Key& key) {
    constexpr uint64_t golden_ratio = 0x9e3779b97f4a7c15;
    return std::hash<Key>()(key) * golden_ratio >> 32;
  }

  // By the highest bits, so that growing fills the new table from one end to the other.
  size_t home_of(uint32_t hash) const { return hash >> (32 - std::countr_zero(slots_.size())); }
  size_t after(size_t slot) const { return (slot + 1) & (slots_.size() - 1); }

  // The slot that has the key, or else the empty one where it would go.
  size_t slot_of(const Key& key, uint32_t hash) const {
    for (size_t slot = home_of(hash);; slot = after(slot)) {
      const auto [held, number] = slots_[slot];
      if (number == 0 || (held == hash && entries_[number - 1].first == key)) return slot;
    }
  }

  void grow() {
    for (const Slot& old : std::exchange(slots_, std::vector<Slot>(2 * slots_.size()))) {
      if (old.number == 0) continue;
      size_t slot = home_of(old.hash);
      while (slots_[slot].number != 0) slot = after(slot);
      slots_[slot] = old;
    }
  }

  std::vector<Slot> slots_ = std::vector<Slot>(64);  // A power of two.
  std::deque<Entry> entries_;
};

}  // namespace ringlet
