#include "gpu/kernels/codegen/plan.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "support/error.hpp"

namespace ringlet::gpu::kernels {
namespace {

// Half of what 32 bits hold, so that a kernel may add two indices or step past the last.
constexpr int64_t max_narrow_index = int64_t{1} << 30;
// HIP counts the threads of a launch in 32 bits.
constexpr int64_t max_groups_at_once = int64_t{1} << 22;
constexpr int64_t scratch_alignment = 256;

// The multiplier and shift of Granlund and Montgomery, which divide any number below 2^31.
int64_t magic_for(int64_t divisor) {
  if (divisor > max_narrow_index) return 0;
  const auto shift = static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(divisor - 1)));
  return shift << 32 | ((((int64_t{1} << shift) - divisor) << 32) / divisor + 1);
}

// Bounds the view's offsets and its number of elements.
double reach_of(const View& view) {
  double span = 0;
  double count = 1;
  for (int axis = 0; axis < view.rank(); ++axis) {
    const auto extent = static_cast<double>(view.shape[axis]);
    if (extent > 1) span += (extent - 1) * std::abs(static_cast<double>(view.strides[axis]));
    count *= extent;
  }
  return std::max(span, count);
}

const std::byte* address_of(const Place& place, const Call& call, const std::byte* scratch) {
  switch (place.base) {
    case Place::Base::operand: return call.operands[place.index].data + place.offset;
    case Place::Base::result: return call.results[place.index].data + place.offset;
    case Place::Base::scratch: return scratch + place.offset;
    case Place::Base::counters: return counters_address(call);
    case Place::Base::fault: return fault_address(call);
    default: return nullptr;
  }
}

struct PlannedKernel {
  std::shared_ptr<const Planner> planner;
  LaunchPlan plan;

  void prepare(const Call& call) {
    plan = {};
    (*planner)(plan, call);
    plan.finish(call);
  }
  void run(Call& call) { plan.run(call); }
};

}  // namespace

Space Space::only(DimsView axes) const {
  Space part{{}, std::vector<Dims>(strides.size())};
  for (const int64_t axis : axes) {
    part.shape.push_back(shape[axis]);
    for (size_t i = 0; i < strides.size(); ++i) part.strides[i].push_back(strides[i][axis]);
  }
  return part;
}

Space Space::without(DimsView axes) const {
  Dims others;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (std::ranges::count(axes, axis) == 0) others.push_back(axis);
  }
  return only(others);
}

Space Space::collapsed() const {
  Space merged{{}, std::vector<Dims>(strides.size())};
  if (std::ranges::count(shape, 0) > 0) return merged;  // No position is ever located.
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    bool continues = !merged.shape.empty();
    for (size_t i = 0; i < strides.size() && continues; ++i) {
      continues = merged.strides[i].back() == strides[i][axis] * shape[axis];
    }
    if (!continues) {
      merged.shape.push_back(1);
      for (Dims& steps : merged.strides) steps.emplace_back();
    }
    merged.shape.back() *= shape[axis];
    for (size_t i = 0; i < strides.size(); ++i) merged.strides[i].back() = strides[i][axis];
  }
  return merged;
}

Dims broadcast_strides(const View& view, size_t rank) {
  Dims strides(rank - view.shape.size());
  for (int axis = 0; axis < view.rank(); ++axis) {
    strides.push_back(view.shape[axis] > 1 ? view.strides[axis] : 0);
  }
  return strides;
}

int64_t max_axes(std::span<const ir::Extent> shape) {
  return std::ranges::count_if(shape, [](const ir::Extent& extent) { return extent != 1; });
}

int64_t max_elements(std::span<const ir::Extent> shape) {
  int64_t count = 1;
  for (const ir::Extent& extent : shape) {
    if (__builtin_mul_overflow(count, extent.range().high, &count)) count = ir::Range{}.high;
  }
  return count;
}

int64_t min_elements(std::span<const ir::Extent> shape) {
  int64_t count = 1;
  for (const ir::Extent& extent : shape) {
    const int64_t low = std::max<int64_t>(extent.range().low, 0);
    if (__builtin_mul_overflow(count, low, &count)) count = ir::Range{}.high;
  }
  return count;
}

Launch::Launch(Routine routine, int64_t groups) : routine_(std::move(routine)), groups_(groups) {
  if (!routine_) fail(ErrorKind::internal, "no kernel was printed for these shapes");
  is_set_.resize(routine_->parameters.size());
  places_.resize(routine_->pointer_count);
  pointers_.resize(routine_->pointer_count);
  numbers_.resize(routine_->number_count);
  set("first_group", 0);
}

size_t Launch::find(std::string_view name) const {
  const auto found = std::ranges::find(routine_->parameters, name, &Parameter::name);
  if (found == routine_->parameters.end()) {
    fail(ErrorKind::internal, "{} has no parameter {}", source_of(routine_->kernel).name, name);
  }
  return found - routine_->parameters.begin();
}

Launch& Launch::point(std::string_view name, Place place) {
  const size_t parameter = find(name);
  places_[routine_->parameters[parameter].slot] = place;
  is_set_[parameter] = true;
  return *this;
}

Launch& Launch::set(std::string_view name, DimsView values) {
  assign(find(name), values);
  return *this;
}

void Launch::assign(size_t parameter, DimsView values) {
  const auto& [name, kind, count, slot] = routine_->parameters[parameter];
  if (std::ssize(values) != count) fail(ErrorKind::internal, "{} takes {} values", name, count);
  int64_t* number = &numbers_[slot];
  for (const int64_t value : values) {
    if (kind == Parameter::Kind::divisor) {
      const int64_t divisor = std::max<int64_t>(value, 1);  // Nothing is peeled off an empty axis.
      *number++ = divisor;
      *number++ = magic_for(divisor);
    } else {
      *number++ = value;
    }
    if (kind != Parameter::Kind::number) largest_index_ = std::max({largest_index_, value, ~value});
  }
  is_set_[parameter] = true;
}

Launch& Launch::set_each_run(std::string_view name, std::function<int64_t(const Call&)> value) {
  late_numbers_.emplace_back(routine_->parameters[find(name)].slot, std::move(value));
  return set(name, 0);
}

// The kernel has the innermost axis first, and the outermost, which needs no extent, last.
Launch& Launch::walk(std::string_view name, const Space& space) {
  const auto found = routine_->walks.find(name);
  const Space merged = space.collapsed();
  if (found == routine_->walks.end() || std::ssize(merged.shape) > found->second.rank ||
      merged.strides.size() != found->second.tensor_count) {
    fail(ErrorKind::internal, "{} does not fit the walk {}", to_string(space.shape), name);
  }
  auto [rank, parameter, tensor_count] = found->second;
  const auto arranged = [&, rank = rank](const Dims& values, int64_t filler) {
    Dims slots(values.rbegin(), values.rend());
    slots.insert(slots.end() - (values.empty() ? 0 : 1), rank - values.size(), filler);
    return slots;
  };
  if (rank > 1) assign(parameter++, DimsView(arranged(merged.shape, 1)).first(rank - 1));
  for (const Dims& strides : merged.strides) {
    assign(parameter++, arranged(strides, 0));
    int64_t span = 0;
    for (size_t axis = 0; axis < strides.size(); ++axis) {
      span += (merged.shape[axis] - 1) * std::abs(strides[axis]);
    }
    largest_index_ = std::max(largest_index_, span);
  }
  return *this;
}

Launch& Launch::unless_in_place() {
  skips_in_place_ = true;
  return *this;
}

void Launch::finish(bool is_wide) {
  for (size_t i = 0; i < is_set_.size(); ++i) {
    if (is_set_[i]) continue;
    fail(ErrorKind::internal, "{} was not given {}", source_of(routine_->kernel).name,
         routine_->parameters[i].name);
  }
  kernel_ = is_wide && groups_ > 0 ? with_wide_indices(*routine_) : routine_->kernel;
}

void Launch::run(const Call& call, std::byte* scratch) {
  if (skips_in_place_ && call.operands[0].data == call.results[0].data) return;
  for (size_t i = 0; i < places_.size(); ++i) pointers_[i] = address_of(places_[i], call, scratch);
  for (const auto& [slot, value] : late_numbers_) numbers_[slot] = value(call);
  int64_t& first_group = numbers_.back();
  for (first_group = 0; first_group < groups_; first_group += max_groups_at_once) {
    const int64_t groups = std::min(groups_ - first_group, max_groups_at_once);
    launch(call, kernel_, {groups, 1, 1}, pointers_, numbers_);
  }
}

Launch& LaunchPlan::add(const Routine& routine, int64_t groups) {
  reach(static_cast<double>(groups) * group_size);
  return launches_.emplace_back(routine, groups);
}

Place LaunchPlan::scratch(int64_t count, int64_t element_bytes) {
  const Place place{Place::Base::scratch, 0, scratch_bytes_};
  const int64_t bytes = element_count(Dims{count, element_bytes});
  scratch_bytes_ += divide_up(std::max<int64_t>(bytes, 1), scratch_alignment) * scratch_alignment;
  reach(static_cast<double>(count));
  return place;
}

void LaunchPlan::reach(double index) { largest_index_ = std::max(largest_index_, index); }

void LaunchPlan::shape_result(Place counts, int64_t count, Dims shape, size_t axis) {
  shaping_ = {launches_.size(), counts, Dims(count), std::move(shape), axis};
}

// Launches may share scratch memory that holds indices, so all have one width.
void LaunchPlan::finish(const Call& call) {
  for (const View& operand : call.operands) reach(reach_of(operand));
  if (!shaping_) {
    for (const View& result : call.results) reach(reach_of(result));
  }
  for (const Launch& launch : launches_) reach(static_cast<double>(launch.largest_index_));
  for (Launch& launch : launches_) launch.finish(largest_index_ >= max_narrow_index);
}

void LaunchPlan::run(Call& call) {
  std::byte* scratch = scratch_bytes_ > 0 ? device_scratch(call, scratch_bytes_) : nullptr;
  size_t next = 0;
  if (shaping_) {
    auto& [launches_before, place, counts, shape, axis] = *shaping_;
    while (next < launches_before) launches_[next++].run(call, scratch);
    if (!counts.empty()) {
      read_back(call, counts.data(), address_of(place, call, scratch),
                std::ssize(counts) * size_of(DType::i64));
    }
    shape[axis] = std::reduce(counts.begin(), counts.end());
    if (call.shape_result(0, shape).size() == 0) return;
  }
  while (next < launches_.size()) launches_[next++].run(call, scratch);
}

runtime::Kernel planned(std::string_view name, Planner planner) {
  runtime::Kernel kernel =
      runtime::Kernel::of(PlannedKernel{std::make_shared<Planner>(std::move(planner))});
  kernel.name = name;
  return kernel;
}

}  // namespace ringlet::gpu::kernels
