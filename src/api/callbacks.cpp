#include "api/callbacks.hpp"

#include <algorithm>

#include "onnx/import/callback.hpp"

namespace ringlet {
namespace {

ir::Type type_of_tensor(const Tensor& tensor) {
  return ir::Type::tensor(tensor.dtype, ir::shape_of(tensor.shape));
}

void require_promised(size_t output, const Tensor& result, const ir::Type& promised) {
  if (result.dtype == DType::undefined) {
    fail(ErrorKind::run_error, "the callback did not set output {}", output);
  }
  const auto fits = [](const ir::Extent& extent, int64_t length) {
    return extent.constant().value_or(length) == length;
  };
  if (result.dtype != promised.dtype ||
      (promised.is_plain() && !std::ranges::equal(promised.shape, result.shape, fits))) {
    fail(ErrorKind::run_error, "the callback gave {} for output {}, but its shape rule says {}",
         onnx::spell_in_rule(type_of_tensor(result)), output, onnx::spell_in_rule(promised));
  }
}

}  // namespace

runtime::DeferredRunner call_back(onnx::Node node, const onnx::Callbacks& registered) {
  const onnx::Callback* callback = find_callback(registered, node);
  if (callback == nullptr) {
    fail(ErrorKind::unsupported, "no callback is registered for {} of domain {}",
         quote(node.op_type), quote(node.domain));
  }
  onnx::Callback::Compute compute = callback->prepare(node);
  return [callback, node = std::move(node), compute = std::move(compute)](
             std::span<const Datum> operands, const RunControl& /*control*/) {
    std::vector<Tensor> inputs(std::max(callback->rule.input_count(), node.inputs.size()));
    std::vector<ir::Type> types(node.inputs.size());
    auto operand = operands.begin();
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.inputs[i].empty()) continue;
      inputs[i] = operand++->tensor().dense();
      types[i] = type_of_tensor(inputs[i]);
    }
    const std::vector<ir::Type> promised = callback->rule.apply(node, types);
    std::vector<Datum> results;
    for (Tensor& result : compute(inputs, promised)) {
      require_promised(results.size(), result, promised[results.size()]);
      results.push_back(Datum::of(std::move(result)));
    }
    return results;
  };
}

}  // namespace ringlet
