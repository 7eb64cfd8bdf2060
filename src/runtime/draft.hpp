// A program between lowering and linking. Each value has storage of its own, and jumps go to
// labels.
#pragma once

#include <list>
#include <optional>
#include <vector>

#include "ir/graph.hpp"
#include "runtime/steps.hpp"
#include "runtime/target.hpp"

namespace ringlet::runtime {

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
  // For a loop's result, the carried value in whose cell it is left.
  std::optional<int32_t> continues;
};

struct Draft {
  std::list<Step> steps;
  std::vector<Scope> scopes;
  std::vector<Storage> storages;
  int32_t label_count = 0;
  Dims typical_registers;
  Plan plan;  // All but its steps.
};

using MakeDeferredRunner = std::function<DeferredRunner(const ir::Node& deferred)>;

Draft lower(const ir::Function& function, const Target& target,
            const MakeDeferredRunner& make_deferred_runner);

// Marks the writes that can go straight to the caller's memory for an output.
void find_destinations(Draft& draft);

// Gives each storage a cell, marks the last reads, and adds the steps that release memory.
void plan_memory(Draft& draft);

// Drops the steps that do nothing, resolves the jumps, and gives each step its function.
Plan link(Draft draft);

void upload_constants(Plan& plan, Queue& queue);

}  // namespace ringlet::runtime
