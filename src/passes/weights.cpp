#include "passes/weights.hpp"

#include <algorithm>

#include "passes/rewriting.hpp"
#include "reference/wide.hpp"
#include "support/element.hpp"
#include "support/files/files.hpp"

namespace ringlet::passes {

using namespace ir;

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

std::optional<uint32_t> ConstantWeights::linearising_flip() const {
  for (const size_t flip : {size_t{0}, codebook.size() / 2}) {
    bool rises = true;
    for (size_t value = 0; value < codebook.size() && rises; ++value) {
      rises = codebook[value ^ flip] == codebook[flip] + static_cast<float>(value);
    }
    if (rises) return static_cast<uint32_t>(flip);
  }
  return {};
}

std::optional<ConstantWeights> quantised_weights(const Value* matrix, int64_t depth_axis) {
  if (matrix->rank() != 2 || matrix->dtype() != DType::f32) return {};
  if (const auto* transpose = matrix->made_by<Transpose>()) {
    depth_axis = transpose->permutation[depth_axis];
    matrix = matrix->producer()->operand(0);
  }
  const auto* op = matrix->made_by<Dequantise>();
  if (op == nullptr || depth_axis != 1 || op->columns == 0) return {};
  const Values& operands = matrix->producer()->operands();
  if (!std::ranges::all_of(operands, constant_of) || operands[0]->shape()[0] == 0) return {};
  ConstantWeights weights{*constant_of(operands[0]), *op, *constant_of(operands[1]),
                          *constant_of(operands[2]), floats_of(*constant_of(operands[3]))};
  // A codebook that repeats, as that of a narrow type does, ignores the high bits of each byte.
  std::vector<float>& codebook = weights.codebook;
  for (const int period : {4, 16}) {
    if (codebook.size() == 256 &&
        std::equal(codebook.begin() + period, codebook.end(), codebook.begin())) {
      codebook.resize(period);
    }
  }
  return weights;
}

std::vector<float> codebook_of(DType integers) {
  std::vector<float> codebook;
  for (int value = 0; value < 256; ++value) {
    const auto byte = static_cast<uint8_t>(value % (1 << bit_width(integers)));
    codebook.push_back(static_cast<float>(load_real(integers, &byte)));
  }
  return codebook;
}

std::vector<float> floats_of(const Tensor& tensor) {
  const Tensor dense = reference::converted(tensor, DType::f32);
  return {dense.as<float>(), dense.as<float>() + dense.size()};
}

bool are_same_weights(const ConstantWeights& a, const ConstantWeights& b) {
  const auto parts = [](const ConstantWeights& x) {
    return std::tie(x.values.data, x.values.dtype, x.values.shape, x.values.strides, x.op.bits,
                    x.op.block, x.op.columns, x.op.high_first, x.codebook, x.scales.dtype);
  };
  if (parts(a) != parts(b)) return false;
  return a.scales.dtype == DType::undefined ||
         (floats_of(a.scales) == floats_of(b.scales) &&
          floats_of(a.zero_points) == floats_of(b.zero_points));
}

void replace_with_packed(Node& node, size_t operand, Packed packed) {
  Values operands = node.operands();
  operands[operand] = Builder(node).insert(std::move(packed)).add_result(operands[operand]->type);
  replace_operands(node, std::move(operands));
}

}  // namespace ringlet::passes
