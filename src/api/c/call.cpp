// The C interface's calls: the inputs of a run, where its outputs go, and its results.
#include <algorithm>

#include "api/c/errors.hpp"
#include "api/c/handles.hpp"
#include "gpu/tensors.hpp"
#include "runtime/pending_run.hpp"

using namespace ringlet;

namespace ringlet::c {
namespace {

// True if each axis steps past all that the finer ones reach, as in any slice or transpose.
bool has_distinct_elements(const Tensor& tensor) {
  if (tensor.is_dense()) return true;
  std::vector<std::pair<int64_t, int64_t>> axes;
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.shape[axis] == 1) continue;
    axes.emplace_back(std::abs(tensor.strides[axis]), tensor.shape[axis]);
  }
  std::ranges::sort(axes);
  int64_t reach = 0;
  for (const auto& [stride, extent] : axes) {
    if (stride <= reach) return false;
    reach += stride * (extent - 1);
  }
  return true;
}

bool overlaps_any(const Reach& reach, std::span<const Datum> values) {
  for (const Datum& value : values) {
    for (const Tensor& tensor : value.tensors) {
      if (reach.overlaps(Reach(tensor))) return true;
    }
  }
  return false;
}

[[noreturn]] void refuse_binding(const Subject& subject) {
  subject.refuse("can be written into the caller's memory only if both are tensors of numbers");
}

}  // namespace
}  // namespace ringlet::c

RingletCall::RingletCall(Model model)
    : model_(std::move(model)),
      inputs_(model_.inputs().size()),
      spare_inputs_(inputs_.size()),
      results_(model_.outputs().size()) {
  control_.cancel = &is_cancelled_;
}

void RingletCall::set_input(size_t input, const RingletValue& value) {
  const c::Subject subject = c::input_subject(model_, input);
  c::borrow(value, subject, spare_inputs_[input]);
  std::swap(inputs_[input], spare_inputs_[input]);
}

void RingletCall::bind_output(size_t output, const RingletValue& value) {
  const c::Subject subject = c::output_subject(model_, output);
  Datum datum;
  c::borrow(value, subject, datum);
  if (datum.kind != Datum::Kind::absent) {
    const onnx::DeclaredType& type = model_.outputs()[output].type;
    if (datum.kind == Datum::Kind::sequence || c::has_strings(datum) ||
        type.kind == onnx::DeclaredType::Kind::sequence || type.dtype == DType::string) {
      c::refuse_binding(subject);
    }
    if ((value.flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0) {
      subject.refuse("cannot be written into read-only memory");
    }
    if (!c::has_distinct_elements(datum.tensor())) {
      subject.refuse("cannot be written into elements that overlap or interleave each other");
    }
  }
  std::erase_if(bindings_, [&](const Binding& binding) { return binding.output == output; });
  for (Tensor& tensor : datum.tensors) bindings_.push_back({output, std::move(tensor)});
}

void RingletCall::select_outputs(const size_t* outputs, size_t count) {
  if (outputs == nullptr) return is_selected_.clear();
  for (const size_t output : std::span(outputs, count)) c::output_subject(model_, output);
  is_selected_.assign(results_.size(), false);
  for (const size_t output : std::span(outputs, count)) is_selected_[output] = true;
}

void RingletCall::set_interrupt(RingletInterrupted interrupted, void* context) {
  control_.interrupted = nullptr;
  if (interrupted != nullptr) control_.interrupted = [=] { return interrupted(context); };
}

void RingletCall::clear() {
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (inputs_[i].kind != Datum::Kind::absent) spare_inputs_[i] = std::exchange(inputs_[i], {});
  }
  bindings_.clear();
  is_selected_.clear();
  keep_on_device(false);
  set_timeout(0);
  for (RingletResult& result : results_) result.assign({});
}

void RingletCall::check_stream(const Stream& stream) const {
  if (&stream.model().inputs() != &model_.inputs()) {
    fail(ErrorKind::invalid_input, "the call and the stream were made from different models");
  }
  for (const Binding& binding : bindings_) {
    if (std::ranges::count(stream.links(), binding.output, &Stream::Link::output) > 0) {
      c::output_subject(model_, binding.output).refuse("is fed back, so it stays in the stream");
    }
  }
}

void RingletCall::plan_bindings() {
  for (Binding& binding : bindings_) {
    const c::Reach reach(binding.tensor);
    for (const Binding& earlier : std::span(bindings_.data(), &binding)) {
      if (!reach.overlaps(c::Reach(earlier.tensor))) continue;
      c::output_subject(model_, binding.output)
          .refuse("cannot be written into memory that overlaps or interleaves that of output " +
                  quote(model_.outputs()[earlier.output].name));
    }
    const bool is_for_device = control_.outputs_on_device && model_.device() != nullptr;
    binding.is_direct = !is_for_device && binding.tensor.is_dense() &&
                        binding.tensor.is_aligned() && !c::overlaps_any(reach, inputs_);
  }
  control_.place_output = nullptr;
  if (!bindings_.empty()) {
    control_.place_output = [this](auto... arguments) { return place(arguments...); };
  }
}

void RingletCall::check_fit(const Binding& binding, DType dtype, DimsView shape) const {
  const Tensor& tensor = binding.tensor;
  if (dtype == tensor.dtype && std::ranges::equal(shape, tensor.shape)) return;
  c::output_subject(model_, binding.output)
      .refuse(fmt::format("is {} {}, but the memory given for it is {} {}", dtype, to_string(shape),
                          tensor.dtype, to_string(tensor.shape)));
}

// Checks even what it does not place, so that the run fails before a stream has moved on.
std::byte* RingletCall::place(size_t output, DType dtype, DimsView shape) const {
  const auto binding = std::ranges::find(bindings_, output, &Binding::output);
  if (binding == bindings_.end()) return nullptr;
  check_fit(*binding, dtype, shape);
  return binding->is_direct ? binding->tensor.data : nullptr;
}

void RingletCall::fill(const Binding& binding, Datum& result) const {
  if (result.kind == Datum::Kind::absent) return;
  if (result.kind == Datum::Kind::sequence) {
    c::refuse_binding(c::output_subject(model_, binding.output));
  }
  const Tensor& to = binding.tensor;
  Tensor& from = result.tensors.front();
  check_fit(binding, from.dtype, from.shape);
  if (from.on_device) from = gpu::download(*model_.device(), from);
  if (from.data != to.data) {
    copy_elements(size_of(to.dtype), to.shape, from.data, from.strides, to.data, to.strides);
  }
  from = to;
}

void RingletCall::run(Stream* stream) {
  if (is_cancelled_) fail(ErrorKind::cancelled, "the run was cancelled");
  if (stream != nullptr) check_stream(*stream);
  plan_bindings();
  std::vector<Datum> copies;
  if (std::ranges::any_of(inputs_, c::has_strings)) copies = inputs_;
  for (size_t i = 0; i < copies.size(); ++i) {
    c::view_strings(copies[i], c::input_subject(model_, i));
  }
  const std::vector<Datum>& inputs = copies.empty() ? inputs_ : copies;

  wanted_ = is_selected_;
  for (const Binding& binding : bindings_) {
    if (!wanted_.empty()) wanted_[binding.output] = true;
  }
  std::vector<Datum> outputs = stream != nullptr ? stream->run(inputs, control_, wanted_)
                                                 : model_.run(inputs, control_, wanted_);

  if (control_.pending != nullptr && !bindings_.empty()) control_.pending->wait();
  for (const Binding& binding : bindings_) fill(binding, outputs[binding.output]);
  for (size_t i = 0; i < results_.size(); ++i) {
    const bool is_kept = wanted_.empty() || wanted_[i];
    results_[i].assign(is_kept ? std::move(outputs[i]) : Datum(), model_.device());
  }
}

void RingletCall::enqueue(runtime::PendingRun& pending) {
  const bool kept_on_device = std::exchange(control_.outputs_on_device, true);
  control_.pending = &pending;
  const auto restore = [&](RunControl* control) {
    control->outputs_on_device = kept_on_device;
    control->pending = nullptr;
  };
  const std::unique_ptr<RunControl, decltype(restore)> restorer(&control_, restore);
  run(nullptr);
}

const RingletResult* RingletCall::output(size_t index) const {
  return index < results_.size() ? &results_[index] : nullptr;
}

RingletStatus ringlet_call_create(const RingletModel* model, RingletCall** call) {
  return c::create(call, [&] { return new RingletCall(c::required(model, "the model")->model); });
}

void ringlet_call_free(RingletCall* call) { delete call; }

RingletStatus ringlet_call_set_input(RingletCall* call, size_t input, RingletValue value) {
  return c::guarded([&] { c::required(call, "the call")->set_input(input, value); });
}

RingletStatus ringlet_call_bind_output(RingletCall* call, size_t output, RingletValue value) {
  return c::guarded([&] { c::required(call, "the call")->bind_output(output, value); });
}

RingletStatus ringlet_call_select_outputs(RingletCall* call, const size_t* outputs, size_t count) {
  return c::guarded([&] { c::required(call, "the call")->select_outputs(outputs, count); });
}

void ringlet_call_keep_on_device(RingletCall* call, bool keep) {
  if (call != nullptr) call->keep_on_device(keep);
}

void ringlet_call_clear(RingletCall* call) {
  if (call != nullptr) call->clear();
}

RingletStatus ringlet_call_run(RingletCall* call) {
  return c::guarded([&] { c::required(call, "the call")->run(nullptr); });
}

const RingletResult* ringlet_call_output(const RingletCall* call, size_t output) {
  return call != nullptr ? call->output(output) : nullptr;
}

void ringlet_call_cancel(RingletCall* call) {
  if (call != nullptr) call->set_cancelled(true);
}

void ringlet_call_resume(RingletCall* call) {
  if (call != nullptr) call->set_cancelled(false);
}

void ringlet_call_set_timeout(RingletCall* call, double seconds) {
  if (call != nullptr) call->set_timeout(seconds);
}

void ringlet_call_set_interrupt(RingletCall* call, RingletInterrupted interrupted, void* context) {
  if (call != nullptr) call->set_interrupt(interrupted, context);
}
