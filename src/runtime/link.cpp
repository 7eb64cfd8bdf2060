// The last stage of compilation, which makes a draft runnable.
#include "runtime/draft.hpp"
#include "runtime/execute.hpp"

namespace ringlet::runtime {
namespace {

// A value that was updated in place is already where it is going.
void drop_idle_transfers(Step& step) {
  size_t kept = 0;
  for (size_t i = 0; i < step.reads.size(); ++i) {
    const Access& read = step.reads[i];
    if (read.cell == step.writes[i].cell && read.offset == zero_register && read.is_last) continue;
    std::swap(step.reads[kept], step.reads[i]);
    std::swap(step.writes[kept++], step.writes[i]);
  }
  step.reads.resize(kept);
  step.writes.resize(kept);
}

bool does_nothing(const Step& step) {
  if (const auto* compute = std::get_if<step::Compute>(&step.action)) return compute->code.empty();
  const auto* transfer = std::get_if<step::Transfer>(&step.action);
  return transfer != nullptr && transfer->extents.empty() && transfer->pitches.empty() &&
         step.reads.empty();
}

template <class Kind>
void run_as(const Step& step, Frame& frame) {
  execute(*std::get_if<Kind>(&step.action), step, frame);
}

}  // namespace

int32_t* target_of(Action& action) {
  return std::visit(
      [](auto& each) -> int32_t* {
        if constexpr (requires { each.target; }) return &each.target;
        return nullptr;
      },
      action);
}

Plan link(Draft draft) {
  Plan plan = std::move(draft.plan);
  std::vector<int32_t> labels(draft.label_count);
  plan.steps.reserve(draft.steps.size());
  for (Step& step : draft.steps) {
    if (std::holds_alternative<step::Transfer>(step.action)) drop_idle_transfers(step);
    if (const auto* label = std::get_if<step::Label>(&step.action)) {
      labels[label->number] = static_cast<int32_t>(plan.steps.size());
    } else if (!does_nothing(step)) {
      plan.steps.push_back(std::move(step));
    }
  }
  for (Step& step : plan.steps) {
    if (int32_t* target = target_of(step.action)) *target = labels[*target];
    step.run = std::visit([]<class Kind>(const Kind&) { return &run_as<Kind>; }, step.action);
  }
  return plan;
}

}  // namespace ringlet::runtime
