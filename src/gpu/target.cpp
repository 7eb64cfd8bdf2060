#include "gpu/target.hpp"

#include <algorithm>

#include "cpu/target.hpp"
#include "gpu/devices.hpp"
#include "gpu/kernels/kernels.hpp"
#include "gpu/libraries.hpp"
#include "gpu/passes.hpp"
#include "gpu/queue.hpp"
#include "gpu/transfers.hpp"
#include "ir/composites.hpp"
#include "passes/passes.hpp"
#include "support/debug.hpp"
#include "support/error.hpp"

namespace ringlet::gpu {
namespace {

std::optional<DType> narrow_type(Dialect dialect, std::string_view precision) {
  if (precision == "f16") return DType::f16;
  if (precision == "bf16") return DType::bf16;
  const bool is_cuda = dialect == Dialect::cuda;
  if (precision == "f32" || (precision == "tf32" && is_cuda)) return {};
  fail(ErrorKind::unsupported, "the {} target has no precision {}; it has f32, {}f16 and bf16",
       name_of(dialect), quote(precision), is_cuda ? "tf32, " : "");
}

Hardware hardware_for(Dialect dialect, const Device* device, std::optional<DType> narrow) {
  Hardware hardware = device != nullptr ? device->hardware
                                        : Hardware{.dialect = dialect,
                                                   .has_tensor_cores = dialect == Dialect::cuda};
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

void append(std::vector<passes::Pass>& list, const std::vector<passes::Pass>& more) {
  list.insert(list.end(), more.begin(), more.end());
}

}  // namespace

GpuTarget::GpuTarget(DeviceName name, std::string_view precision, bool will_run)
    : narrow_(narrow_type(name.dialect, precision)),
      allows_tf32_(precision == "tf32"),
      device_(will_run || name.dialect == Dialect::opencl ? &open_device(name) : nullptr),
      codes_(hardware_for(name.dialect, device_, narrow_)),
      target_(cpu::target()) {
  target_.passes = [this](ThreadPool& threads) { return pass_list(threads); };
  target_.kernel_for = [this](const ir::Node& node) { return kernel_for(node); };
  target_.device_copy_kernel = [this](DType dtype) {
    return codes_.make_step([&] { return printed_copy(dtype, codes_); });
  };
  if (will_run) target_.make_queue = [this] { return std::make_unique<DeviceQueue>(*device_); };
  codes_.add(strided_copy_source(name.dialect));
  codes_.add(store_source(name.dialect));
}

std::string GpuTarget::key() const {
  const Hardware& hardware = codes_.hardware();
  return fmt::format("f64={} parameters={} is_cpu={}", hardware.has_f64, hardware.parameter_bytes,
                     hardware.is_cpu);
}

std::vector<passes::Pass> GpuTarget::pass_list(ThreadPool& threads) const {
  const Hardware& hardware = codes_.hardware();
  const auto is_printed = [&hardware](const ir::Node& node) { return has_kernel(node, hardware); };
  const passes::Pass expand{"expand_composites", [=](ir::Function& function) {
                              ir::expand_composites(function, is_printed);
                            }};

  std::vector<passes::Pass> list = passes::common_passes();
  if (narrow_ || hardware.dialect == Dialect::cuda) {
    // Tensor cores want a 16-bit model as it is.
    std::erase_if(list, [](const passes::Pass& pass) { return pass.name == "widen_floats"; });
  }
  list.insert(std::ranges::find(list, "recognise_attention", &passes::Pass::name),
              {"absorb_casts", absorb_casts});
  append(list, early_passes(hardware, threads));
  list.push_back(expand);
  append(list, passes::fusion_passes());
  if (narrow_) {
    list.push_back({"narrow_products", [type = *narrow_](ir::Function& function) {
                      narrow_products(function, type);
                    }});
    append(list, {{"merge_duplicates", passes::merge_duplicates},
                  {"fuse_epilogues", passes::fuse_epilogues},
                  {"fuse_maps", passes::fuse_maps},
                  {"fuse_epilogues", passes::fuse_epilogues},
                  {"remove_dead_code", passes::remove_dead_code}});
  }
  // Before reductions are fused, as it traces them.
  list.push_back({"scalarise_shapes", scalarise_shapes});
  list.push_back({"fuse_reductions", [=](ir::Function& function) {
                    passes::fuse_reductions(function, [&](const ir::Node& node) {
                      // One of integers alone may be wanted on the host, where it could not go.
                      return is_printed(node) && has_floats(node);
                    });
                  }});
  append(list, late_passes(hardware, threads));
  list.push_back({"remove_dead_code", passes::remove_dead_code});
  list.push_back(
      {"place_values", [=](ir::Function& function) { place_values(function, is_printed); }});
  return list;
}

runtime::Kernel GpuTarget::kernel_for(const ir::Node& node) {
  if (node.result()->type.memory == ir::Memory::host) {
    if (debug_switches().no_host_floats && has_floats(node)) {
      fail(ErrorKind::unsupported, "a {} of floats would run on the host{}", node.traits().name,
           describe_place(*node.origins.at(0)));
    }
    return cpu::target().kernel_for(node);
  }
  return codes_.make_step([&] {
    return codes_.hardware().dialect == Dialect::cuda
               ? kernel_with_libraries(node, codes_, allows_tf32_)
               : printed_kernel(node, codes_);
  });
}

// On a CPU, OpenCL is for testing, and compiling is most of its time. There a step compiles its
// kernels when it first runs.
void GpuTarget::compile_kernels(ThreadPool& threads) const {
  if (device_->hardware.is_cpu || debug_switches().lazy_kernels) return;
  const std::vector<const Code*> codes = codes_.all();
  threads.run(std::ssize(codes),
              [&](int64_t index, int /*worker*/) { function_for(*device_, codes[index]->source); });
}

std::string GpuTarget::list_kernels() const {
  std::string text;
  int64_t number = 0;
  for (const Code* code : codes_.all()) {
    text += fmt::format("// ---- kernel {}\n{}\n", number++, code->source.text);
  }
  return text;
}

}  // namespace ringlet::gpu
