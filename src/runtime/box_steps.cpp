// The steps on sequences, optionals and tensors of unknown rank. Elements are shared, never copied.
#include <algorithm>

#include "runtime/execute.hpp"
#include "support/budget.hpp"

namespace ringlet::runtime {
namespace {

// Moves the step's sequence to its result, where it may be changed.
std::vector<Element>& take_sequence(const Step& step, Frame& frame) {
  std::shared_ptr<Box> box = frame.fetch(step.reads[0]).box;
  if (box.use_count() > 1) box = std::make_shared<Box>(*box);
  return (frame.slot(step.writes[0]).box = std::move(box))->elements;
}

// Of the elements joined along `axis`, in which a stack's elements have extent 1.
Dims joined_shape(const std::vector<Element>& elements, int64_t axis, bool stack) {
  const Element& first = elements.front();
  Dims shape(first.shape().begin(), first.shape().end());
  if (stack) shape.insert(shape.begin() + axis, 1);
  shape[axis] = 0;
  for (const Element& element : elements) {
    bool fits = element.shape().size() == first.shape().size() && element.dtype == first.dtype;
    for (int64_t i = 0; fits && i < std::ssize(first.shape()); ++i) {
      fits = element.shape()[i] == first.shape()[i] || (i == axis && !stack);
    }
    if (!fits) {
      fail(ErrorKind::run_error, "cannot {} {} and {} on axis {}", stack ? "stack" : "concatenate",
           to_string(first.shape()), to_string(element.shape()), axis);
    }
    shape[axis] += stack ? 1 : element.shape()[axis];
  }
  return shape;
}

Dims shape_of_no_elements(const Access& write, Frame& frame) {
  if (write.is_boxed) return {0};
  Dims shape;
  for (const Register home : write.shape) shape.push_back(frame[home]);
  for (const int32_t axis : write.bound_axes) shape[axis] = 0;
  return shape;
}

bool lies_on_device(const Access& write, DType dtype) {
  return write.on_device && dtype != DType::string;
}

Element new_element(Frame& frame, const Access& write, DType dtype, DimsView shape) {
  BufferPool& pool = frame.pool(lies_on_device(write, dtype));
  Element element({pool.acquire(byte_count(dtype, shape)), 0}, dtype, shape.size());
  std::ranges::copy(shape, element.shape().begin());
  return element;
}

}  // namespace

void execute(const step::SequenceMake& /*action*/, const Step& step, Frame& frame) {
  auto box = std::make_shared<Box>(Datum::Kind::sequence);
  for (const Access& read : step.reads) box->elements.push_back(frame.fetch_element(read));
  frame.slot(step.writes[0]).box = std::move(box);
}

void execute(const step::SequenceInsert& action, const Step& step, Frame& frame) {
  std::vector<Element>& elements = take_sequence(step, frame);
  Element element = frame.fetch_element(step.reads[1]);
  if (!elements.empty() && elements.front().dtype != element.dtype) {
    fail(ErrorKind::run_error, "cannot insert {} into a sequence of {}", element.dtype,
         elements.front().dtype);
  }
  if (elements.size() == elements.capacity()) {
    Budget::require_room(3 * std::ssize(elements), sizeof(Element));  // The old list, and the new.
  }
  elements.insert(elements.begin() + frame[action.position], std::move(element));
}

void execute(const step::SequenceErase& action, const Step& step, Frame& frame) {
  std::vector<Element>& elements = take_sequence(step, frame);
  elements.erase(elements.begin() + frame[action.position]);
}

void execute(const step::SequenceAt& action, const Step& step, Frame& frame) {
  frame.store(step.writes[0], frame.slot(step.reads[0]).box->elements[frame[action.position]]);
}

void execute(const step::SequenceJoin& action, const Step& step, Frame& frame) {
  const Access& write = step.writes[0];
  const std::vector<Element>& elements = frame.slot(step.reads[0]).box->elements;
  if (elements.empty()) {
    const DType dtype = write.dtype == DType::undefined ? DType::f32 : write.dtype;
    return frame.store(write, new_element(frame, write, dtype, shape_of_no_elements(write, frame)));
  }
  const int64_t rank = std::ssize(elements.front().shape()) + (action.stack ? 1 : 0);
  const int64_t axis = action.axis < 0 ? action.axis + rank : action.axis;
  if (axis < 0 || axis >= rank) {
    fail(ErrorKind::run_error, "axis {} is out of range for rank {}", action.axis, rank);
  }
  const Dims shape = joined_shape(elements, axis, action.stack);
  Element joined = new_element(frame, write, elements.front().dtype, shape);

  const int64_t rows = element_count(shape) == 0 ? 0 : element_count(DimsView(shape).first(axis));
  const int64_t row_bytes = byte_count(joined.dtype, DimsView(shape).subspan(axis));
  int64_t column = 0;
  for (const Element& element : elements) {
    const int64_t bytes = byte_count(element.dtype, element.shape().subspan(axis));
    frame.copy_rows({joined.address, column, row_bytes}, {element.address, 0, bytes}, rows, bytes);
    column += bytes;
  }
  frame.store(write, std::move(joined));
}

void execute(const step::Length& action, const Step& step, Frame& frame) {
  const Box& box = *frame.slot(step.reads[0]).box;
  frame.bind_axis(action.result, action.of_optional
                                     ? static_cast<int64_t>(box.kind != Datum::Kind::absent)
                                     : std::ssize(box.elements));
}

void execute(const step::Retype& action, const Step& step, Frame& frame) {
  const Access& write = step.writes[0];
  if (step.reads.empty()) {
    frame.slot(write).box = std::make_shared<Box>();
    return;
  }
  const Access& read = step.reads[0];
  const Datum::Kind kind = read.is_boxed ? frame.slot(read).box->kind : Datum::Kind::tensor;
  const Datum::Kind wanted =
      action.kind == ir::Type::Kind::sequence ? Datum::Kind::sequence : Datum::Kind::tensor;
  if (action.kind != ir::Type::Kind::any && kind != wanted &&
      (kind != Datum::Kind::absent || !action.is_optional)) {
    constexpr std::array names{"an empty optional", "a tensor", "a sequence"};
    fail(ErrorKind::run_error, "expected {}, but got {}", names[static_cast<size_t>(wanted)],
         names[static_cast<size_t>(kind)]);
  }
  if (read.is_boxed && write.is_boxed) {
    frame.slot(write) = frame.fetch(read);
  } else {
    frame.store(write, frame.fetch_element(read));
  }
}

void execute(const step::Deferred& action, const Step& step, Frame& frame) {
  std::vector<Datum> operands;
  for (const Access& read : step.reads) operands.push_back(frame.peek(read));
  frame.wait();  // The part has a queue of its own.
  const std::vector<Datum> results = action.run(operands, frame.control());
  for (size_t i = 0; i < results.size(); ++i) {
    auto box = std::make_shared<Box>(results[i].kind);
    for (const Tensor& tensor : results[i].tensors) {
      if (tensor.dtype == DType::string) frame.keep_alive(tensor.owner);
      Address copy = frame.copy_to(lies_on_device(step.writes[i], tensor.dtype), tensor);
      Element& element =
          box->elements.emplace_back(std::move(copy), tensor.dtype, tensor.shape.size());
      std::ranges::copy(tensor.shape, element.shape().begin());
    }
    frame.slot(step.writes[i]).box = std::move(box);
  }
  frame.wait();  // Before the results' memory goes back to the part.
}

}  // namespace ringlet::runtime
