#include "onnx/import/callback.hpp"

#include "ir/builder/containers.hpp"
#include "onnx/proto/proto.hpp"

namespace ringlet::onnx {
namespace {

// The graph of any other deferred node has no name.
constexpr std::string_view callback_graph = "callback";

}  // namespace

const Callback* find_callback(const Callbacks& callbacks, const Node& node) {
  for (const auto& callback : callbacks) {
    if (callback->op_type == node.op_type && callback->domain == node.domain) return callback.get();
  }
  return nullptr;
}

Exprs import_callback(Op& op, const Callback& callback) {
  for (const Attribute& attribute : op.node().attributes) {
    const bool is_tensor = attribute.kind == Attribute::Kind::tensor;
    if (attribute.kind == Attribute::Kind::graph || attribute.kind == Attribute::Kind::type ||
        (is_tensor && (attribute.is_list || attribute.tensors.empty()))) {
      fail(ErrorKind::unsupported,
           "a callback takes numbers, strings, lists of them and tensors, but not attribute {}",
           quote(attribute.name));
    }
    op.ignore(attribute.name);
  }
  std::vector<ir::Type> inputs;
  ir::Values operands;
  for (size_t i = 0; i < op.input_count(); ++i) {
    if (op.has_input(i)) operands.push_back(op.input(i).value());
    inputs.push_back(op.has_input(i) ? operands.back()->type : ir::Type());
  }
  std::vector<ir::Type> types = callback.rule.apply(op.node(), inputs);

  const Model model{.ir_version = 1,
                    .graph = {.name = std::string(callback_graph), .nodes = {op.node()}}};
  const Dims on(operands.size(), static_cast<int64_t>(ir::DeferredOn::contents));
  ir::Builder& builder = op.builder();
  ir::Node& node = builder.insert(ir::Deferred{write_model(model), on}, operands);
  Exprs results;
  for (ir::Type& type : types) {
    // A negative extent fails the run, but what is computed from it ahead of that must not be.
    for (Extent& extent : type.shape) {
      if (extent != Extent::varying()) extent = max(extent, 0);
    }
    results.push_back(retype({builder, node.add_result(ir::Type::any())}, type));
  }
  return results;
}

bool is_callback(const Graph& deferred) { return deferred.name == callback_graph; }

}  // namespace ringlet::onnx
