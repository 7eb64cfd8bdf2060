#include "gpu/kernels/codegen/subgroups.hpp"

#include <algorithm>
#include <bit>

namespace ringlet::gpu::kernels {
namespace {

// A multiprocessor hides memory's latency with about this many groups, half of what it can hold.
constexpr int64_t busy_groups_per_unit = 4;
constexpr int64_t warp_size = 32;
// A lane should read enough to repay combining, and a part enough to repay a second launch.
constexpr int64_t min_lane_elements = 4;
constexpr int64_t min_split_lane_elements = 16;
constexpr int64_t max_parts = 1024;

int64_t threads_for(int64_t count) {
  const auto wanted = static_cast<uint64_t>(std::clamp<int64_t>(count, 1, group_size));
  return static_cast<int64_t>(std::bit_ceil(wanted));
}

}  // namespace

const std::string_view lanes_text = R"(
// Neighbouring lanes are 2^shift threads apart.
typedef struct { int own, count, shift; } Lanes;

#define SLOT_OF(lanes, lane) (THREAD + ((lane) - lanes.own) * (1 << lanes.shift))

#ifdef WAVE
// Lanes of one wave meet in registers. Only those of several waves need the slots.
#define COMBINE_LANES(combine, total, slots, lanes)                             \
  {                                                                             \
    const int limit = lanes.count << lanes.shift;                               \
    int bit = 1 << lanes.shift;                                                 \
    for (; bit < limit && bit < WAVE; bit *= 2) {                               \
      const auto other = exchanged(total, bit);                                 \
      total = combine(total, other);                                            \
    }                                                                           \
    if (bit < limit) {                                                          \
      const int first_slot = THREAD & ~(limit - bit);                           \
      slots[THREAD] = total;                                                    \
      sync_shared();                                                            \
      total = slots[first_slot];                                                \
      for (int slot = first_slot + bit; slot < first_slot + limit; slot += bit) { \
        total = combine(total, slots[slot]);                                    \
      }                                                                         \
      sync_shared();                                                            \
    }                                                                           \
  }
#else
#define COMBINE_LANES(combine, total, slots, lanes)                             \
  {                                                                             \
    int reach = lanes.count;                                                    \
    slots[THREAD] = total;                                                      \
    do {                                                                        \
      sync_shared();                                                            \
      reach /= 2;                                                               \
      if (lanes.own < reach) {                                                  \
        slots[THREAD] = combine(slots[THREAD], slots[THREAD + (reach << lanes.shift)]); \
      }                                                                         \
    } while (reach > 0);                                                        \
    total = slots[SLOT_OF(lanes, 0)];                                           \
    sync_shared();                                                              \
  }
#endif
)";

const std::string_view subgroups_text = R"(
PARAMETER Index subgroup_rows, subgroup_length, part_length;
PARAMETER Divisor parts;
PARAMETER int lanes, lane_shift, subgroups, subgroup_shift;

// A subgroup past the last row has that row again, but none of its elements.
typedef struct {
  Index row, part, begin, end;
  Lanes lanes;
  bool is_leader;
} Subgroup;

DEVICE Subgroup join_subgroup(const Arguments p) {
  Subgroup subgroup;
  Index block = GROUP;
  subgroup.part = peel(&block, p.parts);
  const Index row = block * p.subgroups + ((THREAD >> p.subgroup_shift) & (p.subgroups - 1));
  subgroup.row = lesser(row, p.subgroup_rows - 1);
  subgroup.begin = subgroup.part * p.part_length;
  subgroup.end = row < p.subgroup_rows ? lesser(subgroup.begin + p.part_length, p.subgroup_length) : subgroup.begin;
  subgroup.lanes.own = (THREAD >> p.lane_shift) & (p.lanes - 1);
  subgroup.lanes.count = p.lanes;
  subgroup.lanes.shift = p.lane_shift;
  subgroup.is_leader = row < p.subgroup_rows && subgroup.lanes.own == 0;
  return subgroup;
}

#define FOR_OWN(i, subgroup) \
  for (Index i = subgroup.begin + subgroup.lanes.own; i < subgroup.end; i += subgroup.lanes.count)
)";

Subgroups Subgroups::of(const Hardware& hardware, int64_t rows, int64_t length, bool is_contiguous,
                        int64_t neighbours) {
  const int64_t busy_threads = hardware.compute_units * busy_groups_per_unit * group_size;
  const int64_t wanted = threads_for(divide_up(busy_threads, std::max<int64_t>(rows, 1)));
  const int64_t useful = threads_for(divide_up(length, min_lane_elements));
  const int64_t lanes =
      is_contiguous ? std::max({wanted, warp_size, neighbours})
                    : std::min(wanted, group_size / threads_for(std::min(rows, neighbours)));
  return {rows, length, is_contiguous, std::min(lanes, useful)};
}

Subgroups Subgroups::split(const Hardware& hardware) const {
  if (length < min_split_length) return *this;
  const int64_t groups = divide_up(rows, group_size / lanes);
  const int64_t wanted = hardware.compute_units * busy_groups_per_unit / groups;
  const int64_t useful = length / (lanes * min_split_lane_elements);
  Subgroups subgroups = *this;
  subgroups.parts = std::clamp<int64_t>(std::min(wanted, useful), 1, max_parts);
  return subgroups;
}

Launch& Subgroups::add(LaunchPlan& plan, const Routine& routine) const {
  const int64_t subgroups = group_size / lanes;
  const auto shift_of = [](int64_t count) {
    return std::countr_zero(static_cast<uint64_t>(count));
  };
  return plan.add(routine, divide_up(rows, subgroups) * parts)
      .set("subgroup_rows", rows)
      .set("subgroup_length", length)
      .set("part_length", divide_up(length, parts * lanes) * lanes)
      .set("parts", parts)
      .set("lanes", lanes)
      .set("subgroups", subgroups)
      .set("lane_shift", is_contiguous ? 0 : shift_of(subgroups))
      .set("subgroup_shift", is_contiguous ? shift_of(lanes) : 0);
}

bool is_contiguous_along(const Space& space, DimsView axes) {
  bool is_contiguous = true;
  double max_read = 1;
  for (const Dims& strides : space.strides) {
    double read = 1;
    int64_t nearest = -1;
    for (int64_t axis = 0; axis < std::ssize(strides); ++axis) {
      if (space.shape[axis] <= 1 || strides[axis] == 0) continue;
      read *= static_cast<double>(space.shape[axis]);
      if (nearest < 0 || std::abs(strides[axis]) <= std::abs(strides[nearest])) nearest = axis;
    }
    if (read <= max_read) continue;
    max_read = read;
    is_contiguous = std::ranges::count(axes, nearest) > 0;
  }
  return is_contiguous;
}

}  // namespace ringlet::gpu::kernels
