#include "runtime/program.hpp"

#include <mutex>

#include "runtime/frame.hpp"

namespace ringlet::runtime {

Program::Program(const ir::Function& function, const Target& target,
                 std::shared_ptr<ThreadPool> threads,
                 const MakeDeferredRunner& make_deferred_runner)
    : target_(target), threads_(std::move(threads)) {
  Draft draft = lower(function, target, make_deferred_runner);
  find_destinations(draft);
  plan_memory(draft);
  plan_ = link(std::move(draft));
  if (target.make_queue) upload_constants(plan_, *target.make_queue());
}

Program::~Program() = default;

std::unique_ptr<Frame> Program::take_frame() const {
  if (const std::scoped_lock lock(mutex_); !idle_frames_.empty()) {
    std::unique_ptr<Frame> frame = std::move(idle_frames_.back());
    idle_frames_.pop_back();
    return frame;
  }
  return std::make_unique<Frame>(plan_, target_.allocate,
                                 target_.make_queue ? target_.make_queue() : nullptr, *threads_);
}

std::vector<Datum> Program::run(std::span<const Datum> inputs, const RunControl& control) const {
  const auto put_back = [this](Frame* used) {
    const std::scoped_lock lock(mutex_);
    idle_frames_.emplace_back(used);
  };
  const std::unique_ptr<Frame, decltype(put_back)> frame(take_frame().release(), put_back);
  return frame->run(inputs, control);
}

}  // namespace ringlet::runtime
