#include "tools/inputs/decoder.hpp"

#include <algorithm>
#include <array>
#include <numeric>

#include "onnx/edit/facts.hpp"

namespace ringlet::tools {
namespace {

// "present.0.key" feeds "past_key_values.0.key", and "present_key_0" feeds "past_key_0".
bool feeds(std::string_view output, std::string_view input) {
  constexpr std::string_view present = "present";
  if (!output.starts_with(present)) return false;
  output.remove_prefix(present.size());
  return input == fmt::format("past{}", output) ||
         input == fmt::format("past_key_values{}", output);
}

int64_t integer_or_zero(const onnx::Node& node, std::string_view name) {
  const onnx::Attribute* attribute = node.attribute(name);
  return attribute == nullptr || attribute->integers.empty() ? 0 : attribute->integers[0];
}

// Zero if it is not known.
int64_t head_width_of(const onnx::Node& attention, const onnx::Facts& facts) {
  const auto query = facts.find(attention.inputs[0]);
  if (query == facts.end()) return 0;
  const auto& shape = query->second.type.shape;
  const bool is_packed = attention.inputs[1].empty();
  const int64_t heads = integer_or_zero(attention, "num_heads") +
                        (is_packed ? 2 * integer_or_zero(attention, "kv_num_heads") : 0);
  return shape && !shape->empty() && heads > 0 ? shape->back().value.value_or(0) / heads : 0;
}

std::optional<int64_t> known_extent(const onnx::Dimension& axis, const Symbols& symbols) {
  if (is_fixed(axis)) return axis.value;
  const auto found = symbols.find(axis.name);
  return found == symbols.end() ? std::nullopt : std::optional(found->second);
}

std::optional<int64_t> asked_extent(const Port& port, size_t axis, const Request& request,
                                    const Symbols& symbols) {
  const bool has_tensor = request.value && !request.value->tensors.empty();
  const Dims shape = has_tensor ? request.value->tensor().shape : request.shape.value_or(Dims());
  return axis < shape.size() ? shape[axis] : extent_under(symbols, port.type.shape->at(axis));
}

Dims state_shape(const Port& port, Decoder::Step step, const Symbols& symbols) {
  Dims shape;
  for (const onnx::Dimension& axis : *port.type.shape) {
    const bool is_length = shape.size() + 2 == port.type.shape->size();
    const int64_t usual = is_length ? step.past : usual_extent;
    shape.push_back(known_extent(axis, symbols).value_or(shape.empty() ? step.batch : usual));
  }
  return shape;
}

Tensor all_equal(DType dtype, const Dims& shape, double value) {
  return Tensor::of_reals(dtype, {}, std::array{value}).broadcast_to(shape).clone();
}

// At any depth.
bool has_operator_starting(const onnx::Graph& graph, std::string_view prefix) {
  for (const onnx::Node& node : graph.nodes) {
    if (node.op_type.starts_with(prefix)) return true;
    for (const onnx::Attribute& attribute : node.attributes) {
      for (const onnx::Graph& body : attribute.graphs) {
        if (has_operator_starting(body, prefix)) return true;
      }
    }
  }
  return false;
}

const onnx::Node* producer_in(const onnx::Graph& graph, const std::string& value) {
  const auto found = std::ranges::find_if(graph.nodes, [&](const onnx::Node& node) {
    return std::ranges::count(node.outputs, value) > 0;
  });
  return found == graph.nodes.end() ? nullptr : &*found;
}

// genai's builder writes long-context rotary embedding as cos_cache = If (Greater (length, N)).
// This gives N, or zero.
int64_t rotation_switch(const onnx::Model& source) {
  const onnx::Node* branch = producer_in(source.graph, "cos_cache");
  if (branch == nullptr || branch->op_type != "If") return 0;
  const onnx::Node* test = producer_in(source.graph, branch->inputs.at(0));
  if (test == nullptr || test->op_type != "Greater") return 0;
  const onnx::Facts facts = onnx::learn_facts(source);
  const auto limit = facts.find(test->inputs.at(1));
  if (limit == facts.end()) return 0;
  const std::optional<Tensor>& constant = limit->second.constant;
  return constant && constant->size() == 1 ? constant->integers()[0] : 0;
}

}  // namespace

std::optional<Decoder> Decoder::find(const Model& model) {
  const std::vector<Port>& inputs = model.inputs();
  const auto has_rank = [](const Port& port, size_t least) {
    return port.type.kind == onnx::DeclaredType::Kind::tensor && port.type.shape &&
           port.type.shape->size() >= least;
  };
  const auto tokens = std::ranges::find_if(inputs, [&](const Port& port) {
    return (port.name == "input_ids" || port.name == "inputs_embeds") && has_rank(port, 2);
  });
  if (tokens == inputs.end()) return {};
  Decoder decoder(model);
  decoder.tokens_ = tokens - inputs.begin();
  for (const Port& output : model.outputs()) {
    const auto past = std::ranges::find_if(inputs, [&](const Port& port) {
      return feeds(output.name, port.name) && has_rank(port, 1);
    });
    if (past == inputs.end()) continue;
    decoder.links_.emplace_back(output.name, past->name);
    decoder.states_.insert(past - inputs.begin());
  }
  if (decoder.links_.empty()) return {};
  decoder.find_state_extents();
  return decoder;
}

void Decoder::find_state_extents() {
  const onnx::Model source = model_.source();
  std::optional<onnx::Facts> facts;
  for (const onnx::Node& node : source.graph.nodes) {
    if (node.op_type != "GroupQueryAttention" || node.inputs.size() < 4) continue;
    const auto past = std::ranges::find(model_.inputs(), node.inputs[3], &Port::name);
    if (past == model_.inputs().end() || !past->type.shape || past->type.shape->size() != 4) {
      continue;
    }
    const onnx::Dimension& length = (*past->type.shape)[2];
    const onnx::Dimension& width = (*past->type.shape)[3];
    if (!is_fixed(length) && integer_or_zero(node, "sliding_window_cache") != 0) {
      state_extents_[length.name] = integer_or_zero(node, "local_window_size");
    }
    if (known_extent(width, state_extents_)) continue;
    if (!facts) facts = onnx::learn_facts(source);
    if (const int64_t found = head_width_of(node, *facts)) state_extents_[width.name] = found;
  }
}

Decoder::Step Decoder::step_of(const std::vector<Request>& requests, const Symbols& symbols) const {
  const auto asked = [&](size_t input, size_t axis) {
    return asked_extent(model_.inputs()[input], axis, requests[input], symbols);
  };
  Step step{asked(tokens_, 0).value_or(1), 0, asked(tokens_, 1).value_or(usual_extent)};
  // The past is as long as the first cache that grows.
  for (const size_t state : states_) {
    const std::vector<onnx::Dimension>& shape = *model_.inputs()[state].type.shape;
    const size_t axis = shape.size() - 2;
    if (shape.size() < 3 || known_extent(shape[axis], state_extents_)) continue;
    step.past = asked(state, axis).value_or(usual_extent);
    break;
  }
  return step;
}

std::optional<Tensor> Decoder::input_of(const Port& port, Step step) const {
  if (!port.type.shape) return {};
  const DType dtype = port.type.dtype;
  const std::vector<onnx::Dimension>& declared = *port.type.shape;
  if (port.name == "use_cache_branch") {
    return all_equal(dtype, Dims(declared.size(), 1), step.past > 0 ? 1 : 0);
  }
  if (port.name == "attention_mask" && declared.size() == 2 && !is_fixed(declared[1])) {
    return all_equal(dtype, {step.batch, step.past + step.tokens}, 1);
  }
  if ((port.name != "position_ids" && port.name != "cache_position") || declared.empty()) return {};
  Dims shape;
  for (const onnx::Dimension& axis : declared) {
    shape.push_back(known_extent(axis, {}).value_or(step.batch));
  }
  shape.back() = step.tokens;
  Dims positions(element_count({&step.tokens, 1}));
  std::iota(positions.begin(), positions.end(), step.past);
  return Tensor::of_integers(dtype, {step.tokens}, positions).broadcast_to(shape).clone();
}

void Decoder::complete(std::vector<Request>& requests, Symbols& symbols) const {
  symbols.insert(state_extents_.begin(), state_extents_.end());
  const Step step = step_of(requests, symbols);
  for (size_t i = 0; i < requests.size(); ++i) {
    const Port& port = model_.inputs()[i];
    Request& request = requests[i];
    if (request.value || request.shape || request.element || port.has_default) continue;
    if (is_state(i) &&
        port.type.shape->size() == 4) {  // With few heads it would pass for an image.
      request.shape = state_shape(port, step, symbols);
      continue;
    }
    const std::optional<Tensor> value = input_of(port, step);
    if (!value) continue;
    // Where the last axis has been given an extent, that stands.
    const auto last =
        value->rank() > 0 ? known_extent(port.type.shape->back(), symbols) : std::nullopt;
    if (last && *last != value->shape.back()) continue;
    if (port.name == "attention_mask") {
      request.shape = value->shape;
    } else if (port.name != "use_cache_branch") {
      request.value = Datum::of(*value);
    }
  }
}

std::vector<Datum> Decoder::first_states(int64_t batch, Symbols symbols) const {
  symbols.insert(state_extents_.begin(), state_extents_.end());
  const std::string& rows = model_.inputs()[tokens_].type.shape->front().name;
  if (!rows.empty()) symbols.emplace(rows, batch);  // It need not be a state's first axis.
  std::vector<Datum> values(model_.inputs().size());
  for (const size_t state : states_) {
    const Port& port = model_.inputs()[state];
    values[state] =
        Datum::of(Tensor::zeros(port.type.dtype, state_shape(port, {.batch = batch}, symbols)));
  }
  return values;
}

std::vector<Datum> Decoder::inputs_of(Step step) const {
  std::vector<Datum> values;
  for (const Port& port : model_.inputs()) {
    const std::optional<Tensor> value = input_of(port, step);
    values.push_back(value ? Datum::of(*value) : Datum());
  }
  const onnx::DeclaredType& type = model_.inputs()[tokens_].type;
  Dims shape{step.batch, step.tokens};
  if (type.shape->size() > 2) shape.push_back(type.shape->back().value.value_or(1));
  values[tokens_] = Datum::of(all_equal(type.dtype, shape, 1));
  return values;
}

Json Decoder::describe() const {
  const std::vector<Datum> first = first_states(1, {});
  Json states = Json::array();
  for (const auto& [output, input] : links_) {
    const Dims& shape = first[model_.input_index(input)].tensor().shape;
    states.push(Json::object({{"output", output},
                              {"input", input},
                              {"shape", std::vector<int64_t>(shape.begin(), shape.end())}}));
  }
  // Dynamic quantisation takes one range for a whole step. A branch, other than a merged decoder's,
  // chooses for a whole step too, as long-context rotary embedding does by the longest sequence.
  const onnx::Model source = model_.source();
  const bool is_merged = std::ranges::count(model_.inputs(), "use_cache_branch", &Port::name) > 0;
  const bool mixes = has_operator_starting(source.graph, "DynamicQuantize") ||
                     (!is_merged && has_operator_starting(source.graph, "If"));
  return Json::object({{"states", states},
                       {"rotation_switch", rotation_switch(source)},
                       {"is_ragged", has_operator_starting(source.graph, "GroupQueryAttention")},
                       {"mixes_tokens", mixes}});
}

}  // namespace ringlet::tools
