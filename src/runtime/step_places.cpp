#include "runtime/step_places.hpp"

#include <algorithm>

#include "runtime/profile.hpp"

namespace ringlet::runtime {
namespace {

template <class... Kinds>
bool is_one_of(const Step& step) {
  return (std::holds_alternative<Kinds>(step.action) || ...);
}

StepPlace::Place place_of(const Step& step) {
  using enum StepPlace::Place;
  const bool on_device = (step.writes.empty() ? step.reads : step.writes).front().on_device;
  if (is_one_of<step::Move>(step)) return on_device ? upload : download;
  return on_device ? device : host;
}

}  // namespace

std::vector<StepPlace> step_places(const LinkedProgram& plan) {
  std::vector<StepPlace> places;
  int64_t depth = 0;
  for (const Step& step : plan.steps) {
    depth += static_cast<int>(is_one_of<step::EnterLoop>(step));
    depth -= static_cast<int>(is_one_of<step::RepeatLoop>(step));
    if (!is_one_of<step::Launch, step::Move, step::WriteCache, step::AppendScanOutput,
                   step::SequenceJoin, step::Deferred>(step)) {
      continue;
    }
    const auto holds_floats = [](const Access& access) { return is_float(access.dtype); };
    const auto* launch = std::get_if<step::Launch>(&step.action);
    const bool learns_shapes = launch != nullptr ? launch->binds : is_one_of<step::Deferred>(step);
    const StepPlace::Place place = place_of(step);
    places.push_back({.step = &step - plan.steps.data(),
                      .name = std::string(name_of(step)),
                      .place = place,
                      .has_floats = std::ranges::any_of(step.reads, holds_floats) ||
                                    std::ranges::any_of(step.writes, holds_floats),
                      .waits = place == StepPlace::Place::download ||
                               (place == StepPlace::Place::device && learns_shapes),
                      .loop_depth = depth});
    if (step.origins.empty()) continue;
    places.back().op_type = step.origins[0]->op_type;
    places.back().node = step.origins[0]->name;
  }
  return places;
}

}  // namespace ringlet::runtime
