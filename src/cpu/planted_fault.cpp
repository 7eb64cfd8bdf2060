#include "cpu/planted_fault.hpp"

#include "support/debug.hpp"
#include "support/element.hpp"

namespace ringlet::cpu {
namespace {

struct FaultyKernel {
  runtime::Kernel sound;
  std::shared_ptr<void> state;  // Made by prepare(), so that each frame has its own.

  void prepare(const runtime::Call& call) {
    if (!state) state = sound.copy(sound.prototype.get());
    sound.prepare(state.get(), call);
  }

  void run(runtime::Call& call) {
    sound.run(state.get(), call);
    const runtime::View& result = call.results.front();
    if (result.size() == 0 || !(is_float(result.dtype) || is_integer(result.dtype))) return;
    store_real(result.dtype, result.data, load_real(result.dtype, result.data) + 1);
  }
};

}  // namespace

runtime::Kernel with_planted_fault(runtime::Kernel kernel) {
  const std::string& name = debug_switches().fault;
  if (name.empty() || name != kernel.name) return kernel;
  const runtime::Kernel faulty = runtime::Kernel::of(FaultyKernel{kernel});
  kernel.prototype = faulty.prototype;
  kernel.copy = faulty.copy;
  kernel.prepare = faulty.prepare;
  kernel.run = faulty.run;
  return kernel;
}

}  // namespace ringlet::cpu
