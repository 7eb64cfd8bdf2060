#include "gpu/device_name.hpp"

#include <array>
#include <charconv>

namespace ringlet::gpu {

std::string_view name_of(Dialect dialect) {
  constexpr std::array names{"opencl", "cuda", "hip"};
  return names[static_cast<size_t>(dialect)];
}

std::optional<DeviceName> parse_device_name(std::string_view target) {
  const size_t colon = target.find(':');
  int ordinal = 0;
  if (colon != std::string_view::npos) {
    const char* const end = target.data() + target.size();
    const auto [stop, error] = std::from_chars(target.data() + colon + 1, end, ordinal);
    if (error != std::errc() || stop != end || ordinal < 0) return {};
  }
  for (const Dialect dialect : {Dialect::opencl, Dialect::cuda, Dialect::hip}) {
    if (target.substr(0, colon) == name_of(dialect)) return DeviceName{dialect, ordinal};
  }
  return {};
}

}  // namespace ringlet::gpu
