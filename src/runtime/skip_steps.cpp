// Dead code elimination on steps. It works on statements: a step, a scalar instruction, or a whole
// `if` or `loop`. Each depends on those that last wrote the slots and the registers that it reads.
#include "runtime/skip_steps.hpp"

#include <algorithm>
#include <span>
#include <unordered_set>

namespace ringlet::runtime {
namespace {

template <class Kind, class... Kinds>
concept AnyOf = (std::same_as<Kind, Kinds> || ...);

template <class... Kinds>
bool does_any_of(const Step& step) {
  return (std::holds_alternative<Kinds>(step.action) || ...);
}

struct Statement {
  std::span<const Step> steps;  // None for a scalar instruction, which is never skipped.
  std::vector<size_t> needs;
  bool is_live = false;

  bool is_check() const { return steps.size() == 1 && does_any_of<step::Check>(steps[0]); }
  bool is_work() const {
    return std::ranges::any_of(steps, does_any_of<step::Launch, step::WriteCache, step::Deferred,
                                                  step::EnterLoop, step::SequenceJoin>);
  }
};

class Dependencies {
 public:
  explicit Dependencies(const LinkedProgram& plan)
      : slot_writers_(plan.slot_count),
        register_writers_(plan.registers.size()),
        is_passing_(plan.slot_count) {
    for (const int32_t slot : plan.passing_slots) is_passing_[slot] = true;
    statements.emplace_back();  // Stands for the inputs and the constants.
  }

  void add(std::span<const Step> steps) {
    if (const auto* compute = std::get_if<step::Compute>(&steps[0].action)) {
      for (const ScalarInstruction& instruction : compute->code) {
        statements.emplace_back();
        note(instruction);
      }
      return;
    }
    statements.push_back({steps});
    for (const Step& step : steps) note(step);
  }

  void mark_live(size_t statement) {
    for (std::vector pending{statement}; !pending.empty();) {
      Statement& next = statements[pending.back()];
      pending.pop_back();
      if (std::exchange(next.is_live, true)) continue;
      pending.insert(pending.end(), next.needs.begin(), next.needs.end());
    }
  }

  std::vector<Statement> statements;

 private:
  size_t current() const { return statements.size() - 1; }

  void need(size_t writer) {
    if (writer != 0 && writer != current()) statements.back().needs.push_back(writer);
  }
  void read(const Registers& homes) {
    for (const Register home : homes) need(register_writers_[home]);
  }
  // A loop that does not run leaves what was there.
  void write(Register home) { need(std::exchange(register_writers_[home], current())); }

  void note(const Step& step) {
    if (does_any_of<step::Release>(step)) return;
    for (const Access& access : step.reads) need(slot_writers_[access.slot]);
    for (const Access& access : step.writes) {
      const size_t earlier = std::exchange(slot_writers_[access.slot], current());
      if (access.is_part || is_passing_[access.slot]) need(earlier);
      for (const int32_t axis : access.bound_axes) write(access.shape[axis]);
      if (access.row_stride != zero_register && !does_any_of<step::Transfer>(step)) {
        write(access.row_stride);
      }
    }
    if (does_any_of<step::AppendScanOutput>(step)) slot_writers_[step.reads[1].slot] = current();
    for (const auto* accesses : {&step.reads, &step.writes}) {
      for (const Access& access : *accesses) {
        read({access.offset, access.row_stride});
        read(access.shape);
        read(access.strides);
      }
    }
    std::visit([this](const auto& action) { note_registers(action); }, step.action);
  }

  void note(const ScalarInstruction& instruction) {
    read({instruction.a, instruction.b, instruction.c});
    write(instruction.result);
  }

  // Every kind of step has an overload, so that a new one cannot be overlooked.
  void note_registers(const step::Compute& action) {
    for (const ScalarInstruction& instruction : action.code) note(instruction);
  }
  void note_registers(const step::Check& action) {
    read({action.condition});
    read(action.values);
  }
  void note_registers(const step::Transfer& action) {
    for (const auto* pairs : {&action.extents, &action.row_strides}) {
      for (const auto& [to, from] : *pairs) {
        read({from});
        write(to);
      }
    }
  }
  void note_registers(const step::EnterLoop& action) {
    read({action.count});
    write(action.iteration);
  }
  void note_registers(const step::ToHost& action) {
    for (const Register home : action.values) write(home);
  }
  void note_registers(const step::Length& action) { write(action.result); }
  void note_registers(const step::JumpUnless& action) { read({action.condition}); }
  void note_registers(const step::RepeatLoop& action) { read({action.continues}); }
  void note_registers(const step::StartScanOutput& action) {
    read({action.expected, action.row_bytes});
  }
  void note_registers(const step::AppendScanOutput& action) { read({action.row_bytes}); }
  void note_registers(const step::WriteCache& action) {
    read({action.rows, action.position_bytes});
  }
  void note_registers(const step::Launch& action) { read(action.scalars); }
  void note_registers(const step::FromScalars& action) { read(action.values); }
  void note_registers(const step::Move& action) { read({action.bytes}); }
  template <AnyOf<step::SequenceInsert, step::SequenceErase, step::SequenceAt> Kind>
  void note_registers(const Kind& action) {
    read({action.position});
  }
  template <AnyOf<step::Label, step::Jump, step::Release, step::SequenceMake, step::SequenceJoin,
                  step::Retype, step::Deferred>
                Kind>
  void note_registers(const Kind& /*action*/) {}

  std::vector<size_t> slot_writers_, register_writers_;
  std::vector<bool> is_passing_;  // Such a slot holds one value, or a loop's series of them.
};

// A statement reaches as far as its jumps do.
size_t end_of_statement(std::vector<Step>& steps, size_t first) {
  size_t end = first + 1;
  for (size_t i = first; i < end; ++i) {
    if (const int32_t* target = target_of(steps[i].action)) end = std::max<size_t>(end, *target);
  }
  return end;
}

// A live step may rely on a check that an earlier node made. So a check goes only if it would cost
// work, and its own node has gone.
void keep_checks(Dependencies& graph) {
  std::unordered_set<const ir::Origin*> live_nodes;
  for (const Statement& statement : graph.statements) {
    for (const Step& step : statement.is_live ? statement.steps : std::span<const Step>()) {
      if (does_any_of<step::Release, step::Compute>(step)) continue;
      for (const auto& origin : step.origins) live_nodes.insert(origin.get());
    }
  }
  std::vector<bool> is_free;
  for (const Statement& statement : graph.statements) {
    const auto costs_nothing = [&](size_t i) { return is_free[i] || graph.statements[i].is_live; };
    is_free.push_back(!statement.is_work() && std::ranges::all_of(statement.needs, costs_nothing));
    // A branch that holds no work may be all checks.
    const bool checks =
        statement.is_check() ||
        (is_free.back() && std::ranges::any_of(statement.steps, does_any_of<step::Check>));
    const auto is_live = [&](const auto& origin) { return live_nodes.contains(origin.get()); };
    if (checks && (is_free.back() || std::ranges::any_of(statement.steps[0].origins, is_live))) {
      graph.mark_live(is_free.size() - 1);
    }
  }
}

// The last transfer fills the outputs' slots. It is left with those that are wanted.
Step& narrow_last_transfer(LinkedProgram& plan, const std::vector<bool>& wanted) {
  Step& last = *std::find_if(plan.steps.rbegin(), plan.steps.rend(), does_any_of<step::Transfer>);
  for (size_t output = wanted.size(); output-- > 0;) {
    if (wanted[output]) continue;
    last.reads.erase(last.reads.begin() + static_cast<ptrdiff_t>(output));
    last.writes.erase(last.writes.begin() + static_cast<ptrdiff_t>(output));
  }
  return last;
}

void erase_steps(std::vector<Step>& steps, const std::vector<bool>& is_skipped) {
  std::vector<Step> kept;
  std::vector<int32_t> positions;
  for (size_t i = 0; i < steps.size(); ++i) {
    positions.push_back(static_cast<int32_t>(kept.size()));
    if (!is_skipped[i]) kept.push_back(std::move(steps[i]));
  }
  positions.push_back(static_cast<int32_t>(kept.size()));
  for (Step& step : kept) {
    if (int32_t* target = target_of(step.action)) *target = positions[*target];
  }
  steps = std::move(kept);
}

}  // namespace

std::optional<LinkedProgram> skip_steps(const LinkedProgram& whole,
                                        const std::vector<bool>& wanted) {
  if (std::ranges::count(wanted, false) == 0) return {};
  LinkedProgram plan = whole;
  const Step& last = narrow_last_transfer(plan, wanted);
  Dependencies graph(plan);
  for (size_t first = 0, end = 0; first < plan.steps.size(); first = end) {
    end = end_of_statement(plan.steps, first);
    graph.add(std::span(plan.steps).subspan(first, end - first));
    if (&plan.steps[first] == &last) graph.mark_live(graph.statements.size() - 1);
  }
  keep_checks(graph);

  std::vector<bool> is_skipped(plan.steps.size());
  bool skips_work = false;
  for (const Statement& statement : graph.statements) {
    const std::span steps = statement.steps;
    if (statement.is_live || steps.empty() || does_any_of<step::Release>(steps[0])) continue;
    skips_work |= statement.is_work();
    for (const Step& step : steps) is_skipped[&step - plan.steps.data()] = true;
  }
  if (!skips_work) return {};
  erase_steps(plan.steps, is_skipped);
  for (size_t output = 0; output < wanted.size(); ++output) {
    if (wanted[output]) continue;
    Access& absent = plan.outputs[output];
    absent.is_boxed = true;
    plan.steps.push_back({.writes = {absent}, .action = step::Retype{}});
  }
  return plan;
}

}  // namespace ringlet::runtime
