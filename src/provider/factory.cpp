// The library's entry points as a plugin of ONNX Runtime, and the factory that they hand out.
#include <algorithm>
#include <array>
#include <span>

#include "gpu/devices.hpp"
#include "gpu/traffic.hpp"
#include "provider/provider.hpp"

namespace ringlet::provider {
namespace {

// The device's metadata lists the options, so that ringlet.provider needs no list of its own.
Owned<OrtKeyValuePairs> device_metadata() {
  OrtKeyValuePairs* metadata = nullptr;
  ort().CreateKeyValuePairs(&metadata);
  for (const NamedOption& option : named_options()) {
    if (option.changes_ports) continue;
    const std::string key = fmt::format("option.{}", option.name);
    ort().AddKeyValuePair(metadata, key.c_str(), option.is_path() ? "path" : "text");
  }
  return {metadata, ort().ReleaseKeyValuePairs};
}

// The host could not tell two drivers' memories apart if both had no vendor.
void reserve_vendor(const Listing& listing) {
  if (listing.vendor != 0) return;
  static const Listing* const first = &listing;
  if (first == &listing) return;
  fail(ErrorKind::unsupported, "{} cannot be registered in a process that has had {}", listing.name,
       first->name);
}

class Factory : public OrtEpFactory {
 public:
  explicit Factory(const Listing& listing);

 private:
  static Factory& of(OrtEpFactory* base) { return *static_cast<Factory*>(base); }

  void list_processor(std::span<const OrtHardwareDevice* const> found, OrtEpDevice** listed,
                      size_t& count);
  void list_gpus(std::span<OrtEpDevice*> listed, size_t& count);
  DeviceMemory* memory_of(uint32_t ordinal) const {
    return gpus_.empty() ? nullptr : gpus_.at(ordinal).get();
  }

  const Listing& listing_;
  std::vector<std::unique_ptr<DeviceMemory>> gpus_;  // None for the provider of host memory.
};

// In host memory, one entry serves every target.
void Factory::list_processor(std::span<const OrtHardwareDevice* const> found, OrtEpDevice** listed,
                             size_t& count) {
  for (const OrtHardwareDevice* device : found) {
    if (ort().HardwareDevice_Type(device) != OrtHardwareDeviceType_CPU) continue;
    check(ort().GetEpApi()->CreateEpDevice(this, device, device_metadata().get(), nullptr, listed));
    count = 1;
    return;
  }
}

// The host's own list has only the GPUs that it knows, and not in their drivers' order.
void Factory::list_gpus(std::span<OrtEpDevice*> listed, size_t& count) {
  for (; count < std::min(gpus_.size(), listed.size()); ++count) {
    const DeviceMemory& gpu = *gpus_[count];
    check(ort().GetEpApi()->CreateEpDevice(this, gpu.hardware(), device_metadata().get(), nullptr,
                                           &listed[count]));
    check(ort().GetEpApi()->EpDevice_AddAllocatorInfo(listed[count], gpu.info()));
  }
}

Factory::Factory(const Listing& listing) : OrtEpFactory{ORT_API_VERSION}, listing_(listing) {
  if (listing.dialect) {
    for (int ordinal = 0, count = gpu::count_devices(*listing.dialect); ordinal < count;
         ++ordinal) {
      gpus_.push_back(std::make_unique<DeviceMemory>(listing, ordinal));
    }
    reserve_vendor(listing);
  }
  GetName = [](const OrtEpFactory* self) noexcept {
    return static_cast<const Factory*>(self)->listing_.name;
  };
  GetVendor = [](const OrtEpFactory*) noexcept { return "Ringlet"; };
  GetVendorId = [](const OrtEpFactory*) noexcept { return uint32_t{0}; };
  GetVersion = [](const OrtEpFactory*) noexcept { return RINGLET_VERSION; };
  GetSupportedDevices = [](OrtEpFactory* self, const OrtHardwareDevice* const* found,
                           size_t found_count, OrtEpDevice** listed, size_t capacity,
                           size_t* count) noexcept {
    *count = 0;
    return guarded([&] {
      if (of(self).listing_.dialect) return of(self).list_gpus({listed, capacity}, *count);
      if (capacity > 0) of(self).list_processor({found, found_count}, listed, *count);
    });
  };
  // Of several devices, the host puts a session's tensors on the first.
  CreateEp = [](OrtEpFactory* self, const OrtHardwareDevice* const* devices,
                const OrtKeyValuePairs* const* /*metadata*/, size_t /*device_count*/,
                const OrtSessionOptions* session, const OrtLogger* logger,
                OrtEp** provider) noexcept {
    return guarded([&] {
      DeviceMemory* memory = of(self).memory_of(ort().HardwareDevice_DeviceId(devices[0]));
      *provider =
          std::make_unique<Provider>(of(self).listing_, memory, *session, *logger).release();
    });
  };
  ReleaseEp = [](OrtEpFactory*, OrtEp* provider) noexcept {
    delete static_cast<Provider*>(provider);
  };
  // The host calls these four without asking whether they exist.
  CreateAllocator = [](OrtEpFactory* self, const OrtMemoryInfo* memory, const OrtKeyValuePairs*,
                       OrtAllocator** allocator) noexcept {
    return guarded([&] {
      *allocator = of(self).memory_of(memory != nullptr ? ask(ort().MemoryInfoGetId, memory) : 0);
    });
  };
  ReleaseAllocator = [](OrtEpFactory*, OrtAllocator* allocator) noexcept {
    if (allocator != nullptr) static_cast<DeviceMemory*>(allocator)->trim();
  };
  CreateDataTransfer = [](OrtEpFactory* self, OrtDataTransferImpl** transfer) noexcept {
    return guarded([&] {
      const auto& gpus = of(self).gpus_;
      *transfer = gpus.empty() ? nullptr : std::make_unique<DataTransfer>(gpus).release();
    });
  };
  IsStreamAware = [](const OrtEpFactory*) noexcept { return false; };
}

}  // namespace
}  // namespace ringlet::provider

#pragma GCC visibility push(default)
extern "C" {

OrtStatus* CreateEpFactories(const char* registered_name, const OrtApiBase* host,
                             const OrtLogger* /*logger*/, OrtEpFactory** factories, size_t capacity,
                             size_t* count) {
  using namespace ringlet::provider;
  *count = 0;
  if (OrtStatus* refusal = meet_host(*host)) return refusal;
  return guarded([&] {
    if (capacity > 0) factories[(*count)++] = new Factory(listing_for(registered_name));
  });
}

OrtStatus* ReleaseEpFactory(OrtEpFactory* factory) {
  delete static_cast<ringlet::provider::Factory*>(factory);
  return nullptr;
}

// For ringlet.provider alone: this thread's launches, waits and uploaded bytes.
void RingletTraffic(int64_t* counts) {
  const ringlet::gpu::Traffic& traffic = ringlet::gpu::traffic_of_this_thread();
  std::ranges::copy(std::array{traffic.launches, traffic.waits, traffic.uploaded_bytes}, counts);
}

// For ringlet.provider alone. The JSON lasts until this thread's next call.
const char* RingletLastPlacement() {
  thread_local std::string json;
  const auto& placement = ringlet::provider::last_placement();
  json = placement ? placement->json() : "";
  return json.c_str();
}
}
#pragma GCC visibility pop
