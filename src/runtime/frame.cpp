#include "runtime/frame.hpp"

#include <algorithm>
#include <new>

#include "runtime/observer.hpp"
#include "support/budget.hpp"

namespace ringlet::runtime {

Element::Element(Address start, DType element_type, size_t rank)
    : address(std::move(start)), dtype(element_type), rank_(rank) {
  if (rank > near_.size()) far_.resize(rank);
}

Frame::Frame(const Plan& plan, BufferPool::Allocate allocate, std::unique_ptr<Queue> queue,
             ThreadPool& threads)
    : plan_(plan),
      threads_(threads),
      registers_(plan.registers),
      queue_(std::move(queue)),
      pool_(allocate),
      device_pool_(queue_.get()),
      cells_(plan.cell_count),
      launches_(plan.launch_count) {
  constants_.reserve(plan.constants.size());
  for (const auto& [number, tensor] : plan.constants) {
    constants_.push_back({.base = tensor.data, .on_device = tensor.on_device});
    cells_[number].tensor.buffer = BufferRef(&constants_.back());
  }
}

std::vector<Datum> Frame::run(std::span<const Datum> inputs, const RunControl& control) {
  control_ = &control;
  iterations_ = 0;
  pool_.begin_run();
  if (queue_) device_pool_.begin_run();
  enter_budget();
  if (control.place_output) places_.assign(plan_.outputs.size(), std::nullopt);
  std::vector<Datum> outputs;
  try {
    for (size_t i = 0; i < inputs.size(); ++i) take_input(i, inputs[i]);
    run_steps();
    outputs.reserve(plan_.outputs.size());
    for (size_t i = 0; i < plan_.outputs.size(); ++i) outputs.push_back(take_output(i));
  } catch (...) {
    end_run();
    throw;
  }
  end_run();
  return outputs;
}

void Frame::enter_budget() {
  budget_ = Budget::of_run();
  if (budget_ == nullptr || !budget_->limits_memory()) return;
  pool_.count_in(*budget_);
  // The outermost frame lasts for as long as the run does.
  if (!budget_->free_spare_memory) budget_->free_spare_memory = [this] { pool_.free_idle(); };
}

// A bad index on the device came before any error on the host, and so takes its place.
void Frame::end_run() {
  try {
    wait();
  } catch (...) {
    clear();
    throw;
  }
  clear();
}

void Frame::run_steps() {
  const Step* const steps = plan_.steps.data();
  const auto end = static_cast<int32_t>(plan_.steps.size());
  const auto next_in_time = [&]() -> const Step& {
    const Step& step = steps[next_++];
    Budget::check_time();
    return step;
  };
  try {
    next_ = 0;
    if (Observer* observer = control_->observer) {
      while (next_ < end) observer->run(next_in_time(), *this);
    }
    if (budget_ != nullptr && budget_->limits_time()) {
      while (next_ < end) {
        const Step& step = next_in_time();
        step.run(step, *this);
      }
    }
    while (next_ < end) {
      const Step& step = steps[next_++];
      step.run(step, *this);
    }
  } catch (Error& error) {
    const ir::Origins& origins = current_step().origins;
    if (!origins.empty()) {
      error.locate(describe_place(*origins[0], [&](auto& loop) { return iteration_of(loop); }));
    }
    throw;
  } catch (const std::bad_alloc&) {
    fail(ErrorKind::run_error, "out of memory");
  }
}

std::optional<int64_t> Frame::iteration_of(const ir::Origin& loop) const {
  for (const Step& step : std::span(plan_.steps).subspan(next_ - 1)) {
    const auto* repeat = std::get_if<step::RepeatLoop>(&step.action);
    if (repeat != nullptr && repeat->target < next_ && step.origins[0].get() == &loop) {
      return registers_[repeat->iteration];
    }
  }
  return {};
}

void Frame::clear() {
  cells_in_transit.clear();
  displaced_ = {};
  for (const int32_t number : plan_.passing_cells) cells_[number] = {};
  borrowed_.clear();
  owners_.clear();
  strings_.clear();
  if (budget_ == nullptr || !budget_->limits_memory()) return;
  // Idle buffers can be freed, so what one run leaves never keeps the next from fitting.
  scratch_ = {};
  std::ranges::fill(worker_scratch_, Tensor{});
  for (Cell& cell : cells_) {
    if (cell.tensor.buffer.get() != nullptr && cell.tensor.buffer->pool == &pool_) cell = {};
  }
}

std::string_view Frame::keep(std::string_view text) {
  if (budget_ != nullptr) Budget::spend(std::ssize(text));
  return strings_.emplace_back(text);
}

void require_axis_within_limit(int64_t length) {
  if (length > ir::longest_axis) {
    fail(ErrorKind::run_error, "an axis has {} elements, but the limit is {}", length,
         ir::longest_axis);
  }
}

void Frame::bind_axis(Register home, int64_t length) {
  require_axis_within_limit(length);
  registers_[home] = length;
}

BufferRef Frame::replace(Address& address, int64_t bytes, bool on_device) {
  if (address.buffer.is_writable() && address.buffer->capacity < bytes) {
    pool(on_device).discard(std::move(address.buffer));
  }
  return std::exchange(address, {pool(on_device).acquire(bytes), 0}).buffer;
}

std::byte* Frame::fit_scratch(Address& scratch, int64_t bytes, bool on_device) {
  if (!scratch.buffer.is_writable() || scratch.buffer->capacity < bytes)
    replace(scratch, bytes, on_device);
  return scratch.data();
}

std::byte* Frame::worker_scratch(int worker, int64_t bytes) {
  Tensor& scratch = worker_scratch_[worker];
  if (scratch.data == nullptr || scratch.size() < bytes) {
    scratch = Tensor::empty(DType::u8, {bytes});
  }
  return scratch.data;
}

Element Frame::fetch_element(const Access& read) {
  Cell value = fetch(read);
  if (read.is_boxed) return value.box->elements.front();
  Element element(std::move(value.tensor), read.dtype, read.shape.size());
  std::ranges::transform(read.shape, element.shape().begin(),
                         [&](Register home) { return registers_[home]; });
  return element;
}

void Frame::store(const Access& write, Element element) {
  if (write.is_boxed) {
    auto box = std::make_shared<Box>(Datum::Kind::tensor);
    box->elements.push_back(std::move(element));
    cell(write) = {{}, std::move(box)};
    return;
  }
  const DimsView shape = element.shape();
  bool fits = write.shape.empty() ? element_count(shape) == 1 : shape.size() == write.shape.size();
  if (fits) {
    for (const int32_t axis : write.bound_axes) bind_axis(write.shape[axis], shape[axis]);
    for (size_t axis = 0; axis < write.shape.size(); ++axis) {
      fits &= registers_[write.shape[axis]] == shape[axis];
    }
  }
  if (!fits || element.dtype != write.dtype) {
    fail(ErrorKind::run_error, "expected {} of rank {}, but got {} {}", write.dtype,
         write.shape.size(), element.dtype, to_string(shape));
  }
  cell(write) = {std::move(element.address), nullptr};
}

}  // namespace ringlet::runtime
