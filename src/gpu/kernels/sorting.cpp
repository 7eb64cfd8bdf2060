// A bitonic sort makes runs in shared memory, and merges by rank then halve their number. Each run
// is cut to the length that is kept, so a few of many cost little more than one pass.
#include "gpu/kernels/sorting.hpp"

#include <algorithm>
#include <bit>

namespace ringlet::gpu::kernels {
namespace {

constexpr int64_t sorted_slots = 1024;  // Entries of up to 16 bytes, in half the shared memory.
constexpr int64_t max_entry_bytes = 16;

// A run has `span` slots, which is a power of two, and a group sorts as many runs as fit. Slots
// past the end of a row hold fillers, which are equal and sort last.
constexpr std::string_view sort_text = R"(
PARAMETER Entry* sorted;
PARAMETER Index run_count, length, width;
PARAMETER Divisor span, runs_in_row;

KERNEL {
  SHARED Entry slots[SLOTS];
  const int span = (int)p.span.value;
  for (int slot = THREAD; slot < SLOTS; slot += THREADS) {
    Index run = GROUP * SLOTS + slot;
    const Index place = peel(&run, p.span);
    Index row = run;
    const Index position = peel(&row, p.runs_in_row) * span + place;
    Entry entry = entry_of(~(Key)0, p.length);
    if (run < p.run_count && position < p.length) {
      entry = entry_of(key_at(p, row, position), position);
    }
    slots[slot] = entry;
  }
  int size = 2, gap = 1;
  do {
    sync_shared();
    for (int pair = THREAD; pair < SLOTS / 2; pair += THREADS) {
      const int low = 2 * pair - (pair & (gap - 1));
      const Entry first = slots[low], second = slots[low + gap];
      const bool rises = (low & size & (span - 1)) == 0;
      if (precedes(second, first) == rises) {
        slots[low] = second;
        slots[low + gap] = first;
      }
    }
    if (gap == 1) size *= 2;
    gap = gap == 1 ? size / 2 : gap / 2;
  } while (size <= span);
  sync_shared();
  for (int slot = THREAD; slot < SLOTS; slot += THREADS) {
    Index run = GROUP * SLOTS + slot;
    const Index place = peel(&run, p.span);
    if (run < p.run_count && place < p.width) p.sorted[run * p.width + place] = slots[slot];
  }
}
)";

// A thread takes one entry of a pair of runs. Its place is its own rank plus the number of the
// other run's entries that go before it. A last run with no partner is followed by fillers.
constexpr std::string_view merge_text = R"(
PARAMETER const Entry* runs;
PARAMETER Entry* merged;
PARAMETER Index count, length, runs_in_row, merged_width;
PARAMETER Divisor width, pairs_in_row;

KERNEL {
  if (ITEM >= p.count) return;
  const Index width = p.width.value;
  Index pair = ITEM;
  const Index rank = peel(&pair, p.width);
  const bool is_second = pair % 2 != 0;
  pair /= 2;
  Index row = pair;
  const Index first = 2 * peel(&row, p.pairs_in_row);
  const bool is_whole = first + 1 < p.runs_in_row;
  const Index start = (row * p.runs_in_row + first) * width;

  Entry entry = entry_of(~(Key)0, p.length);
  if (is_whole || !is_second) entry = p.runs[start + (is_second ? width : 0) + rank];
  Index low = is_second && !is_whole ? width : 0, high = is_whole ? width : low;
  while (low < high) {
    const Index middle = (low + high) / 2;
    const Entry other = p.runs[start + (is_second ? 0 : width) + middle];
    if (is_second ? !precedes(entry, other) : precedes(other, entry)) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  if (rank + low < p.merged_width) p.merged[pair * p.merged_width + rank + low] = entry;
}
)";

}  // namespace

Sorter::Sorter(KernelRegistry& registry, Printer keys, DType key, int64_t max_length)
    : sort_(keys.define("Key", key)
                .define("SLOTS", sorted_slots)
                .print(registry, "sort", sort_text)) {
  if (max_length > sorted_slots) {
    merge_ = Printer().define("Key", key).print(registry, "merge", merge_text);
  }
}

Sorted Sorter::plan(LaunchPlan& plan, int64_t rows, int64_t length, int64_t kept,
                    const std::function<void(Launch&)>& bind_keys) const {
  const auto span = static_cast<int64_t>(
      std::bit_ceil(static_cast<uint64_t>(std::clamp<int64_t>(length, 2, sorted_slots))));
  int64_t runs = divide_up(length, span);
  int64_t width = std::min(kept, span);
  int64_t capacity = 0;
  for (int64_t count = runs, each = width;; count = divide_up(count, 2)) {
    capacity = std::max(capacity, rows * count * each);
    each = std::min(kept, 2 * each);
    if (count == 1) break;
  }
  Place current = plan.scratch(capacity, max_entry_bytes);
  Place spare = runs > 1 ? plan.scratch(capacity, max_entry_bytes) : Place{};

  plan.reach(static_cast<double>(rows * runs * span));
  bind_keys(plan.add(sort_, divide_up(rows * runs * span, sorted_slots))
                .point("sorted", current)
                .set("run_count", rows * runs)
                .set("length", length)
                .set("width", width)
                .set("span", span)
                .set("runs_in_row", runs));
  for (; runs > 1; runs = divide_up(runs, 2), width = std::min(kept, 2 * width)) {
    const int64_t count = rows * divide_up(runs, 2) * 2 * width;
    plan.add(merge_, groups_for(count))
        .point("runs", current)
        .point("merged", spare)
        .set("count", count)
        .set("length", length)
        .set("runs_in_row", runs)
        .set("merged_width", std::min(kept, 2 * width))
        .set("width", width)
        .set("pairs_in_row", divide_up(runs, 2));
    std::swap(current, spare);
  }
  return {current, width};
}

}  // namespace ringlet::gpu::kernels
