// The compile pipeline: from a resolved ONNX graph to something that runs.
#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "api/model.hpp"
#include "api/precision.hpp"
#include "onnx/import/import.hpp"
#include "runtime/program.hpp"
#include "support/noise.hpp"

namespace ringlet {

namespace gpu {
class GpuTarget;
}

// What all the compiled parts of one model share.
class Compiler {
 public:
  using Executable = std::function<std::vector<Datum>(
      std::span<const Datum> inputs, const RunControl& control, const Selection& wanted)>;

  // A compiler that only lists what it makes needs no CUDA or HIP device.
  enum class Purpose : uint8_t { running, listing };
  explicit Compiler(const Options& options, Purpose purpose = Purpose::running);

  const gpu::GpuTarget* gpu() const { return gpu_.get(); }  // Null for any other target.
  const onnx::Callbacks& callbacks() const { return callbacks_; }
  ThreadPool& threads() const { return *threads_; }
  const PrecisionChoice& precision() const { return precision_; }
  PrecisionChoice& precision() { return precision_; }  // To settle it, before anything is compiled.

  // Names all that optimise() depends on besides the adapted model, so that a function which was
  // optimised under an equal key may be used. The number of threads is not part of it.
  std::string key() const;

  // Runs the target's passes. The reference target has none but the expansion of composites.
  void optimise(ir::Function& function) const;
  // Each takes an optimised function. What they return must not outlive the compiler.
  Executable make_executable(std::unique_ptr<ir::Function> function) const;
  std::unique_ptr<runtime::Program> make_program(const ir::Function& function) const;

  // Imports, optimises and makes executable, while the model is running. `finish` comes before the
  // last of those.
  Executable compile_deferred(const onnx::Graph& graph, std::span<const onnx::KnownInput> inputs,
                              onnx::ImportOptions options,
                              const std::function<void(ir::Function&)>& finish = {}) const;
  int64_t late_compilations() const { return late_compilations_; }

  ir::Origins slow_nodes() const;  // Those that the CPU target leaves to the reference evaluator.
  void trim() const;               // Every program that it has made executable.

 private:
  bool is_reference() const { return target_name_ == "reference"; }
  const lower::Target& target() const;  // Of any other.
  std::shared_ptr<const runtime::Program> track(std::unique_ptr<runtime::Program> program) const;
  Executable make_compiled(const ir::Function& function) const;
  Executable make_interpreted(std::unique_ptr<ir::Function> function) const;

  std::string target_name_;
  bool last_logits_;
  onnx::Callbacks callbacks_;
  PrecisionChoice precision_;
  std::shared_ptr<const gpu::GpuTarget> gpu_;
  std::shared_ptr<ThreadPool> threads_;
  mutable std::atomic<int64_t> late_compilations_ = 0;
  mutable Noise noise_;
  mutable ForkSafeMutex mutex_;  // Guards the programs.
  mutable std::vector<std::weak_ptr<const runtime::Program>> programs_;
};

}  // namespace ringlet
