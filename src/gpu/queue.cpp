#include "gpu/queue.hpp"

#include <algorithm>

#include "gpu/devices.hpp"
#include "gpu/traffic.hpp"
#include "runtime/frame.hpp"

namespace ringlet::gpu {
namespace {

// Staging memory is locked in RAM, so it starts small and doubles each time that it fills.
constexpr int64_t min_staging_bytes = 1 << 16;
constexpr int64_t max_staging_bytes = 1 << 25;
// The device copies one piece of an upload while the host stages the next.
constexpr int64_t upload_piece_bytes = 1 << 20;
// A larger download goes straight to its place, which saves a copy.
constexpr int64_t max_staged_download = 1 << 12;
// Bounds the driver's own memory, and how long a bad index in an endless loop goes unreported.
constexpr int64_t max_unfinished = 1 << 16;
// Enough to keep the device busy, while each holds on to its inputs.
constexpr size_t max_runs_ahead = 4;

std::optional<runtime::BadIndex> bad_index_of(const Fault& fault) {
  if (fault.site == 0) return {};
  return runtime::BadIndex{fault.site - 1, fault.index, fault.extent, fault.origin};
}

class EndOfRun final : public runtime::Event {
 public:
  // `landing` is where the run's fault is being downloaded to, or null if it can have none.
  EndOfRun(std::unique_ptr<Marker> marker, std::shared_ptr<const std::byte> landing)
      : marker_(std::move(marker)), landing_(std::move(landing)) {}

  bool has_passed() override { return marker().has_passed(); }
  void precede(void* device_stream) override { marker().precede(device_stream); }

  // Its queue calls this before it uses the staging memory again.
  std::optional<runtime::BadIndex> wait() override {
    marker().wait();
    const std::scoped_lock lock(mutex_);
    if (landing_) std::memcpy(&fault_, landing_.get(), sizeof(Fault));
    landing_ = nullptr;
    return bad_index_of(fault_);
  }

 private:
  Marker& marker() const { return refuse_forked_child(), *marker_; }

  std::unique_ptr<Marker> marker_;
  std::mutex mutex_;
  std::shared_ptr<const std::byte> landing_;
  Fault fault_{};
};

}  // namespace

DeviceQueue::DeviceQueue(Device& device)
    : device_(device),
      stream_((refuse_forked_child(), device.make_stream())),
      replayer_(
          device, *stream_,
          {std::bind_front(&DeviceQueue::send, this), std::bind_front(&DeviceQueue::retire, this)}),
      own_kernels_(device.hardware),
      transfers_(print_transfers(own_kernels_)) {}

DeviceQueue::~DeviceQueue() {
  try {
    arrivals_.clear();
    synchronise();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the device is lost, and its work too.
  }
}

DeviceQueue& DeviceQueue::of(const runtime::Call& call) {
  return static_cast<DeviceQueue&>(call.frame->queue());
}

std::shared_ptr<std::byte> DeviceQueue::allocate(int64_t bytes) {
  refuse_forked_child();
  bytes = std::max<int64_t>(bytes, 1);
  if (std::shared_ptr<std::byte> memory = device_.allocate(bytes)) return memory;
  synchronise();  // Frees what was retired.
  if (std::shared_ptr<std::byte> memory = device_.allocate(bytes)) return memory;
  fail(ErrorKind::run_error, "out of memory on {}: cannot allocate {} bytes of its {}",
       quote(device_.name), bytes, device_.memory_bytes);
}

void DeviceQueue::retire(std::shared_ptr<const void> memory) {
  if (unfinished_ > 0) retired_.push_back(std::move(memory));
}

Command DeviceQueue::command_of(const Function* function, const Grid& grid, Pointers pointers,
                                DimsView numbers) {
  refuse_forked_child();
  words_.clear();
  for (const std::byte* pointer : pointers) words_.push_back(std::bit_cast<int64_t>(pointer));
  words_.insert(words_.end(), numbers.begin(), numbers.end());
  ++unfinished_;
  ++traffic_of_this_thread().launches;
  return {function, grid, std::ssize(pointers), words_};
}

void DeviceQueue::enqueue(const KernelSource& kernel, const Grid& grid, Pointers pointers,
                          DimsView numbers) {
  launch_copies();
  launch_kernel(kernel, grid, pointers, numbers);
}

void DeviceQueue::enqueue(const Function& routine, Pointers pointers, DimsView numbers) {
  launch_copies();
  launch_held();
  replayer_.add(command_of(&routine, {}, pointers, numbers));
}

// On a CPU, kernels are compiled as they are first launched. So launches are held until something
// must follow them, which gathers their kernels into one unit.
void DeviceQueue::launch_kernel(const KernelSource& kernel, const Grid& grid, Pointers pointers,
                                DimsView numbers) {
  const Command command = command_of(kernel.function(), grid, pointers, numbers);
  if (command.function != nullptr && held_kernels_.empty()) return replayer_.add(command);
  held_.add(command);
  held_kernels_.push_back(&kernel);
  if (!device_.hardware.is_cpu) launch_held();
}

void DeviceQueue::launch_copies() {
  if (copies_.empty()) return;
  const auto [grid, pointers, numbers] = copies_.take();
  launch_kernel(*transfers_.copy, grid, pointers, numbers);
}

void DeviceQueue::launch_held() {
  if (held_kernels_.empty()) return;
  const Batch commands = std::exchange(held_, {});
  const std::vector<const KernelSource*> kernels = std::exchange(held_kernels_, {});
  KernelSource::load(device_, kernels);
  for (size_t i = 0; i < kernels.size(); ++i) {
    Command command = commands[i];
    command.function = kernels[i]->function();
    replayer_.add(command);
  }
}

void DeviceQueue::submit() {
  launch_copies();
  launch_held();
  replayer_.submit();
}

void DeviceQueue::copy(int64_t element_size, DimsView shape, const std::byte* from,
                       DimsView from_strides, std::byte* to, DimsView to_strides) {
  if (element_count(shape) == 0) return;
  // From the innermost, which is a run of bytes. Axes that continue each other become one.
  axes_.assign({{element_size, 1, 1}});
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] == 1) continue;
    const Axis next{shape[axis], to_strides[axis] * element_size,
                    from_strides[axis] * element_size};
    Axis& last = axes_.back();
    if (next.to_step == last.extent * last.to_step &&
        next.from_step == last.extent * last.from_step) {
      last.extent *= next.extent;
    } else {
      axes_.push_back(next);
    }
  }
  int64_t bits = 16 | axes_[0].extent | std::bit_cast<int64_t>(from) | std::bit_cast<int64_t>(to);
  for (const Axis& axis : std::span(axes_).subspan(1)) bits |= axis.to_step | axis.from_step;
  const int64_t unit = bits & -bits;
  axes_[0] = {axes_[0].extent / unit, unit, unit};
  copy_units(unit, std::span(axes_).subspan(axes_[0].extent == 1 ? 1 : 0), from, to);
}

void DeviceQueue::copy_units(int64_t unit, std::span<const Axis> axes, const std::byte* from,
                             std::byte* to) {
  if (axes.size() > StridedCopy::max_axes) {
    const auto [extent, to_step, from_step] = axes.back();
    for (int64_t i = 0; i < extent; ++i) {
      copy_units(unit, axes.first(axes.size() - 1), from + i * from_step, to + i * to_step);
    }
    return;
  }
  StridedCopy copy{to, from, unit};
  std::ranges::copy(axes, copy.axes.begin());
  ++unfinished_;
  while (!copies_.try_add(copy)) launch_copies();
}

void DeviceQueue::upload(std::byte* to, const std::byte* from, int64_t bytes) {
  if (bytes == 0) return;
  refuse_forked_child();
  traffic_of_this_thread().uploaded_bytes += bytes;
  if (bytes <= static_cast<int64_t>(stored_words * sizeof(int64_t))) {
    std::array<int64_t, 2 + stored_words> numbers{bytes};
    std::memcpy(&numbers[1], from, bytes);
    return enqueue(*transfers_.store, {1, 1, 1}, std::array<const std::byte*, 1>{to}, numbers);
  }
  submit();
  for (int64_t done = 0; done < bytes; done += upload_piece_bytes) {
    if (is_staging_full()) synchronise();
    send(to + done, {from + done, from + std::min(done + upload_piece_bytes, bytes)});
  }
}

void DeviceQueue::send(std::byte* to, std::span<const std::byte> from) {
  std::byte* staged = stage(std::ssize(from));
  std::memcpy(staged, from.data(), from.size());
  ++unfinished_;
  stream_->upload(to, staged, std::ssize(from));
}

void DeviceQueue::download(std::byte* to, const std::byte* from, int64_t bytes) {
  if (bytes == 0) return;
  refuse_forked_child();
  submit();
  std::byte* landing = bytes <= max_staged_download ? stage(bytes) : to;
  ++unfinished_;
  is_downloading_ = true;
  stream_->download(landing, from, bytes);
  if (landing != to) arrivals_.push_back({to, landing, bytes});
}

std::byte* DeviceQueue::stage(int64_t bytes) {
  if (staged_bytes_ + bytes > staging_bytes_) {
    const int64_t larger = std::max(
        std::clamp(2 * (staging_bytes_ + bytes), min_staging_bytes, max_staging_bytes), bytes);
    retire(std::exchange(staging_, device_.allocate_staging(larger)));
    staging_bytes_ = larger;
    staged_bytes_ = 0;
  }
  return staging_.get() + std::exchange(staged_bytes_, staged_bytes_ + (bytes + 63) / 64 * 64);
}

bool DeviceQueue::is_staging_full() const {
  return staged_bytes_ + 2 * upload_piece_bytes > max_staging_bytes;
}

bool DeviceQueue::end_iteration() {
  launch_copies();
  launch_held();
  replayer_.end_iteration();
  return unfinished_ >= max_unfinished || is_staging_full();
}

void DeviceQueue::synchronise() {
  if (unfinished_ == 0) return;
  refuse_forked_child();
  ++traffic_of_this_thread().waits;
  try {
    submit();
    stream_->synchronise();
  } catch (...) {
    arrivals_.clear();  // Their places will be gone by the next wait.
    throw;
  }
  note_all_finished();
}

void DeviceQueue::note_all_finished() {
  for (const auto& [to, staged, bytes] : arrivals_) std::memcpy(to, staged, bytes);
  arrivals_.clear();
  for (const RunAhead& run : runs_ahead_) run.event->wait();
  runs_ahead_.clear();
  retired_.clear();
  staged_bytes_ = unfinished_ = 0;
  is_downloading_ = false;
}

std::byte* DeviceQueue::counters_address() {
  if (!counters_) {
    static constexpr std::array<std::byte, counter_count * sizeof(int32_t)> zeros{};
    std::shared_ptr<std::byte> memory = allocate(zeros.size());
    upload(memory.get(), zeros.data(), zeros.size());
    counters_ = std::move(memory);
  }
  return counters_.get();
}

std::byte* DeviceQueue::fault_address() {
  if (!fault_memory_) fault_memory_ = allocate(sizeof(Fault));
  if (!is_fault_clear_) {
    fault_ = {};
    upload(fault_memory_.get(), reinterpret_cast<const std::byte*>(&fault_), sizeof(Fault));
    is_fault_clear_ = true;
  }
  may_have_fault_ = true;
  return fault_memory_.get();
}

std::optional<runtime::BadIndex> DeviceQueue::wait() {
  const bool is_read = std::exchange(may_have_fault_, false);
  if (is_read) {
    is_fault_clear_ = false;
    download(reinterpret_cast<std::byte*>(&fault_), fault_memory_.get(), sizeof(Fault));
  }
  synchronise();
  if (!is_read) return {};
  is_fault_clear_ = fault_.site == 0;
  return bad_index_of(fault_);
}

void DeviceQueue::follow(void* device_stream) {
  refuse_forked_child();
  while (!runs_ahead_.empty() &&
         (runs_ahead_.size() == max_runs_ahead || runs_ahead_.front().event->has_passed())) {
    runs_ahead_.front().event->wait();
    runs_ahead_.pop_front();
    if (runs_ahead_.empty()) note_all_finished();
  }
  stream_->follow(device_stream);
  ++unfinished_;
}

// The next run clears the fault, since the host cannot know that this one left it clear.
std::shared_ptr<runtime::Event> DeviceQueue::hand_over() {
  if (!device_.shares_streams || is_downloading_ || is_staging_full()) return nullptr;
  submit();
  std::shared_ptr<const std::byte> landing;
  if (std::exchange(may_have_fault_, false)) {
    is_fault_clear_ = false;
    std::byte* place = stage(sizeof(Fault));
    landing = {staging_, place};
    stream_->download(place, fault_memory_.get(), sizeof(Fault));
  }
  const auto event = std::make_shared<EndOfRun>(stream_->mark(), std::move(landing));
  runs_ahead_.push_back({event, std::exchange(retired_, {})});
  unfinished_ = 1;
  return event;
}

}  // namespace ringlet::gpu
