// The last stage of compilation, which makes an unlinked program runnable.
#include "lower/unlinked_program.hpp"

namespace ringlet::lower {
namespace {

// A value that was updated in place is already where it is going.
void drop_idle_transfers(Step& step) {
  size_t kept = 0;
  for (size_t i = 0; i < step.reads.size(); ++i) {
    const Access& read = step.reads[i];
    if (read.slot == step.writes[i].slot && read.offset == zero_register && read.is_last) continue;
    std::swap(step.reads[kept], step.reads[i]);
    std::swap(step.writes[kept++], step.writes[i]);
  }
  step.reads.resize(kept);
  step.writes.resize(kept);
}

bool does_nothing(const Step& step) {
  if (const auto* compute = std::get_if<step::Compute>(&step.action)) return compute->code.empty();
  const auto* transfer = std::get_if<step::Transfer>(&step.action);
  return transfer != nullptr && transfer->extents.empty() && transfer->row_strides.empty() &&
         step.reads.empty();
}

}  // namespace

LinkedProgram link(UnlinkedProgram unlinked) {
  LinkedProgram plan = std::move(unlinked.plan);
  std::vector<int32_t> labels(unlinked.label_count);
  plan.steps.reserve(unlinked.steps.size());
  for (Step& step : unlinked.steps) {
    if (std::holds_alternative<step::Transfer>(step.action)) drop_idle_transfers(step);
    if (const auto* label = std::get_if<step::Label>(&step.action)) {
      labels[label->number] = static_cast<int32_t>(plan.steps.size());
    } else if (!does_nothing(step)) {
      plan.steps.push_back(std::move(step));
    }
  }
  for (Step& step : plan.steps) {
    if (int32_t* target = target_of(step.action)) *target = labels[*target];
  }
  return plan;
}

}  // namespace ringlet::lower
