#include "provider/memory/listing.hpp"

#include <algorithm>
#include <array>

#include "provider/host/ort.hpp"

namespace ringlet::provider {
namespace {

// IOBinding in Python can name NVIDIA's memory, as "cuda", and that of no vendor, as "gpu".
// onnxruntime-genai puts caches on a device only for the providers that it knows, and of those it
// leaves all allocating and copying to AMD's.
constexpr auto listings = std::to_array<Listing>({
    {provider_name},
    {"RingletCudaExecutionProvider", gpu::Dialect::cuda, 0x10de},
    {"RingletHipExecutionProvider", gpu::Dialect::hip},
    {"RingletOpenClExecutionProvider", gpu::Dialect::opencl},
    {"AMDGPUExecutionProvider", gpu::Dialect::hip, 0x1002},
});

}  // namespace

const Listing& listing_for(std::string_view registered_name) {
  const auto found = std::ranges::find_if(
      listings, [&](const Listing& listing) { return listing.name == registered_name; });
  return found != listings.end() ? *found : listings.front();
}

}  // namespace ringlet::provider
