#include "api/compiler.hpp"

#include <algorithm>
#include <mutex>
#include <unordered_map>

#include "api/deferred.hpp"
#include "api/selections.hpp"
#include "cpu/isa.hpp"
#include "cpu/kernels.hpp"
#include "gpu/device_error.hpp"
#include "gpu/target.hpp"
#include "ir/builder/composites.hpp"
#include "ir/verifier.hpp"
#include "lower/compile.hpp"
#include "passes/passes.hpp"
#include "reference/reference.hpp"
#include "support/budget.hpp"
#include "support/debug.hpp"

namespace ringlet {

extern const char* const build_fingerprint;  // From cmake/fingerprint.cmake.

namespace {

std::shared_ptr<const gpu::GpuTarget> find_gpu(const Options& options, lower::Precision precision,
                                               Compiler::Purpose purpose) {
  const std::optional<gpu::DeviceName> name = gpu::parse_device_name(options.target);
  if (!name) return nullptr;
  const bool will_run = purpose == Compiler::Purpose::running;
  const auto target = std::make_shared<gpu::GpuTarget>(*name, precision, will_run);
  if (options.tune && will_run) target->start_tuning(build_fingerprint);
  return target;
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
      last_logits_(options.last_logits),
      callbacks_(options.adaptation.callbacks),
      precision_(options),
      gpu_(find_gpu(options, precision_.value(), purpose)),
      noise_(options.seed) {
  threads_ = make_thread_pool(options.threads, options.spins, options.runtime);
  if (is_reference()) threads_ = make_thread_pool(1);
  if (options.lent_threads) threads_ = options.lent_threads;
}

const lower::Target& Compiler::target() const { return gpu_ ? *gpu_ : precision_.cpu_target(); }

std::string Compiler::key() const {
  std::string key = fmt::format("build={} target={} precision={} isa={}", build_fingerprint,
                                target_name_, precision_.key(), cpu::current_isa());
  if (last_logits_) key += " last_logits";
  if (gpu_) key += " " + gpu_->key();
  for (const std::string& pass : debug_switches().skipped) key += " skip=" + pass;
  return key;
}

void Compiler::optimise(ir::Function& function) const {
  if (debug_switches().verify) ir::verify(function);
  if (!is_reference()) {
    passes::Pipeline pipeline(function);
    return target().optimise(pipeline, *threads_);
  }
  passes::widen_floats(function);  // Where 16-bit floats are rounded is part of a model's meaning.
  ir::expand_composites(function);
}

std::unique_ptr<runtime::Program> Compiler::make_program(const ir::Function& function) const {
  if (is_reference()) fail(ErrorKind::unsupported, "the reference target has no steps");
  const auto make_runner = [this](const ir::Node& node) { return defer(node, *this); };
  return std::make_unique<runtime::Program>(lower::compile(function, target(), make_runner),
                                            threads_);
}

Compiler::Executable Compiler::make_executable(std::unique_ptr<ir::Function> function) const {
  bool draws_noise = false;
  walk(*function, [&](const ir::Node& node) { draws_noise |= node.is<ir::Random>(); });
  Executable run =
      is_reference() ? make_interpreted(std::move(function)) : make_compiled(*function);
  if (!draws_noise) return run;
  return [this, run = std::move(run)](auto inputs, RunControl control, auto& wanted) {
    control.noise = &noise_;
    return run(inputs, control, wanted);
  };
}

std::shared_ptr<const runtime::Program> Compiler::track(
    std::unique_ptr<runtime::Program> program) const {
  std::shared_ptr<const runtime::Program> shared = std::move(program);
  const std::scoped_lock lock(mutex_);
  std::erase_if(programs_, [](const auto& each) { return each.expired(); });
  programs_.push_back(shared);
  return shared;
}

Compiler::Executable Compiler::make_compiled(const ir::Function& function) const {
  std::shared_ptr<const runtime::Program> program;
  try {
    program = track(make_program(function));
    if (gpu_) gpu_->compile_kernels(*threads_);
  } catch (const Error& error) {
    if (gpu_) throw gpu::DeviceError(error);
    throw;
  }
  const auto selections = std::make_shared<Selections>(program, [this](auto plan) {
    return track(std::make_unique<runtime::Program>(std::move(plan), threads_));
  });
  return [this, program, selections](auto inputs, auto& control, auto& wanted) {
    std::vector<Datum> outputs = wanted.empty() ? program->run(inputs, control)
                                                : selections->find(wanted)->run(inputs, control);
    precision_.record();
    return outputs;
  };
}

ir::Origins Compiler::slow_nodes() const {
  ir::Origins origins;
  const std::scoped_lock lock(mutex_);
  for (const auto& each : programs_) {
    const std::shared_ptr<const runtime::Program> program = each.lock();
    if (!program || gpu_) continue;
    for (const runtime::Step& step : program->plan().steps) {
      const auto* launch = std::get_if<runtime::step::Launch>(&step.action);
      if (launch == nullptr || launch->kernel.name != cpu::fallback_name) continue;
      if (!step.origins.empty()) origins.push_back(step.origins.front());
    }
  }
  return origins;
}

void Compiler::trim() const {
  const std::scoped_lock lock(mutex_);
  for (const auto& each : programs_) {
    if (const auto program = each.lock()) program->trim();
  }
}

Compiler::Executable Compiler::make_interpreted(std::unique_ptr<ir::Function> function) const {
  std::unordered_map<const ir::Node*, runtime::DeferredRunner> parts;
  walk(*function, [&](ir::Node& node) {
    if (node.is<ir::Deferred>()) parts[&node] = defer(node, *this);
  });
  const reference::RunDeferred run_part = [parts](auto& node, auto operands, auto& control) {
    return parts.at(&node)(operands, control);
  };
  return [whole = std::shared_ptr(std::move(function)), run_part](auto inputs, auto& control,
                                                                  auto& /*wanted*/) {
    return owned(reference::run(*whole, inputs, control, run_part), control);
  };
}

Compiler::Executable Compiler::compile_deferred(
    const onnx::Graph& graph, std::span<const onnx::KnownInput> inputs, onnx::ImportOptions options,
    const std::function<void(ir::Function&)>& finish) const {
  ++late_compilations_;
  options.callbacks = callbacks_;
  const Budget budget = Budget::for_compiling();  // What it makes outlasts the run.
  try {
    onnx::Repairs repairs(false);
    std::unique_ptr<ir::Function> function = onnx::import_graph(graph, inputs, repairs, options);
    optimise(*function);
    if (finish) finish(*function);
    return make_executable(std::move(function));
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::invalid_model) throw;
    // It is these inputs that do not fit.
    throw Error(ErrorKind::run_error, error.cause(), error.traceback());
  }
}

}  // namespace ringlet
