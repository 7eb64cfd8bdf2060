// A program between lowering and linking. Each value has storage of its own, and jumps go to
// labels.
#pragma once

#include <list>
#include <optional>
#include <vector>

#include "ir/graph.hpp"
#include "lower/compile.hpp"

namespace ringlet::lower {

using namespace runtime;  // Lowering is written in the runtime's terms.

// A branch or a loop's body. Scope 0 is the function.
struct Scope {
  int32_t parent = -1;
  bool repeats = false;
  int32_t end = -1;   // The label after its last step.
  int32_t exit = -1;  // The label after its whole `if` or `loop`.
};

struct Storage {
  int32_t scope = 0;
  bool is_input = false;
  bool on_device = false;  // Set only for what has `constant` or `bytes`.
  std::optional<Tensor> constant;
  // For what a step computes into fresh memory, the register that holds its size in bytes.
  std::optional<Register> bytes;
  // For a loop's result, the carried value in whose slot it is left.
  std::optional<int32_t> continues;
};

struct UnlinkedProgram {
  std::list<Step> steps;
  std::vector<Scope> scopes;
  std::vector<Storage> storages;
  int32_t label_count = 0;
  Dims typical_registers;
  LinkedProgram plan;  // All but its steps.
};

// The stages of compile(), in order.

UnlinkedProgram emit_steps(const ir::Function& function, const Target& target,
                           const MakeDeferredRunner& make_deferred_runner);

// Marks the writes that can go straight to the caller's memory for an output.
void find_destinations(UnlinkedProgram& unlinked);

// Gives each storage a slot, marks the last reads, and adds the steps that release memory.
void plan_memory(UnlinkedProgram& unlinked);

// Drops the steps that do nothing, and resolves the jumps.
LinkedProgram link(UnlinkedProgram unlinked);

void upload_constants(LinkedProgram& plan, Queue& queue);

}  // namespace ringlet::lower
