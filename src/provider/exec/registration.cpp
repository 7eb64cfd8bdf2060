#include "provider/exec/registration.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <filesystem>
#include <mutex>
#include <set>

#include "provider/memory/listing.hpp"

namespace ringlet::provider {
namespace {

using EpDevices = std::vector<const OrtEpDevice*>;

struct Registrations {
  std::mutex mutex;
  std::optional<std::string> their_name;  // Under which the application registered Ringlet.
  std::set<EpDevices> lists;              // That it was given. The host's own moves as it grows.
};

auto& registrations = *new Registrations;  // Static destructors may still call.

EpDevices devices_of(const OrtEnv& environment) {
  const OrtEpDevice* const* devices = nullptr;
  size_t count = 0;
  check(ort().GetEpDevices(&environment, &devices, &count));
  return {devices, devices + count};
}

bool is_ringlet(const OrtEpDevice* device) {
  return std::string_view(ort().EpDevice_EpName(device)) == provider_name;
}

const OrtEpDevice* register_ringlet(OrtEnv& environment) {
  const std::scoped_lock lock(registrations.mutex);
  if (std::ranges::none_of(devices_of(environment), is_ringlet)) {
    const std::string path = library_path();
    check(ort().RegisterExecutionProviderLibrary(&environment, provider_name, path.c_str()));
  }
  for (const OrtEpDevice* device : devices_of(environment)) {
    if (is_ringlet(device)) return device;
  }
  fail(ErrorKind::unsupported, "ONNX Runtime lists no processor for Ringlet to run on");
}

}  // namespace

void append_ringlet(OrtSessionOptions& options, OrtEnv& environment) {
  const OrtEpDevice* device = register_ringlet(environment);
  check(ort().SessionOptionsAppendExecutionProvider_V2(&options, &environment, &device, 1, nullptr,
                                                       nullptr, 0));
}

void share_registration(OrtApi& table) {
  table.RegisterExecutionProviderLibrary = [](OrtEnv* environment, const char* name,
                                              const char* path) noexcept {
    if (!std::filesystem::path(path).filename().string().starts_with("libringlet.so")) {
      return ort().RegisterExecutionProviderLibrary(environment, name, path);
    }
    if (listing_for(name).dialect) {
      return ort().RegisterExecutionProviderLibrary(environment, name, library_path().c_str());
    }
    return guarded([&] {
      register_ringlet(*environment);
      const std::scoped_lock lock(registrations.mutex);
      registrations.their_name = name;
    });
  };
  table.UnregisterExecutionProviderLibrary = [](OrtEnv* environment,
                                                const char* name) noexcept -> OrtStatus* {
    const std::scoped_lock lock(registrations.mutex);
    if (registrations.their_name != name) {
      return ort().UnregisterExecutionProviderLibrary(environment, name);
    }
    registrations.their_name.reset();
    return nullptr;
  };
  table.GetEpDevices = [](const OrtEnv* environment, const OrtEpDevice* const** devices,
                          size_t* count) noexcept {
    return guarded([&] {
      const std::scoped_lock lock(registrations.mutex);
      EpDevices shown = devices_of(*environment);
      if (!registrations.their_name) std::erase_if(shown, is_ringlet);
      *count = shown.size();
      *devices = registrations.lists.insert(std::move(shown)).first->data();
    });
  };
}

bool has_accelerators(const OrtEnv& environment) {
  const std::scoped_lock lock(registrations.mutex);
  return std::ranges::any_of(devices_of(environment), [](const OrtEpDevice* device) {
    return !is_ringlet(device) &&
           std::string_view(ort().EpDevice_EpName(device)) != "CPUExecutionProvider";
  });
}

Owned<OrtEnv> share_environment() {
  return create(ort().ReleaseEnv, ort().CreateEnv, ORT_LOGGING_LEVEL_WARNING, provider_name);
}

std::string library_path() {
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(&library_path), &library);
  return library.dli_fname;
}

}  // namespace ringlet::provider
