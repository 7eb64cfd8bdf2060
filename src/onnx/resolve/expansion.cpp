// Functions that each call the next twice grow exponentially, and so does a graph that each passes
// on twice over. So a function's size is found once, as a sum over the attributes that it is given.
#include "onnx/resolve/expansion.hpp"

#include <algorithm>
#include <map>
#include <tuple>

#include "support/error.hpp"
#include "support/limits.hpp"

namespace ringlet::onnx {
namespace {

// Reals cannot overflow.
struct InlinedSize {
  double nodes = 0;
  double names = 0;  // Each may be lengthened, or replaced, by one of the call's.
  double bytes = 0;
  std::map<std::string_view, double> copies;  // Of each attribute of the enclosing function.

  void add(const InlinedSize& other, double times) {
    nodes += times * other.nodes;
    names += times * other.names;
    bytes += times * other.bytes;
    for (const auto& [name, count] : other.copies) copies[name] += times * count;
  }

  void add_name(const std::string& name) {
    ++names;
    bytes += static_cast<double>(sizeof(std::string) + name.size());
  }
};

class Measurer {
 public:
  explicit Measurer(const Model& model) {
    for (const Function& function : model.functions) {
      callees_.try_emplace({function.domain, function.name, function.overload}, Callee{&function});
    }
  }

  InlinedSize measure(const std::vector<Node>& nodes) {
    if (++depth_ > limits::on_this_stack(limits::nesting) + 1) {
      fail(ErrorKind::unsupported, "the model nests calls and bodies more than {} deep",
           limits::on_this_stack(limits::nesting));
    }
    InlinedSize size;
    for (const Node& node : nodes) add_node(node, size);
    --depth_;
    return size;
  }

 private:
  struct Callee {
    const Function* function;
    bool is_met = false;  // A recursive call counts as nothing, and inlining then refuses it.
    InlinedSize body;
    std::map<std::string_view, InlinedSize> defaults;
  };

  InlinedSize measure(const Attribute& attribute) {
    InlinedSize size;
    size_t bytes = sizeof(Attribute) + attribute.name.size() +
                   sizeof(int64_t) * (attribute.integers.size() + attribute.reals.size()) +
                   sizeof(Tensor) * (attribute.tensors.size() + attribute.types.size());
    for (const std::string& text : attribute.strings) bytes += sizeof(std::string) + text.size();
    size.bytes = static_cast<double>(bytes);
    if (!attribute.reference.empty()) size.copies[attribute.reference] = 1;
    for (const Graph& body : attribute.graphs) {
      size.add(measure(body.nodes), 1);
      size.add_name(body.name);
      for (const ValueInfo& input : body.inputs) size.add_name(input.name);
      for (const ValueInfo& output : body.outputs) size.add_name(output.name);
      for (const Initializer& initializer : body.initializers) size.add_name(initializer.name);
    }
    return size;
  }

  const Callee* find_callee(const Node& node) {
    const auto found = callees_.find({node.domain, node.op_type, node.overload});
    if (found == callees_.end()) return nullptr;
    Callee& callee = found->second;
    if (std::exchange(callee.is_met, true)) return &callee;
    callee.body = measure(callee.function->nodes);
    for (const Attribute& fallback : callee.function->defaults) {
      callee.defaults.try_emplace(fallback.name, measure(fallback));
    }
    return &callee;
  }

  void add_node(const Node& node, InlinedSize& size) {
    size_t longest_name = node.name.size();
    for (const auto* names : {&node.inputs, &node.outputs}) {
      for (const std::string& name : *names) {
        size.add_name(name);
        longest_name = std::max(longest_name, name.size());
      }
    }
    size.add_name(node.name);
    size.bytes += static_cast<double>(sizeof(Node) + node.op_type.size() + node.domain.size());

    const Callee* callee = find_callee(node);
    // A call leaves an Identity for each of its outputs.
    size.nodes += callee != nullptr ? std::max(1.0, static_cast<double>(node.outputs.size())) : 1;
    for (const Attribute& attribute : node.attributes) {
      const InlinedSize given = measure(attribute);
      const bool is_copied = callee != nullptr && callee->body.copies.contains(attribute.name);
      size.add(given, is_copied ? callee->body.copies.at(attribute.name) : 1);
    }
    if (callee == nullptr) return;

    const InlinedSize& body = callee->body;
    size.nodes += body.nodes;
    size.names += body.names;
    size.bytes += body.bytes + body.names * static_cast<double>(longest_name);
    for (const auto& [name, fallback] : callee->defaults) {
      const Attribute* given = node.attribute(name);
      if (given != nullptr && given->reference.empty()) continue;
      if (body.copies.contains(name)) size.add(fallback, body.copies.at(name));
    }
  }

  std::map<std::tuple<std::string_view, std::string_view, std::string_view>, Callee> callees_;
  int depth_ = 0;
};

}  // namespace

void require_bounded_expansion(const Model& model) {
  const InlinedSize size = Measurer(model).measure(model.graph.nodes);
  if (!(size.nodes <= limits::nodes)) {
    fail(ErrorKind::unsupported, "the model's functions expand to more than {} nodes",
         limits::nodes);
  }
  if (!(size.bytes <= limits::inlined_bytes)) {
    fail(ErrorKind::unsupported, "the model's functions expand to more than {} bytes",
         limits::inlined_bytes);
  }
}

}  // namespace ringlet::onnx
