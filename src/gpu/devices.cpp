#include "gpu/devices.hpp"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>

#include "support/debug.hpp"
#include "support/error.hpp"

namespace ringlet::gpu {
namespace {

std::atomic<bool> was_forked = false;

Driver driver_for(Dialect dialect) {
  refuse_forked_child();
  [[maybe_unused]] static const int registered =
      pthread_atfork(nullptr, nullptr, [] { was_forked = true; });
  if (dialect == Dialect::opencl) return opencl_driver();
  return dialect == Dialect::cuda ? cuda_driver() : hip_driver();
}

template <class Action>
auto explain_failure(Dialect dialect, const Action& action) {
  try {
    return action();
  } catch (const Error& error) {
    fail(ErrorKind::unsupported, "cannot use the {} target: {}", name_of(dialect), error.what());
  }
}

}  // namespace

int count_devices(Dialect dialect) {
  return explain_failure(dialect, [&] {
    const int count = driver_for(dialect).count_devices();
    if (count == 0) fail(ErrorKind::unsupported, "its driver finds no device");
    return count;
  });
}

Device& open_device(DeviceName name) {
  const int count = count_devices(name.dialect);
  // Never destroyed: at exit, a driver may be torn down before the last tensor is.
  static auto& opened = *new std::map<std::pair<Dialect, int>, std::unique_ptr<Device>>;
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  std::unique_ptr<Device>& device = opened[{name.dialect, name.ordinal}];
  if (device) return *device;
  device = explain_failure(name.dialect, [&] {
    if (name.ordinal >= count) {
      fail(ErrorKind::unsupported, "there is no device {}; the last is {}", name.ordinal,
           count - 1);
    }
    return driver_for(name.dialect).open(name.ordinal);
  });
  device->ordinal = name.ordinal;
  return *device;
}

void fail_to_compile(const Device& device, const Source& source, std::string_view status,
                     std::string_view log) {
  constexpr size_t longest_log = 2000;
  fail(ErrorKind::unsupported, "cannot compile the kernel {} for {}: {}\n{}", source.name,
       quote(device.name), status, log.substr(0, std::min(log.find('\0'), longest_log)));
}

bool is_switched_off(std::string_view feature) {
  return std::ranges::count(debug_switches().skipped, feature) > 0;
}

bool is_forked_child() { return was_forked.load(std::memory_order_relaxed); }

void refuse_forked_child() {
  if (!is_forked_child()) return;
  fail(ErrorKind::unsupported,
       "a GPU cannot be used after fork() if the parent had used one; start the child with spawn");
}

}  // namespace ringlet::gpu
