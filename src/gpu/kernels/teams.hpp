// Shares out rows whose elements must be combined: for reductions, norms, scans and thin products.
//
// A group's threads form teams of 1 to 256 lanes, with one row to a team. Neighbouring threads are
// lanes of one team if rows are contiguous, and otherwise the same lane of neighbouring teams, so
// reads coalesce either way. When rows are few and long, each is cut into parts for several groups.
#pragma once

#include "gpu/kernels/plan.hpp"

namespace ringlet::gpu::kernels {

// Defines Lanes, and COMBINE_LANES(combine, total, slots, lanes), which leaves in each lane the
// combination of all their totals. Every thread of the group must reach it.
extern const std::string_view lanes_text;
// Follows that with Team and join_team(p).
extern const std::string_view teams_text;

// No shorter row is cut.
constexpr int64_t least_cut_length = 4096;

struct Teams {
  int64_t rows = 0;
  int64_t length = 0;
  bool is_contiguous = true;
  int64_t lanes = 1;
  int64_t parts = 1;

  static Teams of(const Hardware& hardware, int64_t rows, int64_t length, bool is_contiguous);
  Teams cut(const Hardware& hardware) const;

  Launch& add(Plan& plan, const Routine& routine) const;
};

// Whether the tensor that has the most elements to read steps least along one of these axes.
bool is_contiguous_along(const Space& space, DimsView axes);

}  // namespace ringlet::gpu::kernels
