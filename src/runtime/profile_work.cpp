// Counts each step's calls, multiply-adds and bytes.
#include <algorithm>

#include "ir/primitives.hpp"
#include "runtime/profile.hpp"

namespace ringlet::runtime {
namespace {

// An element that a stride of zero repeats counts once.
int64_t distinct_elements(DimsView shape, DimsView strides) {
  int64_t count = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    count *= strides[axis] != 0 ? shape[axis] : std::min<int64_t>(shape[axis], 1);
  }
  return count;
}

int64_t bytes_of(const Access& access, Frame& frame) {
  if (access.is_boxed) return 0;
  int64_t bytes = size_of(access.dtype);
  for (size_t axis = 0; axis < access.shape.size(); ++axis) {
    const bool repeats = axis < access.strides.size() && frame[access.strides[axis]] == 0;
    if (!repeats) bytes *= frame[access.shape[axis]];
  }
  return bytes;
}

// A packed constant is a flat array that stands for a tensor of another type or shape.
bool is_packed(const Tensor& stored, const View& view) {
  return stored.dtype != view.dtype || (stored.rank() == 1 && view.rank() > 1 && view.offset == 0 &&
                                        is_dense(view.shape, view.strides));
}

// The runtime's own steps move references, except for these. A KV cache counts only its growth.
int64_t bytes_copied_by(const Step& step, Frame& frame) {
  if (const auto* append = std::get_if<step::AppendScanOutput>(&step.action)) {
    return frame[append->row_bytes];
  }
  if (const auto* write = std::get_if<step::WriteCache>(&step.action)) {
    int64_t added = 0;
    for (size_t part = 1; part < step.reads.size() - (write->has_starts ? 1 : 0); ++part) {
      added += frame[step.reads[part].shape[write->axis]];
    }
    return added * frame[write->position_bytes] * frame[write->rows];
  }
  if (std::holds_alternative<step::SequenceJoin>(step.action)) {
    return frame.peek(step.writes[0]).tensor().bytes();
  }
  return 0;
}

std::string describe_shapes(const Call& call) {
  std::string text;
  for (const View& operand : call.operands) text += to_string(operand.shape) + " ";
  text += "->";
  for (const View& result : call.results) text += " " + to_string(result.shape);
  return text;
}

}  // namespace

int64_t multiply_adds_of(std::string_view primitive, const Call& call) {
  const auto filter_size = [&] { return element_count(call.operands[1].shape.subspan(1)); };
  if (primitive == ir::MatMul::traits.name) {
    return call.results[0].size() * call.operands[0].shape.back();
  }
  if (primitive == ir::Conv::traits.name) return call.results[0].size() * filter_size();
  if (primitive == ir::ConvTranspose::traits.name) return call.operands[0].size() * filter_size();
  if (primitive == ir::Attention::traits.name) {
    const DimsView result = call.results[0].shape;
    const int64_t scores =
        element_count(result.first(result.size() - 1)) * call.operands[1].shape.back();
    return scores * (call.operands[0].shape.back() + result.back());
  }
  return 0;
}

void WorkCounter::begin(Frame& frame) {
  const LinkedProgram& plan = frame.plan();
  for (const Access& input : plan.inputs) unread_inputs_[input.slot] = bytes_of(input, frame);
  plan_ = &plan;
  steps_.resize(plan.steps.size());
  for (const auto& [slot, tensor] : plan.constants) {
    const int64_t bytes = distinct_elements(tensor.shape, tensor.strides) * size_of(tensor.dtype);
    Weight& weight = weights_[tensor.data];
    if (bytes >= weight.bytes) weight = {&tensor, bytes};
  }
}

void WorkCounter::run(const Step& step, Frame& frame) {
  if (plan_ == nullptr) begin(frame);
  step.run(step, frame);
  StepCount& count = steps_[&step - plan_->steps.data()];
  if (const auto* launch = std::get_if<step::Launch>(&step.action)) {
    const Launched& state = frame.launched(*launch);
    if (count.calls == 0) count.shapes = describe_shapes(state.call);
    if (!state.is_empty) {
      count.work += work_of(launch->primitive, state.call);
      count.work.multiply_adds += state.kernel.multiply_adds(state.call);
      count.iterations += state.kernel.iterations();
    }
  } else {
    count.work.bytes += 2 * bytes_copied_by(step, frame);
  }
  follow_inputs(step, frame);
  if (std::holds_alternative<step::RepeatLoop>(step.action)) ++count.iterations;
  ++count.calls;
}

void WorkCounter::follow_inputs(const Step& step, Frame& frame) {
  const bool writes_cache = std::holds_alternative<step::WriteCache>(step.action);
  const bool continues_input = writes_cache && unread_inputs_.contains(step.reads[0].slot);
  for (const Access& read : step.reads) {
    const auto unread = unread_inputs_.find(read.slot);
    if (unread == unread_inputs_.end() || !std::holds_alternative<step::Launch>(step.action))
      continue;
    const int64_t bytes = std::min(unread->second, bytes_of(read, frame));
    unread->second -= bytes;
    input_bytes_ += bytes;
  }
  for (const Access& write : step.writes) unread_inputs_.erase(write.slot);
  if (continues_input) unread_inputs_[step.writes[0].slot] = bytes_of(step.writes[0], frame);
}

Work WorkCounter::work_of(std::string_view primitive, const Call& call) {
  if (call.operands.empty() && primitive.empty()) return {};  // It only reserves memory.
  // A gather touches only what it picks, and a scatter that works in place only what it replaces.
  const bool is_in_place =
      primitive == ir::Scatter::traits.name && call.results[0].data == call.operands[0].data;
  const View* picked = primitive == ir::Gather::traits.name ? call.results.data() : nullptr;
  if (is_in_place) picked = &call.operands[1];

  Work work{.multiply_adds = multiply_adds_of(primitive, call)};
  for (const View& operand : call.operands) {
    int64_t elements = distinct_elements(operand.shape, operand.strides);
    if (picked != nullptr && &operand == call.operands.data()) {
      elements = std::min(elements, picked->size());
    }
    work.bytes += read(operand, elements);
  }
  for (const View& result : call.results) {
    work.bytes += (is_in_place ? picked->size() : result.size()) * size_of(result.dtype);
  }
  return work;
}

// Gives the bytes that hold so many of the operand's elements, and notes them if it is a weight.
int64_t WorkCounter::read(const View& operand, int64_t elements) {
  int64_t bytes = elements * size_of(operand.dtype);
  const auto found = weights_.find(operand.data - operand.offset);
  if (found == weights_.end() || elements == 0) return bytes;
  Weight& weight = found->second;
  if (is_packed(*weight.stored, operand)) {
    const double share = static_cast<double>(elements) / static_cast<double>(operand.size());
    bytes = static_cast<int64_t>(share * static_cast<double>(weight.bytes));
  }
  weight.bytes_read += bytes;
  return bytes;
}

int64_t WorkCounter::weight_bytes() const {
  int64_t total = 0;
  for (const auto& [data, weight] : weights_) total += std::min(weight.bytes, weight.bytes_read);
  return total;
}

}  // namespace ringlet::runtime
