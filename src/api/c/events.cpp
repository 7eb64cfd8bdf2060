// The C interface's runs that do not wait for the device.
#include "api/c/errors.hpp"
#include "api/c/handles.hpp"
#include "gpu/device.hpp"
#include "runtime/pending_run.hpp"

using namespace ringlet;

struct RingletEvent {
  Model model;  // Has the steps that an error names.
  runtime::PendingRun run;
};

namespace ringlet::c {
namespace {

void check_device_stream(const Model& model, const void* device_stream) {
  // CUDA's and HIP's handle for a stream that is another one on each thread.
  constexpr uintptr_t per_thread = 2;
  if (model.device() == nullptr) {
    fail(ErrorKind::unsupported, "a device stream needs a GPU target, but the target is {}",
         quote(model.options().target));
  }
  if (device_stream != nullptr && !model.device()->shares_streams) {
    fail(ErrorKind::unsupported,
         "on OpenCL the device stream must be 0, as no queue of the caller's is in Ringlet's "
         "context");
  }
  if (reinterpret_cast<uintptr_t>(device_stream) == per_thread) {
    fail(ErrorKind::unsupported, "the per-thread default stream is not supported; create a stream");
  }
}

}  // namespace
}  // namespace ringlet::c

RingletStatus ringlet_call_enqueue(RingletCall* call, void* device_stream, RingletEvent** event) {
  return c::create(event, [&] {
    c::check_device_stream(c::required(call, "the call")->model(), device_stream);
    auto made = std::make_unique<RingletEvent>(RingletEvent{call->model(), {device_stream}});
    call->enqueue(made->run);
    return made.release();
  });
}

// Whatever goes wrong here, ringlet_event_wait() says so at once.
bool ringlet_event_has_passed(const RingletEvent* event) {
  try {
    return event == nullptr || !event->run.event || event->run.event->has_passed();
  } catch (const Error&) {
    return true;
  }
}

RingletStatus ringlet_event_wait(const RingletEvent* event) {
  return c::guarded([&] { c::required(event, "the event")->run.wait(); });
}

RingletStatus ringlet_event_precede(const RingletEvent* event, void* device_stream) {
  return c::guarded([&] {
    if (c::required(event, "the event")->run.event) event->run.event->precede(device_stream);
  });
}

void ringlet_event_free(RingletEvent* event) { delete event; }
