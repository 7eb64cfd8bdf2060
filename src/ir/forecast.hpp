// Fetches a function's nodes into the processor's cache before a walk reaches them.
//
// In a list each node gives the address of the next, so a walk over more than the cache holds waits
// for memory at every one. But it meets much the same nodes as the last walk did, in the same
// order.
#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "ir/graph.hpp"

namespace ringlet::ir {

class Forecast {
 public:
  // Only a function's own region is worth it.
  explicit Forecast(const Region& region) : is_active_(region.owner() == nullptr) {
    if (!is_active_) return;
    expected_ = std::exchange(last_walk(), {});
    met_.reserve(expected_.size());
  }
  Forecast(const Forecast&) = delete;
  Forecast& operator=(const Forecast&) = delete;
  ~Forecast() {
    if (is_active_) last_walk() = std::move(met_);
  }

  static void forget() { last_walk() = Addresses(); }  // Frees what this thread remembers.

  void meet(const Node& node) {
    if (!is_active_) return;
    const auto* address = reinterpret_cast<const char*>(&node);
    met_.push_back(address);
    const size_t end = std::min(next_ + most_erased, expected_.size());
    const size_t found =
        std::find(expected_.data() + next_, expected_.data() + end, address) - expected_.data();
    if (found == end) return;  // It is new.
    next_ = found + 1;
    if (found + distance >= expected_.size()) return;
    const char* ahead = expected_[found + distance];
    __builtin_prefetch(ahead - sizeof(void*));   // The list's links.
    __builtin_prefetch(ahead + sizeof(Op) - 1);  // Which primitive it is.
    __builtin_prefetch(ahead + (reinterpret_cast<const char*>(&node.regions()) - address));
  }

 private:
  // These are only hints, and are never read through: their nodes may be gone.
  using Addresses = std::vector<const char*>;

  static constexpr size_t distance = 16;      // Enough to hide a miss behind the quickest visits.
  static constexpr size_t most_erased = 128;  // In a row. After more, the rest goes unaided.

  static Addresses& last_walk() {
    thread_local Addresses addresses;
    return addresses;
  }

  bool is_active_;
  Addresses expected_, met_;
  size_t next_ = 0;
};

}  // namespace ringlet::ir
