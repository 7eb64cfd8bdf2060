// The end of a run that did not wait for the GPU. ringlet/_device.py says who hears of its error.
#pragma once

#include "arrays.hpp"
#include "gil.hpp"

namespace ringlet::python {

class Event {
 public:
  explicit Event(RingletEvent* event) : handle_(event, ringlet_event_free) {}

  // The device may read the run's inputs until it has finished.
  void hold(Loans& inputs) { std::swap(*inputs_, inputs); }

  bool has_passed() const { return ringlet_event_has_passed(handle_.get()); }
  void precede(uintptr_t stream) const {
    check(ringlet_event_precede(handle_.get(), std::bit_cast<void*>(stream)));
  }

  void wait() {
    release_gil();
    const RingletStatus status = ringlet_event_wait(handle_.get());
    retake_gil();
    const std::shared_ptr<Loans> finished_with = std::move(inputs_);
    check(status);
  }

 private:
  std::shared_ptr<RingletEvent> handle_;
  std::shared_ptr<Loans> inputs_ = std::make_shared<Loans>();
};

}  // namespace ringlet::python
