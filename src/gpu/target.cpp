#include "gpu/target.hpp"

#include <algorithm>

#include "cpu/target.hpp"
#include "gpu/cache_folder.hpp"
#include "gpu/devices.hpp"
#include "gpu/kernels/kernels.hpp"
#include "gpu/kernels/normed_product.hpp"
#include "gpu/kernels/weights.hpp"
#include "gpu/libraries.hpp"
#include "gpu/passes/gpu_passes.hpp"
#include "gpu/queue.hpp"
#include "gpu/transfers.hpp"
#include "gpu/tuning/tuner.hpp"
#include "ir/builder/composites.hpp"
#include "passes/passes.hpp"
#include "support/debug.hpp"
#include "support/error.hpp"

namespace ringlet::gpu {
namespace {

using lower::Precision;

std::optional<DType> narrow_type(Precision precision) {
  if (precision == Precision::f16) return DType::f16;
  if (precision == Precision::bf16) return DType::bf16;
  return {};
}

Hardware hardware_for(Dialect dialect, const Device* device, std::optional<DType> narrow) {
  Hardware hardware =
      device != nullptr ? device->hardware : Hardware{.dialect = dialect, .has_matrix_cores = true};
  hardware.narrow = narrow.value_or(DType::undefined);
  if (const int units = debug_switches().compute_units; units > 0) {
    hardware.compute_units = units;
    hardware.is_cpu = false;
  }
  return hardware;
}

bool has_floats(const ir::Node& node) {
  const auto holds_floats = [](const ir::Value* value) { return is_float(value->dtype()); };
  return std::ranges::any_of(node.operands(), holds_floats) ||
         std::ranges::any_of(node.results(), holds_floats);
}

}  // namespace

GpuTarget::GpuTarget(DeviceName name, Precision precision, bool will_run)
    : narrow_(narrow_type(precision)),
      allows_tf32_(precision != Precision::f32),
      will_run_(will_run),
      device_(will_run || name.dialect == Dialect::opencl ? &open_device(name) : nullptr),
      registry_(hardware_for(name.dialect, device_, narrow_)) {
  print_transfers(registry_);
}

void GpuTarget::start_tuning(std::string_view build) {
  // TF32 has float16's digits.
  const DType narrow = narrow_.value_or(allows_tf32_ ? DType::f16 : DType::undefined);
  const std::string setting = fmt::format("{} {} {} {}", build, registry_.hardware().narrow,
                                          allows_tf32_, registry_.hardware().compute_units);
  tuner_ = std::make_shared<Tuner>(*device_, setting, narrow, user_cache_folder("tuning"));
}

std::string GpuTarget::key() const {
  const Hardware& hardware = registry_.hardware();
  return fmt::format("f64={} parameters={} is_cpu={}", hardware.has_f64, hardware.parameter_bytes,
                     hardware.is_cpu);
}

void GpuTarget::optimise(passes::Pipeline& pipeline, ThreadPool& threads) const {
  const Hardware& hardware = registry_.hardware();
  const bool is_cuda = hardware.dialect == Dialect::cuda;
  const auto is_printed = [&](const ir::Node& node) { return has_kernel(node, hardware); };

  // Matrix cores want a 16-bit model's attention as it is, so that is recognised before widening.
  const bool keeps_halves = narrow_ || hardware.dialect != Dialect::opencl;
  passes::find_quantised_work(pipeline);
  if (!keeps_halves) pipeline.run("widen_floats", passes::widen_floats);
  passes::canonicalise(pipeline);
  pipeline.run("absorb_casts", absorb_casts);
  pipeline.run("recognise_attention", passes::recognise_attention);
  if (keeps_halves) {
    pipeline.run("keep_operands_narrow", keep_operands_narrow);
    pipeline.run("widen_between_products", widen_between_products);
    pipeline.run("fold_constants", passes::fold_constants);
    pipeline.run("cse", passes::cse);
    pipeline.run("recognise_norms", passes::recognise_norms);
    pipeline.run("absorb_casts", absorb_casts);
  }
  pipeline.run("narrow_attention_reads", passes::narrow_attention_reads);

  pipeline.run("recognise_dequantise", passes::recognise_dequantise, is_printed);
  pipeline.run("pack_quantised_weights", kernels::pack_quantised_weights, threads);
  pipeline.run("expand_composites", ir::expand_composites, is_printed);
  passes::fold_layers(pipeline);
  passes::move_work(pipeline);
  passes::fuse_elementwise(pipeline);
  pipeline.run("merge_projections", merge_projections);
  pipeline.run("absorb_masks", absorb_masks);
  if (narrow_) {
    // cuDNN gives float32 only for float32. It takes TF32 instead, which has float16's digits.
    pipeline.run("narrow_products", narrow_products, *narrow_, /*spares_convolutions=*/is_cuda);
    pipeline.run("cse", passes::cse);
    pipeline.run("fuse_epilogues", passes::fuse_epilogues);
    pipeline.run("fuse_maps", passes::fuse_maps);
    pipeline.run("fuse_epilogues", passes::fuse_epilogues);
    pipeline.run("remove_dead_code", passes::remove_dead_code);
  }
  if (is_cuda) pipeline.run("narrow_biases", narrow_biases);
  // Before reductions are fused, as it traces them.
  pipeline.run("scalarise_shapes", scalarise_shapes);
  pipeline.run("fuse_reductions", passes::fuse_reductions, [&](const ir::Node& node) {
    // A reduction of integers alone may be wanted on the host, where it could not go.
    return is_printed(node) && has_floats(node);
  });

  pipeline.run("pack_weights", kernels::pack_weights, threads);
  pipeline.run("remove_dead_code", passes::remove_dead_code);
  pipeline.run("place_values", place_values, is_printed);
  pipeline.run("fuse_steps", fuse_steps, hardware);
  pipeline.run("fuse_norms", fuse_norms);
}

runtime::Kernel GpuTarget::kernel_for(const ir::Node& node) const {
  const auto tuned = [&](runtime::Kernel kernel) {
    return tuner_ ? tuner_->tuned(node, std::move(kernel)) : kernel;
  };
  if (const auto* fusion = node.as<ir::Fusion>();
      fusion && fusion->kind == kernels::normed_product) {
    return tuned(kernels::normed_product_kernel(node, registry_,
                                                [this](auto& inner) { return kernel_for(inner); }));
  }
  if (node.result()->type.memory == ir::Memory::host) {
    if (debug_switches().no_host_floats && has_floats(node)) {
      throw Error(ErrorKind::unsupported,
                  fmt::format("a {} of floats would run on the host", node.traits().name),
                  traceback_of(node.origins));
    }
    return cpu::target().kernel_for(node);
  }
  return tuned(registry_.make_step([&] {
    return registry_.hardware().dialect == Dialect::cuda
               ? kernel_with_libraries(node, registry_, allows_tf32_)
               : printed_kernel(node, registry_);
  }));
}

runtime::Kernel GpuTarget::copy_kernel(DType dtype, ir::Memory memory) const {
  if (memory == ir::Memory::host) return cpu::target().copy_kernel(dtype, memory);
  return registry_.make_step([&] { return printed_copy(dtype, registry_); });
}

std::unique_ptr<runtime::Queue> GpuTarget::make_queue() const {
  return will_run_ ? std::make_unique<DeviceQueue>(*device_) : nullptr;
}

// On a CPU, OpenCL is for testing, and compiling is most of its time. There a step compiles its
// kernels when it first runs.
void GpuTarget::compile_kernels(ThreadPool& threads) const {
  if (device_->hardware.is_cpu || debug_switches().lazy_kernels) return;
  // After a run, the registry may hold a variant that tuning has found not to compile.
  if (tuner_ && has_compiled_.exchange(true)) return;
  KernelSource::load(*device_, registry_.all(), &threads);
}

std::string GpuTarget::list_kernels() const {
  std::string text;
  int64_t number = 0;
  for (const KernelSource* kernel : registry_.all()) {
    text += fmt::format("// ---- kernel {}\n{}\n", number++, kernel->source.text);
  }
  return text;
}

}  // namespace ringlet::gpu
