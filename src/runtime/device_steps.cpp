// What a frame does on its device, other than launch kernels.
#include <algorithm>

#include "runtime/execute.hpp"
#include "runtime/pending_run.hpp"

namespace ringlet::runtime {
namespace {

Element moved_element(Frame& frame, const Element& element, bool to_device) {
  Element moved = element;
  if (element.dtype == DType::string || element.address.on_device() == to_device) return moved;
  const int64_t bytes = byte_count(element.dtype, element.shape());
  moved.address = {frame.pool(to_device).acquire(bytes), 0};
  frame.copy_rows({moved.address}, {element.address}, 1, bytes);
  return moved;
}

void refuse_bad_index(const LinkedProgram& plan, const std::optional<BadIndex>& bad) {
  if (!bad) return;
  const ir::Origins& origins = plan.steps.at(bad->step).origins;
  throw Error(
      ErrorKind::run_error,
      fmt::format("index {} is out of range for an axis of extent {}", bad->index, bad->extent),
      ir::traceback_of({origins.at(bad->origin)}));  // Its iteration may be long past.
}

}  // namespace

void execute(const step::Move& action, const Step& step, Frame& frame) {
  const Access& read = step.reads[0];
  const Access& write = step.writes[0];
  if (read.is_boxed) {
    const Box& from = *frame.slot(read).box;
    Box& to = *(frame.slot(write).box = std::make_shared<Box>(from.kind));
    for (const Element& element : from.elements) {
      to.elements.push_back(moved_element(frame, element, write.on_device));
    }
  } else {
    const int64_t bytes = frame[action.bytes];
    const Address& to = frame.reserve(write, bytes);
    frame.copy_rows({to}, {frame.slot(read).tensor, frame[read.offset]}, 1, bytes);
    frame.finish_writing();
  }
  if (!write.on_device) frame.wait();
}

void Frame::wait_for_device() { refuse_bad_index(plan_, queue_->wait()); }

// A stream's run must know that it has succeeded before the stream moves on.
bool Frame::leave_to_device() {
  PendingRun* pending = control_->pending;
  if (pending == nullptr || !queue_ || control_->feedback != nullptr) return false;
  pending->event = queue_->hand_over();
  pending->plan = &plan_;
  if (pending->event) pending->event->precede(pending->device_stream);
  return pending->event != nullptr;
}

void PendingRun::wait() const {
  if (event) refuse_bad_index(*plan, event->wait());
}

void Frame::copy_device_rows(const StridedRows& to, const StridedRows& from, int64_t count,
                             int64_t row_bytes) {
  std::byte* const target = to.address.data() + to.offset;
  const std::byte* const source = from.address.data() + from.offset;
  if (to.address.on_device() && from.address.on_device()) {
    return queue_->copy(1, std::array{count, row_bytes}, source,
                        std::array{from.row_stride, int64_t{1}}, target,
                        std::array{to.row_stride, int64_t{1}});
  }
  // Between the two memories, only the source's rows ever have gaps.
  const int64_t bytes = count * row_bytes;
  if (count > 1 && from.row_stride != row_bytes) {
    const Address dense{pool(from.address.on_device()).acquire(bytes), 0};
    copy_rows({dense, 0, row_bytes}, from, count, row_bytes);
    return copy_device_rows(to, {dense}, 1, bytes);
  }
  to.address.on_device() ? queue_->upload(target, source, bytes)
                         : queue_->download(target, source, bytes);
}

Address Frame::copy_to(bool on_device, const Tensor& tensor) {
  const int64_t bytes = tensor.bytes();
  Address copy{pool(on_device).acquire(bytes), 0};
  if (!tensor.on_device) {
    const Tensor dense = tensor.is_dense() ? tensor : tensor.clone();
    if (on_device) queue_->upload(copy.data(), dense.data, bytes);
    if (!on_device) std::copy_n(dense.data, bytes, copy.data());
  } else if (on_device) {
    queue_->copy(size_of(tensor.dtype), tensor.shape, tensor.data, tensor.strides, copy.data(),
                 dense_strides(tensor.shape));
  } else {
    const Address dense = tensor.is_dense() ? borrow(tensor.data, true) : copy_to(true, tensor);
    queue_->download(copy.data(), dense.data(), bytes);
    wait();
  }
  return copy;
}

}  // namespace ringlet::runtime
