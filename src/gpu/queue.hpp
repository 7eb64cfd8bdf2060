// A frame's queue, on top of any driver's stream.
#pragma once

#include "gpu/kernel_registry.hpp"
#include "gpu/replay.hpp"
#include "runtime/queue.hpp"

namespace ringlet::gpu {

class DeviceQueue final : public runtime::Queue {
 public:
  explicit DeviceQueue(Device& device);
  DeviceQueue(const DeviceQueue&) = delete;
  DeviceQueue& operator=(const DeviceQueue&) = delete;
  ~DeviceQueue() override;

  static DeviceQueue& of(const runtime::Call& call);

  std::shared_ptr<std::byte> allocate(int64_t bytes) override;
  void retire(std::shared_ptr<const void> memory) override;
  void copy(int64_t element_size, DimsView shape, const std::byte* from, DimsView from_strides,
            std::byte* to, DimsView to_strides) override;
  void upload(std::byte* to, const std::byte* from, int64_t bytes) override;
  void download(std::byte* to, const std::byte* from, int64_t bytes) override;
  bool end_iteration() override;
  std::optional<runtime::BadIndex> wait() override;

  Device& device() const { return device_; }
  Libraries* libraries() const { return stream_->libraries(); }
  void enqueue(const Function& function, const Grid& grid, Pointers pointers, DimsView numbers);
  std::byte* counters_address();
  std::byte* fault_address();  // The next wait() then reads the fault.

 private:
  struct Axis {
    int64_t extent, to_step, from_step;  // Steps are in bytes.
  };
  struct Arrival {
    std::byte* to;
    const std::byte* staged;
    int64_t bytes;
  };

  void copy_units(int64_t unit, std::span<const Axis> axes, const std::byte* from, std::byte* to);
  std::byte* stage(int64_t bytes);
  void synchronise();

  Device& device_;
  std::unique_ptr<CommandStream> stream_;
  Replayer replayer_;
  KernelSource strided_copy_, store_;
  int64_t unfinished_ = 0;  // Commands and transfers.

  std::shared_ptr<std::byte> staging_;
  int64_t staging_bytes_ = 0;
  int64_t staged_bytes_ = 0;
  std::vector<Arrival> arrivals_;
  std::vector<std::shared_ptr<const void>> retired_;

  std::shared_ptr<std::byte> counters_;
  std::shared_ptr<std::byte> fault_memory_;
  Fault fault_{};  // The host's copy.
  bool is_fault_clear_ = false;
  bool may_have_fault_ = false;

  // Kept only so that a steady run allocates nothing.
  Dims words_;
  std::vector<Axis> axes_;
};

}  // namespace ringlet::gpu
