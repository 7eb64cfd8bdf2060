// A set of addresses in one flat table, for marking much of a large graph. It allocates nothing for
// each member, and a look-up touches one cache line.
#pragma once

#include <bit>
#include <cstdint>
#include <utility>
#include <vector>

namespace ringlet {

class PointerSet {
 public:
  // Whether it is new. It must not be null.
  bool insert(const void* pointer) {
    const void*& slot = slots_[slot_of(pointer)];
    if (slot != nullptr) return false;
    slot = pointer;
    if (2 * ++size_ > slots_.size()) grow();
    return true;
  }

  bool contains(const void* pointer) const { return slots_[slot_of(pointer)] != nullptr; }

 private:
  // The slot that has it, or else the empty one where it would go.
  size_t slot_of(const void* pointer) const {
    constexpr uint64_t golden_ratio = 0x9e3779b97f4a7c15;
    const size_t mask = slots_.size() - 1;
    size_t slot = std::bit_cast<uintptr_t>(pointer) * golden_ratio >> std::countl_zero(mask);
    while (slots_[slot] != nullptr && slots_[slot] != pointer) slot = (slot + 1) & mask;
    return slot;
  }

  void grow() {
    const auto old = std::exchange(slots_, std::vector<const void*>(4 * slots_.size()));
    for (const void* pointer : old) {
      if (pointer != nullptr) slots_[slot_of(pointer)] = pointer;
    }
  }

  std::vector<const void*> slots_ = std::vector<const void*>(256);  // A power of two.
  size_t size_ = 0;
};

}  // namespace ringlet
