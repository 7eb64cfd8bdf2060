// How a frame takes its inputs and gives its outputs.
#include <algorithm>

#include "runtime/feedback.hpp"
#include "runtime/frame.hpp"

namespace ringlet::runtime {
namespace {

// An output that uses less of its buffer than this is copied, so as not to hold on to the rest.
bool is_worth_lending(int64_t bytes, int64_t capacity) { return capacity <= 4 * bytes + 4096; }

Tensor view_of(DType dtype, DimsView shape, const Address& address, int64_t offset = 0) {
  return {dtype,   {shape.begin(), shape.end()}, dense_strides(shape), address.data() + offset,
          nullptr, address.on_device()};
}

// An input that nothing reads stays where it is.
bool belongs_on_device(const Tensor& input, const Access& write) {
  return write.is_last ? input.on_device : write.on_device && input.dtype != DType::string;
}

Dims strides_of_rows(DimsView shape, int32_t axis, int64_t row_stride) {
  Dims strides = dense_strides(shape);
  for (; axis-- > 0; row_stride *= shape[axis]) strides[axis] = row_stride;
  return strides;
}

// The elements from one row to the next, if the tensor lies as a KV cache on this axis does.
std::optional<int64_t> row_stride_between_rows(const Tensor& tensor, int32_t axis) {
  int32_t outer = axis;
  while (outer > 0 && tensor.shape[outer - 1] == 1) --outer;
  if (outer == 0 || !tensor.is_aligned()) return {};
  const Dims strides = strides_of_rows(tensor.shape, axis, tensor.strides[outer - 1]);
  for (int i = 0; i < tensor.rank(); ++i) {
    if (tensor.shape[i] != 1 && tensor.strides[i] != strides[i]) return {};
  }
  return tensor.strides[outer - 1];
}

Element element_at(Address address, const Tensor& tensor) {
  Element element(std::move(address), tensor.dtype, tensor.shape.size());
  std::ranges::copy(tensor.shape, element.shape().begin());
  return element;
}

}  // namespace

std::vector<bool> late_upload_slots(const LinkedProgram& plan) {
  std::vector<bool> is_late(plan.slot_count);
  if (!plan.make_queue) return is_late;
  for (const Access& input : plan.inputs) is_late[input.slot] = input.on_device && !input.is_boxed;
  for (const Access& output : plan.outputs) is_late[output.slot] = false;
  for (const Step& step : plan.steps) {
    if (step.scope != 0) continue;
    for (const Access& read : step.reads) is_late[read.slot] = false;
  }
  return is_late;
}

void Frame::upload_inputs_of(const Step& step) {
  for (const Access& read : step.reads) {
    const auto found = std::ranges::find_if(
        not_uploaded_, [&](const auto& input) { return input.first == read.slot; });
    if (found == not_uploaded_.end()) continue;
    Address& address = slot(read).tensor;
    Address copy = copy_to(true, *found->second);
    copy.buffer->cache.history = address.buffer->cache.history;
    address = std::move(copy);
    not_uploaded_.erase(found);
  }
}

Address Frame::borrow(std::byte* data, bool on_device) {
  return {BufferRef(&borrowed_.emplace_back(Buffer{.base = data, .on_device = on_device})), 0};
}

Address Frame::borrow_dense(const Tensor& tensor, const Access& write) {
  if (tensor.on_device && !queue_) {
    fail(ErrorKind::invalid_input, "an input is on a device, but the model runs on the CPU");
  }
  const bool on_device = belongs_on_device(tensor, write);
  if (tensor.on_device == on_device && tensor.is_dense() && tensor.is_aligned()) {
    return borrow(tensor.data, on_device);
  }
  if (tensor.on_device || on_device) return copy_to(on_device, tensor);
  const Tensor copy = tensor.clone();
  keep_alive(copy.owner);
  return borrow(copy.data);
}

void Frame::take_input(size_t index, const Datum& datum) {
  const Access& write = plan_.inputs[index];
  if (write.is_boxed) {
    auto box = std::make_shared<Box>(datum.kind);
    for (const Tensor& tensor : datum.tensors) {
      box->elements.push_back(element_at(borrow_dense(tensor, write), tensor));
    }
    slot(write) = {{}, std::move(box)};
    return;
  }

  const Tensor& tensor = datum.tensor();
  const bool has_rows = write.row_axis > 0 && write.row_axis < tensor.rank();
  const bool can_stay = tensor.on_device == write.on_device;
  const auto row_stride =
      has_rows && can_stay ? row_stride_between_rows(tensor, write.row_axis) : std::nullopt;
  if (!can_stay && is_uploaded_late_[write.slot]) {
    store(write, element_at(borrow(nullptr, true), tensor));
    not_uploaded_.emplace_back(write.slot, &tensor);
  } else if (row_stride) {
    store(write, element_at(borrow(tensor.data, tensor.on_device), tensor));
  } else {
    store(write, element_at(borrow_dense(tensor, write), tensor));
  }
  if (has_rows) {
    registers_[write.row_stride] =
        row_stride.value_or(element_count(DimsView(tensor.shape).subspan(write.row_axis)));
  }

  if (control_->feedback == nullptr) return;
  Buffer& buffer = *slot(write).tensor.buffer.get();
  const std::optional<CacheState>& state = control_->feedback->inputs[index];
  if (state && buffer.base == tensor.data) {
    buffer.memory = {std::const_pointer_cast<void>(tensor.owner), tensor.data};
    buffer.cache = *state;
  }
  buffer.cache.history = {.input = static_cast<int32_t>(index)};
}

Dims Frame::shape_of(const Registers& homes) const {
  Dims shape(homes.size());
  std::ranges::transform(homes, shape.begin(), [&](Register home) { return registers_[home]; });
  return shape;
}

Datum Frame::peek(const Access& read) {
  if (!read.is_boxed)
    return Datum::of(
        view_of(read.dtype, shape_of(read.shape), slot(read).tensor, registers_[read.offset]));
  const Box& box = *slot(read).box;
  Datum datum{box.kind, {}};
  for (const Element& element : box.elements) {
    datum.tensors.push_back(view_of(element.dtype, element.shape(), element.address));
  }
  return datum;
}

std::byte* Frame::place_of(size_t output, DType dtype, DimsView shape) {
  if (!control_->place_output || dtype == DType::string) return nullptr;
  std::optional<std::byte*>& place = places_[output];
  if (!place) place = control_->place_output(output, dtype, shape);
  return *place;
}

// Nothing if the output is only a part of the result, or a reshape that a later check will refuse.
std::optional<Dims> Frame::output_shape(const Access& write, int64_t bytes) const {
  Dims shape = shape_of(plan_.destinations[write.destination].shape);
  double size = size_of(write.dtype);
  for (const int64_t length : shape) size *= static_cast<double>(std::max<int64_t>(length, 0));
  if (bytes == 0 || size != static_cast<double>(bytes)) return {};
  return shape;
}

bool Frame::is_bound_over(const Access& write, int64_t bytes, std::byte* data) {
  if (write.destination < 0 || !control_->is_bound_over) return false;
  if (write.on_device != places_on_device()) return false;
  const size_t output = plan_.destinations[write.destination].output;
  const std::optional<Dims> shape = output_shape(write, bytes);
  if (!shape || !control_->is_bound_over(output, write.dtype, *shape, data)) return false;
  places_[output] = data;
  return true;
}

bool Frame::reserve_output(const Access& write, int64_t bytes) {
  if (write.on_device != places_on_device()) return false;
  const std::optional<Dims> shape = output_shape(write, bytes);
  if (!shape) return false;
  std::byte* place = place_of(plan_.destinations[write.destination].output, write.dtype, *shape);
  if (place == nullptr) return false;
  displaced_ = std::exchange(slot(write).tensor, borrow(place, write.on_device)).buffer;
  return true;
}

Datum Frame::take_output(size_t index) {
  const Access& read = plan_.outputs[index];
  if (!read.is_boxed) return Datum::of(give_tensor(index, fetch_element(read)));
  const std::shared_ptr<Box> box = fetch(read).box;
  Datum datum{box->kind, {}};
  for (Element& held : box->elements) {
    Element element = box.use_count() == 1 ? std::move(held) : held;
    if (box->kind == Datum::Kind::tensor) return Datum::of(give_tensor(index, std::move(element)));
    Tensor tensor = view_of(element.dtype, element.shape(), element.address);
    datum.tensors.push_back(
        hand_over(index, std::move(tensor), std::move(element.address), 0, nullptr));
  }
  return datum;
}

Tensor Frame::give_tensor(size_t index, Element element) {
  const Access& read = plan_.outputs[index];
  Tensor tensor = view_of(element.dtype, element.shape(), element.address);
  if (read.row_axis > 0) {
    tensor.strides = strides_of_rows(tensor.shape, read.row_axis, registers_[read.row_stride]);
  }

  Feedback* feedback = control_->feedback;
  BufferRef& buffer = element.address.buffer;
  if (feedback != nullptr && feedback->outputs[index] && tensor.dtype != DType::string) {
    CacheState& state = *feedback->outputs[index];
    const int64_t offset = element.address.offset;
    if (offset == 0) state.history = buffer->cache.history;
    const bool is_state = buffer->pool == nullptr && buffer->memory;
    if (is_state || (buffer.is_writable() && buffer->cache.spare.row_stride > 0)) {
      const auto [filled, limit, row_stride] = std::exchange(buffer->cache.spare, {});
      state.spare = {filled - offset, limit - offset, row_stride};
      // The pool's own reference to what it lends must not count as a fork's.
      tensor.owner = is_state ? std::shared_ptr<const void>(buffer->memory)
                              : std::make_shared<std::shared_ptr<const void>>(
                                    pool(tensor.on_device).lend(std::move(buffer)));
      return tensor;
    }
  }
  std::byte* place = place_of(index, tensor.dtype, tensor.shape);
  return hand_over(index, std::move(tensor), std::move(element.address), read.row_axis, place);
}

bool Frame::ends_on_device(size_t output, const Address& address) const {
  if (control_->feedback != nullptr && control_->feedback->outputs[output])
    return address.on_device();
  return places_on_device();
}

Tensor Frame::hand_over(size_t output, Tensor tensor, Address address, int32_t row_axis,
                        std::byte* place) {
  if (tensor.dtype == DType::string) return tensor.clone();
  const int64_t bytes = tensor.bytes();
  const bool can_stay = place != nullptr ? place == tensor.data
                                         : address.buffer.is_writable() && bytes > 0 &&
                                               is_worth_lending(bytes, address.buffer->capacity);
  tensor.on_device = place != nullptr ? places_on_device() : ends_on_device(output, address);
  if (!can_stay || !tensor.is_dense() || tensor.on_device != address.on_device()) {
    Address copy = place != nullptr ? borrow(place, tensor.on_device)
                                    : Address{pool(tensor.on_device).acquire(bytes), 0};
    const int64_t row_bytes = byte_count(tensor.dtype, DimsView(tensor.shape).subspan(row_axis));
    const int64_t row_stride =
        row_axis > 0 ? tensor.strides[row_axis - 1] * size_of(tensor.dtype) : 0;
    copy_rows({copy, 0, row_bytes}, {address, 0, row_stride}, bytes > 0 ? bytes / row_bytes : 0,
              row_bytes);
    address = std::move(copy);
    tensor.data = address.data();
  }
  if (row_axis > 0) tensor.strides = dense_strides(tensor.shape);
  if (place == nullptr) tensor.owner = pool(tensor.on_device).lend(std::move(address.buffer));
  return tensor;
}

}  // namespace ringlet::runtime
