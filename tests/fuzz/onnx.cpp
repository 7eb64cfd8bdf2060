// Reads ONNX models and values, and imports the models. What imports must be valid IR.
#include "fuzz/target.hpp"
#include "ir/verifier.hpp"
#include "onnx/import/import.hpp"
#include "onnx/proto/proto.hpp"
#include "onnx/resolve/resolve.hpp"
#include "support/budget.hpp"

namespace ringlet::fuzz {

void try_input(const Bytes& input) {
  using Kind = onnx::DeclaredType::Kind;
  attempt([&] { onnx::read_datum(input, {Kind::tensor}); });
  attempt([&] { onnx::read_datum(input, {Kind::sequence, input.view.size() % 2 == 0}); });

  const Budget budget = Budget::for_compiling();
  onnx::Model model = onnx::read_model(input, {});
  onnx::Repairs repairs(false);
  onnx::resolve(model, repairs);
  onnx::refuse_unsupported_operators(model.graph);
  std::vector<onnx::KnownInput> inputs;
  for (const onnx::ValueInfo& info : model.graph.inputs)
    inputs.push_back({onnx::type_of(info.type)});
  ir::verify(*onnx::import_graph(model.graph, inputs, repairs));
}

}  // namespace ringlet::fuzz
