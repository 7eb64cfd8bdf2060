// One GPU's memory, as the host allocates it and copies to and from it.
#pragma once

#include <mutex>

#include "gpu/device_name.hpp"
#include "provider/host/ort.hpp"
#include "provider/memory/listing.hpp"
#include "support/tensor.hpp"

namespace ringlet::provider {

// Any number of threads may use it. It opens the device only when that is first needed.
class DeviceMemory : public OrtAllocator {
 public:
  DeviceMemory(const Listing& listing, int ordinal);
  DeviceMemory(const DeviceMemory&) = delete;
  DeviceMemory& operator=(const DeviceMemory&) = delete;
  ~DeviceMemory();

  gpu::DeviceName name() const { return name_; }
  const OrtHardwareDevice* hardware() const { return hardware_.get(); }
  const OrtMemoryInfo* info() const { return info_.get(); }
  bool is(const OrtMemoryDevice* memory) const;
  // Otherwise the tensor is on the host. Throws if it is on another device.
  bool holds(const OrtValue& tensor) const;

  // Between two dense tensors of one size, either or both on this device. It waits for them.
  void copy(const Tensor& from, const Tensor& to);

  void begin_run();  // Frees what has long been idle.
  void trim();       // Frees all that is idle.

 private:
  struct Opened;
  Opened& opened();
  std::byte* allocate(int64_t bytes);
  void give_back(void* memory);

  gpu::DeviceName name_;
  Owned<OrtHardwareDevice> hardware_;
  Owned<OrtMemoryInfo> info_;
  std::mutex mutex_;  // Guards the opening, and the pool.
  std::unique_ptr<Opened> opened_;
};

// Copies tensors for the host, between its memory and these devices.
class DataTransfer : public OrtDataTransferImpl {
 public:
  explicit DataTransfer(std::span<const std::unique_ptr<DeviceMemory>> devices);

 private:
  DeviceMemory* find(const OrtMemoryDevice* memory) const;  // Null if it is none of them.
  void copy(const OrtValue& from, const OrtValue& to) const;

  std::span<const std::unique_ptr<DeviceMemory>> devices_;
};

}  // namespace ringlet::provider
