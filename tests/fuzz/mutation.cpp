// Mutates ONNX models as graphs, since few changes to their bytes leave one that can be read.
#include <algorithm>
#include <array>
#include <cmath>
#include <random>

#include "fuzz/target.hpp"
#include "onnx/import/op.hpp"
#include "onnx/proto/proto.hpp"
#include "support/element.hpp"

extern "C" size_t LLVMFuzzerMutate(char* data, size_t size, size_t most);

namespace ringlet::fuzz {
namespace {

using onnx::Attribute;
using onnx::Graph;
using onnx::Node;

constexpr int64_t max_new_elements = 256;

void collect_graphs(Graph& graph, std::vector<Graph*>& graphs) {
  graphs.push_back(&graph);
  for (Node& node : graph.nodes) {
    for (Attribute& attribute : node.attributes) {
      for (Graph& body : attribute.graphs) collect_graphs(body, graphs);
    }
  }
}

class Mutator {
 public:
  explicit Mutator(unsigned seed) : random_(seed) {}

  size_t below(size_t limit) { return random_() % limit; }

  void mutate(onnx::Model& model) {
    Graph& graph = pick_graph(model);
    const size_t choice = below(16);
    if (choice == 0 && !model.opsets.empty()) {
      pick(model.opsets).version = 1 + below(onnx::newest_opset);
    } else if (choice == 1 && !model.functions.empty()) {
      std::vector<Node>& nodes = pick(model.functions).nodes;
      if (!nodes.empty()) mutate(pick(nodes), graph);
    } else if (choice == 2 && !graph.outputs.empty()) {
      pick(graph.outputs).name = pick_name(graph);
    } else if (choice < 7 && !graph.initializers.empty()) {
      mutate(pick(graph.initializers).value);
    } else if (choice < 10 && !graph.inputs.empty()) {
      mutate_input(graph, below(graph.inputs.size()));
    } else if (!graph.nodes.empty()) {
      mutate(pick(graph.nodes), graph);
    }
  }

  // Appends the other's main graph to one of the model's, and feeds it one of that graph's values.
  void join(onnx::Model& model, onnx::Model other) {
    Graph& graph = pick_graph(model);
    Graph& added = other.graph;
    if (added.inputs.empty() || added.outputs.empty() || graph.outputs.empty()) return;
    const std::string suffix = fmt::format("_{}", below(1000));
    std::string& output = pick(graph.outputs).name;
    const std::string fed = added.inputs.front().name;
    rename(added, [&](std::string& name) {
      if (!name.empty()) name = name == fed ? output : name + suffix;
    });
    output = added.outputs.front().name;
    graph.nodes.insert(graph.nodes.end(), added.nodes.begin(), added.nodes.end());
    std::ranges::copy(added.initializers, std::back_inserter(graph.initializers));
    model.graph.inputs.insert(model.graph.inputs.end(), added.inputs.begin() + 1,
                              added.inputs.end());
    if (below(2) == 0) model.opsets = other.opsets;
  }

 private:
  template <class Items>
  auto pick(Items& items) -> decltype(items[0]) {
    return items[below(items.size())];
  }

  Graph& pick_graph(onnx::Model& model) {
    std::vector<Graph*> graphs;
    collect_graphs(model.graph, graphs);
    return *pick(graphs);
  }

  template <class Visit>
  static void rename(Graph& outermost, const Visit& visit) {
    std::vector<Graph*> graphs;
    collect_graphs(outermost, graphs);
    for (Graph* graph : graphs) {
      for (onnx::ValueInfo& input : graph->inputs) visit(input.name);
      for (onnx::ValueInfo& output : graph->outputs) visit(output.name);
      for (onnx::Initializer& initializer : graph->initializers) visit(initializer.name);
      for (Node& node : graph->nodes) {
        std::ranges::for_each(node.inputs, visit);
        std::ranges::for_each(node.outputs, visit);
      }
    }
  }

  std::string pick_name(Graph& graph) {
    std::vector<std::string> names{""};
    rename(graph, [&](const std::string& name) { names.push_back(name); });
    return pick(names);
  }

  int64_t integer() {
    static constexpr auto extremes = std::to_array<int64_t>(
        {INT64_MIN, INT64_MIN + 1, -(1LL << 31), -65, 17, 65, 1 << 16, (1LL << 31) - 1, 1LL << 31,
         1LL << 32, 1LL << 47, 1LL << 62, INT64_MAX});
    return below(4) == 0 ? pick(extremes) : static_cast<int64_t>(below(9)) - 3;
  }

  double real() {
    static constexpr auto extremes =
        std::to_array<double>({NAN, INFINITY, -INFINITY, 1e-30, 1e30, -1e30, 1e6, 1e-6});
    return below(4) == 0 ? pick(extremes) : static_cast<double>(integer()) / 2;
  }

  DType dtype() {
    static constexpr std::array usual{DType::f32, DType::i64, DType::i32, DType::boolean};
    return below(2) == 0 ? pick(usual) : static_cast<DType>(1 + below(names(DType{}).size() - 1));
  }

  // Changes, adds or removes one item.
  template <class Item, class Make>
  void mutate_list(std::vector<Item>& items, const Make& make) {
    const size_t choice = items.empty() ? 0 : below(8);
    if (choice == 0) {
      items.insert(items.begin() + below(items.size() + 1), make());
    } else if (choice == 1) {
      items.erase(items.begin() + below(items.size()));
    } else {
      pick(items) = make();
    }
  }

  Tensor filled(DType type, const Dims& shape) {
    const int64_t count = element_count(shape);
    if (type == DType::string)
      return Tensor::of_strings(shape, std::vector<std::string>(count, "a"));
    Tensor tensor = Tensor::zeros(type, shape);
    if (type == DType::c64 || type == DType::c128) return tensor;
    for (int64_t i = 0; i < count; ++i)
      store_integer(type, tensor.data + i * size_of(type), below(3));
    return tensor;
  }

  void mutate(Tensor& tensor) {
    const bool is_number = is_float(tensor.dtype) || is_integer(tensor.dtype);
    if (is_number && tensor.size() > 0 && below(4) > 0) {
      tensor = tensor.clone();
      std::byte* element = tensor.data + below(tensor.size()) * size_of(tensor.dtype);
      return is_float(tensor.dtype) ? store_real(tensor.dtype, element, real())
                                    : store_integer(tensor.dtype, element, integer());
    }
    Dims shape = tensor.shape;
    const bool keeps_type = below(4) > 0;
    if (keeps_type) mutate_list(shape, [&] { return static_cast<int64_t>(below(5)); });
    if (element_count(shape) > max_new_elements) return;
    tensor = filled(keeps_type ? tensor.dtype : dtype(), shape);
  }

  void mutate_input(Graph& graph, size_t index) {
    auto& [name, type] = graph.inputs[index];
    const size_t choice = below(16);
    if (choice < 2) {
      const DType old = type.dtype;
      const DType chosen = dtype();
      for (auto& input : graph.inputs) {
        if (input.type.dtype == old && (choice == 0 || &input.type == &type))
          input.type.dtype = chosen;
      }
    } else if (choice == 2 || !type.shape) {
      type.shape =
          type.shape ? std::nullopt : std::optional(std::vector<onnx::Dimension>(below(4)));
    } else if (choice < 5 && type.dtype != DType::undefined) {
      Dims shape;
      for (const onnx::Dimension& axis : *type.shape) shape.push_back(axis.value.value_or(2));
      if (element_count(shape) > max_new_elements) return;
      graph.initializers.push_back({name, filled(type.dtype, shape)});
      graph.inputs.erase(graph.inputs.begin() + static_cast<ptrdiff_t>(index));
    } else {
      mutate_list(*type.shape, [&] { return onnx::Dimension{integer()}; });
    }
  }

  void mutate(Attribute& attribute) {
    if (!attribute.tensors.empty()) return mutate(pick(attribute.tensors));
    if (attribute.kind == Attribute::Kind::integer) {
      mutate_list(attribute.integers, [&] { return integer(); });
    } else if (attribute.kind == Attribute::Kind::real) {
      mutate_list(attribute.reals, [&] { return static_cast<float>(real()); });
    }
  }

  void mutate(Node& node, Graph& graph) {
    const size_t choice = below(16);
    if (choice < 2) {
      const std::span<const onnx::Operator> all = onnx::operators();
      const onnx::Operator& chosen = pick(all);
      node.op_type = chosen.name;
      node.domain = chosen.domain;
      if (choice == 0) node.attributes.clear();
    } else if (choice == 2) {
      mutate_list(node.outputs, [&] { return below(2) == 0 ? "" : fmt::format("v{}", below(99)); });
    } else if (choice < 6 || node.attributes.empty()) {
      mutate_list(node.inputs, [&] { return pick_name(graph); });
    } else if (choice == 6) {
      node.attributes.erase(node.attributes.begin() + below(node.attributes.size()));
    } else {
      mutate(pick(node.attributes));
    }
  }

  std::mt19937 random_;
};

onnx::Model model_in(const char* data, size_t size) {
  return onnx::read_model(Bytes::copy_of({data, size}), {});
}

// Zero, if there is no result or no room for it.
template <class Make>
size_t write_into(char* data, size_t most, const Make& make) {
  std::string bytes;
  attempt([&] { bytes = onnx::write_model(make()); });
  return bytes.size() <= most ? bytes.copy(data, most) : 0;
}

}  // namespace
}  // namespace ringlet::fuzz

using namespace ringlet;

extern "C" size_t LLVMFuzzerCustomMutator(char* data, size_t size, size_t most, unsigned seed) {
  fuzz::Mutator mutator(seed);
  if (mutator.below(4) == 0) return LLVMFuzzerMutate(data, size, most);
  const size_t written = fuzz::write_into(data, most, [&] {
    onnx::Model model = fuzz::model_in(data, size);
    mutator.mutate(model);
    return model;
  });
  return written > 0 ? written : LLVMFuzzerMutate(data, size, most);
}

extern "C" size_t LLVMFuzzerCustomCrossOver(const char* first, size_t first_size,
                                            const char* second, size_t second_size, char* out,
                                            size_t most, unsigned seed) {
  return fuzz::write_into(out, most, [&] {
    onnx::Model model = fuzz::model_in(first, first_size);
    fuzz::Mutator(seed).join(model, fuzz::model_in(second, second_size));
    return model;
  });
}
