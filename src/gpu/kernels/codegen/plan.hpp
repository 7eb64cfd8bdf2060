// The launches that compute one node for one set of shapes. A kernel's prepare half makes the plan,
// and its run half only fills in addresses.
#pragma once

#include <deque>
#include <functional>
#include <optional>

#include "gpu/kernels/codegen/printer.hpp"
#include "gpu/tuning/choices.hpp"
#include "ir/type.hpp"

namespace ringlet::gpu::kernels {

using runtime::Call;
using runtime::View;

// An address that is known only when run.
struct Place {
  enum class Base : uint8_t { nowhere, operand, result, scratch, counters, fault };

  Base base = Base::nowhere;
  size_t index = 0;
  int64_t offset = 0;  // In bytes.

  static Place operand(size_t index) { return {Base::operand, index}; }
  static Place result(size_t index = 0) { return {Base::result, index}; }
};

// One shape, and the strides on it of several tensors.
struct Space {
  Dims shape;
  std::vector<Dims> strides;

  int64_t size() const { return element_count(shape); }
  Space only(DimsView axes) const;
  Space without(DimsView axes) const;
  // Has the same offsets in the same order, on as few axes as can be.
  Space collapsed() const;
};

// The view's strides once it is broadcast to this rank.
Dims broadcast_strides(const View& view, size_t rank);

// Bounds, from a node's types, on what a run can ask of it.
int64_t max_axes(std::span<const ir::Extent> shape);  // Whose extent is not 1.
int64_t max_elements(std::span<const ir::Extent> shape);
int64_t min_elements(std::span<const ir::Extent> shape);

// Gives a routine's parameters their values, by name. Every one must get one.
class Launch {
 public:
  Launch(Routine routine, int64_t groups);

  Launch& point(std::string_view name, Place place);
  Launch& set(std::string_view name, int64_t value) { return set(name, DimsView(&value, 1)); }
  Launch& set(std::string_view name, DimsView values);
  Launch& set_each_run(std::string_view name, std::function<int64_t(const Call&)> value);
  Launch& walk(std::string_view name, const Space& space);
  // Skips the launch when the first result lies over the first operand.
  Launch& unless_in_place();

 private:
  friend class LaunchPlan;
  size_t find(std::string_view name) const;
  void assign(size_t parameter, DimsView values);
  void finish(bool is_wide);
  void run(const Call& call, std::byte* scratch);

  Routine routine_;
  const KernelSource* kernel_ = nullptr;
  int64_t groups_;
  std::vector<bool> is_set_;
  std::vector<Place> places_;
  std::vector<const std::byte*> pointers_;
  Dims numbers_;
  std::vector<std::pair<size_t, std::function<int64_t(const Call&)>>> late_numbers_;
  int64_t largest_index_ = 0;
  bool skips_in_place_ = false;
};

class LaunchPlan {
 public:
  // For each decision that is a guess. Lists the variants that are valid for these shapes, with the
  // default first, and gives an index: 0 unless tuning has chosen or is trying another. A kernel
  // that has no plan calls gpu::choose(), which says more.
  size_t choose(std::string_view choice, DimsView sizes, std::span<const std::string> variants) {
    return gpu::choose(choice, sizes, variants);
  }

  Launch& add(const Routine& routine, int64_t groups);
  Place scratch(int64_t count, int64_t element_bytes);
  // An Index must hold this too. It always holds parameters, and offsets in tensors and scratch.
  void reach(double index);
  // After the launches so far, reads `count` i64 back. Their sum is the result's extent on `axis`.
  void shape_result(Place counts, int64_t count, Dims shape, size_t axis);

  void finish(const Call& call);
  void run(Call& call);

 private:
  struct Shaping {
    size_t launches_before;
    Place place;
    Dims counts;
    Dims shape;
    size_t axis;
  };

  std::deque<Launch> launches_;
  std::optional<Shaping> shaping_;
  int64_t scratch_bytes_ = 0;
  double largest_index_ = 0;
};

using Planner = std::function<void(LaunchPlan&, const Call&)>;
runtime::Kernel planned(std::string_view name, Planner planner);

}  // namespace ringlet::gpu::kernels
