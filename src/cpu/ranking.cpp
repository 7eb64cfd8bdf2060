// The arg_reduce and topk kernels.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <functional>

#include "cpu/kernels.hpp"
#include "cpu/loop_nest.hpp"

namespace ringlet::cpu {
namespace {

// The position of the first best element, where NaN is best of all. `stride` may be negative.
template <class T, class AtMostAsGood>
int64_t find_best(const std::byte* line, int64_t count, int64_t stride) {
  const auto* x = reinterpret_cast<const T*>(line);
  int64_t position = 0;
  T best = x[0];
  for (int64_t i = 1; i < count && !std::isnan(best); ++i) {
    while (i < count && AtMostAsGood()(x[i * stride], best)) ++i;
    if (i == count) break;
    position = i;
    best = x[i * stride];
  }
  return position;
}

// Unsigned integers that are ordered as the numbers are, with NaN above all.
uint64_t order_of(int64_t value) { return static_cast<uint64_t>(value) ^ (uint64_t{1} << 63); }
uint64_t order_of(int32_t value) { return order_of(int64_t{value}); }
uint64_t order_of(float value) {
  if (std::isnan(value)) return ~uint64_t{0};
  const int32_t magnitude = std::bit_cast<int32_t>(value) & 0x7fffffff;
  return order_of(value < 0 ? -magnitude : magnitude);
}

struct Entry {
  uint64_t order;
  int64_t position;

  bool operator<(const Entry& other) const {
    return order < other.order || (order == other.order && position < other.position);
  }
};

// `flip` is all ones to put the largest first.
template <class T>
void list_entries(const std::byte* line, int64_t stride, uint64_t flip, std::span<Entry> entries) {
  const auto* x = reinterpret_cast<const T*>(line);
  for (int64_t i = 0; i < std::ssize(entries); ++i)
    entries[i] = {order_of(x[i * stride]) ^ flip, i};
}

struct Ranker {
  int64_t size;
  int64_t (*find_max)(const std::byte* line, int64_t count, int64_t stride);
  int64_t (*find_min)(const std::byte* line, int64_t count, int64_t stride);
  void (*list)(const std::byte* line, int64_t stride, uint64_t flip, std::span<Entry> entries);
};

template <class T>
constexpr Ranker ranker{sizeof(T), find_best<T, std::less_equal<>>,
                        find_best<T, std::greater_equal<>>, list_entries<T>};

const Ranker* find_ranker(DType dtype) {
  switch (dtype) {
    case DType::f32: return &ranker<float>;
    case DType::i32: return &ranker<int32_t>;
    case DType::i64: return &ranker<int64_t>;
    default: return nullptr;
  }
}

struct ArgReduceKernel {
  ir::ArgReduce op;
  const Ranker* ranker;
  AroundAxis shape;

  void prepare(const Call& call) { shape = AroundAxis(call.operands[0].shape, op.axis); }

  void run(Call& call) const {
    const auto find = op.combine == ir::Combine::max ? ranker->find_max : ranker->find_min;
    const int64_t first = op.last ? shape.extent - 1 : 0;
    const int64_t direction = op.last ? -1 : 1;
    const std::byte* x = call.operands[0].data + first * shape.inner * ranker->size;
    auto* out = call.results[0].as<int64_t>();
    for_ranges(*call.threads, shape.lines(), shape.extent * 4, [&](int64_t begin, int64_t end) {
      for (int64_t line = begin; line < end; ++line) {
        const std::byte* start = x + shape.start_of(line) * ranker->size;
        out[line] = first + direction * find(start, shape.extent, direction * shape.inner);
      }
    });
  }
};

// Sorts the first `k` entries of the order into place.
void sort_first(std::span<Entry> entries, int64_t k) {
  const auto middle = entries.begin() + k;
  // A heap of the best so far wins while most entries fail to get into it.
  if (k * 64 <= std::ssize(entries))
    return std::partial_sort(entries.begin(), middle, entries.end());
  std::nth_element(entries.begin(), middle, entries.end());
  std::sort(entries.begin(), middle);
}

struct TopKKernel {
  int64_t axis;
  bool largest;
  const Ranker* ranker;
  AroundAxis from;
  AroundAxis to;

  void prepare(const Call& call) {
    from = AroundAxis(call.operands[0].shape, axis);
    to = AroundAxis(call.results[0].shape, axis);
  }

  void run(Call& call) const {
    const int64_t lines = from.lines();
    const int64_t tasks = std::min(lines, task_count(*call.threads, lines * from.extent * 16));
    const int64_t workers = tasks == 1 ? 1 : call.threads->size();
    const auto bytes = static_cast<int64_t>(workers * from.extent * sizeof(Entry));
    auto* scratch = reinterpret_cast<Entry*>(call.scratch(bytes));
    call.threads->run(tasks, [&](int64_t task, int worker) {
      for (int64_t line = lines * task / tasks; line < lines * (task + 1) / tasks; ++line) {
        run_line(call, line, std::span(scratch + worker * from.extent, from.extent));
      }
    });
  }

  void run_line(const Call& call, int64_t line, std::span<Entry> entries) const {
    const int64_t size = ranker->size;
    const std::byte* x = call.operands[0].data + from.start_of(line) * size;
    ranker->list(x, from.inner, largest ? ~uint64_t{0} : 0, entries);
    sort_first(entries, to.extent);
    int64_t at = to.start_of(line);
    for (const Entry& entry : entries.first(to.extent)) {
      std::memcpy(call.results[0].data + at * size, x + entry.position * from.inner * size, size);
      call.results[1].as<int64_t>()[at] = entry.position;
      at += to.inner;
    }
  }
};

}  // namespace

std::optional<Kernel> tuned_kernel(const ir::ArgReduce& op, const ir::Node& node) {
  const Ranker* ranker = find_ranker(node.operand(0)->dtype());
  if (ranker == nullptr) return {};
  return make_kernel("arg_reduce", ArgReduceKernel{op, ranker}, {Needs::dense});
}

std::optional<Kernel> tuned_kernel(const ir::TopK& op, const ir::Node& node) {
  const Ranker* ranker = find_ranker(node.operand(0)->dtype());
  if (ranker == nullptr) return {};
  return make_kernel("topk", TopKKernel{op.axis, op.largest, ranker}, {Needs::dense});
}

}  // namespace ringlet::cpu
