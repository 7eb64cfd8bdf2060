#include "gpu/traffic.hpp"

namespace ringlet::gpu {

Traffic& traffic_of_this_thread() {
  thread_local Traffic traffic;
  return traffic;
}

}  // namespace ringlet::gpu
