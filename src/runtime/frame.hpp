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
struct Rows {
  const Address& address;
  int64_t offset = 0;
  int64_t pitch = 0;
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

struct Cell {
  Address tensor;
  std::shared_ptr<Box> box;
};

// One kernel's state, and the arguments that it was prepared for.
struct Launched {
  Call call;
  std::shared_ptr<void> kernel;
  bool is_prepared = false;
  bool is_empty = false;
  Dims watched;
  Dims result_bytes;
  std::vector<View> views;
  Dims numbers;  // What the views' shapes and strides, and the scalars, point into.
};

void require_axis_within_limit(int64_t length);

class Frame {
 public:
  // The queue is null if there is no device.
  Frame(const Plan& plan, BufferPool::Allocate allocate, std::unique_ptr<Queue> queue,
        ThreadPool& threads);

  // Leaves the frame fit for another run, whether it returns or throws.
  std::vector<Datum> run(std::span<const Datum> inputs, const RunControl& control);

  // What steps use ------------------------------------------------------------------------------

  const Plan& plan() const { return plan_; }
  const Step& current_step() const { return plan_.steps[next_ - 1]; }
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
  Cell& cell(const Access& access) { return cells_[access.cell]; }
  Launched& launched(const step::Launch& launch) { return launches_[launch.state]; }
  std::byte* data(const Access& read) { return cell(read).tensor.data() + registers_[read.offset]; }

  // Memory in the cell that nothing else refers to. It is the cell's present memory if it can be.
  const Address& reserve(const Access& write, int64_t bytes) {
    Address& address = cell(write).tensor;
    if (write.destination >= 0 && control_->place_output && reserve_output(write, bytes)) {
      return address;
    }
    if (!address.buffer.is_writable() || address.buffer->capacity < bytes || address.offset != 0) {
      // A step that was to write over its operand still reads the old buffer.
      displaced_ = replace(address, bytes, write.on_device);
    }
    address.buffer->room = {};
    return address;
  }
  // Called when a step that reserved memory has finished.
  void finish_writing() { displaced_ = {}; }
  // What a cell holds. The last read takes it, and any other shares it.
  Cell fetch(const Access& read) {
    Cell value = read.is_last ? std::move(cell(read)) : cell(read);
    value.tensor.offset += registers_[read.offset];
    return value;
  }
  Element fetch_element(const Access& read);
  // Binds the written extents, and fails if the element does not have the written type.
  void store(const Access& write, Element element);

  // The datum, as a view that lasts no longer than the cell's value.
  Datum peek(const Access& read);
  // The bytes from one row of a value to the next.
  int64_t pitch_of(const Access& read, int64_t row_bytes) const {
    return read.row_axis > 0 ? registers_[read.pitch] * size_of(read.dtype) : row_bytes;
  }
  // Every copy between buffers that is not a kernel's goes through here. One from the device to the
  // host is complete only after wait().
  void copy_rows(const Rows& to, const Rows& from, int64_t count, int64_t row_bytes);
  // The same, out of a buffer that has been outgrown. A large one is freed as it is read, so that
  // growing never needs room for two copies.
  void move_rows(const Rows& to, Address from, int64_t pitch, int64_t count, int64_t row_bytes);
  // A dense copy of a tensor in either memory. One that is on the device is read only in its turn.
  Address copy_to(bool on_device, const Tensor& tensor);
  void keep_alive(std::shared_ptr<const void> owner) { owners_.push_back(std::move(owner)); }
  std::string_view keep(std::string_view text);
  std::byte* scratch(int64_t bytes) { return fit_scratch(scratch_, bytes, false); }
  std::byte* worker_scratch(int worker, int64_t bytes);  // Workers may ask at the same time.
  std::byte* device_scratch(int64_t bytes) { return fit_scratch(device_scratch_, bytes, true); }

  // Room for a transfer's values while they are between cells.
  std::vector<Cell> cells_in_transit;
  Dims extents_in_transit;

 private:
  BufferRef replace(Address& address, int64_t bytes, bool on_device);  // Gives the old buffer.
  std::byte* fit_scratch(Address& scratch, int64_t bytes, bool on_device);
  void enter_budget();
  void run_steps();
  std::optional<int64_t> iteration_of(const ir::Origin& loop) const;
  void end_run();
  void clear();

  // device_steps.cpp
  void wait_for_device();
  void copy_device_rows(const Rows& to, const Rows& from, int64_t count, int64_t row_bytes);

  // ports.cpp
  Address borrow(std::byte* data, bool on_device = false);  // Memory that lasts until the run ends.
  Address borrow_dense(const Tensor& tensor, const Access& write);
  void take_input(size_t index, const Datum& datum);
  Dims shape_of(const Registers& homes) const;
  std::byte* place_of(size_t output, DType dtype, DimsView shape);  // Asks the caller only once.
  bool reserve_output(const Access& write, int64_t bytes);
  Datum take_output(size_t index);
  Tensor give_tensor(size_t index, Element element);
  bool ends_on_device(size_t output, const Address& address) const;
  // Makes the tensor at `address` dense and the caller's own, at `place` if that is not null.
  Tensor hand_over(size_t output, Tensor tensor, Address address, int32_t row_axis,
                   std::byte* place);

  const Plan& plan_;
  ThreadPool& threads_;
  const RunControl* control_ = nullptr;
  Budget* budget_ = nullptr;  // Null unless the run has a limit.
  int32_t next_ = 0;
  uint64_t iterations_ = 0;
  Dims registers_;

  std::unique_ptr<Queue> queue_;
  BufferPool pool_, device_pool_;
  std::vector<Buffer> constants_;
  std::deque<Buffer> borrowed_;
  std::vector<std::shared_ptr<const void>> owners_;
  std::deque<std::string> strings_;
  std::vector<std::optional<std::byte*>> places_;  // What the caller has said of each output.
  std::vector<Cell> cells_;
  BufferRef displaced_;
  Address scratch_, device_scratch_;
  std::vector<Launched> launches_;
  std::vector<Tensor> worker_scratch_ = std::vector<Tensor>(threads_.size());
};

}  // namespace ringlet::runtime
