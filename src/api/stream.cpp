#include "api/stream.hpp"

#include <algorithm>

#include "api/inputs.hpp"
#include "gpu/tensors.hpp"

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
  initial_ = state_;
}

// Only one of the two may append in place.
Stream::Stream(const Stream& other)
    : model_(other.model_), links_(other.links_), initial_(other.initial_) {
  reset();
  state_ = other.state_;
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
  state_ = initial_;
  rooms_.assign(state_.size(), {});
}

Datum Stream::state(size_t input) const {
  require_fed_back(input);
  return copy_of(state_[input], model_.device());
}

void Stream::set_state(size_t input, const Datum& value) {
  require_fed_back(input);
  state_[input] =
      copy_of(check_input(model_.inputs()[input], value).value_or(value), model_.device());
  for (Tensor& tensor : state_[input].tensors) {
    if (model_.device() != nullptr && is_float(tensor.dtype))
      tensor = gpu::upload(*model_.device(), tensor);
  }
  rooms_[input] = {};
}

std::vector<Datum> Stream::run(std::span<const Datum> inputs, const RunControl& control) {
  require_all_inputs(inputs);
  std::vector<Datum> values(inputs.begin(), inputs.end());
  runtime::Feedback feedback;
  feedback.inputs.resize(values.size());
  feedback.outputs.resize(model_.outputs().size());
  for (const auto& [output, input] : links_) {
    feedback.outputs[output].emplace();
    if (!is_absent(inputs[input])) continue;
    const Port& port = model_.inputs()[input];
    if (is_absent(state_[input]) && !port.type.is_optional && !port.has_default) {
      fail(ErrorKind::invalid_input,
           "input {} is fed back, but has no value yet: give it an initial one", quote(port.name));
    }
    values[input] = state_[input];
    // Given up for good, since the run may fill it and hand it to another value.
    feedback.inputs[input] = std::exchange(rooms_[input], {});
  }

  RunControl steered = control;
  steered.feedback = &feedback;
  if (control.place_output) {
    steered.place_output = [&](size_t output, DType dtype, DimsView shape) {
      return feedback.outputs[output] ? nullptr : control.place_output(output, dtype, shape);
    };
  }
  std::vector<Datum> outputs = model_.run(values, steered);

  for (const auto& [output, input] : links_) {
    const Datum& next = outputs[output];
    if (next.kind != Datum::Kind::tensor || next.tensor().size() > 0) {
      state_[input] = next;
      rooms_[input] = std::exchange(feedback.outputs[output], {}).value_or(runtime::Room{});
    } else if (!is_absent(inputs[input])) {
      set_state(input, inputs[input]);
    }
  }
  for (const Link& link : links_) outputs[link.output] = {};
  return outputs;
}

}  // namespace ringlet
