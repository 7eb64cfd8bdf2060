// Runs a node on the reference target, for primitives and element types with no tuned kernel.
#include "cpu/kernels.hpp"
#include "reference/reference.hpp"

namespace ringlet::cpu {
namespace {

template <class Visit>
void for_each_attribute_extent(ir::Op& op, const Visit& visit) {
  for (const ir::Field& field : fields_of(op)) {
    if (auto* const* one = std::get_if<ir::Extent*>(&field.value)) visit(**one);
    if (auto* const* many = std::get_if<ir::Extents*>(&field.value)) {
      for (ir::Extent& extent : **many) visit(extent);
    }
  }
}

Tensor borrow(const View& view) {
  return {view.dtype,
          {view.shape.begin(), view.shape.end()},
          {view.strides.begin(), view.strides.end()},
          view.data};
}

struct Fallback {
  ir::Op op;
  bool binds;

  void prepare(const Call& call) {
    size_t next = 0;
    for_each_attribute_extent(op, [&](ir::Extent& extent) { extent = call.scalars[next++]; });
  }

  void run(Call& call) const {
    std::vector<Tensor> operands;
    operands.reserve(call.operands.size());
    for (const View& operand : call.operands) operands.push_back(borrow(operand));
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
  for_each_attribute_extent(state.op, [&](const ir::Extent& extent) { scalars.push_back(extent); });
  return make_kernel("reference", std::move(state), {}, std::move(scalars));
}

}  // namespace ringlet::cpu
