#include "tools/parts/visits.hpp"

#include <algorithm>

namespace ringlet::tools {
namespace {

using onnx::is_op;

Datum item_at(Tensor tensor, int64_t axis, int64_t index) {
  tensor.data += index * tensor.strides.at(axis) * size_of(tensor.dtype);
  tensor.shape.erase(tensor.shape.begin() + axis);
  tensor.strides.erase(tensor.strides.begin() + axis);
  return Datum::of(std::move(tensor));
}

int64_t list_entry(const onnx::Node& node, std::string_view name, size_t index) {
  const onnx::Attribute* list = node.attribute(name);
  return list != nullptr ? list->integers.at(index) : 0;
}

class Stepper {
 public:
  Stepper(const onnx::Node& node, NamedData& values, const std::function<bool(const Visit&)>& visit)
      : node_(node), values_(values), visit_(visit) {}

  void step_if() {
    visit_({&node_, number_in(node_.inputs.at(0)) != 0 ? "then_branch" : "else_branch"});
  }

  void step_loop() {
    const int64_t count = has_input(0) ? number_in(node_.inputs[0]) : INT64_MAX;
    if (has_input(1) && number_in(node_.inputs[1]) == 0) return;
    std::vector<Datum> carried = inputs_from(2);
    for (int64_t iteration = 0; iteration < count; ++iteration) {
      carried.insert(carried.begin(), {control_input(0, DType::i64, iteration),
                                       control_input(1, DType::boolean, 1)});
      if (!iterate(iteration, carried) || number_in(body().outputs[0].name) == 0) return;
      carried.erase(carried.begin());
    }
  }

  void step_scan() {
    if (node_.opset >= 9) {
      scan(inputs_from(0), "scan_input_directions", std::nullopt);
      return;
    }
    // At opset 8 every value has a batch axis first, and each item of it has its own length.
    const std::vector<Datum> batches = inputs_from(1);
    for (int64_t item = 0; item < batches.at(0).tensor().shape.at(0); ++item) {
      std::vector<Datum> inputs;
      for (const Datum& batch : batches) inputs.push_back(item_at(checked(batch, item), 0, item));
      std::optional<int64_t> length;
      if (has_input(0)) length = values_.at(node_.inputs[0]).tensor().integers().at(item);
      if (!scan(inputs, "directions", length)) return;
    }
  }

  void step_sequence_map() {
    const std::vector<Datum> inputs = inputs_from(0);
    for (int64_t item = 0; item < std::ssize(inputs.at(0).tensors); ++item) {
      std::vector<Datum> arguments = inputs;
      for (Datum& argument : arguments) {
        if (argument.kind != Datum::Kind::sequence) continue;
        if (argument.tensors.size() != inputs[0].tensors.size()) refuse_lengths();
        argument = Datum::of(argument.tensors[item]);
      }
      if (!iterate(item, arguments)) return;
    }
  }

 private:
  const onnx::Graph& body() const { return onnx::body_of(node_); }
  bool has_input(size_t i) const { return i < node_.inputs.size() && !node_.inputs[i].empty(); }

  [[noreturn]] void refuse_lengths() const {
    fail(ErrorKind::run_error, "the lengths of the inputs do not fit\n  in {} {}", node_.op_type,
         quote(node_.name));
  }

  const Tensor& checked(const Datum& value, int64_t index, int64_t axis = 0) const {
    if (index >= value.tensor().shape.at(axis)) refuse_lengths();
    return value.tensor();
  }

  int64_t number_in(const std::string& name) const {
    const Datum& value = values_.at(name);
    if (value.kind != Datum::Kind::tensor || value.tensor().size() != 1) {
      fail(ErrorKind::run_error, "{} must have one element\n  in {} {}", quote(name), node_.op_type,
           quote(node_.name));
    }
    return value.tensor().integers()[0];
  }

  std::vector<Datum> inputs_from(size_t first) const {
    std::vector<Datum> inputs;
    for (size_t i = first; i < node_.inputs.size(); ++i)
      inputs.push_back(values_.at(node_.inputs[i]));
    return inputs;
  }

  // It has the rank that the body declares.
  Datum control_input(size_t index, DType dtype, int64_t value) const {
    const auto& shape = body().inputs.at(index).type.shape;
    return Datum::of(Tensor::of_integers(dtype, Dims(shape ? shape->size() : 0, 1), {&value, 1}));
  }

  // Replaces the body's inputs with its carried outputs.
  bool iterate(int64_t iteration, std::vector<Datum>& data) {
    for (size_t i = 0; i < data.size(); ++i) values_[body().inputs.at(i).name] = std::move(data[i]);
    if (!visit_({&node_, "body", iteration})) return false;
    data.resize(carried_outputs(node_));
    for (size_t i = 0; i < data.size(); ++i) data[i] = values_.at(body().outputs.at(i).name);
    return true;
  }

  bool scan(std::vector<Datum> states, std::string_view directions, std::optional<int64_t> length) {
    const std::vector<Datum> rows(states.begin() + static_cast<ptrdiff_t>(carried_outputs(node_)),
                                  states.end());
    states.resize(carried_outputs(node_));
    const auto axis_of = [&](size_t i) {
      const int64_t axis = list_entry(node_, "scan_input_axes", i);
      return axis < 0 ? axis + rows[i].tensor().rank() : axis;
    };
    const int64_t count = length.value_or(rows.at(0).tensor().shape.at(axis_of(0)));
    for (int64_t step = 0; step < count; ++step) {
      for (size_t i = 0; i < rows.size(); ++i) {
        const int64_t index = list_entry(node_, directions, i) != 0 ? count - 1 - step : step;
        states.push_back(item_at(checked(rows[i], index, axis_of(i)), axis_of(i), index));
      }
      if (!iterate(step, states)) return false;
    }
    return true;
  }

  const onnx::Node& node_;
  NamedData& values_;
  const std::function<bool(const Visit&)>& visit_;
};

}  // namespace

std::vector<std::string> describe_path(const Path& path) {
  std::vector<std::string> lines;
  for (auto visit = path.rbegin(); visit != path.rend(); ++visit) {
    const std::string title = visit->node->op_type + " " + quote(visit->node->name);
    lines.push_back(visit->iteration
                        ? fmt::format("in iteration {} of {}", *visit->iteration, title)
                        : fmt::format("in the {} of {}", visit->attribute, title));
  }
  return lines;
}

Error placed_in(const Path& path, const Error& error) {
  std::string message = error.what();
  for (const std::string& line : describe_path(path)) message += "\n  " + line;
  return {error.kind(), message};
}

bool can_visit(const onnx::Node& node) {
  return is_op(node, "If") || is_op(node, "Loop") || is_op(node, "Scan") ||
         is_op(node, "SequenceMap");
}

size_t carried_outputs(const onnx::Node& node) {
  if (is_op(node, "Loop")) return std::max<size_t>(node.inputs.size(), 2) - 1;
  if (!is_op(node, "Scan")) return 0;
  const int64_t others = list_entry(node, "num_scan_inputs", 0) + (node.opset < 9 ? 1 : 0);
  return std::clamp<int64_t>(std::ssize(node.inputs) - others, 0, std::ssize(node.inputs));
}

void for_each_visit(const onnx::Node& node, NamedData& values,
                    const std::function<bool(const Visit&)>& visit) {
  Stepper stepper(node, values, visit);
  if (is_op(node, "If")) stepper.step_if();
  if (is_op(node, "Loop")) stepper.step_loop();
  if (is_op(node, "Scan")) stepper.step_scan();
  if (is_op(node, "SequenceMap")) stepper.step_sequence_map();
}

}  // namespace ringlet::tools
