#include "provider/memory/device_memory.hpp"

#include <array>
#include <unordered_map>

#include "gpu/devices.hpp"
#include "gpu/queue.hpp"
#include "runtime/buffer.hpp"

namespace ringlet::provider {
namespace {

const OrtEpApi& ep_api() { return *ort().GetEpApi(); }

bool is_host_memory(const OrtMemoryDevice* memory) {
  return ep_api().MemoryDevice_GetDeviceType(memory) == OrtMemoryInfoDeviceType_CPU ||
         ep_api().MemoryDevice_GetMemoryType(memory) == OrtDeviceMemoryType_HOST_ACCESSIBLE;
}

Tensor bytes_of(const OrtValue& tensor, bool on_device) {
  const auto size = static_cast<int64_t>(ask(ort().GetTensorSizeInBytes, &tensor));
  auto* data = static_cast<std::byte*>(const_cast<void*>(ask(ort().GetTensorData, &tensor)));
  return {DType::u8, {size}, {1}, data, nullptr, on_device};
}

}  // namespace

// The host allocates every output of every run, and a driver's own allocator would wait for the
// device each time. Every run and every copy has finished there by the time that it returns, so
// memory that the host gives back may be used again at once.
struct DeviceMemory::Opened {
  explicit Opened(gpu::Device& device) : allocating(device), copying(device) {}

  gpu::DeviceQueue allocating;
  runtime::BufferPool pool{&allocating};
  std::unordered_map<void*, runtime::BufferRef> lent;

  std::mutex copying_mutex;
  gpu::DeviceQueue copying;
};

DeviceMemory::DeviceMemory(const Listing& listing, int ordinal)
    : OrtAllocator{ORT_API_VERSION},
      name_{listing.dialect.value(), ordinal},
      hardware_(create(ep_api().ReleaseHardwareDevice, ep_api().CreateHardwareDevice,
                       OrtHardwareDeviceType_GPU, listing.vendor, ordinal, "Ringlet", nullptr)),
      info_(create(ort().ReleaseMemoryInfo, ort().CreateMemoryInfo_V2, listing.name,
                   OrtMemoryInfoDeviceType_GPU, listing.vendor, ordinal,
                   OrtDeviceMemoryType_DEFAULT, 0, OrtDeviceAllocator)) {
  // It has no status to give. The host catches exceptions here, as its own allocators throw too.
  Alloc = Reserve = [](OrtAllocator* self, size_t bytes) -> void* {
    return static_cast<DeviceMemory*>(self)->allocate(static_cast<int64_t>(bytes));
  };
  Free = [](OrtAllocator* self, void* memory) {
    static_cast<DeviceMemory*>(self)->give_back(memory);
  };
  Info = [](const OrtAllocator* self) { return static_cast<const DeviceMemory*>(self)->info(); };
}

DeviceMemory::~DeviceMemory() = default;

bool DeviceMemory::is(const OrtMemoryDevice* memory) const {
  return ep_api().MemoryDevice_AreEqual(memory, ep_api().MemoryInfo_GetMemoryDevice(info()));
}

bool DeviceMemory::holds(const OrtValue& tensor) const {
  const OrtMemoryDevice* memory = ep_api().Value_GetMemoryDevice(&tensor);
  if (is_host_memory(memory)) return false;
  if (!is(memory)) fail(ErrorKind::invalid_input, "a tensor is on another device than the session");
  return true;
}

DeviceMemory::Opened& DeviceMemory::opened() {
  gpu::refuse_forked_child();
  const std::scoped_lock lock(mutex_);
  if (!opened_) opened_ = std::make_unique<Opened>(gpu::open_device(name_));
  return *opened_;
}

std::byte* DeviceMemory::allocate(int64_t bytes) {
  if (bytes == 0) return nullptr;
  if (bytes < 0) fail(ErrorKind::run_error, "out of memory");
  Opened& state = opened();
  const std::scoped_lock lock(mutex_);
  runtime::BufferRef buffer;
  try {
    buffer = state.pool.acquire(bytes);
  } catch (const Error&) {
    state.pool.free_idle();
    buffer = state.pool.acquire(bytes);
  }
  state.lent.emplace(buffer->base, buffer);
  return buffer->base;
}

// In a forked child, a thread that is gone may hold the mutex.
void DeviceMemory::give_back(void* memory) {
  if (memory == nullptr || gpu::is_forked_child()) return;
  const std::scoped_lock lock(mutex_);
  opened_->lent.erase(memory);
}

void DeviceMemory::begin_run() {
  Opened& state = opened();
  const std::scoped_lock lock(mutex_);
  state.pool.begin_run();
}

void DeviceMemory::trim() {
  if (gpu::is_forked_child()) return;
  const std::scoped_lock lock(mutex_);
  if (opened_) opened_->pool.free_idle();
}

void DeviceMemory::copy(const Tensor& from, const Tensor& to) {
  const int64_t bytes = from.bytes();
  if (bytes != to.bytes()) {
    fail(ErrorKind::invalid_input, "cannot copy {} bytes to a tensor of {}", bytes, to.bytes());
  }
  if (bytes == 0) return;
  Opened& state = opened();
  const std::scoped_lock lock(state.copying_mutex);
  if (!from.on_device) {
    state.copying.upload(to.data, from.data, bytes);
  } else if (!to.on_device) {
    state.copying.download(to.data, from.data, bytes);
  } else if (from.data != to.data) {
    constexpr std::array<int64_t, 1> step{1};
    state.copying.copy(1, std::array{bytes}, from.data, step, to.data, step);
  }
  state.copying.wait();
}

DataTransfer::DataTransfer(std::span<const std::unique_ptr<DeviceMemory>> devices)
    : OrtDataTransferImpl{ORT_API_VERSION}, devices_(devices) {
  Release = [](OrtDataTransferImpl* self) noexcept { delete static_cast<DataTransfer*>(self); };
  CanCopy = [](const OrtDataTransferImpl* base, const OrtMemoryDevice* from,
               const OrtMemoryDevice* to) noexcept {
    const auto& self = *static_cast<const DataTransfer*>(base);
    const bool is_from_ours = self.find(from) != nullptr;
    const bool is_to_ours = self.find(to) != nullptr;
    return is_from_ours ? is_to_ours || is_host_memory(to) : is_to_ours && is_host_memory(from);
  };
  CopyTensors = [](OrtDataTransferImpl* self, const OrtValue** from, OrtValue** to,
                   OrtSyncStream** /*streams*/, size_t count) noexcept {
    return guarded([&] {
      for (size_t i = 0; i < count; ++i) static_cast<DataTransfer*>(self)->copy(*from[i], *to[i]);
    });
  };
}

DeviceMemory* DataTransfer::find(const OrtMemoryDevice* memory) const {
  for (const std::unique_ptr<DeviceMemory>& device : devices_) {
    if (device->is(memory)) return device.get();
  }
  return nullptr;
}

void DataTransfer::copy(const OrtValue& from, const OrtValue& to) const {
  DeviceMemory* source = find(ep_api().Value_GetMemoryDevice(&from));
  DeviceMemory* target = find(ep_api().Value_GetMemoryDevice(&to));
  Tensor elements = bytes_of(from, source != nullptr);
  if (target == nullptr && source == nullptr) fail(ErrorKind::internal, "a copy has no device");
  if (source != nullptr && target != nullptr && source != target) {
    const Tensor on_host = Tensor::empty(DType::u8, elements.shape);
    source->copy(elements, on_host);
    elements = on_host;
  }
  (target != nullptr ? target : source)->copy(elements, bytes_of(to, target != nullptr));
}

}  // namespace ringlet::provider
