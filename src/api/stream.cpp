#include "api/stream.hpp"

#include <algorithm>
#include <array>

#include "api/inputs.hpp"
#include "gpu/tensors.hpp"
#include "runtime/feedback.hpp"

namespace ringlet {
namespace {

// The name with each `*` of `replacement` filled in, if it matches the pattern. Each `*` but the
// last matches as little as it can.
std::optional<std::string> rename(std::string_view name, std::string_view pattern,
                                  std::string replacement) {
  size_t filled = 0;
  for (bool is_first = true;; is_first = false) {
    const size_t star = pattern.find('*');
    const bool is_last = star == std::string_view::npos;
    const std::string_view literal = pattern.substr(0, star);
    if (is_last && !name.ends_with(literal)) return {};
    const size_t start = is_last ? name.size() - literal.size() : name.find(literal);
    if (start == std::string_view::npos || (is_first && start > 0)) return {};
    const size_t hole = is_first ? std::string::npos : replacement.find('*', filled);
    if (hole != std::string::npos) {
      replacement.replace(hole, 1, name.substr(0, start));
      filled = hole + start;
    }
    if (is_last) return replacement;
    name.remove_prefix(start + literal.size());
    pattern.remove_prefix(star + 1);
  }
}

std::string list_names(const std::vector<Port>& ports) {
  std::string names;
  for (const Port& port : ports) names += (names.empty() ? "" : ", ") + quote(port.name);
  return names;
}

Stream::Link link_ports(const Model& model, size_t output, const std::string& input_name) {
  const Port& from = model.outputs()[output];
  const auto to = std::ranges::find(model.inputs(), input_name, &Port::name);
  if (to == model.inputs().end()) {
    fail(ErrorKind::invalid_input, "output {} cannot feed {}: the model's inputs are {}",
         quote(from.name), quote(input_name), list_names(model.inputs()));
  }
  if (from.type.dtype != to->type.dtype && from.type.dtype != DType::undefined &&
      to->type.dtype != DType::undefined) {
    fail(ErrorKind::invalid_input, "output {} is {}, so it cannot feed {}, which is {}",
         quote(from.name), from.type.dtype, quote(input_name), to->type.dtype);
  }
  return {output, static_cast<size_t>(to - model.inputs().begin())};
}

Datum copy_of(Datum datum, gpu::Device* device) {
  for (Tensor& tensor : datum.tensors) {
    tensor =
        tensor.on_device && device != nullptr ? gpu::download(*device, tensor) : tensor.clone();
  }
  return datum;
}

bool is_absent(const Datum& datum) { return datum.kind == Datum::Kind::absent; }

}  // namespace

Stream::Stream(Model model, const std::vector<std::pair<std::string, std::string>>& output_to_input,
               std::span<const Datum> initial)
    : model_(std::move(model)), initial_(model_.inputs().size()) {
  for (const auto& [pattern, replacement] : output_to_input) add_links(pattern, replacement);
  if (!initial.empty()) require_all_inputs(initial);
  reset();
  for (size_t input = 0; input < initial.size(); ++input) {
    if (!is_absent(initial[input])) set_state(input, initial[input]);
  }
  std::ranges::transform(states_, initial_.begin(), &FedState::value);
  last_replaced_.reset();
}

Stream::Stream(const Stream& other)
    : model_(other.model_),
      links_(other.links_),
      initial_(other.initial_),
      last_replaced_(other.last_replaced_) {
  for (const FedState& state : other.states_) states_.push_back(state.fork());
}

Stream& Stream::operator=(const Stream& other) { return *this = Stream(other); }

void Stream::add_links(const std::string& pattern, const std::string& replacement) {
  const std::vector<Port>& outputs = model_.outputs();
  bool has_matched = false;
  for (size_t output = 0; output < outputs.size(); ++output) {
    const std::optional<std::string> name = rename(outputs[output].name, pattern, replacement);
    if (!name) continue;
    has_matched = true;
    const Link link = link_ports(model_, output, *name);
    const auto rival = std::ranges::find(links_, link.input, &Link::input);
    if (rival == links_.end()) {
      links_.push_back(link);
    } else if (rival->output != output) {
      fail(ErrorKind::invalid_input, "outputs {} and {} would both feed {}",
           quote(outputs[rival->output].name), quote(outputs[output].name), quote(*name));
    }
  }
  if (!has_matched) {
    fail(ErrorKind::invalid_input, "no output matches {}; the model gives {}", quote(pattern),
         list_names(outputs));
  }
}

void Stream::require_all_inputs(std::span<const Datum> values) const {
  if (values.size() != initial_.size()) {
    fail(ErrorKind::invalid_input, "the model takes {} inputs, but was given {}", initial_.size(),
         values.size());
  }
}

void Stream::require_fed_back(size_t input) const {
  if (std::ranges::count(links_, input, &Link::input) == 0) {
    fail(ErrorKind::invalid_input, "no output feeds input {}, so the stream does not hold it",
         quote(model_.inputs().at(input).name));
  }
}

void Stream::reset() {
  states_ = std::vector<FedState>(initial_.begin(), initial_.end());
  last_replaced_.reset();
}

Datum Stream::state(size_t input) const {
  require_fed_back(input);
  return copy_of(states_[input].value(), model_.device());
}

void Stream::set_state(size_t input, const Datum& value) {
  require_fed_back(input);
  Datum copy = copy_of(check_input(model_.inputs()[input], value).value_or(value), model_.device());
  for (Tensor& tensor : copy.tensors) {
    if (model_.device() != nullptr && is_float(tensor.dtype))
      tensor = gpu::upload(*model_.device(), tensor);
  }
  states_[input] = FedState(std::move(copy));
  forget_writes(input);
}

void Stream::forget_writes(size_t replaced_input) {
  for (const Link& link : links_) states_[link.input].forget_writes();
  last_replaced_ = replaced_input;
}

void Stream::rewind(int64_t count) {
  if (count < 0) fail(ErrorKind::invalid_input, "cannot rewind by {} positions", count);
  if (count == 0) return;
  if (model_.options().target == "reference") {
    fail(ErrorKind::unsupported, "the reference target keeps no KV cache, and so cannot rewind");
  }
  int64_t written = 0;
  for (const Link& link : links_) {
    const int64_t own = states_[link.input].written();
    if (own > 0 && written > 0 && own != written) {
      fail(ErrorKind::invalid_input,
           "cannot rewind: {} has been given {} positions, but another KV cache {}",
           quote(model_.inputs()[link.input].name), own, written);
    }
    written = std::max(written, own);
  }
  if (count > written && last_replaced_) {
    fail(ErrorKind::invalid_input,
         "cannot rewind by {} positions, since only {} have been written since {} was replaced, as "
         "a recurrent state is, or a window that drops positions; keep a fork to go back to",
         count, written, quote(model_.inputs()[*last_replaced_].name));
  }
  if (count > written) {
    fail(ErrorKind::invalid_input, "cannot rewind by {} positions, since only {} have been written",
         count, written);
  }
  for (const Link& link : links_) states_[link.input].rewind(count);
}

const Tensor& Stream::sequences_of(size_t input) const {
  const Port& port = model_.inputs()[input];
  const Datum& value = states_[input].value();
  const auto is_batch = [](const onnx::Dimension& axis) { return axis.name.starts_with("batch"); };
  const bool has_later_batch = port.type.shape && std::ranges::any_of(*port.type.shape, is_batch) &&
                               !is_batch(port.type.shape->front());
  if (value.kind != Datum::Kind::tensor || value.tensor().dtype == DType::string ||
      value.tensor().rank() == 0 || has_later_batch || states_[input].grows_on_first_axis()) {
    fail(ErrorKind::invalid_input,
         "cannot select from {}, which is not a tensor of numbers whose first axis is the batch",
         quote(port.name));
  }
  return value.tensor();
}

// The other stream's state, in the same memory as this one's.
Tensor Stream::joining_sequences(size_t input, const Stream& other) const {
  const Tensor& own = sequences_of(input);
  const Tensor& theirs = other.sequences_of(input);
  int unequal_axes = 0;
  for (int axis = 1; axis < std::min(own.rank(), theirs.rank()); ++axis) {
    unequal_axes += static_cast<int>(own.shape[axis] != theirs.shape[axis]);
  }
  if (own.dtype != theirs.dtype || own.rank() != theirs.rank() || unequal_axes > 1) {
    fail(ErrorKind::invalid_input,
         "cannot select, since {} has shape {} in this stream and {} in the other",
         quote(model_.inputs()[input].name), to_string(own.shape), to_string(theirs.shape));
  }
  if (own.on_device == theirs.on_device) return theirs;
  return own.on_device ? gpu::upload(*model_.device(), theirs)
                       : gpu::download(*model_.device(), theirs);
}

// Nothing is overwritten until all that can fail has been done.
void Stream::select(DimsView rows, const Stream* other) {
  if (other != nullptr && &other->model_.inputs() != &model_.inputs()) {
    fail(ErrorKind::invalid_input, "cannot select from a stream of another model");
  }
  std::vector<std::pair<size_t, FedState>> selected;
  FedState::Copies on_host;
  FedState::Copies on_device;
  std::array<int64_t, 2> batches{};  // This stream's and the other's.
  for (const Link& link : links_) {
    const Datum& value = states_[link.input].value();
    const bool is_scalar = value.kind == Datum::Kind::tensor && value.tensor().rank() == 0;
    if (is_absent(value) || is_scalar) continue;
    const Tensor& own = sequences_of(link.input);
    std::optional<Tensor> theirs;
    if (other != nullptr) theirs = joining_sequences(link.input, *other);
    const std::array sizes{own.shape[0], theirs ? theirs->shape[0] : 0};
    const std::string& name = model_.inputs()[link.input].name;
    if (!selected.empty() && sizes != batches) {
      fail(ErrorKind::invalid_input, "cannot select, since {} and {} differ on their first axis",
           quote(model_.inputs()[selected.front().first].name), quote(name));
    }
    batches = sizes;
    for (const int64_t row : rows) {
      if (row >= 0 && row < sizes[0] + sizes[1]) continue;
      fail(ErrorKind::invalid_input, "cannot select row {} of the {} that {} has", row,
           sizes[0] + sizes[1], quote(name));
    }
    selected.emplace_back(link.input,
                          states_[link.input].select(rows, theirs, model_.device(),
                                                     own.on_device ? on_device : on_host));
  }
  if (!on_device.empty()) gpu::copy_all(*model_.device(), on_device);
  for (const auto& [from, to] : on_host) {
    copy_elements(size_of(from.dtype), from.shape, from.data, from.strides, to.data, to.strides);
  }
  for (auto& [input, state] : selected) states_[input] = std::move(state);
}

std::vector<Datum> Stream::run(std::span<const Datum> inputs, const RunControl& control,
                               Selection wanted) {
  require_all_inputs(inputs);
  std::vector<Datum> values(inputs.begin(), inputs.end());
  runtime::Feedback feedback;
  feedback.inputs.resize(values.size());
  feedback.outputs.resize(model_.outputs().size());
  feedback.placeholders.resize(model_.outputs().size());
  for (const auto& [output, input] : links_) {
    feedback.outputs[output].emplace();
    if (!wanted.empty()) wanted[output] = true;
    if (!is_absent(inputs[input])) continue;
    const Port& port = model_.inputs()[input];
    if (is_absent(states_[input].value()) && !port.type.is_optional && !port.has_default) {
      fail(ErrorKind::invalid_input,
           "input {} is fed back, but has no value yet: give it an initial one", quote(port.name));
    }
    feedback.inputs[input] = states_[input].lend(!model_.may_give_placeholder(output));
    values[input] = states_[input].value();
  }

  RunControl steered = control;
  steered.feedback = &feedback;
  if (control.place_output) {
    steered.place_output = [&](size_t output, DType dtype, DimsView shape) {
      return feedback.outputs[output] ? nullptr : control.place_output(output, dtype, shape);
    };
  }
  if (std::ranges::count(wanted, false) == 0) wanted.clear();
  std::vector<Datum> outputs = model_.run(values, steered, wanted);

  for (const auto& [output, input] : links_) {
    if (!is_absent(inputs[input]) && feedback.placeholders[output]) set_state(input, inputs[input]);
  }
  for (const auto& [output, input] : links_) {
    if (is_absent(inputs[input]) || feedback.placeholders[output]) continue;
    states_[input] = FedState(inputs[input]);  // Borrowed, but only until it advances.
    forget_writes(input);
  }
  std::optional<size_t> replaced;
  for (const auto& [output, input] : links_) {
    if (feedback.placeholders[output]) continue;
    // An output that feeds two inputs gives its spare capacity to the first.
    runtime::CacheState& report = *feedback.outputs[output];
    if (!states_[input].advance(input, outputs[output], report)) replaced = input;
    report.spare = {};
  }
  if (replaced) forget_writes(*replaced);
  for (const Link& link : links_) outputs[link.output] = {};
  return outputs;
}

}  // namespace ringlet
