// A function, compiled for a target.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "runtime/draft.hpp"
#include "support/fork_safe_mutex.hpp"

namespace ringlet::runtime {

class Program {
 public:
  // The target's passes have run on the function, which the program does not need afterwards.
  Program(const ir::Function& function, const Target& target, std::shared_ptr<ThreadPool> threads,
          const MakeDeferredRunner& make_deferred_runner = {});
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  ~Program();

  // The inputs have the types of the function's arguments, and any strides. The outputs are dense
  // and belong to the caller. Any number of threads may call this at once.
  std::vector<Datum> run(std::span<const Datum> inputs, const RunControl& control = {}) const;

  const Plan& plan() const { return plan_; }

 private:
  std::unique_ptr<Frame> take_frame() const;

  Plan plan_;
  const Target& target_;
  std::shared_ptr<ThreadPool> threads_;
  mutable ForkSafeMutex mutex_;
  mutable std::vector<std::unique_ptr<Frame>> idle_frames_;
};

}  // namespace ringlet::runtime
