#include "passes/weights.hpp"

#include <algorithm>

#include "reference/wide.hpp"
#include "support/files.hpp"

namespace ringlet::passes {

using namespace ir;

namespace {

// The constant that a value is, or is an exact widening of.
const Tensor* widened_constant(const Value* value) {
  const auto* map = value->made_by<Map>();
  if (map == nullptr) return constant_of(value);
  const auto& code = map->formula.code;
  if (code.size() != 2 || code[0].op != ScalarOp::operand || code[1].op != ScalarOp::cast ||
      (code[0].dtype != DType::f16 && code[0].dtype != DType::bf16)) {
    return nullptr;
  }
  const Value* narrow = value->producer()->operand(code[0].integer);
  return narrow->shape() == value->shape() ? constant_of(narrow) : nullptr;
}

}  // namespace

std::optional<Tensor> constant_weights(const Value* value) {
  const auto* transpose = value->made_by<Transpose>();
  const Tensor* source =
      widened_constant(transpose != nullptr ? value->producer()->operand(0) : value);
  if (source == nullptr) return std::nullopt;
  return transpose != nullptr ? source->transposed(transpose->permutation) : *source;
}

std::optional<Tensor> filters_of(const Node& node) {
  const auto* conv = node.as<Conv>();
  const bool is_plain =
      conv != nullptr ? conv->groups == 1 : node.is<MatMul>() && node.operand(1)->rank() == 2;
  if (!is_plain || node.operand(1)->dtype() != DType::f32) return std::nullopt;
  std::optional<Tensor> weights = constant_weights(node.operand(1));
  if (!weights || conv != nullptr) return weights;
  return weights->transposed(Dims{1, 0});
}

void for_each_filter(const Tensor& filters, ThreadPool& threads,
                     const std::function<void(int64_t output, std::span<const float>)>& visit) {
  // Where filters are a matrix's columns, this many share each cache line.
  constexpr int64_t together = 16;
  const int64_t outputs = filters.shape[0];
  const int64_t depth = element_count(DimsView(filters.shape).subspan(1));
  threads.run((outputs + together - 1) / together, [&](int64_t task, int /*worker*/) {
    const int64_t first = task * together;
    Tensor some = filters;
    some.data += first * filters.strides[0] * size_of(filters.dtype);
    some.shape[0] = std::min(together, outputs - first);
    some = reference::converted(some, DType::f32);
    for (int64_t i = 0; i < some.shape[0]; ++i) {
      visit(first + i, std::span(some.as<const float>() + i * depth, depth));
    }
  });
  release_pages(filters);
}

}  // namespace ringlet::passes
