#include "gpu/queue.hpp"

#include <algorithm>

#include "gpu/devices.hpp"
#include "gpu/traffic.hpp"
#include "gpu/transfers.hpp"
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
constexpr int64_t max_copy_groups = 1 << 16;

}  // namespace

DeviceQueue::DeviceQueue(Device& device)
    : device_(device),
      stream_((refuse_forked_child(), device.make_stream())),
      replayer_(*stream_, device.has_graphs),
      strided_copy_(strided_copy_source(device.hardware.dialect)),
      store_(store_source(device.hardware.dialect)) {}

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

void DeviceQueue::enqueue(const Function& function, const Grid& grid, Pointers pointers,
                          DimsView numbers) {
  refuse_forked_child();
  words_.clear();
  for (const std::byte* pointer : pointers) words_.push_back(std::bit_cast<int64_t>(pointer));
  words_.insert(words_.end(), numbers.begin(), numbers.end());
  ++unfinished_;
  ++traffic_of_this_thread().launches;
  replayer_.add({&function, grid, std::ssize(pointers), words_});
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
  if (axes.size() > copy_axes) {
    const auto [extent, to_step, from_step] = axes.back();
    for (int64_t i = 0; i < extent; ++i) {
      copy_units(unit, axes.first(axes.size() - 1), from + i * from_step, to + i * to_step);
    }
    return;
  }
  std::array<Axis, copy_axes> all;
  all.fill({1, 0, 0});
  std::ranges::copy(axes, all.begin());
  const auto [a, b, c, d] = all;
  const int64_t count = a.extent * b.extent * c.extent * d.extent;
  const std::array numbers{unit,        count,       a.extent,   b.extent,  c.extent,
                           a.to_step,   b.to_step,   c.to_step,  d.to_step, a.from_step,
                           b.from_step, c.from_step, d.from_step};
  const Function& function = strided_copy_.function(device_);
  const int64_t groups = std::min((count - 1) / function.threads + 1, max_copy_groups);
  enqueue(function, {groups, 1, 1}, std::array<const std::byte*, 2>{to, from}, numbers);
}

void DeviceQueue::upload(std::byte* to, const std::byte* from, int64_t bytes) {
  if (bytes == 0) return;
  refuse_forked_child();
  traffic_of_this_thread().uploaded_bytes += bytes;
  if (bytes <= static_cast<int64_t>(stored_words * sizeof(int64_t))) {
    std::array<int64_t, 1 + stored_words> numbers{bytes};
    std::memcpy(&numbers[1], from, bytes);
    return enqueue(store_.function(device_), {1, 1, 1}, std::array<const std::byte*, 1>{to},
                   numbers);
  }
  replayer_.submit();
  for (int64_t done = 0; done < bytes; done += upload_piece_bytes) {
    const int64_t piece = std::min(bytes - done, upload_piece_bytes);
    std::byte* staged = stage(piece);
    std::memcpy(staged, from + done, piece);
    ++unfinished_;
    stream_->upload(to + done, staged, piece);
  }
}

void DeviceQueue::download(std::byte* to, const std::byte* from, int64_t bytes) {
  if (bytes == 0) return;
  refuse_forked_child();
  replayer_.submit();
  std::byte* landing = bytes <= max_staged_download ? stage(bytes) : to;
  ++unfinished_;
  stream_->download(landing, from, bytes);
  if (landing != to) arrivals_.push_back({to, landing, bytes});
}

std::byte* DeviceQueue::stage(int64_t bytes) {
  if (staged_bytes_ + bytes > staging_bytes_ && staging_bytes_ == max_staging_bytes) synchronise();
  if (staged_bytes_ + bytes > staging_bytes_) {
    const int64_t larger =
        std::clamp(2 * (staging_bytes_ + bytes), min_staging_bytes, max_staging_bytes);
    retire(std::exchange(staging_, device_.allocate_staging(larger)));
    staging_bytes_ = larger;
    staged_bytes_ = 0;
  }
  return staging_.get() + std::exchange(staged_bytes_, staged_bytes_ + (bytes + 63) / 64 * 64);
}

bool DeviceQueue::end_iteration() {
  replayer_.end_iteration();
  return unfinished_ >= max_unfinished;
}

void DeviceQueue::synchronise() {
  if (unfinished_ == 0) return;
  refuse_forked_child();
  ++traffic_of_this_thread().waits;
  try {
    replayer_.submit();
    stream_->synchronise();
  } catch (...) {
    arrivals_.clear();  // Their places will be gone by the next wait.
    throw;
  }
  for (const auto& [to, staged, bytes] : arrivals_) std::memcpy(to, staged, bytes);
  arrivals_.clear();
  retired_.clear();
  staged_bytes_ = unfinished_ = 0;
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
  if (is_fault_clear_) return {};
  return runtime::BadIndex{fault_.site - 1, fault_.index, fault_.extent, fault_.origin};
}

}  // namespace ringlet::gpu
