// The arg_reduce and topk kernels, which both find the best k keys of each line.
//
// Lines that lie side by side, or are short, take a lane each. A long line is read a block at a
// time, and only the keys that beat the k-th best so far are kept. If k is large, all are sorted.
#include <algorithm>
#include <array>
#include <cstring>
#include <limits>

#include "cpu/elementwise/compiled_formula.hpp"
#include "cpu/kernels.hpp"
#include "cpu/loop_nest.hpp"
#include "cpu/simd/keys.hpp"

namespace ringlet::cpu {
namespace {

// Keys, which with their source and the leaders stay in L1.
constexpr int64_t key_block = 2048;
constexpr int64_t line_block = 512;
// Lanes take k steps for each element. These limits are where filtering was measured to catch up.
constexpr int64_t max_places_in_lanes = 32;
constexpr int64_t max_length_per_place = 128;

// The smaller comes first.
struct Entry {
  uint64_t order;
  int64_t position;

  bool operator<(const Entry& other) const {
    return order < other.order || (order == other.order && position < other.position);
  }
};

// A stable sort by the low `bytes` of each order. Gives whichever of the two holds the result.
std::span<Entry> radix_sort(std::span<Entry> entries, std::span<Entry> spare, int bytes) {
  std::array<std::array<int64_t, 256>, 8> starts;
  for (int digit = 0; digit < bytes; ++digit) starts[digit].fill(0);
  for (const Entry& entry : entries) {
    for (int digit = 0; digit < bytes; ++digit) ++starts[digit][entry.order >> (8 * digit) & 255];
  }
  for (int digit = 0; digit < bytes; ++digit) {
    const int shift = 8 * digit;
    if (starts[digit][entries[0].order >> shift & 255] == std::ssize(entries)) continue;
    int64_t total = 0;
    for (int64_t& start : starts[digit]) total += std::exchange(start, total);
    for (const Entry& entry : entries) spare[starts[digit][entry.order >> shift & 255]++] = entry;
    std::swap(entries, spare);
  }
  return entries;
}

struct Ranking {
  int64_t axis;
  bool largest;
  bool nan_is_best;
  bool prefers_last;  // Among equals.
};

// The last result has the positions, and any before it the values.
template <class Key>
class RankingKernel {
 public:
  RankingKernel(const Ranking& ranking, DType dtype) : ranking_(ranking), size_(size_of(dtype)) {
    const KeyRoutines<Key>& routines = *routines_;
    make_ = is_float(dtype) ? routines.of_floats : routines.of_integers;
    const bool is_unsigned = dtype == DType::u32 || dtype == DType::u64;
    order_ = {static_cast<Key>((ranking.largest ? 0 : -1) ^ (is_unsigned ? Limits::min() : 0)),
              ranking.nan_is_best ? Limits::max() : Limits::min()};
    if (size_ == sizeof(Key)) return;
    ir::Formula widen;
    const DType wide = is_float(dtype) ? DType::f32 : DType::i32;
    widen.append({ir::ScalarOp::cast, wide, {widen.operand(0, dtype)}});
    widen_.emplace(widen);
  }

  void prepare(const Call& call) {
    from_ = AroundAxis(call.operands[0].shape, ranking_.axis);
    to_ = AroundAxis(call.results[0].shape, ranking_.axis);
    step_ = ranking_.prefers_last ? -from_.inner : from_.inner;
    const int64_t k = to_.extent;
    const bool are_short = from_.outer >= 8 && from_.extent <= k * max_length_per_place;
    const bool uses_lanes =
        k <= max_places_in_lanes && from_.extent <= Limits::max() && (from_.inner > 1 || are_short);
    lanes_ = !uses_lanes ? 0 : k <= 4 && from_.inner > 1 ? 256 : 64;
    sorts_all_ = k * 16 > from_.extent && from_.extent >= 128;
    entries_ = uses_lanes ? 0 : sorts_all_ ? 2 * from_.extent : 2 * k + 16;
    tasks_ = task_count(*call.threads, from_.lines() * from_.extent * (k == 1 ? 1 : 4));
    tasks_ = std::min(tasks_, uses_lanes ? (from_.lines() + 15) / 16 : from_.lines());
  }

  void run(Call& call) const {
    const int64_t lines = from_.lines();
    const int64_t room = (entries_ + 3) / 4 * 4;  // Whole cache lines for each worker.
    const int64_t workers = tasks_ == 1 ? 1 : call.threads->size();
    auto* scratch = reinterpret_cast<Entry*>(call.scratch(workers * room * int64_t{sizeof(Entry)}));
    call.threads->run(tasks_, [&](int64_t task, int worker) {
      const int64_t end = lines * (task + 1) / tasks_;
      for (int64_t line = lines * task / tasks_; line < end;) {
        if (lanes_ > 0) {
          line += rank_in_lanes(call, line, end);
        } else {
          rank_line(call, line++, std::span(scratch + worker * room, entries_));
        }
      }
    });
  }

 private:
  using Limits = std::numeric_limits<Key>;
  using Bits = std::make_unsigned_t<Key>;

  // Its own inverse, and it reverses the order.
  static Bits turned(Bits key) { return key ^ Limits::max(); }

  // Where reading a line starts.
  const std::byte* first_of(const Call& call, int64_t line) const {
    const int64_t skipped = ranking_.prefers_last ? (from_.extent - 1) * from_.inner : 0;
    return call.operands[0].data + (from_.start_of(line) + skipped) * size_;
  }

  // Fills `keys` as a dense matrix, and gives the best.
  Key load_keys(int64_t rows, int64_t columns, Strided x, Key* keys) const {
    auto* to = reinterpret_cast<std::byte*>(keys);
    const bool is_dense = x.column == 1 && (rows == 1 || x.row == columns);
    if (widen_) {
      widen_->run(rows, columns, &x, to, columns);
    } else if (!is_dense) {
      copy_matrix(size_, rows, columns, x, to, columns);
    }
    return make_(!widen_ && is_dense ? x.data : to, rows * columns, order_, keys);
  }

  // `at` is in the results, and `steps` counts from the line's `first`.
  void write(const Call& call, int64_t at, const std::byte* first, int64_t steps) const {
    call.results.back().as<int64_t>()[at] =
        ranking_.prefers_last ? from_.extent - 1 - steps : steps;
    if (call.results.size() == 1) return;
    std::byte* to = call.results[0].data + at * size_;
    const std::byte* from = first + steps * step_ * size_;
    // A size that is known takes no call.
    widen_ ? std::memcpy(to, from, size_) : std::memcpy(to, from, sizeof(Key));
  }

  // Returns how many lines it took.
  int64_t rank_in_lanes(const Call& call, int64_t line, int64_t end) const {
    alignas(64) std::array<Key, key_block> keys;
    alignas(64) std::array<Key, 64 * max_places_in_lanes> best;
    alignas(64) std::array<Key, 64 * max_places_in_lanes> rows;
    const bool are_columns = from_.inner > 1;
    const int64_t lines =
        std::min({lanes_, end - line, are_columns ? from_.inner - line % from_.inner : lanes_});
    const int64_t gap = are_columns ? 1 : from_.extent;
    const int64_t height = key_block / lines;
    const std::byte* first = first_of(call, line);
    for (int64_t top = 0; top < from_.extent; top += height) {
      const int64_t count = std::min(height, from_.extent - top);
      load_keys(count, lines, {first + top * step_ * size_, step_, gap}, keys.data());
      routines_->rank_columns(keys.data(), count, lines, static_cast<Key>(top),
                              {to_.extent, lanes_, best.data(), rows.data()});
    }
    const int64_t start = to_.start_of(line);
    const int64_t result_gap = are_columns ? 1 : to_.extent;
    for (int64_t place = 0; place < to_.extent; ++place) {
      for (int64_t i = 0; i < lines; ++i) {
        write(call, start + i * result_gap + place * to_.inner, first + i * gap * size_,
              rows[place * lanes_ + i]);
      }
    }
    return lines;
  }

  void rank_line(const Call& call, int64_t line, std::span<Entry> entries) const {
    const std::byte* first = first_of(call, line);
    int64_t at = to_.start_of(line);
    if (to_.extent == 1) return write(call, at, first, find_best(first));
    const auto sorted = sorts_all_ ? sort_all(first, entries) : sort_best(first, entries);
    for (const Entry& entry : sorted.first(to_.extent)) {
      write(call, at, first, entry.position);
      at += to_.inner;
    }
  }

  // Calls `visit(start, keys, best)` for each block of a line.
  template <class Visit>
  void for_blocks(const std::byte* first, const Visit& visit) const {
    alignas(64) std::array<Key, line_block> keys;
    for (int64_t start = 0; start < from_.extent; start += line_block) {
      const int64_t count = std::min(line_block, from_.extent - start);
      const Key best = load_keys(1, count, {first + start * step_ * size_, 0, step_}, keys.data());
      visit(start, std::span<const Key>(keys.data(), count), best);
    }
  }

  int64_t find_best(const std::byte* first) const {
    int64_t position = 0;
    Key so_far = Limits::min();
    for_blocks(first, [&](int64_t start, std::span<const Key> keys, Key best) {
      if (best <= so_far) return;
      so_far = best;
      position = start + routines_->find(keys.data(), std::ssize(keys), best);
    });
    return position;
  }

  std::span<Entry> sort_all(const std::byte* first, std::span<Entry> entries) const {
    for_blocks(first, [&](int64_t start, std::span<const Key> keys, Key /*best*/) {
      for (const Key key : keys) entries[start] = {turned(key), start}, ++start;
    });
    return radix_sort(entries.first(from_.extent), entries.last(from_.extent), sizeof(Key));
  }

  // Whenever the entries fill up, all but the best k are dropped, and the bar rises.
  std::span<Entry> sort_best(const std::byte* first, std::span<Entry> entries) const {
    const auto kept = entries.begin() + to_.extent;
    auto end = entries.begin();
    std::optional<Key> bar;  // What a key must beat.
    for_blocks(first, [&](int64_t start, std::span<const Key> keys, Key best) {
      for (int64_t i = 0; !bar || best > *bar; ++i) {
        if (bar) i += routines_->find(keys.data() + i, std::ssize(keys) - i, *bar + 1);
        if (i == std::ssize(keys)) break;
        *end++ = {turned(keys[i]), start + i};
        if (end != entries.end()) continue;
        std::nth_element(entries.begin(), kept - 1, end);
        bar = static_cast<Key>(turned(kept[-1].order));
        end = kept;
      }
    });
    std::nth_element(entries.begin(), kept - 1, end);
    std::sort(entries.begin(), kept);
    return entries;
  }

  Ranking ranking_;
  int64_t size_;
  const KeyRoutines<Key>* routines_ = &key_routines<Key>();
  typename KeyRoutines<Key>::Make make_;
  KeyOrder<Key> order_;
  std::optional<CompiledFormula> widen_;  // For elements that are narrower than keys.

  AroundAxis from_;
  AroundAxis to_;
  int64_t step_ = 0;     // Along a line, in the order of preference.
  int64_t lanes_ = 0;    // Lines that are ranked at once, or 0 if they go one by one.
  int64_t entries_ = 0;  // Of scratch memory, for each worker.
  bool sorts_all_ = false;
  int64_t tasks_ = 1;
};

std::optional<Kernel> ranking_kernel(const ir::Node& node, const Ranking& ranking) {
  const DType dtype = node.operand(0)->dtype();
  const std::string_view name = node.traits().name;
  if (!is_float(dtype) && !is_integer(dtype) && dtype != DType::boolean) return {};
  return size_of(dtype) == 8
             ? make_kernel(name, RankingKernel<int64_t>(ranking, dtype), {Needs::dense})
             : make_kernel(name, RankingKernel<int32_t>(ranking, dtype), {Needs::dense});
}

}  // namespace

std::optional<Kernel> tuned_kernel(const ir::ArgReduce& op, const ir::Node& node) {
  return ranking_kernel(node, {op.axis, op.combine == ir::Combine::max, true, op.last});
}

std::optional<Kernel> tuned_kernel(const ir::TopK& op, const ir::Node& node) {
  return ranking_kernel(node, {op.axis, op.largest, op.largest, false});
}

}  // namespace ringlet::cpu
