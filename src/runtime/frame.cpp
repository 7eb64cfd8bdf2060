#include "runtime/frame.hpp"

#include <algorithm>
#include <new>

#include "runtime/observer.hpp"

namespace ringlet::runtime {
namespace {

// An output that uses less of its buffer than this is copied, rather than pin the rest.
bool is_worth_lending(int64_t bytes, int64_t capacity) { return capacity <= 4 * bytes + 4096; }

Tensor view_of(DType dtype, DimsView shape, std::byte* data) {
  return {dtype, {shape.begin(), shape.end()}, dense_strides(shape), data, nullptr};
}

}  // namespace

Element::Element(Address start, DType element_type, size_t rank)
    : address(std::move(start)), dtype(element_type), rank_(rank) {
  if (rank > near_.size()) far_.resize(rank);
}

Frame::Frame(const Plan& plan, BufferPool::Allocate allocate, ThreadPool& threads)
    : plan_(plan),
      threads_(threads),
      registers_(plan.registers),
      pool_(allocate),
      cells_(plan.cell_count),
      launches_(plan.launch_count) {
  constants_.reserve(plan.constants.size());
  for (const auto& [number, tensor] : plan.constants) {
    cells_[number].tensor.buffer = BufferRef(&constants_.emplace_back(Buffer{tensor.data}));
  }
}

std::vector<Datum> Frame::run(std::span<const Datum> inputs, const RunControl& control) {
  control_ = &control;
  iterations_ = 0;
  pool_.begin_run();
  std::vector<Datum> outputs;
  try {
    for (size_t i = 0; i < inputs.size(); ++i) borrow(plan_.inputs[i], inputs[i]);
    run_steps();
    outputs.reserve(plan_.outputs.size());
    for (const Access& output : plan_.outputs) {
      outputs.push_back(take_output(output));
      control.deliver(outputs.size() - 1, outputs.back());
    }
  } catch (...) {
    clear();
    throw;
  }
  clear();
  return outputs;
}

void Frame::run_steps() {
  const Step* const steps = plan_.steps.data();
  const auto end = static_cast<int32_t>(plan_.steps.size());
  try {
    next_ = 0;
    if (Observer* observer = control_->observer) {
      while (next_ < end) observer->run(steps[next_++], *this);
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

BufferRef Frame::replace(Address& address, int64_t bytes) {
  if (address.buffer.is_writable() && address.buffer->capacity < bytes) {
    pool_.discard(std::move(address.buffer));
  }
  return std::exchange(address, {pool_.acquire(bytes), 0}).buffer;
}

std::byte* Frame::scratch(int64_t bytes) {
  if (!scratch_.buffer.is_writable() || scratch_.buffer->capacity < bytes) replace(scratch_, bytes);
  return scratch_.data();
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

Address Frame::borrow(const Tensor& tensor) {
  std::byte* data = tensor.data;
  if (!tensor.is_dense() || !tensor.is_aligned()) {
    const Tensor copy = tensor.clone();
    keep_alive(copy.owner);
    data = copy.data;
  }
  return {BufferRef(&borrowed_.emplace_back(Buffer{data})), 0};
}

void Frame::borrow(const Access& write, const Datum& datum) {
  const auto element_of = [&](const Tensor& tensor) {
    Element element(borrow(tensor), tensor.dtype, tensor.shape.size());
    std::ranges::copy(tensor.shape, element.shape().begin());
    return element;
  };
  if (!write.is_boxed) return store(write, element_of(datum.tensor()));
  auto box = std::make_shared<Box>(datum.kind);
  for (const Tensor& tensor : datum.tensors) box->elements.push_back(element_of(tensor));
  cell(write) = {{}, std::move(box)};
}

Datum Frame::peek(const Access& read) {
  if (!read.is_boxed) {
    Dims shape;
    for (const Register home : read.shape) shape.push_back(registers_[home]);
    return Datum::of(view_of(read.dtype, shape, data(read)));
  }
  const Box& box = *cell(read).box;
  Datum datum{box.kind, {}};
  for (const Element& element : box.elements) {
    datum.tensors.push_back(view_of(element.dtype, element.shape(), element.address.data()));
  }
  return datum;
}

Datum Frame::take_output(const Access& read) {
  if (!read.is_boxed) return Datum::of(hand_over(fetch_element(read)));
  const std::shared_ptr<Box> box = fetch(read).box;
  Datum datum{box->kind, {}};
  for (Element& element : box->elements) {
    datum.tensors.push_back(hand_over(box.use_count() == 1 ? std::move(element) : element));
  }
  return datum;
}

Tensor Frame::hand_over(Element element) {
  Tensor tensor = view_of(element.dtype, element.shape(), element.address.data());
  if (tensor.dtype == DType::string) return tensor.clone();
  BufferRef& buffer = element.address.buffer;
  const int64_t bytes = tensor.bytes();
  if (!buffer.is_writable() || !is_worth_lending(bytes, buffer->capacity) || bytes == 0) {
    BufferRef copy = pool_.acquire(bytes);
    std::copy_n(tensor.data, bytes, copy->base);
    tensor.data = copy->base;
    buffer = std::move(copy);
  }
  tensor.owner = pool_.lend(std::move(buffer));
  return tensor;
}

}  // namespace ringlet::runtime
