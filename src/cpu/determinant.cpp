// Determinants, by Gaussian elimination with partial pivoting in float64.
#include <algorithm>
#include <cmath>

#include "cpu/kernels.hpp"
#include "cpu/parallel.hpp"
#include "cpu/simd/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/determinant.cpp"
#include <hwy/foreach_target.h>  // Must come before the other Highway headers.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ringlet::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Overwrites the matrix. Columns that are already eliminated may be left with any values.
double eliminate(double* matrix, int64_t order) {
  const hn::ScalableTag<double> d;
  constexpr int64_t lanes = hn::MaxLanes(d);
  double product = 1;
  for (int64_t i = 0; i < order; ++i) {
    double* const top = matrix + i * order;
    double* const end = matrix + order * order;
    double* chosen = top;
    for (double* row = top; row < end && !std::isnan(chosen[i]); row += order) {
      if (!(std::abs(row[i]) <= std::abs(chosen[i]))) chosen = row;
    }
    if (chosen != top) std::swap_ranges(top + i, top + order, chosen + i);
    const double pivot = top[i];
    product *= chosen == top ? pivot : -pivot;
    for (double* row = top + order; row < end; row += order) {
      const double multiple = pivot == 0 ? 0 : row[i] / pivot;
      int64_t at = order;
      for (; at > i + 1 && at >= lanes; at -= lanes) {
        const auto scaled = hn::Mul(hn::Set(d, multiple), hn::LoadU(d, top + at - lanes));
        hn::StoreU(hn::Sub(hn::LoadU(d, row + at - lanes), scaled), d, row + at - lanes);
      }
      while (--at > i) row[at] -= multiple * top[at];
    }
  }
  return product;
}

}  // namespace
}  // namespace ringlet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ringlet::cpu {
namespace {

struct DeterminantKernel {
  void prepare(const Call& /*call*/) {}

  void run(Call& call) const {
    const View& x = call.operands[0];
    const int64_t count = x.shape[0];
    const int64_t order = x.shape[1];
    const int64_t size = order * order;
    const auto determinant_of = RINGLET_DISPATCH(eliminate);
    const int64_t tasks = std::min(count, task_count(*call.threads, count * size * order));
    call.threads->run(tasks, [&](int64_t task, int worker) {
      auto* matrix = reinterpret_cast<double*>(worker_scratch(call, worker, size * 8));
      for (int64_t i = count * task / tasks; i < count * (task + 1) / tasks; ++i) {
        std::copy_n(x.as<double>() + i * size, size, matrix);
        call.results[0].as<double>()[i] = determinant_of(matrix, order);
      }
    });
  }
};

}  // namespace

Kernel tuned_kernel(const ir::Determinant& /*op*/, const ir::Node& /*node*/) {
  return make_kernel("determinant", DeterminantKernel{}, {Needs::dense});
}

}  // namespace ringlet::cpu
#endif
