// The library's entry points as a plugin of ONNX Runtime, and the factory that they hand out.
#include <span>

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

// Every target takes and gives host memory, so the provider is listed once, under the processor.
OrtStatus* list_devices(OrtEpFactory* factory, const OrtHardwareDevice* const* devices,
                        size_t device_count, OrtEpDevice** listed, size_t capacity,
                        size_t* listed_count) noexcept {
  *listed_count = 0;
  for (const OrtHardwareDevice* device : std::span(devices, device_count)) {
    if (capacity == 0 || ort().HardwareDevice_Type(device) != OrtHardwareDeviceType_CPU) continue;
    return guarded([&] {
      check(ort().GetEpApi()->CreateEpDevice(factory, device, device_metadata().get(), nullptr,
                                             listed));
      *listed_count = 1;
    });
  }
  return nullptr;
}

OrtStatus* create_provider(OrtEpFactory* /*factory*/, const OrtHardwareDevice* const* /*devices*/,
                           const OrtKeyValuePairs* const* /*metadata*/, size_t /*device_count*/,
                           const OrtSessionOptions* session, const OrtLogger* logger,
                           OrtEp** provider) noexcept {
  return guarded([&] { *provider = std::make_unique<Provider>(*session, *logger).release(); });
}

OrtEpFactory make_factory() {
  OrtEpFactory factory{ORT_API_VERSION};
  factory.GetName = [](const OrtEpFactory*) noexcept { return provider_name; };
  factory.GetVendor = [](const OrtEpFactory*) noexcept { return "Ringlet"; };
  factory.GetVendorId = [](const OrtEpFactory*) noexcept { return uint32_t{0}; };
  factory.GetVersion = [](const OrtEpFactory*) noexcept { return RINGLET_VERSION; };
  factory.GetSupportedDevices = list_devices;
  factory.CreateEp = create_provider;
  factory.ReleaseEp = [](OrtEpFactory*, OrtEp* provider) noexcept {
    delete static_cast<Provider*>(provider);
  };
  // The host calls these four without asking whether they exist.
  factory.CreateAllocator = [](OrtEpFactory*, const OrtMemoryInfo*, const OrtKeyValuePairs*,
                               OrtAllocator** allocator) noexcept -> OrtStatus* {
    *allocator = nullptr;
    return nullptr;
  };
  factory.ReleaseAllocator = [](OrtEpFactory*, OrtAllocator*) noexcept {};
  factory.CreateDataTransfer = [](OrtEpFactory*,
                                  OrtDataTransferImpl** transfer) noexcept -> OrtStatus* {
    *transfer = nullptr;
    return nullptr;
  };
  factory.IsStreamAware = [](const OrtEpFactory*) noexcept { return false; };
  return factory;
}

}  // namespace
}  // namespace ringlet::provider

#pragma GCC visibility push(default)
extern "C" {

OrtStatus* CreateEpFactories(const char* /*registered_name*/, const OrtApiBase* host,
                             const OrtLogger* /*logger*/, OrtEpFactory** factories, size_t capacity,
                             size_t* count) {
  using namespace ringlet::provider;
  *count = 0;
  if (OrtStatus* refusal = meet_host(*host)) return refusal;
  return guarded([&] {
    if (capacity > 0) factories[(*count)++] = new OrtEpFactory(make_factory());
  });
}

OrtStatus* ReleaseEpFactory(OrtEpFactory* factory) {
  delete factory;
  return nullptr;
}

// For ringlet.provider alone. The JSON lasts until this thread loads another session.
const char* RingletLastPlacement() { return ringlet::provider::last_placement().c_str(); }
}
#pragma GCC visibility pop
