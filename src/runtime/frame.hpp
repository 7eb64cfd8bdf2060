// All the mutable state of one run. Frames are pooled, so what a run prepares serves the next.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime/buffer.hpp"
#include "runtime/queue.hpp"
#include "runtime/steps.hpp"

namespace ringlet::runtime {

// Where a dense tensor starts.
struct Address {
  BufferRef buffer;
  int64_t offset = 0;

  std::byte* data() const { return buffer->base + offset; }
  bool on_device() const { return buffer->on_device; }
};

// Runs of bytes at even spacing, the first of which is `offset` bytes past `address`.
struct StridedRows {
  const Address& address;
  int64_t offset = 0;
  int64_t row_stride = 0;
};

// A dense tensor that carries its own type.
class Element {
 public:
  Element(Address start, DType element_type, size_t rank);

  Address address;
  DType dtype;

  std::span<int64_t> shape() { return {rank_ > near_.size() ? far_.data() : near_.data(), rank_}; }
  DimsView shape() const { return const_cast<Element*>(this)->shape(); }

 private:
  size_t rank_;
  std::array<int64_t, 6> near_{};  // Enough for most, so that appending one allocates nothing.
  Dims far_;
};

// A sequence, an optional, or a tensor of unknown rank. It is changed only by its sole owner.
struct Box {
  Datum::Kind kind = Datum::Kind::absent;
  std::vector<Element> elements;
};

struct Slot {
  Address tensor;
  std::shared_ptr<Box> box;
};

// One kernel's state, and the arguments that it was prepared for.
struct Launched {
  Call call;
  KernelState kernel;
  bool is_prepared = false;
  bool is_empty = false;
  Dims watched;
  Dims result_bytes;
  std::vector<View> views;
  Dims numbers;  // What the views' shapes and strides, and the scalars, point into.
};

void require_axis_within_limit(int64_t length);

// Which slots hold an input that is wanted on the device, but only inside a branch or a loop. Such
// an input is uploaded by the first step that reads it.
std::vector<bool> late_upload_slots(const LinkedProgram& plan);

class Frame {
 public:
  Frame(const LinkedProgram& plan, ThreadPool& threads);
  Frame(const Frame&) = delete;
  Frame& operator=(const Frame&) = delete;
  ~Frame();

  // Leaves the frame fit for another run, whether it returns or throws.
  std::vector<Datum> run(std::span<const Datum> inputs, const RunControl& control);

  // As for its pools of buffers.
  bool review_for_excess();
  void release_pages() { pool_.release_pages(); }

  // What steps use ------------------------------------------------------------------------------

  const LinkedProgram& plan() const { return plan_; }
  const Step& current_step() const { return plan_.steps[next_ - 1]; }
  std::optional<int64_t> iteration_of(const ir::Origin& loop) const;  // If it holds that step.
  void jump(int32_t target) { next_ = target; }
  void poll() {
    control_->poll(++iterations_);
    if (queue_ && queue_->end_iteration()) wait_for_device();
  }
  const RunControl& control() const { return *control_; }
  ThreadPool& threads() const { return threads_; }
  BufferPool& pool(bool on_device) { return on_device ? device_pool_ : pool_; }
  Queue& queue() const { return *queue_; }
  // Returns once the device, if there is one, has caught up. Fails if an index there was bad.
  void wait() {
    if (queue_) wait_for_device();
  }

  int64_t* registers() { return registers_.data(); }
  int64_t& operator[](Register home) { return registers_[home]; }
  void bind_axis(Register home, int64_t length);
  Slot& slot(const Access& access) { return slots_[access.slot]; }
  Launched& launched(const step::Launch& launch) { return launches_[launch.state]; }
  std::byte* data(const Access& read) { return slot(read).tensor.data() + registers_[read.offset]; }

  // Memory in the slot that nothing else refers to. It is the slot's present memory if it can be.
  const Address& reserve(const Access& write, int64_t bytes) {
    Address& address = slot(write).tensor;
    if (write.destination >= 0 && control_->place_output && reserve_output(write, bytes)) {
      return address;
    }
    if (!address.buffer.is_writable() || address.buffer->capacity < bytes || address.offset != 0) {
      // A step that was to write over its operand still reads the old buffer.
      displaced_ = replace(address, bytes, write.on_device);
    }
    address.buffer->cache = {};
    address.buffer->note_use(bytes);
    return address;
  }
  // Whether the write is an output that the caller wants in the memory of the input at `data`.
  bool is_bound_over(const Access& write, int64_t bytes, std::byte* data);
  // Called when a step that reserved memory has finished.
  void finish_writing() { displaced_ = {}; }
  // What a slot holds. The last read takes it, and any other shares it.
  Slot fetch(const Access& read) {
    Slot value = read.is_last ? std::move(slot(read)) : slot(read);
    value.tensor.offset += registers_[read.offset];
    return value;
  }
  Element fetch_element(const Access& read);
  // Binds the written extents, and fails if the element does not have the written type.
  void store(const Access& write, Element element);

  // The datum, as a view that lasts no longer than the slot's value.
  Datum peek(const Access& read);
  // The bytes from one row of a value to the next.
  int64_t row_stride_of(const Access& read, int64_t row_bytes) const {
    return read.row_axis > 0 ? registers_[read.row_stride] * size_of(read.dtype) : row_bytes;
  }
  // Every copy between buffers that is not a kernel's goes through here. One from the device to the
  // host is complete only after wait().
  void copy_rows(const StridedRows& to, const StridedRows& from, int64_t count, int64_t row_bytes);
  // The same, out of a buffer that has been outgrown. A large one is freed as it is read, so that
  // growing never needs room for two copies.
  void move_rows(const StridedRows& to, Address from, int64_t row_stride, int64_t count,
                 int64_t row_bytes);
  void zero_rows(const StridedRows& to, int64_t count, int64_t row_bytes);
  // Copies rows of a donated buffer, to put them back if the run fails.
  void save_rows(const StridedRows& rows, int64_t count, int64_t row_bytes);
  // A dense copy of a tensor in either memory. One that is on the device is read only in its turn.
  Address copy_to(bool on_device, const Tensor& tensor);
  void upload_inputs_of(const Step& step);  // Those that it is the first to read.
  void keep_alive(std::shared_ptr<const void> owner) { owners_.push_back(std::move(owner)); }
  char* characters(int64_t count);
  std::byte* scratch(int64_t bytes) { return fit_scratch(scratch_, bytes, false); }
  std::byte* worker_scratch(int worker, int64_t bytes);  // Workers may ask at the same time.
  std::byte* device_scratch(int64_t bytes) { return fit_scratch(device_scratch_, bytes, true); }

  // Where a transfer's values wait while they are between slots.
  std::vector<Slot> slots_in_transit;
  Dims extents_in_transit;

 private:
  struct SavedRows {
    std::byte* place;
    int64_t row_stride, count, row_bytes;
    Address copy;
  };

  BufferRef replace(Address& address, int64_t bytes, bool on_device);  // Gives the old buffer.
  std::byte* fit_scratch(Address& scratch, int64_t bytes, bool on_device);
  void enter_budget();
  void run_steps();
  void end_run(bool has_failed);
  void clear();

  // rows.cpp
  void restore_saved_rows() noexcept;

  // device_steps.cpp
  void wait_for_device();
  bool leave_to_device();  // False if the run must wait for it instead.
  void copy_device_rows(const StridedRows& to, const StridedRows& from, int64_t count,
                        int64_t row_bytes);

  // ports.cpp
  Address borrow(std::byte* data, bool on_device = false);  // Memory that lasts until the run ends.
  Address borrow_dense(const Tensor& tensor, const Access& write);
  void take_input(size_t index, const Datum& datum);
  Dims shape_of(const Registers& homes) const;
  bool places_on_device() const { return queue_ && control_->outputs_on_device; }
  std::byte* place_of(size_t output, DType dtype, DimsView shape);  // Asks the caller only once.
  std::optional<Dims> output_shape(const Access& write, int64_t bytes) const;
  bool reserve_output(const Access& write, int64_t bytes);
  Datum take_output(size_t index);
  Tensor give_tensor(size_t index, Element element);
  bool ends_on_device(size_t output, const Address& address) const;
  // Makes the tensor at `address` dense and the caller's own, at `place` if that is not null.
  Tensor hand_over(size_t output, Tensor tensor, Address address, int32_t row_axis,
                   std::byte* place);

  const LinkedProgram& plan_;
  ThreadPool& threads_;
  const RunControl* control_ = nullptr;
  Budget* budget_ = nullptr;  // Null unless the run has a limit.
  int32_t next_ = 0;
  uint64_t iterations_ = 0;
  Dims registers_;

  std::unique_ptr<Queue> queue_;  // Null if there is no device.
  BufferPool pool_, device_pool_;
  std::vector<Buffer> constants_;
  std::deque<Buffer> borrowed_;
  std::vector<std::shared_ptr<const void>> owners_;
  std::vector<BufferRef> characters_;
  int64_t characters_used_ = 0;                    // Of the last buffer.
  std::vector<std::optional<std::byte*>> places_;  // What the caller has said of each output.
  std::vector<Slot> slots_;
  std::vector<SavedRows> saved_rows_;
  BufferRef displaced_;
  Address scratch_, device_scratch_;
  std::vector<Launched> launches_;
  std::vector<Tensor> worker_scratch_ = std::vector<Tensor>(threads_.size());
  std::vector<bool> is_uploaded_late_ = late_upload_slots(plan_);
  std::vector<std::pair<int32_t, const Tensor*>> not_uploaded_;  // With their slots.
};

// Watches a run, step by step.
class Observer {
 public:
  Observer() = default;
  Observer(const Observer&) = delete;
  Observer& operator=(const Observer&) = delete;
  virtual ~Observer() = default;

  // Called before each run. It may give a frame of its own, for the run to use.
  virtual Frame* frame_for(const LinkedProgram& /*plan*/) { return nullptr; }
  // Stands in for `step.run(step, frame)`, which it must call once.
  virtual void run(const Step& step, Frame& frame) = 0;
};

}  // namespace ringlet::runtime
