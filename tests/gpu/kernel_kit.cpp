#include "kernel_kit.hpp"

#include <algorithm>
#include <numeric>

#include "gpu/kernels/kernels.hpp"
#include "gpu/target.hpp"
#include "ir/builder/composites.hpp"
#include "lower/compile.hpp"
#include "reference/reference.hpp"
#include "runtime/program.hpp"
#include "support/error.hpp"

namespace ringlet::gpu {
namespace {

class TrialRegistry final : public KernelRegistry {
 public:
  TrialRegistry(const Hardware& hardware, bool wide) : registry_(hardware), wide_(wide) {}

  const Hardware& hardware() const override { return registry_.hardware(); }
  const KernelSource* add(Source source) override {
    if (wide_) source.text.insert(0, "#define WIDE_INDICES\n");
    return registry_.add(std::move(source));
  }
  bool has(std::string_view name) const {
    return std::ranges::any_of(registry_.all(), [&](const KernelSource* kernel) {
      return kernel->source.name.ends_with(name);
    });
  }

 private:
  ModelKernels registry_;
  bool wide_;
};

// Prints kernels for the trial's hardware, and allows none on the host.
class TrialTarget final : public GpuTarget {
 public:
  explicit TrialTarget(const Trial& trial)
      : GpuTarget({Dialect::opencl}, lower::Precision::f32, true),
        printed_(resized(device()->hardware, trial.compute_units), trial.wide) {}

  runtime::Kernel kernel_for(const ir::Node& node) const override {
    if (node.result()->type.memory != ir::Memory::device) {
      fail(ErrorKind::internal, "a {} is on the host", node.traits().name);
    }
    return printed_kernel(node, printed_);
  }
  runtime::Kernel copy_kernel(DType dtype, ir::Memory memory) const override {
    return memory == ir::Memory::device ? printed_copy(dtype, printed_)
                                        : GpuTarget::copy_kernel(dtype, memory);
  }
  bool has_printed(std::string_view name) const { return printed_.has(name); }

 private:
  static Hardware resized(Hardware hardware, int compute_units) {
    hardware.compute_units = compute_units;
    hardware.is_cpu = false;
    return hardware;
  }

  mutable TrialRegistry printed_;
};

Dims reversed_axes(int64_t rank) {
  Dims order(rank);
  std::iota(order.rbegin(), order.rend(), 0);
  return order;
}

Tensor disguised(const Tensor& x) {
  if (x.rank() == 0) return x;
  Dims starts(x.rank());
  Dims steps(x.rank(), 1);
  starts[0] = std::max<int64_t>(x.shape[0] - 1, 0);
  steps[0] = -1;
  return x.sliced(starts, steps, x.shape).transposed(reversed_axes(x.rank())).clone();
}

void build(ir::Function& function, const testing::Body& body, const Inputs& like,
           bool is_disguised) {
  ir::Builder builder(function);
  builder.origins = {std::make_shared<ir::Origin>("Test", "body")};
  ir::Exprs arguments;
  for (const Tensor& input : like) {
    ir::Shape shape(input.rank());
    for (ir::Extent& extent : shape) extent = function.binds.emplace_back(ir::Extent::symbol());
    ir::Expr x(builder, function.add_argument(ir::Type::tensor(input.dtype, shape)));
    if (is_disguised && x.rank() > 0) x = reverse(transpose(x, reversed_axes(x.rank())), 0);
    arguments.push_back(x);
  }
  builder.insert(ir::Yield{}, values_of(body(arguments)));
}

std::vector<Datum> data_of(const Inputs& inputs, bool is_disguised) {
  std::vector<Datum> data;
  for (const Tensor& input : inputs)
    data.push_back(Datum::of(is_disguised ? disguised(input) : input));
  return data;
}

}  // namespace

std::string gpu_difference(const testing::Body& body, const std::vector<Inputs>& runs,
                           const Trial& trial) {
  static const std::shared_ptr<ThreadPool> threads = make_thread_pool(1);
  const TrialTarget target(trial);

  ir::Function definition;
  build(definition, body, runs[0], false);
  expand_composites(definition);
  std::vector<std::vector<Datum>> expected;
  for (const bool is_disguised : {false, true}) {
    ir::Function function;
    build(function, body, runs[0], is_disguised);
    passes::Pipeline pipeline(function, [](std::string_view pass) {
      return pass == "recognise_dequantise" || pass.starts_with("pack_") || pass == "place_values";
    });
    target.optimise(pipeline, *threads);
    const runtime::Program program(lower::compile(function, target), threads);
    for (size_t run = 0; run < runs.size(); ++run) {
      // The device runs first, so that an error which a test expects is the device's.
      const std::vector<Datum> actual = program.run(data_of(runs[run], is_disguised));
      if (!is_disguised) expected.push_back(reference::run(definition, data_of(runs[run], false)));
      for (size_t i = 0; i < expected[run].size(); ++i) {
        const std::string found = difference(actual.at(i), expected[run][i], trial.tolerance);
        if (found.empty()) continue;
        return fmt::format("run {}{}, result {}: {}", run, is_disguised ? " with strides" : "", i,
                           found);
      }
    }
  }
  for (const std::string_view name : trial.kernels) {
    if (!target.has_printed(name)) return fmt::format("{} was not printed", name);
  }
  return {};
}

testing::Body primitive(ir::Op op) {
  return [op = std::move(op)](const ir::Exprs& operands) {
    ir::Builder& builder = operands[0].builder();
    const bool binds =
        std::holds_alternative<ir::NonZero>(op) || std::holds_alternative<ir::Nms>(op);
    const ir::Node& node =
        builder.insert(op, values_of(operands), ir::Extents(binds ? 1 : 0, ir::Extent::symbol()));
    ir::Exprs results;
    for (ir::Value* result : node.results()) results.emplace_back(builder, result);
    return results;
  };
}

}  // namespace ringlet::gpu
