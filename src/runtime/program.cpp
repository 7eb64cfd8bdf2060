#include "runtime/program.hpp"

#include "runtime/execute.hpp"

namespace ringlet::runtime {
namespace {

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

Program::Program(LinkedProgram plan, std::shared_ptr<ThreadPool> threads)
    : plan_(std::move(plan)), threads_(std::move(threads)) {
  for (Step& step : plan_.steps) {
    step.run = std::visit([]<class Kind>(const Kind&) { return &run_as<Kind>; }, step.action);
  }
}

Program::~Program() = default;

std::vector<Datum> Program::run(std::span<const Datum> inputs, const RunControl& control) const {
  if (Frame* frame = control.observer != nullptr ? control.observer->frame_for(plan_) : nullptr) {
    return frame->run(inputs, control);
  }
  FramePool::Lease lease(frames_);
  if (!lease.frame) lease.frame = std::make_unique<Frame>(plan_, *threads_);
  return lease.frame->run(inputs, control);
}

}  // namespace ringlet::runtime
