// A linked program, ready to run, with the frames that its runs use.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "runtime/frame_pool.hpp"
#include "runtime/steps.hpp"

namespace ringlet::runtime {

class Program {
 public:
  Program(LinkedProgram plan, std::shared_ptr<ThreadPool> threads);
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  ~Program();

  // The inputs have the types of the function's arguments, and any strides. The outputs are dense
  // and belong to the caller. Any number of threads may call this at once.
  std::vector<Datum> run(std::span<const Datum> inputs, const RunControl& control = {}) const;

  // Frees the working memory that no run is using.
  void trim() const { frames_.trim(); }

  const LinkedProgram& plan() const { return plan_; }

 private:
  LinkedProgram plan_;
  std::shared_ptr<ThreadPool> threads_;
  mutable FramePool frames_;
};

}  // namespace ringlet::runtime
