#include "lower/compile.hpp"

#include "lower/unlinked_program.hpp"

namespace ringlet::lower {

LinkedProgram compile(const ir::Function& function, const Target& target,
                      const MakeDeferredRunner& make_deferred_runner) {
  UnlinkedProgram unlinked = emit_steps(function, target, make_deferred_runner);
  find_destinations(unlinked);
  plan_memory(unlinked);
  LinkedProgram plan = link(std::move(unlinked));
  if (const std::unique_ptr<Queue> queue = target.make_queue()) {
    upload_constants(plan, *queue);
    plan.make_queue = [&target] { return target.make_queue(); };
  }
  return plan;
}

}  // namespace ringlet::lower
