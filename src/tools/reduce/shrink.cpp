// Each kind of edit proposes smaller examples. One is accepted if the oracle runs it and the target
// goes wrong in the same way, so no edit needs to know whether it leaves a valid model.
#include "tools/reduce/shrink.hpp"

#include <algorithm>
#include <set>

#include "tools/describe.hpp"
#include "tools/parts/watch.hpp"

namespace ringlet::tools {
namespace {

template <class T>
void erase_at(std::vector<T>& items, size_t index) {
  if (index < items.size()) items.erase(items.begin() + static_cast<ptrdiff_t>(index));
}

// Where each node is, outer ones first.
std::vector<std::pair<onnx::Graph*, size_t>> node_positions(onnx::Graph& graph) {
  std::vector<std::pair<onnx::Graph*, size_t>> positions;
  onnx::for_each_graph(graph, [&](onnx::Graph& each) {
    for (size_t i = 0; i < each.nodes.size(); ++i) positions.emplace_back(&each, i);
  });
  return positions;
}

// Takes from an If or a Loop one result that nothing reads, if it has one.
bool trim_result(onnx::Node& node, const onnx::Names& read) {
  const bool is_loop = onnx::is_op(node, "Loop");
  if ((!is_loop && !onnx::is_op(node, "If")) || node.outputs.size() < 2) return false;
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (read.contains(node.outputs[i])) continue;
    if (is_loop && i + 2 < node.inputs.size()) {
      onnx::Graph rest = onnx::body_of(node);
      erase_at(rest.outputs, i + 1);
      onnx::remove_unused(rest);
      if (onnx::names_read(rest).contains(rest.inputs.at(i + 2).name)) continue;
      erase_at(node.inputs, i + 2);
      erase_at(onnx::body_of(node).inputs, i + 2);
    }
    for (onnx::Attribute& attribute : node.attributes) {
      for (onnx::Graph& body : attribute.graphs) erase_at(body.outputs, is_loop ? i + 1 : i);
    }
    erase_at(node.outputs, i);
    return true;
  }
  return false;
}

void drop_what_is_unused(Example& example) {
  onnx::Graph& graph = example.model.graph;
  for (bool is_trimmed = true; std::exchange(is_trimmed, false);) {
    onnx::remove_unused(graph);
    const onnx::Names read = onnx::names_read(graph);
    onnx::for_each_graph(graph, [&](onnx::Graph& each) {
      for (onnx::Node& node : each.nodes) is_trimmed |= trim_result(node, read);
    });
    std::erase_if(graph.inputs, [&](const auto& input) { return !read.contains(input.name); });
    std::erase_if(example.inputs, [&](const auto& input) { return !read.contains(input.first); });
  }
}

// The tensors that an example starts from, always in the same order.
std::vector<Tensor*> tensors_in(Example& example) {
  std::vector<Tensor*> tensors;
  for (const onnx::ValueInfo& input : example.model.graph.inputs) {
    for (Tensor& tensor : example.inputs.at(input.name).tensors) tensors.push_back(&tensor);
  }
  onnx::for_each_graph(example.model.graph, [&](onnx::Graph& graph) {
    for (onnx::Initializer& initializer : graph.initializers) tensors.push_back(&initializer.value);
  });
  return tensors;
}

void halve_axis(Tensor& tensor, size_t axis, bool keeps_end) {
  Dims starts(tensor.rank(), 0);
  Dims shape = tensor.shape;
  shape[axis] = (shape[axis] + 1) / 2;
  if (keeps_end) starts[axis] = tensor.shape[axis] - shape[axis];
  tensor = tensor.sliced(starts, Dims(tensor.rank(), 1), shape);
}

void declare_input_shapes(Example& example) {
  for (auto& [name, type] : example.model.graph.inputs) {
    const std::vector<Tensor>& tensors = example.inputs.at(name).tensors;
    for (size_t axis = 0; type.shape && !tensors.empty() && axis < type.shape->size(); ++axis) {
      std::optional<int64_t>& extent = (*type.shape)[axis].value;
      if (extent) extent = tensors[0].shape[axis];
    }
  }
}

class Shrinker {
 public:
  Shrinker(const Culprit& culprit, const Engines& engines, Console& console)
      : engines_(engines),
        tolerance_(culprit.tolerance),
        is_failure_(culprit.difference.value.empty()),
        best_(culprit.example),
        progress_(console, "reducing") {
    accepts(best_);
    max_polls_ = 2 * polls_ + 4;
  }

  Example shrink() {
    keep_one_output();
    for (int64_t accepted = -1; std::exchange(accepted, accepted_) != accepted_;) {
      freeze_nodes();
      simplify_nodes();
      halve_axes();
    }
    return best_;
  }

 private:
  size_t size() const { return onnx::node_count(best_.model.graph); }

  // An edit may make a loop endless.
  RunControl limited_run() {
    return {.interrupted = [this] { return ++polls_ > max_polls_; }};
  }

  bool accepts(Example candidate) {
    progress_.describe(fmt::format("reducing: {} left, try {}", counted(size(), "node"), ++tries_));
    try {
      drop_what_is_unused(candidate);
      Subject subject(candidate);
      Part target = whole_graph(subject, engines_.target, subject.graph());
      polls_ = 0;
      try {
        target.run(limited_run());  // ONNX Runtime could not be stopped.
      } catch (const Error&) {
        if (!is_failure_ || polls_ > max_polls_) return false;
      }
      whole_graph(subject, engines_.oracle, subject.graph()).run_and_keep(limited_run());
      const auto difference = difference_in(target, subject, tolerance_);
      if (!difference || difference->value.empty() != is_failure_) return false;
    } catch (const Error&) {
      return false;
    }
    best_ = std::move(candidate);
    ++accepted_;
    return true;
  }

  void keep_one_output() {
    const std::vector<onnx::ValueInfo> outputs = best_.model.graph.outputs;
    for (size_t i = outputs.size(); outputs.size() > 1 && i-- > 0;) {
      Example candidate = best_;
      candidate.model.graph.outputs = {outputs[i]};
      if (accepts(std::move(candidate))) return;
    }
  }

  // Each value, from the first time that the oracle computes it, if it ever does.
  NamedData first_values(Subject& subject, const onnx::Names& names) const {
    NamedData first;
    if (names.empty()) return first;
    const auto sees = [&](const Sighting& sighting) {
      first.emplace(sighting.name, sighting.value);
      return first.size() < names.size();
    };
    watch(subject, engines_.oracle,
          {.wants = [&](const auto& name) { return names.contains(name); }, .sees = sees});
    return first;
  }

  // Replaces some nodes with the values that they gave.
  bool freeze(size_t first, size_t count) {
    Example candidate = best_;
    onnx::Graph& main = candidate.model.graph;
    onnx::Names frozen;
    const auto positions = node_positions(main);
    for (size_t i = first; i < std::min(first + count, positions.size()); ++i) {
      onnx::Graph& graph = *positions[i].first;
      for (std::string& output : graph.nodes[positions[i].second].outputs) {
        if (output.empty()) continue;
        frozen.insert(output);
        graph.initializers.push_back({std::exchange(output, "")});
      }
    }
    drop_what_is_unused(candidate);
    if (main.nodes.empty()) return false;
    std::erase_if(frozen, [read = onnx::names_read(main)](auto& n) { return !read.contains(n); });

    Subject subject(best_);
    const NamedData values = first_values(subject, frozen);
    if (values.size() < frozen.size()) return false;
    // Those of the main graph become inputs, unless they were constants.
    std::erase_if(main.initializers, [&](const onnx::Initializer& initializer) {
      const std::string& name = initializer.name;
      if (!frozen.contains(name)) return false;
      if (subject.is_constant(name) && values.at(name).kind == Datum::Kind::tensor) return false;
      subject.values[name] = candidate.inputs[name] = values.at(name);
      main.inputs.push_back({name, subject.type_of(name)});
      return true;
    });
    bool are_tensors = true;
    onnx::for_each_graph(main, [&](onnx::Graph& graph) {
      for (auto& [name, value] : graph.initializers) {
        if (!frozen.contains(name)) continue;
        are_tensors &= values.at(name).kind == Datum::Kind::tensor;
        if (are_tensors) value = values.at(name).tensor();
      }
    });
    return are_tensors && accepts(std::move(candidate));
  }

  void freeze_nodes() {
    for (size_t count = size() / 2; count > 0; count = std::min(count, size()) / 2) {
      for (size_t first = 0; first < size();) {
        if (!freeze(first, count)) first += count;
      }
    }
  }

  // Replaces an If with one of its branches, or any other node with one of its inputs.
  bool simplify(size_t index) {
    for (size_t choice = 0;; ++choice) {
      Example candidate = best_;
      const auto [graph, position] = node_positions(candidate.model.graph)[index];
      onnx::Node& node = graph->nodes[position];
      if (onnx::is_op(node, "If")) {
        if (choice == 2) return false;
        onnx::inline_branch(*graph, position, choice == 0);
      } else {
        if (choice == node.inputs.size() || node.outputs.size() != 1) return false;
        if (node.inputs[choice].empty()) continue;
        onnx::rename_values(*graph, {{std::exchange(node.outputs[0], ""), node.inputs[choice]}});
      }
      if (accepts(std::move(candidate))) return true;
    }
  }

  void simplify_nodes() {
    for (size_t index = 0; index < size();) {
      if (!simplify(index)) ++index;
    }
  }

  // Halves each axis that `is_chosen(tensor's number, axis, extent)`.
  template <class Choice>
  bool halve(const Choice& is_chosen) {
    for (const bool keeps_end : {false, true}) {
      Example candidate = best_;
      bool is_changed = false;
      const std::vector<Tensor*> tensors = tensors_in(candidate);
      for (size_t number = 0; number < tensors.size(); ++number) {
        Tensor& tensor = *tensors[number];
        for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
          if (tensor.shape[axis] < 2 || !is_chosen(number, axis, tensor.shape[axis])) continue;
          halve_axis(tensor, axis, keeps_end);
          tensor = tensor.clone();
          is_changed = true;
        }
      }
      if (!is_changed) return false;
      declare_input_shapes(candidate);
      if (accepts(std::move(candidate))) return true;
    }
    return false;
  }

  // Axes of one extent probably have to stay equal, so they are tried together first.
  void halve_axes() {
    std::set<int64_t, std::greater<>> extents;
    for (const Tensor* tensor : tensors_in(best_)) {
      extents.insert(tensor->shape.begin(), tensor->shape.end());
    }
    for (int64_t extent : extents) {
      while (halve([&](size_t, size_t, int64_t own) { return own == extent; })) {
        extent = (extent + 1) / 2;
      }
    }
    for (size_t number = 0; number < tensors_in(best_).size(); ++number) {
      for (size_t axis = 0; axis < tensors_in(best_)[number]->shape.size(); ++axis) {
        while (halve([&](size_t n, size_t a, int64_t) { return n == number && a == axis; })) {
        }
      }
    }
  }

  const Engines& engines_;
  Tolerance tolerance_;
  bool is_failure_;
  Example best_;
  int64_t tries_ = 0, accepted_ = 0;
  int64_t polls_ = 0, max_polls_ = INT64_MAX;
  Progress progress_;
};

}  // namespace

Example shrink(const Culprit& culprit, const Engines& engines, Console& console) {
  return Shrinker(culprit, engines, console).shrink();
}

}  // namespace ringlet::tools
