// Watches a run, step by step.
#pragma once

#include "runtime/frame.hpp"

namespace ringlet::runtime {

class Observer {
 public:
  Observer() = default;
  Observer(const Observer&) = delete;
  Observer& operator=(const Observer&) = delete;
  virtual ~Observer() = default;

  // Stands in for `step.run(step, frame)`, which it must call once.
  virtual void run(const Step& step, Frame& frame) = 0;
};

}  // namespace ringlet::runtime
