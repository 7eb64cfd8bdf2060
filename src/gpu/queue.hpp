// A frame's queue, on top of any driver's stream.
#pragma once

#include "gpu/kernel_registry.hpp"
#include "gpu/replay.hpp"
#include "gpu/transfers.hpp"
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
  void follow(void* device_stream) override;
  std::shared_ptr<runtime::Event> hand_over() override;

  Device& device() const { return device_; }
  Libraries* libraries() const { return stream_->libraries(); }
  void enqueue(const KernelSource& kernel, const Grid& grid, Pointers pointers, DimsView numbers);
  void enqueue(const Function& routine, Pointers pointers, DimsView numbers);
  std::byte* counters_address();
  std::byte* fault_address();  // The next wait() then reads the fault.

 private:
  using Axis = StridedCopy::Axis;
  struct Arrival {
    std::byte* to;
    const std::byte* staged;
    int64_t bytes;
  };
  // A run that returned before the device had finished it.
  struct RunAhead {
    std::shared_ptr<runtime::Event> event;
    std::vector<std::shared_ptr<const void>> retired;
  };

  void copy_units(int64_t unit, std::span<const Axis> axes, const std::byte* from, std::byte* to);
  Command command_of(const Function* function, const Grid& grid, Pointers pointers,
                     DimsView numbers);
  void launch_kernel(const KernelSource& kernel, const Grid& grid, Pointers pointers,
                     DimsView numbers);
  void launch_copies();
  void launch_held();
  void submit();  // Hands the stream all that has been enqueued.
  void send(std::byte* to, std::span<const std::byte> from);
  std::byte* stage(int64_t bytes);
  bool is_staging_full() const;
  void synchronise();
  void note_all_finished();

  Device& device_;
  std::unique_ptr<CommandStream> stream_;
  Replayer replayer_;
  ModelKernels own_kernels_;
  TransferKernels transfers_;
  CopyLaunch copies_;
  // Launches that wait for their kernels to be compiled together.
  Batch held_;
  std::vector<const KernelSource*> held_kernels_;
  int64_t unfinished_ = 0;  // Commands and transfers.
  bool is_downloading_ = false;
  std::deque<RunAhead> runs_ahead_;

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
