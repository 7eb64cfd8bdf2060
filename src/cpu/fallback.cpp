// Runs a node on the reference target, for primitives and element types with no tuned kernel.
#include "cpu/kernels.hpp"
#include "reference/reference.hpp"

namespace ringlet::cpu {
namespace {

struct Fallback {
  ir::Op op;
  bool binds;

  void prepare(const Call& call) {
    size_t next = 0;
    for_each_extent(op, [&](ir::Extent& extent) { extent = call.scalars[next++]; });
  }

  void run(Call& call) const {
    std::vector<Tensor> operands;
    operands.reserve(call.operands.size());
    for (const View& operand : call.operands) operands.push_back(operand.tensor());
    const std::vector<Tensor> results = reference::compute(op, operands);
    for (size_t i = 0; i < results.size(); ++i) {
      const Tensor& result = results[i];
      const View& out = binds ? call.shape_result(i, result.shape) : call.results[i];
      copy_elements(size_of(result.dtype), result.shape, result.data, result.strides, out.data,
                    dense_strides(result.shape));
      if (result.dtype != DType::string) continue;
      for (std::string_view& text : std::span(out.as<std::string_view>(), result.size())) {
        text = call.keep(text);
      }
    }
  }
};

}  // namespace

Kernel fallback_kernel(const ir::Node& node) {
  Fallback state{node.op, !node.binds.empty()};
  ir::Extents scalars;
  for_each_extent(state.op, [&](const ir::Extent& extent) { scalars.push_back(extent); });
  return make_kernel(fallback_name, std::move(state), {}, std::move(scalars));
}

}  // namespace ringlet::cpu
