#include "runtime/frame.hpp"

#include <algorithm>
#include <new>

#include "runtime/pending_run.hpp"
#include "support/budget.hpp"
#include "support/clock.hpp"

namespace ringlet::runtime {
namespace {

// Has a run's control polled by the clock, as loops may be slow or absent. Reading the clock costs
// as much as a light step, so the steps between readings are many while they are quick.
class Pacer {
 public:
  int steps() const { return steps_; }

  // Called after that many steps.
  void poll(const RunControl& control) {
    const double now = coarse_seconds();
    const bool were_quick = now == std::exchange(read_at_, now);
    steps_ = were_quick ? std::min(2 * steps_, max_steps) : 1;
    if (now - polled_at_ < period) return;
    polled_at_ = now;
    control.poll(0);
  }

 private:
  static constexpr double period = 0.02;
  static constexpr int max_steps = 256;

  int steps_ = 4;
  double read_at_ = coarse_seconds(), polled_at_ = read_at_;
};

}  // namespace

Element::Element(Address start, DType element_type, size_t rank)
    : address(std::move(start)), dtype(element_type), rank_(rank) {
  if (rank > near_.size()) far_.resize(rank);
}

Frame::Frame(const LinkedProgram& plan, ThreadPool& threads)
    : plan_(plan),
      threads_(threads),
      registers_(plan.registers),
      queue_(plan.make_queue ? plan.make_queue() : nullptr),
      pool_(plan.allocate),
      device_pool_(queue_.get()),
      slots_(plan.slot_count),
      launches_(plan.launch_count) {
  constants_.reserve(plan.constants.size());
  for (const auto& [number, tensor] : plan.constants) {
    constants_.push_back({.base = tensor.data, .on_device = tensor.on_device});
    slots_[number].tensor.buffer = BufferRef(&constants_.back());
  }
}

// The device may still be at work in the frame's memory.
Frame::~Frame() {
  try {
    wait();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the device is lost, and its work too.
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
    if (queue_ && control.pending != nullptr) queue_->follow(control.pending->device_stream);
    for (size_t i = 0; i < inputs.size(); ++i) take_input(i, inputs[i]);
    run_steps();
    outputs.reserve(plan_.outputs.size());
    for (size_t i = 0; i < plan_.outputs.size(); ++i) outputs.push_back(take_output(i));
  } catch (...) {
    end_run(/*has_failed=*/true);
    throw;
  }
  end_run(/*has_failed=*/false);
  return outputs;
}

bool Frame::review_for_excess() {
  const bool on_host = pool_.review_for_excess();
  return device_pool_.review_for_excess() || on_host;
}

void Frame::enter_budget() {
  budget_ = Budget::of_run();
  if (budget_ == nullptr || !budget_->limits_memory()) return;
  pool_.count_in(*budget_);
  // The outermost frame lasts for as long as the run does.
  if (!budget_->free_spare_memory) budget_->free_spare_memory = [this] { pool_.free_idle(); };
}

// A bad index on the device came before any error on the host, and so takes its place.
void Frame::end_run(bool has_failed) {
  try {
    if (has_failed || !leave_to_device()) wait();
  } catch (...) {
    restore_saved_rows();
    clear();
    throw;
  }
  if (has_failed) restore_saved_rows();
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
    const auto run_paced = [&](const auto& next_step) {
      for (Pacer pacer;; pacer.poll(*control_)) {
        for (int left = pacer.steps(); left > 0; --left) {
          if (next_ >= end) return;
          const Step& step = next_step();
          step.run(step, *this);
        }
      }
    };
    if (budget_ != nullptr && budget_->limits_time()) return run_paced(next_in_time);
    run_paced([&]() -> const Step& { return steps[next_++]; });
  } catch (Error& error) {
    const ir::Origins& origins = current_step().origins;
    if (!origins.empty()) {
      error.locate(traceback_of(origins, [&](auto& loop) { return iteration_of(loop); }));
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
  slots_in_transit.clear();
  saved_rows_.clear();
  displaced_ = {};
  for (const int32_t number : plan_.passing_slots) slots_[number] = {};
  not_uploaded_.clear();
  borrowed_.clear();
  owners_.clear();
  characters_.clear();
  if (budget_ == nullptr || !budget_->limits_memory()) return;
  // Idle buffers can be freed, so what one run leaves never keeps the next from fitting.
  scratch_ = {};
  std::ranges::fill(worker_scratch_, Tensor{});
  for (Slot& slot : slots_) {
    if (slot.tensor.buffer.get() != nullptr && slot.tensor.buffer->pool == &pool_) slot = {};
  }
}

char* Frame::characters(int64_t count) {
  constexpr int64_t least_bytes = 16 << 10;  // A thousand words.
  if (characters_.empty() || characters_.back()->capacity - characters_used_ < count) {
    characters_.push_back(pool_.acquire(std::max(count, least_bytes)));
    characters_.back()->note_use(characters_.back()->capacity);
    characters_used_ = 0;
  }
  characters_used_ += count;
  return reinterpret_cast<char*>(characters_.back()->base) + characters_used_ - count;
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
  scratch.buffer->note_use(bytes);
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
  Slot value = fetch(read);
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
    slot(write) = {{}, std::move(box)};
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
  slot(write) = {std::move(element.address), nullptr};
}

}  // namespace ringlet::runtime
