// Counts what passes between the host and the devices.
#pragma once

#include <cstdint>

namespace ringlet::gpu {

struct Traffic {
  int64_t launches = 0;  // Of kernels and library routines, whether or not a graph holds them.
  int64_t waits = 0;
  int64_t uploaded_bytes = 0;
};

// All that this thread has asked for since it last cleared this. A run uses only its own thread.
Traffic& traffic_of_this_thread();

}  // namespace ringlet::gpu
