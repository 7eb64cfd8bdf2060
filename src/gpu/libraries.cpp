// The choice is made for each shape. A library writes the bare product, and the epilogue follows as
// a printed map, so the two ways give the same values but for the order of their sums.
#include "gpu/libraries.hpp"

#include <algorithm>

#include "gpu/kernels/kernels.hpp"
#include "gpu/passes/gpu_passes.hpp"
#include "gpu/queue.hpp"
#include "ir/builder/builder.hpp"

namespace ringlet::gpu {
namespace {

using runtime::Call;
using runtime::Kernel;
using runtime::View;

// Estimates. Below either, time goes on reading weights or on launches, and one printed kernel with
// its epilogue should beat a library and a second launch.
constexpr int64_t fewest_library_rows = 8;
constexpr double fewest_library_products = 1 << 20;

constexpr int64_t workspace_alignment = 256;

// One stride that steps through all the leading axes of the result, if there is one.
std::optional<int64_t> batch_stride(const View& operand, const View& result) {
  std::optional<int64_t> stride;
  int64_t covered = 1;
  for (int back = 3; back <= result.rank(); ++back) {
    const int64_t length = result.shape[result.rank() - back];
    if (length == 1) continue;
    const int axis = operand.rank() - back;
    const int64_t own = axis < 0 || operand.shape[axis] == 1 ? 0 : operand.strides[axis];
    if (own < 0 || (stride && own != *stride * covered)) return {};
    stride = stride.value_or(own);
    covered *= length;
  }
  return stride.value_or(0);
}

std::optional<MatrixProblem::Operand> as_matrices(const View& operand, const View& result) {
  const std::optional<int64_t> batch = batch_stride(operand, result);
  if (!batch) return {};
  const DimsView shape = operand.shape.last(2);
  const int64_t across = operand.strides.back();
  const int64_t down = shape[0] == 1 ? shape[1] : operand.strides[operand.rank() - 2];
  if (std::max(across, down) > INT32_MAX) return {};
  if (across == 1 && down >= shape[1]) return MatrixProblem::Operand{0, down, *batch};
  if (down == 1 && across >= shape[0]) return MatrixProblem::Operand{1, across, *batch};
  return {};
}

std::optional<MatrixProblem> matrix_problem(Arithmetic arithmetic, DType written,
                                            const Call& call) {
  const View& result = call.results[0];
  const auto a = as_matrices(call.operands[0], result);
  const auto b = as_matrices(call.operands[1], result);
  if (!a || !b) return {};
  const DimsView shape = result.shape.last(2);
  MatrixProblem problem{arithmetic,
                        result.size() / (shape[0] * shape[1]),
                        shape[0],
                        shape[1],
                        call.operands[0].shape.back(),
                        *a,
                        *b,
                        written == DType::f32};
  // Matrices that follow each other and share their weights are one taller matrix.
  if (problem.rows == 1 && b->batch_stride == 0 && a->batch_stride >= problem.depth &&
      a->batch_stride <= INT32_MAX && a->is_transposed == 0) {
    problem.a.leading_stride = a->batch_stride;
  }
  if (b->batch_stride == 0 && a->is_transposed == 0 &&
      a->batch_stride == problem.rows * problem.a.leading_stride) {
    problem.rows *= std::exchange(problem.batch, 1);
    problem.a.batch_stride = 0;
  }
  const bool is_worthwhile = problem.rows >= fewest_library_rows && problem.columns > 1;
  return is_worthwhile && problem.batch <= UINT16_MAX ? std::optional(problem) : std::nullopt;
}

// A convolution of one axis is one of two whose first has extent 1.
std::optional<ConvolutionProblem> convolution_problem(Arithmetic arithmetic, const ir::Conv& op,
                                                      DimsView before, const Call& call) {
  const DimsView x = call.operands[0].shape;
  const DimsView y = call.results[0].shape;
  ConvolutionProblem problem{arithmetic, x.front(), op.groups, x.back(), y.back(), {1, 1},
                             {1, 1},     {1, 1},    {1, 1},    {1, 1},   {0, 0}};
  for (size_t axis = 0; axis < before.size(); ++axis) {
    const size_t i = axis + 2 - before.size();
    problem.input[i] = x[axis + 1];
    problem.output[i] = y[axis + 1];
    problem.taps[i] = call.operands[1].shape[axis + 1];
    problem.strides[i] = op.window.strides[axis];
    problem.dilations[i] = op.window.dilations[axis];
    problem.padding[i] = before[axis];
    if (before[axis] < 0 ||
        std::max({before[axis], problem.strides[i], problem.dilations[i]}) > UINT16_MAX) {
      return {};
    }
    const int64_t slack =
        problem.input[i] + 2 * before[axis] - (problem.taps[i] - 1) * problem.dilations[i] - 1;
    if (slack < 0 || problem.output[i] != slack / problem.strides[i] + 1) return {};
  }
  return problem;
}

class LibraryGemm {
 public:
  LibraryGemm(const ir::Node& node, Arithmetic arithmetic, DType written, Kernel printed,
              std::optional<Kernel> epilogue)
      : arithmetic_(arithmetic),
        written_(written),
        printed_(std::move(printed)),
        epilogue_(std::move(epilogue)) {
    if (const auto* conv = node.as<ir::Conv>()) conv_ = *conv;
  }

  void prepare(const Call& call) {
    printed_.state.prepare(call_for_printed(call));
    routine_ = find_routine(call);
    if (!routine_ || !epilogue_) return;
    views_.assign(call.operands.begin() + 1, call.operands.end());
    views_[0] = call.results[0];
    views_[0].dtype = written_;
    epilogue_->state.prepare(call_for_epilogue(call));
  }

  void run(Call& call) {
    const View& result = call.results[0];
    std::array<const std::byte*, 4> pointers{nullptr, call.operands[0].data, call.operands[1].data,
                                             epilogue_ ? nullptr : result.data};
    const auto is_aligned = [](const std::byte* pointer) {
      return std::bit_cast<uint64_t>(pointer) % Routine::alignment == 0;
    };
    if (!routine_ || !std::ranges::all_of(pointers, is_aligned)) {
      Call inner = call_for_printed(call);
      return printed_.state.run(inner);
    }
    const int64_t workspace = (routine_->workspace_bytes + workspace_alignment - 1) /
                              workspace_alignment * workspace_alignment;
    const int64_t product = epilogue_ ? byte_count(written_, result.shape) : 0;
    std::byte* scratch = device_scratch(call, workspace + product);
    pointers[0] = scratch;
    if (epilogue_) pointers[3] = scratch + workspace;
    DeviceQueue::of(call).enqueue(*routine_->function, {}, pointers, problem_);
    if (!epilogue_) return;
    views_[0].data = scratch + workspace;
    std::ranges::copy(call.operands.subspan(2), views_.begin() + 1);
    Call inner = call_for_epilogue(call);
    epilogue_->state.run(inner);
  }

 private:
  // The scalars are the printed kernel's, then the epilogue's, then a convolution's padding.
  Call call_for_printed(Call call) const {
    call.scalars = call.scalars.first(printed_.scalars.size());
    return call;
  }

  Call call_for_epilogue(Call call) {
    call.operands = views_;
    call.scalars = call.scalars.subspan(printed_.scalars.size(), epilogue_->scalars.size());
    return call;
  }

  std::optional<Routine> find_routine(const Call& call) {
    const View& weights = call.operands[1];
    const int64_t depth =
        conv_ ? element_count(weights.shape.subspan(1)) : weights.shape[weights.rank() - 2];
    const int64_t size = call.results[0].size();
    if (static_cast<double>(size) * static_cast<double>(depth) < fewest_library_products ||
        call.operands[0].size() == 0 ||
        std::max({size, call.operands[0].size(), weights.size()}) > INT32_MAX) {
      return {};
    }
    if (!conv_) return ask(call, matrix_problem(arithmetic_, written_, call));
    const DimsView before = call.scalars.last(conv_->window.before.size());
    return ask(call, convolution_problem(arithmetic_, *conv_, before, call));
  }

  template <class Problem>
  std::optional<Routine> ask(const Call& call, const std::optional<Problem>& problem) {
    Libraries* libraries = DeviceQueue::of(call).libraries();
    if (!problem || libraries == nullptr) return {};
    const auto words = std::bit_cast<WordsOf<Problem>>(*problem);
    problem_.assign(words.begin(), words.end());
    return libraries->find(*problem);
  }

  Arithmetic arithmetic_;
  DType written_;  // By the library.
  std::optional<ir::Conv> conv_;
  Kernel printed_;
  std::optional<Kernel> epilogue_;
  std::optional<Routine> routine_;
  Dims problem_;
  std::vector<View> views_;  // The epilogue's operands.
};

std::optional<Arithmetic> library_arithmetic(const ir::Node& node, bool allows_tf32) {
  const auto* conv = node.as<ir::Conv>();
  if (!node.is<ir::MatMul>() && (conv == nullptr || conv->window.before.size() > 2)) return {};
  if (node.operand(1)->made_by<ir::Packed>() != nullptr) return {};
  switch (node.operand(0)->dtype()) {
    case DType::f32: return allows_tf32 ? Arithmetic::tf32 : Arithmetic::f32;
    case DType::f16: return Arithmetic::f16;
    case DType::bf16: return Arithmetic::bf16;
    default: return {};
  }
}

// What the library must write: the sums, unless the epilogue does nothing with them but round them.
DType written_type(const ir::Formula& epilogue, DType operands) {
  const auto reads_sum = [&](const ir::Instruction& instruction) {
    return instruction.op == ir::ScalarOp::operand && instruction.integer == 0;
  };
  const auto needs_sum = [&](const ir::Instruction& user) {
    const auto arguments = std::span(user.arguments).first(arity(user.op));
    return (user.op != ir::ScalarOp::cast || user.dtype != operands) &&
           std::ranges::any_of(arguments, [&](int32_t at) { return reads_sum(epilogue.code[at]); });
  };
  if (epilogue.empty()) return operands;
  const bool is_needed =
      reads_sum(epilogue.code.back()) || std::ranges::any_of(epilogue.code, needs_sum);
  return is_needed ? DType::f32 : operands;
}

// As a map whose first operand is what the library wrote. Nothing if that is the result already.
std::optional<Kernel> epilogue_kernel(const ir::Node& node, const ir::Formula& epilogue,
                                      DType written, KernelRegistry& registry) {
  const bool only_reads = epilogue.code.size() == 1 && node.operands().size() == 2 &&
                          epilogue.code[0].op == ir::ScalarOp::operand;
  if (epilogue.empty() || only_reads || epilogue == casting(DType::f32, written)) return {};
  ir::Formula formula;
  std::vector<int32_t> reads{formula.operand(0, written)};
  if (written != DType::f32)
    reads[0] = formula.append({ir::ScalarOp::cast, DType::f32, {reads[0]}});
  for (size_t i = 2; i < node.operands().size(); ++i) {
    reads.push_back(formula.operand(static_cast<int64_t>(i) - 1, node.operand(i)->dtype()));
  }
  formula = formula.ending_at(formula.splice(epilogue, reads));
  ir::Function scaffold;
  ir::Type product = node.result()->type;
  product.dtype = written;
  ir::Values operands{scaffold.add_argument(product)};
  for (size_t i = 2; i < node.operands().size(); ++i) {
    operands.push_back(scaffold.add_argument(node.operand(i)->type));
  }
  return printed_kernel(ir::Builder(scaffold).insert(ir::Map{formula, product.shape}, operands),
                        registry);
}

}  // namespace

Kernel kernel_with_libraries(const ir::Node& node, KernelRegistry& registry, bool allows_tf32) {
  Kernel printed = printed_kernel(node, registry);
  const std::optional<Arithmetic> arithmetic = library_arithmetic(node, allows_tf32);
  if (!arithmetic) return printed;
  const auto* conv = node.as<ir::Conv>();
  const ir::Formula& formula = conv != nullptr ? conv->epilogue : node.as<ir::MatMul>()->epilogue;
  const DType written = written_type(formula, node.operand(0)->dtype());
  if (conv != nullptr && written != node.operand(0)->dtype()) return printed;
  const std::optional<Kernel> epilogue = epilogue_kernel(node, formula, written, registry);

  Kernel kernel = Kernel::of(LibraryGemm(node, *arithmetic, written, printed, epilogue));
  kernel.name = printed.name;
  kernel.needs = printed.needs;
  kernel.needs.resize(node.operands().size(), runtime::Needs::any_strides);
  kernel.scalars = printed.scalars;
  if (epilogue) {
    kernel.scalars.insert(kernel.scalars.end(), epilogue->scalars.begin(), epilogue->scalars.end());
    for (size_t i = 1; i < epilogue->needs.size(); ++i) {
      kernel.needs[i + 1] = std::max(kernel.needs[i + 1], epilogue->needs[i]);
    }
  }
  if (conv != nullptr) {
    kernel.needs[0] = kernel.needs[1] = runtime::Needs::dense;
    kernel.scalars.insert(kernel.scalars.end(), conv->window.before.begin(),
                          conv->window.before.end());
  }
  return kernel;
}

}  // namespace ringlet::gpu
