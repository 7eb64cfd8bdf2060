// Computes at load what depends only on constants, unless the result would take much more memory.
//
//   %w = const f32[512, 512]                  %v = const f32[512, 512]
//   %v = map mul(%w, 0.5)             =>      %y = matmul %x, %v
//   %y = matmul %x, %v
//
// A quantised weight stays narrow, and a broadcast stays a view.
#include <algorithm>
#include <unordered_set>

#include "ir/builder/simplify.hpp"
#include "passes/passes.hpp"
#include "passes/rewriting.hpp"
#include "passes/substitution.hpp"
#include "reference/reference.hpp"
#include "support/budget.hpp"
#include "support/files/files.hpp"
#include "support/limits.hpp"

namespace ringlet::passes {

using namespace ir;

namespace {

// Room for index tables and masks, which stay in L2, but not for a widened weight.
constexpr double max_added_bytes = 128 << 10;
// The reference target does this many multiply-adds in about a tenth of a second.
constexpr double max_work = 1 << 23;
constexpr double max_kernel_work = int64_t{1} << 32;  // And tuned kernels this many.

// Sizes are reals, which cannot overflow.
double count_elements(const Shape& shape) {
  double count = 1;
  for (const Extent& extent : shape) count *= static_cast<double>(extent.range().high);
  return count;
}

double stored_bytes(const Tensor& tensor) {
  auto bytes = static_cast<double>(size_of(tensor.dtype));
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.strides[axis] != 0) bytes *= static_cast<double>(tensor.shape[axis]);
  }
  return bytes;
}

// What a dense copy would add.
double repeated_bytes(const Tensor& tensor) {
  return count_elements(shape_of(tensor.shape)) * static_cast<double>(size_of(tensor.dtype)) -
         stored_bytes(tensor);
}

bool has_constant_inputs(const Node& node) {
  if (!std::ranges::all_of(node.operands(), constant_of)) return false;
  bool is_static = true;
  for_each_symbol(node, [&](const Extent& symbol) {
    if (std::ranges::count(node.binds, symbol) == 0) is_static = false;
  });
  return is_static;
}

bool is_for_kernel(const Node& node) {
  return node.traits().has(Traits::contraction) || node.is<LayerNorm>() || node.is<Softmax>() ||
         node.is<Resample>();
}

bool is_computable(const Node& node, const RunKernel& run_kernel) {
  const Traits& traits = node.traits();
  if (traits.has(Traits::constant | Traits::declares_type)) return false;
  if (traits.has(Traits::composite) && !(run_kernel && is_for_kernel(node))) return false;
  return is_plain_computation(node) && node.result_count() > 0 && node.result()->type.is_plain() &&
         has_constant_inputs(node);
}

bool is_affordable(const Node& node, double max_multiply_adds) {
  double added_bytes = 0;
  for (const Value* result : node.results()) {
    added_bytes += count_elements(result->shape()) * static_cast<double>(size_of(result->dtype()));
  }
  if (!node.binds.empty()) added_bytes = count_elements(node.operand(0)->shape()) * sizeof(int64_t);
  const double result_bytes = added_bytes;
  for (const Value* operand : node.operands()) {
    const Tensor& tensor = *constant_of(operand);
    added_bytes -= stored_bytes(tensor);
    if (repeated_bytes(tensor) > max_work) return false;
  }
  if (added_bytes > max_added_bytes) return false;
  // Each of a chain of concatenations adds nothing to its operands, and yet may double them.
  constexpr int64_t not_for_folding = limits::compiled_bytes - limits::folded_bytes;
  if (!Budget::has_room(static_cast<int64_t>(result_bytes) + not_for_folding)) return false;

  const double results = count_elements(node.result()->shape());
  if (node.is<MatMul>()) {
    return results * count_elements({node.operand(0)->shape().back()}) <= max_multiply_adds;
  }
  if (node.traits().has(Traits::contraction)) {
    const double positions = results / count_elements({node.result()->shape().back()});
    return positions * count_elements(node.operand(1)->shape()) <= max_multiply_adds;
  }
  return true;
}

// Empty if the node fails, which it must then do when run: it may be in a branch that never is.
std::vector<Tensor> try_compute(const Node& node, const RunKernel& run_kernel) {
  std::vector<Tensor> operands;
  for (const Value* operand : node.operands()) operands.push_back(*constant_of(operand));
  try {
    std::vector<Tensor> results = run_kernel && is_for_kernel(node)
                                      ? std::vector{run_kernel(node.op, operands)}
                                      : reference::compute(node.op, operands);
    for (const Tensor& operand : operands) release_pages(operand);
    return results;
  } catch (const Error&) {
    return {};
  }
}

void fold(Node& node, Substitution& substitution, const RunKernel& run_kernel) {
  Builder builder = builder_before(node);
  Value* view = node.traits().has(Traits::view) ? ir::simplify(builder, node) : nullptr;
  if (view != nullptr) return replace_node(node, view);
  if (!is_affordable(node, run_kernel ? max_kernel_work : max_work)) return;
  const std::vector<Tensor> results = try_compute(node, run_kernel);
  if (results.empty()) return;

  for (size_t index = 0; index < results.size(); ++index) {
    substitution.match(node.result(index)->shape(), shape_of(results[index].shape), node.binds);
    node.result(index)->replace_uses_with(builder.insert(Const{results[index]}).result());
  }
  erase_node(node);
}

void fold_in(Region& region, Substitution& substitution, const RunKernel& run_kernel) {
  substitution.visit(region, [&](Node& node) {
    for (const auto& inner : node.regions()) fold_in(*inner, substitution, run_kernel);
    if (is_computable(node, run_kernel)) fold(node, substitution, run_kernel);
  });
}

// A target packs a product's weights in full, even if they are one number repeated.
void require_packable_weights(const Function& function) {
  double bytes = 0;
  std::unordered_set<const Value*> seen;
  walk(function, [&](const Node& node) {
    if (!node.traits().has(Traits::contraction)) return;
    const Tensor* weights = constant_of(node.operand(1));
    if (weights != nullptr && seen.insert(node.operand(1)).second)
      bytes += repeated_bytes(*weights);
    if (bytes <= limits::repeated_bytes) return;
    throw Error(ErrorKind::unsupported,
                fmt::format("the model's weights repeat constants to fill more than {} bytes",
                            limits::repeated_bytes),
                traceback_of(node.origins));
  });
}

}  // namespace

void fold_constants(Function& function) { fold_with_kernels(function, {}); }

void fold_with_kernels(Function& function, const RunKernel& run_kernel) {
  Substitution substitution;
  fold_in(function, substitution, run_kernel);
  require_packable_weights(function);
}

}  // namespace ringlet::passes
