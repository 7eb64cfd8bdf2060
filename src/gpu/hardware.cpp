#include "gpu/hardware.hpp"

#include <array>

namespace ringlet::gpu {

std::string_view name_of(Dialect dialect) {
  constexpr std::array names{"opencl", "cuda", "hip"};
  return names[static_cast<size_t>(dialect)];
}

}  // namespace ringlet::gpu
