#include "onnx/edit/extent_edits.hpp"

#include <algorithm>

namespace ringlet::onnx {
namespace {

// A Reshape's own 0 and -1 often say it all, and other engines make the most of a constant.
std::optional<Dims> constant_target(const ExtentEdit& edit, const Node& node) {
  if (!is_op(node, "Reshape")) return {};
  Dims target;
  for (const std::optional<int64_t>& number : edit.list) {
    if (!number) return {};
    target.push_back(*number);
  }
  const Attribute* allows_zero = node.attribute("allowzero");
  const bool zero_copies = allows_zero == nullptr || allows_zero->integers == Dims{0};
  for (const NewExtent& entry : edit.entries) {
    const ValueAxis same{node.inputs[0], static_cast<int64_t>(entry.position)};
    const bool copies = zero_copies && entry.coefficient == 1 && entry.factors == std::vector{same};
    target[entry.position] = copies ? 0 : -1;
  }
  return std::ranges::count(target, -1) <= 1 ? std::optional(target) : std::nullopt;
}

// Its nodes are spelt alike in every opset.
class ListWriter {
 public:
  ListWriter(Graph& graph, Names& taken, int64_t opset)
      : graph_(graph), taken_(taken), opset_(opset) {}

  std::string numbers(const Dims& values) {
    const Tensor tensor = Tensor::of<int64_t>({std::ssize(values)}, values);
    return graph_.initializers.emplace_back(Initializer{claim_name("extents", taken_), tensor})
        .name;
  }

  std::string add(const char* op_type, std::vector<std::string> inputs) {
    const std::string name = claim_name("extents", taken_);
    graph_.nodes.push_back(
        {.op_type = op_type, .inputs = std::move(inputs), .outputs = {name}, .opset = opset_});
    return name;
  }

  std::string list(const ExtentEdit& edit, const std::string& original) {
    std::vector<std::string> entries;
    for (size_t i = 0; i < edit.list.size(); ++i) {
      const auto entry = std::ranges::find(edit.entries, i, &NewExtent::position);
      entries.push_back(entry != edit.entries.end() ? product(*entry)
                        : edit.list[i]              ? numbers({*edit.list[i]})
                                                    : element(original, static_cast<int64_t>(i)));
    }
    const std::string name = add("Concat", std::move(entries));
    graph_.nodes.back().attributes = {
        {.name = "axis", .kind = Attribute::Kind::integer, .integers = {0}}};
    return name;
  }

 private:
  std::string element(const std::string& list, int64_t index) {
    return add("Gather", {list, numbers({index})});
  }

  std::string product(const NewExtent& entry) {
    std::string total = entry.coefficient != 1 ? numbers({entry.coefficient}) : "";
    for (const auto& [value, axis] : entry.factors) {
      const std::string extent = element(add("Shape", {value}), axis);
      total = total.empty() ? extent : add("Mul", {total, extent});
    }
    return total;
  }

  Graph& graph_;
  Names& taken_;
  int64_t opset_;
};

}  // namespace

ir::Expr apply_edit(const ExtentEdit& edit, const ir::Expr& input) {
  ir::Extents list = edit.broadcasts ? input.shape() : input.builder().to_host(input.value());
  for (const NewExtent& entry : edit.entries) list[entry.position] = entry.value;
  return edit.broadcasts ? broadcast_to(input, list) : vector_of(input.builder(), list);
}

void apply_edit(const ExtentEdit& edit, Node& node, Graph& graph, Names& taken) {
  ListWriter out(graph, taken, node.opset);
  std::string& input = node.inputs[edit.input];
  const std::optional<Dims> target = constant_target(edit, node);
  const std::string list = target ? out.numbers(*target) : out.list(edit, input);
  input = edit.broadcasts ? out.add("Expand", {input, list}) : list;
}

}  // namespace ringlet::onnx
