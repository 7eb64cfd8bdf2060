#include "gpu/transfers.hpp"

#include <algorithm>
#include <bit>

#include "gpu/kernels/codegen/printer.hpp"

namespace ringlet::gpu {
namespace {

using Axis = StridedCopy::Axis;

constexpr int64_t max_copy_groups = 1 << 16;

// Each copy has its own range of the groups.
constexpr std::string_view copy_parameters_text = R"(
PARAMETER char* to{0};
PARAMETER const char* from{0};
PARAMETER i64 begin{0}, end{0}, unit{0}, extents{0}[AXES], to_steps{0}[AXES], from_steps{0}[AXES];
)";

constexpr std::string_view strided_copy_text = R"(
typedef struct __attribute__((aligned(16))) { i64 low, high; } Pair;

#define TAKE(n)                                                                        \
  if (n == 0 || GROUP >= p.begin##n) {                                                 \
    to = p.to##n, from = p.from##n, begin = p.begin##n, end = p.end##n, unit = p.unit##n; \
    UNROLL for (int axis = 0; axis < AXES; ++axis) {                                   \
      extents[axis] = p.extents##n[axis];                                              \
      to_steps[axis] = p.to_steps##n[axis], from_steps[axis] = p.from_steps##n[axis];  \
    }                                                                                  \
  }
#define COPY(Unit) *(GLOBAL Unit*)target = *(GLOBAL const Unit*)source

KERNEL {
  GLOBAL char* to;
  GLOBAL const char* from;
  i64 begin, end, unit, extents[AXES], to_steps[AXES], from_steps[AXES];
  TAKE(0) TAKE(1) TAKE(2) TAKE(3)
  const i64 count = extents[0] * extents[1] * extents[2] * extents[3];
  for (i64 i = (GROUP - begin) * THREADS + THREAD; i < count; i += (end - begin) * THREADS) {
    i64 i0 = i, i1 = 0, i2 = 0, i3 = 0;
    if (i0 >= extents[0]) i1 = i0 / extents[0], i0 -= i1 * extents[0];
    if (i1 >= extents[1]) i2 = i1 / extents[1], i1 -= i2 * extents[1];
    if (i2 >= extents[2]) i3 = i2 / extents[2], i2 -= i3 * extents[2];
    GLOBAL char* target = to + (i0 * to_steps[0] + i1 * to_steps[1] + i2 * to_steps[2] + i3 * to_steps[3]);
    GLOBAL const char* source = from + (i0 * from_steps[0] + i1 * from_steps[1] + i2 * from_steps[2] + i3 * from_steps[3]);
    if (unit == 16) COPY(Pair);
    else if (unit == 8) COPY(i64);
    else if (unit == 4) COPY(i32);
    else if (unit == 2) COPY(i16);
    else COPY(char);
  }
}
)";

constexpr std::string_view store_text = R"(
PARAMETER char* to;
PARAMETER i64 bytes, w0, w1, w2, w3, w4, w5, w6, w7;

KERNEL {
  const int i = THREAD;
  i64 word = 0;
  TAKE(0) TAKE(1) TAKE(2) TAKE(3) TAKE(4) TAKE(5) TAKE(6) TAKE(7)
  if (i < p.bytes) p.to[i] = (char)(word >> (i % 8 * 8));
}
)";

// The bytes that a copy reads, or those that it writes.
struct Footprint {
  const StridedCopy& copy;
  const std::byte* start;
  int64_t Axis::* step;

  // Its bounds, if the axes that step by whole periods are left out.
  std::pair<int64_t, int64_t> bounds(int64_t period = 0) const {
    auto begin = std::bit_cast<int64_t>(start);
    int64_t end = begin + copy.unit;
    for (const Axis& axis : copy.axes) {
      if (period > 0 && axis.*step % period == 0) continue;
      (axis.*step < 0 ? begin : end) += (axis.extent - 1) * axis.*step;
    }
    return {begin, end};
  }
};

Footprint reads_of(const StridedCopy& copy) { return {copy, copy.from, &Axis::from_step}; }
Footprint writes_of(const StridedCopy& copy) { return {copy, copy.to, &Axis::to_step}; }

// They may also take different parts of the same rows, as a cache's old and new positions do.
bool are_apart(const Footprint& a, const Footprint& b) {
  if (a.bounds().second <= b.bounds().first || b.bounds().second <= a.bounds().first) return true;
  return std::ranges::any_of(a.copy.axes, [&](const Axis& axis) {
    const int64_t row = axis.*a.step;
    if (row <= 0) return false;
    const auto [a_begin, a_end] = a.bounds(row);
    const auto [b_begin, b_end] = b.bounds(row);
    const int64_t gap = ((b_begin - a_begin) % row + row) % row;
    return a_end - a_begin <= gap && gap + (b_end - b_begin) <= row;
  });
}

}  // namespace

TransferKernels print_transfers(KernelRegistry& registry) {
  kernels::Printer copy;
  copy.define("AXES", int64_t{StridedCopy::max_axes});
  for (size_t i = 0; i < CopyLaunch::max_copies; ++i) {
    copy.add(fmt::format(copy_parameters_text, i));
  }
  kernels::Printer store;
  store.define("TAKE(n)", "if (i / 8 == n) word = p.w##n;");
  return {copy.print(registry, "strided_copy", strided_copy_text)->kernel,
          store.print(registry, "store_bytes", store_text)->kernel};
}

bool CopyLaunch::try_add(const StridedCopy& copy) {
  const auto is_independent = [&](const StridedCopy& earlier) {
    return are_apart(writes_of(earlier), writes_of(copy)) &&
           are_apart(writes_of(earlier), reads_of(copy)) &&
           are_apart(reads_of(earlier), writes_of(copy));
  };
  if (count_ == max_copies ||
      !std::ranges::all_of(std::span(copies_).first(count_), is_independent))
    return false;
  copies_[count_++] = copy;
  return true;
}

// A copy that is not there begins after the last group.
CopyLaunch::Arguments CopyLaunch::take() {
  Arguments arguments;
  int64_t& groups = arguments.grid[0];
  int64_t* number = arguments.numbers.data();
  for (size_t i = 0; i < max_copies; ++i) {
    const StridedCopy copy = std::exchange(copies_[i], {});
    int64_t units = i < count_ ? 1 : 0;
    for (const Axis& axis : copy.axes) units *= axis.extent;
    arguments.pointers[2 * i] = copy.to;
    arguments.pointers[2 * i + 1] = copy.from;
    *number++ = groups;
    *number++ = groups += std::min(kernels::groups_for(units), max_copy_groups);
    *number++ = copy.unit;
    for (const auto member : {&Axis::extent, &Axis::to_step, &Axis::from_step}) {
      for (const Axis& axis : copy.axes) *number++ = axis.*member;
    }
  }
  count_ = 0;
  return arguments;
}

}  // namespace ringlet::gpu
