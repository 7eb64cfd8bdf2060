#include "onnx/resolve/leftovers.hpp"

#include <algorithm>
#include <array>
#include <optional>

#include "onnx/edit/editing.hpp"
#include "onnx/resolve/place.hpp"

namespace ringlet::onnx {
namespace {

struct MovedAttribute {
  std::string_view op_type;
  std::string_view name;
  int64_t opset;  // The first in which it is an input.
  size_t input;
  bool is_scalar = false;
};

constexpr auto moved_attributes = std::to_array<MovedAttribute>({
    {"Clip", "max", 11, 2, true},
    {"Clip", "min", 11, 1, true},
    {"DFT", "axis", 20, 2, true},
    {"Dropout", "ratio", 12, 1, true},
    {"Pad", "pads", 11, 1},
    {"Pad", "value", 11, 2, true},
    {"ReduceL1", "axes", 18, 1},
    {"ReduceL2", "axes", 18, 1},
    {"ReduceLogSum", "axes", 18, 1},
    {"ReduceLogSumExp", "axes", 18, 1},
    {"ReduceMax", "axes", 18, 1},
    {"ReduceMean", "axes", 18, 1},
    {"ReduceMin", "axes", 18, 1},
    {"ReduceProd", "axes", 18, 1},
    {"ReduceSum", "axes", 13, 1},
    {"ReduceSumSquare", "axes", 18, 1},
    {"Reshape", "shape", 5, 1},
    {"Slice", "axes", 10, 3},
    {"Slice", "ends", 10, 2},
    {"Slice", "starts", 10, 1},
    {"Split", "split", 13, 1},
    {"Squeeze", "axes", 13, 1},
    {"TopK", "k", 10, 1},
    {"Unsqueeze", "axes", 13, 1},
    {"Upsample", "scales", 9, 1},
});

// Whether the attribute is gone from the node's opset, which means what it asks for.
bool is_obsolete(const Node& node, const Attribute& attribute) {
  const std::string& name = attribute.name;
  if (name == "consumed_inputs") return node.opset >= 6;
  if (name == "output_sequence") return node.opset >= 7;
  if (name == "broadcast") return node.opset >= 7 && node.attribute("axis") == nullptr;
  if (name == "is_test") return node.opset >= 7 && attribute.integers == Dims{1};
  return name == "spatial" && node.opset >= 9 && attribute.integers == Dims{1};
}

// Null unless the attribute can take the place of an input that the node lacks.
const MovedAttribute* find_move(const Node& node, const Attribute& attribute) {
  const auto* move = std::ranges::find_if(moved_attributes, [&](const MovedAttribute& row) {
    return row.name == attribute.name && row.op_type == node.op_type && node.opset >= row.opset;
  });
  if (move == moved_attributes.end()) return nullptr;
  if (move->input < node.inputs.size() && !node.inputs[move->input].empty()) return nullptr;
  if (!attribute.strings.empty() || !attribute.tensors.empty() || !attribute.graphs.empty())
    return nullptr;
  return !move->is_scalar || attribute.integers.size() + attribute.reals.size() == 1 ? move
                                                                                     : nullptr;
}

Tensor numbers_of(const Attribute& attribute, bool is_scalar) {
  const auto tensor = [&](const auto& values) {
    return Tensor::of(is_scalar ? Dims() : Dims{std::ssize(values)}, values);
  };
  return attribute.reals.empty() ? tensor(attribute.integers) : tensor(attribute.reals);
}

class LeftoverUpdater {
 public:
  LeftoverUpdater(const Graph& whole, Repairs& repairs) : whole_(whole), repairs_(repairs) {}

  int64_t count() const { return count_; }

  void update(Graph& graph, const Place& place) {
    std::vector<Node> constants;
    for (Node& node : graph.nodes) {
      const Place here = place.at(node);
      for (size_t i = node.attributes.size(); i-- > 0;) {
        Attribute& attribute = node.attributes[i];
        for (Graph& body : attribute.graphs) update(body, here.inside(attribute));
        if (!node.domain.empty()) continue;
        const MovedAttribute* move = find_move(node, attribute);
        if (move == nullptr && !is_obsolete(node, attribute)) continue;
        if (count_++ == 0) note(node, attribute, here);
        if (move != nullptr) constants.push_back(make_input(node, attribute, *move));
        node.attributes.erase(node.attributes.begin() + static_cast<ptrdiff_t>(i));
      }
    }
    graph.nodes.insert(graph.nodes.begin(), constants.begin(), constants.end());
  }

 private:
  void note(const Node& node, const Attribute& attribute, const Place& place) {
    repairs_.note(Repair::leftover_attribute,
                  fmt::format("attribute {} is from an opset older than {}", quote(attribute.name),
                              node.opset),
                  place.traceback());
    taken_ = names_defined(whole_);
  }

  // Returns the Constant that the node now reads.
  Node make_input(Node& node, const Attribute& attribute, const MovedAttribute& move) {
    node.inputs.resize(std::max(node.inputs.size(), move.input + 1));
    const std::string name = node.inputs[move.input] = claim_name(attribute.name, taken_);
    Attribute value{.name = "value",
                    .kind = Attribute::Kind::tensor,
                    .tensors = {numbers_of(attribute, move.is_scalar)}};
    return {.op_type = "Constant",
            .name = name,
            .outputs = {name},
            .attributes = {std::move(value)},
            .opset = node.opset};
  }

  const Graph& whole_;
  Repairs& repairs_;
  Names taken_;  // Found with the first leftover, as few models have one.
  int64_t count_ = 0;
};

}  // namespace

int64_t update_leftover_attributes(Graph& graph, Repairs& repairs) {
  LeftoverUpdater updater(graph, repairs);
  updater.update(graph, {});
  return updater.count();
}

}  // namespace ringlet::onnx
