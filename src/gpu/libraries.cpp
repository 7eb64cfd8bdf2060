// The choice is made for each shape. A library adds a bias and a residual and applies ReLU by
// itself. For any other epilogue it writes the bare product, and a printed map follows.
#include "gpu/libraries.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "gpu/kernels/kernels.hpp"
#include "gpu/library_epilogue.hpp"
#include "gpu/passes/gpu_passes.hpp"
#include "gpu/queue.hpp"
#include "gpu/tuning/choices.hpp"
#include "ir/builder/builder.hpp"
#include "runtime/frame.hpp"
#include "support/element.hpp"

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
constexpr size_t max_probed_problems = 1024;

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

std::optional<MatrixProblem> matrix_problem(Arithmetic arithmetic, const Call& call) {
  const View& result = call.results[0];
  const auto a = as_matrices(call.operands[0], result);
  const auto b = as_matrices(call.operands[1], result);
  if (!a || !b) return {};
  const DimsView shape = result.shape.last(2);
  MatrixProblem problem{arithmetic, result.size() / (shape[0] * shape[1]), shape[0],
                        shape[1],   call.operands[0].shape.back(),         *a,
                        *b};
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
  return problem.columns > 1 && problem.batch <= UINT16_MAX ? std::optional(problem) : std::nullopt;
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

// A routine, and the problem that it is for.
struct LibraryCall {
  using Addresses = std::array<const std::byte*, Routine::pointer_count>;

  Routine routine;
  Dims problem;

  // Gives so many bytes of scratch memory, which follow the workspace.
  std::byte* reserve(const Call& call, Addresses& pointers, int64_t bytes) const {
    const int64_t workspace = (routine.workspace_bytes + workspace_alignment - 1) /
                              workspace_alignment * workspace_alignment;
    std::byte* scratch = device_scratch(call, workspace + bytes);
    pointers[Routine::workspace] = scratch;
    return scratch + workspace;
  }

  void enqueue(const Call& call, const Addresses& pointers) const {
    DeviceQueue::of(call).enqueue(*routine.function, pointers, problem);
  }

  // A vendor's ReLU may turn NaN into zero, on some chips and shapes, and cuDNN tells only by
  // failing that it lacks an epilogue. So this tries it, with a bias whose first element alone is
  // NaN. The second column shows that what the result held before is not read.
  bool is_faithful(const Call& call, Addresses pointers) const {
    const View& result = call.results[0];
    const int64_t size = size_of(result.dtype);
    if (result.shape.back() < 2) return false;
    std::vector<std::byte> row(result.shape.back() * size);
    std::vector<std::byte> pair(2 * size, std::byte{0xFF});
    std::fill_n(row.begin(), size, std::byte{0xFF});
    std::byte* bias = reserve(call, pointers, std::ssize(row));
    pointers[Routine::bias] = bias;
    call.frame->queue().upload(bias, row.data(), std::ssize(row));
    call.frame->queue().upload(result.data, pair.data(), std::ssize(pair));
    call.frame->wait();  // An earlier step's error is not the library's.
    try {
      enqueue(call, pointers);
      read_back(call, pair.data(), result.data, std::ssize(pair));
    } catch (const Error&) {
      return false;
    }
    return std::isnan(load_real(result.dtype, pair.data())) &&
           !std::isnan(load_real(result.dtype, pair.data() + size));
  }
};

class LibraryGemm {
 public:
  LibraryGemm(const ir::Node& node, const ir::Formula& formula, Arithmetic arithmetic,
              DType written, Kernel printed, std::optional<Kernel> epilogue)
      : arithmetic_(arithmetic),
        written_(written),
        printed_(std::move(printed)),
        epilogue_(std::move(epilogue)) {
    if (const auto* conv = node.as<ir::Conv>()) conv_ = *conv;
    if (epilogue_) simple_ = simple_epilogue(node, formula);
  }

  void prepare(const Call& call) {
    bare_ = whole_ = std::nullopt;
    is_printed_prepared_ = false;
    if (conv_) {
      const DimsView before = call.scalars.last(conv_->window.before.size());
      find_calls(call, convolution_problem(arithmetic_, *conv_, before, call));
    } else {
      find_calls(call, matrix_problem(arithmetic_, call));
    }
    if (!bare_ && !whole_) return prepare_printed(call);
    if (!bare_ || !epilogue_) return;
    views_.assign(call.operands.begin() + 1, call.operands.end());
    views_[0] = call.results[0];
    views_[0].dtype = written_;
    epilogue_->state.prepare(call_for_epilogue(call));
  }

  void run(Call& call) {
    if (try_whole(call) || try_bare(call)) return;
    prepare_printed(call);
    Call inner = call_for_printed(call);
    printed_.state.run(inner);
  }

 private:
  using Addresses = LibraryCall::Addresses;

  static bool are_aligned(const Addresses& pointers) {
    return std::ranges::all_of(pointers, [](const std::byte* pointer) {
      return std::bit_cast<uint64_t>(pointer) % Routine::alignment == 0;
    });
  }

  bool try_whole(const Call& call) {
    const auto data_of = [&](size_t operand) {
      return operand > 0 ? call.operands[operand].data : nullptr;
    };
    Addresses pointers{
        nullptr,        call.operands[0].data, call.operands[1].data, call.results[0].data,
        data_of(bias_), data_of(residual_)};
    if (!whole_ || !are_aligned(pointers)) return false;
    if (conv_ || simple_->has_relu) {
      auto found = faithful_.find(whole_->problem);
      if (found == faithful_.end()) {
        if (faithful_.size() == max_probed_problems) faithful_.clear();
        found = faithful_.emplace(whole_->problem, whole_->is_faithful(call, pointers)).first;
      }
      if (!found->second) return false;
    }
    whole_->reserve(call, pointers, 0);
    whole_->enqueue(call, pointers);
    return true;
  }

  bool try_bare(const Call& call) {
    const View& result = call.results[0];
    Addresses pointers{nullptr, call.operands[0].data, call.operands[1].data,
                       epilogue_ ? nullptr : result.data};
    if (!bare_ || !are_aligned(pointers)) return false;
    std::byte* product =
        bare_->reserve(call, pointers, epilogue_ ? byte_count(written_, result.shape) : 0);
    if (epilogue_) pointers[Routine::result] = product;
    bare_->enqueue(call, pointers);
    if (!epilogue_) return true;
    views_[0].data = product;
    std::ranges::copy(call.operands.subspan(2), views_.begin() + 1);
    Call inner = call_for_epilogue(call);
    epilogue_->state.run(inner);
    return true;
  }

  // Only if it is to run, so that tuning does not try its variants in vain.
  void prepare_printed(const Call& call) {
    if (!is_printed_prepared_) printed_.state.prepare(call_for_printed(call));
    is_printed_prepared_ = true;
  }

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

  bool chooses_library(const Call& call, int64_t rows) const {
    const View& weights = call.operands[1];
    const int64_t depth =
        conv_ ? element_count(weights.shape.subspan(1)) : weights.shape[weights.rank() - 2];
    const int64_t size = call.results[0].size();
    if (call.operands[0].size() == 0 ||
        std::max({size, call.operands[0].size(), weights.size()}) > INT32_MAX) {
      return false;
    }
    std::array<std::string, 2> variants{"library", "kernel"};
    if (static_cast<double>(size) * static_cast<double>(depth) < fewest_library_products ||
        (!conv_ && rows < fewest_library_rows)) {
      std::ranges::reverse(variants);
    }
    const int64_t columns = call.results[0].shape.back();
    return variants[choose("by", std::array{size / columns, columns, depth}, variants)] ==
           "library";
  }

  // Says which addend is the bias and which the residual. False if one is neither.
  bool sort_addends(const Call& call) {
    const View& result = call.results[0];
    bias_ = residual_ = 0;
    for (const size_t operand : simple_->addends) {
      const View& addend = call.operands[operand];
      if (addend.rank() == 0 || addend.shape.back() != result.shape.back() ||
          !is_dense(addend.shape, addend.strides)) {
        return false;
      }
      if (bias_ == 0 && addend.size() == result.shape.back()) {
        bias_ = operand;
      } else if (residual_ == 0 && addend.size() == result.size()) {
        residual_ = operand;
      } else {
        return false;
      }
    }
    return bias_ > 0 || !(conv_ || simple_->has_relu);
  }

  template <class Problem>
  void find_calls(const Call& call, std::optional<Problem> problem) {
    constexpr bool is_matrix = std::is_same_v<Problem, MatrixProblem>;
    Libraries* libraries = DeviceQueue::of(call).libraries();
    if (!problem || libraries == nullptr) return;
    int64_t rows = 0;
    if constexpr (is_matrix) rows = problem->rows;
    if (!chooses_library(call, rows)) return;
    const auto ask = [&](DType written) -> std::optional<LibraryCall> {
      if constexpr (is_matrix) problem->gives_sums = written == DType::f32;
      if (!is_matrix && written != call.operands[0].dtype) return {};
      const std::optional<Routine> routine = libraries->find(*problem);
      if (!routine) return {};
      const auto words = std::bit_cast<WordsOf<Problem>>(*problem);
      return LibraryCall{*routine, {words.begin(), words.end()}};
    };
    bare_ = ask(written_);
    if (!simple_ || !sort_addends(call)) return;
    problem->epilogue = {bias_ > 0, residual_ > 0, simple_->has_relu};
    whole_ = ask(call.results[0].dtype);
  }

  Arithmetic arithmetic_;
  DType written_;  // By the library, if it leaves out the epilogue.
  std::optional<ir::Conv> conv_;
  Kernel printed_;
  std::optional<Kernel> epilogue_;
  std::optional<SimpleEpilogue> simple_;

  bool is_printed_prepared_ = false;
  std::optional<LibraryCall> bare_, whole_;  // Without the epilogue, and with it.
  size_t bias_ = 0, residual_ = 0;           // Operands, or zero.
  std::map<Dims, bool> faithful_;            // By problem.
  std::vector<View> views_;                  // The epilogue's operands.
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
  if (conv != nullptr && written != node.operand(0)->dtype() && !simple_epilogue(node, formula)) {
    return printed;
  }
  const std::optional<Kernel> epilogue = epilogue_kernel(node, formula, written, registry);

  Kernel kernel = Kernel::of(LibraryGemm(node, formula, *arithmetic, written, printed, epilogue));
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
