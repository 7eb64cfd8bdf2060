// Decides which values share a slot, across branches and loops.
//
// Most values are temporaries: one step computes them and kernels read them. Those whose lives do
// not overlap share a slot, which keeps its buffer from run to run. So branches overlay each other,
// iterations reuse the body's memory, and a capture lives until its loop ends.
//
// A value that crosses a region's boundary, or goes into a sequence or an output, has a passing
// slot to itself. Its buffer is handed on by the last step that reads it, or else released.
#include <algorithm>
#include <map>
#include <ranges>

#include "lower/unlinked_program.hpp"

namespace ringlet::lower {
namespace {

// A temporary takes a free slot only if their sizes are within this factor, or both are small, so
// that a scalar does not keep a large buffer busy.
constexpr int64_t size_tolerance = 8;
constexpr int64_t small_bytes = 4096;

// The reads to whose buffers the step may keep a reference.
std::span<const Access> kept_reads(const Step& step) {
  const Action& action = step.action;
  if (std::holds_alternative<step::WriteCache>(action)) return std::span(step.reads).first(1);
  const bool keeps_all = std::holds_alternative<step::Transfer>(action) ||
                         std::holds_alternative<step::SequenceMake>(action) ||
                         std::holds_alternative<step::SequenceInsert>(action) ||
                         std::holds_alternative<step::SequenceErase>(action) ||
                         std::holds_alternative<step::Retype>(action);
  return std::span(step.reads).first(keeps_all ? step.reads.size() : 0);
}

bool may_share(const Step& step) {
  const auto* launch = std::get_if<step::Launch>(&step.action);
  return launch != nullptr && launch->may_share;
}

class MemoryPlanner {
 public:
  explicit MemoryPlanner(UnlinkedProgram& unlinked)
      : unlinked_(unlinked), lives_(unlinked.storages.size()), labels_(unlinked.label_count) {}

  void plan() {
    index_steps();
    for (int32_t position = 0; position < std::ssize(steps_); ++position) mark_last_reads(position);
    find_passing_values();
    assign_slots();
    add_releases();
    rename();
  }

 private:
  struct Life {
    int32_t first = -1;
    std::vector<int32_t> reads;  // Positions, rising.
    int32_t leader = -1;         // Values that are written over each other share the first's slot.
    bool is_taken = false;       // The very last read leaves nothing to release.
    bool is_kept = false;        // Some step holds on to its buffer.
    // Of a leader, for all that follow it:
    int32_t last = -1;
    bool is_passing = false;
    int32_t slot = -1;
  };

  void index_steps() {
    for (auto step = unlinked_.steps.begin(); step != unlinked_.steps.end(); ++step) {
      const auto position = static_cast<int32_t>(steps_.size());
      steps_.push_back(step);
      if (const auto* label = std::get_if<step::Label>(&step->action)) {
        labels_[label->number] = position;
      }
      for (const Access& read : step->reads) lives_[read.slot].reads.push_back(position);
      for (const Access& write : step->writes) {
        Life& life = lives_[write.slot];
        if (write.is_part) {
          life.reads.push_back(position);
        } else {
          life.first = position;
        }
      }
    }
    for (int32_t storage = 0; storage < std::ssize(lives_); ++storage) {
      lives_[storage].leader = unlinked_.storages[storage].continues.value_or(storage);
    }
  }

  Life& leader_of(int32_t storage) { return lives_[lives_[storage].leader]; }

  // Whether no path from this step leads to another read, before the value is made anew.
  bool is_last_read(int32_t storage, int32_t position) const {
    const Storage& home = unlinked_.storages[storage];
    if (home.constant) return false;
    const std::vector<int32_t>& reads = lives_[storage].reads;
    for (int32_t scope = steps_[position]->scope; scope != home.scope;) {
      const Scope& inner = unlinked_.scopes[scope];
      const auto next = std::ranges::upper_bound(reads, position);
      if (inner.repeats || (next != reads.end() && *next < labels_[inner.end])) return false;
      position = labels_[inner.exit];
      scope = inner.parent;
    }
    return reads.back() <= position;
  }

  // The step of the value's own scope after which it is dead.
  int32_t death_of(int32_t storage) const {
    const Life& life = lives_[storage];
    if (life.reads.empty()) return life.first;
    int32_t position = life.reads.back();
    for (int32_t scope = steps_[position]->scope; scope != unlinked_.storages[storage].scope;) {
      position = labels_[unlinked_.scopes[scope].exit];
      scope = unlinked_.scopes[scope].parent;
    }
    return position;
  }

  void mark_last_reads(int32_t position) {
    Step& step = *steps_[position];
    std::map<int32_t, Access*> last_mention;
    for (Access& read : step.reads) last_mention[read.slot] = &read;
    for (const auto& [storage, read] : last_mention)
      read->is_last = is_last_read(storage, position);

    const auto take = [&](int32_t storage) {
      lives_[storage].is_taken = death_of(storage) == position;
    };
    for (const Access& read : kept_reads(step)) {
      lives_[read.slot].is_kept = true;
      if (read.is_last) take(read.slot);
    }
    if (const Access* victim = operand_to_overwrite(step, last_mention)) {
      lives_[step.writes[0].slot].leader = lives_[victim->slot].leader;
      take(victim->slot);
    }
  }

  const Access* operand_to_overwrite(const Step& step,
                                     const std::map<int32_t, Access*>& last_mention) const {
    const auto* launch = std::get_if<step::Launch>(&step.action);
    if (launch == nullptr || step.writes.size() != 1 || step.writes[0].is_part) return nullptr;
    const Access& result = step.writes[0];
    const Access* victim = nullptr;
    for (const int operand : launch->kernel.may_overwrite) {
      const Access& read = step.reads[operand];
      if (!last_mention.at(read.slot)->is_last || unlinked_.storages[read.slot].is_input) continue;
      const auto lies_as_result = [&](const Access& other) {
        const auto index = static_cast<int>(&other - step.reads.data());
        return other.slot != read.slot ||
               (std::ranges::count(launch->kernel.may_overwrite, index) > 0 &&
                other.offset == zero_register && other.shape == result.shape &&
                other.strides == result.strides && size_of(other.dtype) == size_of(result.dtype));
      };
      if (!std::ranges::all_of(step.reads, lies_as_result)) continue;
      // The oldest is the likeliest to be a carried value, which can then stay in its slot.
      if (victim == nullptr || lives_[read.slot].leader < lives_[victim->slot].leader)
        victim = &read;
    }
    return victim;
  }

  void find_passing_values() {
    for (int32_t storage = 0; storage < std::ssize(lives_); ++storage) {
      const Life& life = lives_[storage];
      Life& leader = leader_of(storage);
      leader.is_passing |= !unlinked_.storages[storage].bytes || life.is_kept;
      if (!unlinked_.storages[storage].constant)
        leader.last = std::max(leader.last, death_of(storage));
    }
    // A copy that may share its operand's buffer lets go of it before that slot is written again.
    for (const auto& step : std::views::reverse(steps_)) {
      if (!may_share(*step)) continue;
      Life& copy = leader_of(step->writes[0].slot);
      Life& operand = leader_of(step->reads[0].slot);
      copy.is_passing = true;
      operand.last = std::max(operand.last, copy.last);
    }
  }

  void assign_slots() {
    std::vector<int32_t> temporaries;
    for (int32_t storage = 0; storage < std::ssize(lives_); ++storage) {
      Life& life = lives_[storage];
      const std::optional<Tensor>& constant = unlinked_.storages[storage].constant;
      if (life.leader != storage || (constant && life.reads.empty())) continue;
      if (!life.is_passing) {
        temporaries.push_back(storage);
        continue;
      }
      life.slot = unlinked_.plan.slot_count++;
      if (constant) {
        LinkedProgram& plan = unlinked_.plan;
        (unlinked_.storages[storage].on_device ? plan.device_constants : plan.constants)
            .emplace_back(life.slot, *constant);
      } else {
        unlinked_.plan.passing_slots.push_back(life.slot);
      }
    }
    std::ranges::sort(temporaries, {}, [&](int32_t storage) { return lives_[storage].first; });
    const auto on_device = std::ranges::stable_partition(
        temporaries, [&](int32_t storage) { return !unlinked_.storages[storage].on_device; });
    share_slots({temporaries.begin(), on_device.begin()});
    share_slots(on_device);
  }

  // One sweep, which gives each temporary the free slot that is closest in size.
  void share_slots(std::span<const int32_t> temporaries) {
    using Slot = std::pair<int64_t, int32_t>;  // Size and number.
    std::multimap<int64_t, int32_t> free;
    std::multimap<int32_t, Slot> busy;  // By the last step that needs it.
    for (const int32_t storage : temporaries) {
      Life& life = lives_[storage];
      while (!busy.empty() && busy.begin()->first < life.first) {
        const Slot slot = busy.extract(busy.begin()).mapped();
        // Ahead of others of its size: the slot that was used last is the warmest.
        free.insert(free.lower_bound(slot.first), slot);
      }
      const Register size = unlinked_.storages[storage].bytes.value_or(zero_register);
      const int64_t bytes = std::max(unlinked_.typical_registers[size], small_bytes);
      auto fit = free.lower_bound(bytes);
      if (fit == free.end() || fit->first / size_tolerance > bytes) {
        const bool can_grow =
            fit != free.begin() && std::prev(fit)->first >= bytes / size_tolerance;
        fit = can_grow ? std::prev(fit) : free.emplace(bytes, unlinked_.plan.slot_count++);
      }
      life.slot = fit->second;
      busy.emplace(life.last, Slot{std::max(fit->first, bytes), life.slot});
      free.erase(fit);
    }
  }

  void add_releases() {
    std::map<int32_t, std::vector<Access>> releases;
    for (int32_t storage = 0; storage < std::ssize(lives_); ++storage) {
      const Life& life = lives_[storage];
      const Storage& home = unlinked_.storages[storage];
      if (!leader_of(storage).is_passing || life.is_taken || life.reads.empty()) continue;
      if (!home.constant && !home.is_input)
        releases[death_of(storage)].push_back({.slot = storage});
    }
    for (auto& [position, slots] : releases) {
      unlinked_.steps.insert(
          std::next(steps_[position]),
          {nullptr, {}, std::move(slots), step::Release{}, steps_[position]->origins});
    }
  }

  void rename() {
    const auto to_slots = [&](std::vector<Access>& accesses) {
      for (Access& access : accesses) access.slot = leader_of(access.slot).slot;
    };
    for (Step& step : unlinked_.steps) {
      to_slots(step.reads);
      to_slots(step.writes);
    }
    to_slots(unlinked_.plan.inputs);
    to_slots(unlinked_.plan.outputs);
  }

  UnlinkedProgram& unlinked_;
  std::vector<Life> lives_;
  std::vector<int32_t> labels_;  // Positions.
  std::vector<std::list<Step>::iterator> steps_;
};

}  // namespace

void plan_memory(UnlinkedProgram& unlinked) { MemoryPlanner(unlinked).plan(); }

}  // namespace ringlet::lower
