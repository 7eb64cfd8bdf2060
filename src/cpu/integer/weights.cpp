// The passes that prepare 8-bit products.
#include <algorithm>
#include <map>
#include <tuple>

#include "cpu/integer/integer.hpp"
#include "cpu/integer/panels.hpp"
#include "ir/expr.hpp"
#include "reference/wide.hpp"
#include "support/files.hpp"

namespace ringlet::cpu::integer {
namespace {

// Every partial sum of this many products is below 2^24, so f32 holds it exactly.
constexpr int64_t longest_exact_sum = (1 << 24) / (255 * 255);

bool has_narrow_groups(const ir::Node& node) {
  const auto* conv = node.as<ir::Conv>();
  const auto shape = constants(node.operand(1)->shape());
  return conv != nullptr && shape && conv->groups > 1 && shape->front() < 4 * conv->groups &&
         element_count(DimsView(*shape).subspan(1)) <= longest_exact_sum;
}

ir::Expr as_floats(const ir::Expr& x) {
  const Tensor* known = constant_of(x.value());
  if (known == nullptr) return cast(x, DType::f32);
  return constant(x.builder(), reference::converted(*known, DType::f32));
}

// The epilogue, for a product that arrives as f32.
ir::Formula after_cast(const ir::Formula& epilogue, const ir::Values& operands) {
  ir::Formula formula;
  std::vector inputs{
      formula.append({ir::ScalarOp::cast, DType::i32, {formula.operand(0, DType::f32)}})};
  if (epilogue.empty()) return formula;
  for (int64_t i = 2; i < std::ssize(operands); ++i) {
    inputs.push_back(formula.operand(i - 1, operands[i]->dtype()));
  }
  return formula.ending_at(formula.splice(epilogue, inputs));
}

// Looks at all the bytes from the first element to the last, so with gaps it may say no wrongly.
bool are_small(const Tensor& weights) {
  int64_t count = 1;
  for (int axis = 0; axis < weights.rank(); ++axis) {
    if (weights.strides[axis] < 0) return false;
    count += (weights.shape[axis] - 1) * weights.strides[axis];
  }
  const int raise = largest_small_weight + (weights.dtype == DType::u8 ? 128 : 0);
  const auto raised = [&](int64_t i) {
    return static_cast<uint8_t>(weights.as<uint8_t>()[i] + raise);
  };
  constexpr int64_t chunk = 256;  // A fixed count lets the compiler vectorise.
  uint8_t most = 0;
  int64_t done = 0;
  for (; done + chunk <= count && most <= 2 * largest_small_weight; done += chunk) {
    for (int64_t i = 0; i < chunk; ++i) most = std::max(most, raised(done + i));
  }
  for (; done < count && most <= 2 * largest_small_weight; ++done)
    most = std::max(most, raised(done));
  return most <= 2 * largest_small_weight;
}

ir::Packed pack(const ir::Node& product, const Tensor& weights, ThreadPool& threads) {
  const bool is_small = are_small(weights);
  const Microkernels& kernels = microkernels(is_small);
  Panels panels(kernels, product.op, product.operand(0)->dtype(), weights.dtype, weights.shape);
  panels.set_source(weights.shape, weights.strides);
  Tensor data = Tensor::empty(DType::u8, {panels.bytes()});
  panels.pack(weights.data, data.data, threads);
  release_pages(weights);
  return {std::string(panels_format), {kernels.width, is_small ? 1 : 0}, std::move(data)};
}

}  // namespace

void widen_narrow_groups(ir::Function& function) {
  ir::walk(function, [](ir::Node& node) {
    if (!is_product(node) || !has_narrow_groups(node)) return;
    ir::Builder builder(node);
    for (const size_t i : {0, 1})
      node.set_operand(i, as_floats({builder, node.operand(i)}).value());
    ir::Formula& epilogue = node.as<ir::Conv>()->epilogue;
    epilogue = after_cast(epilogue, node.operands());
  });
}

void pack_weights(ir::Function& function, ThreadPool& threads) {
  using Key = std::tuple<const std::byte*, Dims, Dims, DType, DType, int64_t>;
  std::map<Key, ir::Packed> packed;  // Equal uses share one copy.
  ir::walk(function, [&](ir::Node& node) {
    const Tensor* source = is_product(node) ? constant_of(node.operand(1)) : nullptr;
    if (source == nullptr || source->size() == 0) return;
    const DType a = node.operand(0)->dtype();
    const int64_t groups = node.is<ir::Conv>() ? node.as<ir::Conv>()->groups : 0;
    const Key key{source->data, source->shape, source->strides, a, source->dtype, groups};
    const auto [entry, is_new] = packed.try_emplace(key);
    if (is_new) entry->second = pack(node, *source, threads);
    ir::Node& constant = ir::Builder(node).insert(entry->second);
    node.set_operand(1, constant.add_result(node.operand(1)->type));
  });
}

}  // namespace ringlet::cpu::integer
