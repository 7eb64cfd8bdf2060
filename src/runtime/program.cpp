#include "runtime/program.hpp"

#include <algorithm>

#include "runtime/execute.hpp"
#include "runtime/pending_run.hpp"

namespace ringlet::runtime {
namespace {

template <class Kind, bool MayUpload>
void run_as(const Step& step, Frame& frame) {
  if constexpr (MayUpload) frame.upload_inputs_of(step);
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

Program::Program(LinkedProgram plan, std::shared_ptr<ThreadPool> threads)
    : plan_(std::move(plan)), threads_(std::move(threads)) {
  const std::vector<bool> is_late = late_upload_slots(plan_);
  for (Step& step : plan_.steps) {
    const bool may_upload =
        std::ranges::any_of(step.reads, [&](const Access& read) { return is_late[read.slot]; });
    const auto runner = [&]<class Kind>(const Kind&) {
      return may_upload ? &run_as<Kind, true> : &run_as<Kind, false>;
    };
    step.run = std::visit(runner, step.action);
  }
}

Program::~Program() = default;

std::vector<Datum> Program::run(std::span<const Datum> inputs, const RunControl& control) const {
  if (Frame* frame = control.observer != nullptr ? control.observer->frame_for(plan_) : nullptr) {
    return frame->run(inputs, control);
  }
  FramePool::Lease lease(frames_,
                         control.pending != nullptr ? control.pending->device_stream : nullptr);
  if (!lease.frame) lease.frame = std::make_unique<Frame>(plan_, *threads_);
  return lease.frame->run(inputs, control);
}

}  // namespace ringlet::runtime
