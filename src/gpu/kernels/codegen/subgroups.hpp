// Shares out rows whose elements must be combined: for reductions, norms, scans and GEMV.
//
// A group's threads form subgroups of 1 to 256 lanes, with one row to a subgroup. Neighbouring
// threads are lanes of one subgroup if rows are contiguous, and otherwise the same lane of
// neighbouring subgroups, so reads coalesce either way. When rows are few and long, each is split
// into parts for several groups.
#pragma once

#include "gpu/kernels/codegen/plan.hpp"

namespace ringlet::gpu::kernels {

// Defines Lanes, and COMBINE_LANES(combine, total, slots, lanes), which leaves in each lane the
// combination of all their totals. Every thread of the group must reach it.
extern const std::string_view lanes_text;
// Follows that with Subgroup and join_subgroup(p).
extern const std::string_view subgroups_text;

// No shorter row is split.
constexpr int64_t min_split_length = 4096;

struct Subgroups {
  int64_t rows = 0;
  int64_t length = 0;
  bool is_contiguous = true;
  int64_t lanes = 1;
  int64_t parts = 1;

  // At least `neighbours` threads read side by side, if there is that much. Eight fill a sector.
  static Subgroups of(const Hardware& hardware, int64_t rows, int64_t length, bool is_contiguous,
                      int64_t neighbours = 8);
  Subgroups split(const Hardware& hardware) const;

  Launch& add(LaunchPlan& plan, const Routine& routine) const;
};

// Whether the tensor that has the most elements to read steps least along one of these axes.
bool is_contiguous_along(const Space& space, DimsView axes);

}  // namespace ringlet::gpu::kernels
