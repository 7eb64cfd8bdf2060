// What the runtime knows about a buffer that holds a KV cache.
//
// A cache is laid out as rows, one for each index of the axes before its sequence axis. A row holds
// one position after another, and may have spare capacity after the last.
#pragma once

#include <cstdint>

namespace ringlet::runtime {

// In bytes, from the buffer's base for the first row, and likewise for each later one. No value has
// the bytes from `filled` to `limit`, so the first step to claim them may write there, however many
// values share the buffer.
struct SpareCapacity {
  int64_t filled = -1;  // Negative if another owner may have claimed them.
  int64_t limit = 0;
  int64_t row_stride = 0;  // Zero if nothing is known of the buffer.
};

// How a buffer's contents came from one of the run's inputs, by writes that dropped no position.
// A stream learns from this what it can rewind, and where its sequences may differ.
struct CacheHistory {
  int32_t input = -1;  // Negative if they came about in any other way.
  int32_t axis = -1;   // Negative until the first write, which sets the rest.
  int64_t old_length = 0, length = 0;
  int64_t written = 0;         // How many positions each sequence has been given.
  int64_t begin = 0, end = 0;  // They all lie between these.
};

// A stream donates a buffer that no fork shares. The run may then overwrite it, but must restore it
// if it fails.
enum class Donation : uint8_t { none, intact, overwritten };

struct CacheState {
  SpareCapacity spare;
  CacheHistory history;
  Donation donation = Donation::none;
};

}  // namespace ringlet::runtime
