#include "api/compiler.hpp"

#include <algorithm>
#include <unordered_map>

#include "api/deferred.hpp"
#include "cpu/isa.hpp"
#include "gpu/device_error.hpp"
#include "gpu/target.hpp"
#include "ir/composites.hpp"
#include "ir/verifier.hpp"
#include "reference/reference.hpp"
#include "support/budget.hpp"
#include "support/debug.hpp"

namespace ringlet {

extern const char* const build_fingerprint;  // From cmake/fingerprint.cmake.

namespace {

constexpr int most_threads = 1024;

std::shared_ptr<const gpu::GpuTarget> find_gpu(const std::string& target,
                                               const Precision& precision,
                                               Compiler::Purpose purpose) {
  if (target == "cpu" || target == "reference") return nullptr;
  const std::optional<gpu::DeviceName> name = gpu::parse_device_name(target);
  if (!name) {
    fail(ErrorKind::unsupported,
         "there is no target {}; the targets are cpu, reference, cuda, hip and opencl",
         quote(target));
  }
  return std::make_shared<gpu::GpuTarget>(*name, precision.name(),
                                          purpose == Compiler::Purpose::running);
}

// A reference output may be a view of an input or of a constant.
std::vector<Datum> owned(std::vector<Datum> outputs, const RunControl& control) {
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (control.deliver(i, outputs[i])) continue;
    for (Tensor& tensor : outputs[i].tensors) tensor = tensor.clone();
  }
  return outputs;
}

}  // namespace

Compiler::Compiler(const Options& options, Purpose purpose)
    : target_name_(options.target),
      precision_(options),
      gpu_(find_gpu(options.target, precision_, purpose)) {
  if (options.threads < 0 || options.threads > most_threads) {
    fail(ErrorKind::invalid_input, "threads must be from 1 to {}, or 0 for every core, but is {}",
         most_threads, options.threads);
  }
  const int count = options.threads > 0 ? options.threads : available_cores();
  threads_ =
      options.lent_threads ? options.lent_threads : make_thread_pool(is_reference() ? 1 : count);
}

const runtime::Target& Compiler::target() const {
  return gpu_ ? gpu_->target() : precision_.cpu_target();
}

std::string Compiler::key() const {
  std::string key = fmt::format("build={} target={} precision={} isa={}", build_fingerprint,
                                target_name_, precision_.key(), cpu::current_isa());
  if (gpu_) key += " " + gpu_->key();
  for (const std::string& pass : debug_switches().skipped) key += " skip=" + pass;
  return key;
}

void Compiler::optimise(ir::Function& function) const {
  if (debug_switches().verify) ir::verify(function);
  if (is_reference()) return ir::expand_composites(function);
  passes::run_passes(function, target().passes(*threads_));
}

std::unique_ptr<runtime::Program> Compiler::make_program(const ir::Function& function) const {
  if (is_reference()) fail(ErrorKind::unsupported, "the reference target has no steps");
  return std::make_unique<runtime::Program>(
      function, target(), threads_, [this](const ir::Node& node) { return defer(node, *this); });
}

Compiler::Executable Compiler::make_executable(std::unique_ptr<ir::Function> function) const {
  if (!is_reference()) {
    std::shared_ptr<const runtime::Program> program;
    try {
      program = make_program(*function);
      if (gpu_) gpu_->compile_kernels(*threads_);
    } catch (const Error& error) {
      if (gpu_) throw gpu::DeviceError(error);
      throw;
    }
    return precision_.with_recording([program = std::move(program)](auto inputs, auto& control) {
      return program->run(inputs, control);
    });
  }
  std::unordered_map<const ir::Node*, Executable> parts;
  walk(*function, [&](ir::Node& node) {
    if (node.is<ir::Deferred>()) parts[&node] = defer(node, *this);
  });
  const reference::RunDeferred run_part = [parts](auto& node, auto operands, auto& control) {
    return parts.at(&node)(operands, control);
  };
  return [whole = std::shared_ptr(std::move(function)), run_part](auto inputs, auto& control) {
    return owned(reference::run(*whole, inputs, control, run_part), control);
  };
}

Compiler::Executable Compiler::compile_late(const onnx::Graph& graph,
                                            std::span<const onnx::KnownInput> inputs,
                                            const ir::Origin* site) const {
  ++late_compilations_;
  const Budget budget = Budget::for_compiling();  // What it makes outlasts the run.
  try {
    onnx::Repairs repairs(false);
    std::unique_ptr<ir::Function> function = onnx::import_graph(graph, inputs, repairs, site);
    optimise(*function);
    return make_executable(std::move(function));
  } catch (Error& error) {
    if (error.kind() != ErrorKind::invalid_model) throw;
    // It is these inputs that do not fit. The message already says where.
    Error failure(ErrorKind::run_error, error.what());
    failure.locate("");
    throw std::move(failure);
  }
}

}  // namespace ringlet
