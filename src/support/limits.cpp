#include "support/limits.hpp"

#include <pthread.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>

namespace ringlet::limits {
namespace {

constexpr size_t usual_stack = 8 * mebibyte;

size_t stack_size() {
  // For the first thread, pthread_getattr_np would parse the whole of /proc/self/maps.
  const bool is_first = syscall(SYS_gettid) == getpid();  // glibc 2.28 has no gettid().
  if (rlimit limit{}; is_first && getrlimit(RLIMIT_STACK, &limit) == 0) {
    return limit.rlim_cur;
  }
  size_t size = usual_stack;
  if (pthread_attr_t attributes; pthread_getattr_np(pthread_self(), &attributes) == 0) {
    pthread_attr_getstacksize(&attributes, &size);
    pthread_attr_destroy(&attributes);
  }
  return size;
}

}  // namespace

int on_this_stack(int depth) {
  thread_local const size_t size = std::min(stack_size(), usual_stack);
  return static_cast<int>((depth * size + usual_stack / 2) / usual_stack);
}

}  // namespace ringlet::limits
