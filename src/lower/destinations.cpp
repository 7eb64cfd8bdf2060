// Finds the steps that can write a result straight into the caller's memory for an output.
#include <algorithm>
#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include "lower/unlinked_program.hpp"

namespace ringlet::lower {
namespace {

class OutputTracer {
 public:
  explicit OutputTracer(UnlinkedProgram& unlinked) : unlinked_(unlinked) {
    for (const Access& input : unlinked.plan.inputs) {
      input_extents_.insert(input.shape.begin(), input.shape.end());
    }
    for (size_t i = 0; i < unlinked.plan.outputs.size(); ++i) {
      const Access& output = unlinked.plan.outputs[i];
      if (!output.is_boxed && output.dtype != DType::string) {
        destinations_[output.slot] = {i, output.shape};
      }
    }
  }

  void trace() {
    for (Step& step : std::views::reverse(unlinked_.steps)) {
      for (size_t i = 0; i < step.writes.size(); ++i) {
        const auto found = destinations_.find(step.writes[i].slot);
        if (found == destinations_.end()) continue;
        const Destination destination = found->second;
        if (std::holds_alternative<step::Transfer>(step.action)) {
          trace_transfer(step, i, destination);
        } else if (can_write_to(step, destination)) {
          step.writes[i].destination = static_cast<int32_t>(unlinked_.plan.destinations.size());
          unlinked_.plan.destinations.push_back(destination);
        }
      }
    }
  }

 private:
  // A value from outside a branch is computed whether or not that branch is taken. No loop is
  // entered, since a loop's results have storage that no step writes.
  void trace_transfer(const Step& step, size_t index, const Destination& destination) {
    const Access& read = step.reads[index];
    if (unlinked_.storages[read.slot].scope == step.scope && read.offset == zero_register &&
        step.writes[index].shape == destination.shape) {
      destinations_.try_emplace(read.slot, Destination{destination.output, read.shape});
    }
  }

  // The output may be a reshape of the result, by extents that are not known this early.
  bool can_write_to(const Step& step, const Destination& destination) const {
    const auto* launch = std::get_if<step::Launch>(&step.action);
    if (launch == nullptr && !std::holds_alternative<step::WriteCache>(step.action)) return false;
    if (step.writes[0].is_part) return false;
    return std::ranges::all_of(destination.shape, [&](Register home) {
      const auto has_it = [&](const Access& each) { return std::ranges::count(each.shape, home); };
      const bool is_constant = unlinked_.plan.registers[home] != 0;
      return is_constant || input_extents_.contains(home) ||
             std::ranges::any_of(step.reads, has_it) || std::ranges::any_of(step.writes, has_it);
    });
  }

  UnlinkedProgram& unlinked_;
  std::unordered_set<Register> input_extents_;
  std::unordered_map<int32_t, Destination> destinations_;  // By storage.
};

}  // namespace

void find_destinations(UnlinkedProgram& unlinked) { OutputTracer(unlinked).trace(); }

}  // namespace ringlet::lower
