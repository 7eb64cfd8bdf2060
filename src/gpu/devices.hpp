// Finds devices by the names of their targets, and opens each once.
#pragma once

#include <string_view>

#include "gpu/device.hpp"
#include "gpu/device_name.hpp"

namespace ringlet::gpu {

// Each throws an error that says why there is no such device.
int count_devices(Dialect dialect);
Device& open_device(DeviceName name);

[[noreturn]] void fail_to_compile(const Device& device, const Source& source,
                                  std::string_view status, std::string_view log);

// Whether RINGLET_DEBUG has `skip=FEATURE`.
bool is_switched_off(std::string_view feature);

// No driver survives fork(): in a child of a process that had opened one, calls hang or fail.
bool is_forked_child();
void refuse_forked_child();

}  // namespace ringlet::gpu
