// A program's steps as text.
#include <array>

#include "runtime/profile.hpp"
#include "runtime/steps.hpp"

namespace ringlet::runtime {
namespace {

constexpr auto action_names = std::to_array<std::string_view>({"label",
                                                               "compute",
                                                               "check",
                                                               "jump",
                                                               "jump_unless",
                                                               "enter_loop",
                                                               "repeat_loop",
                                                               "transfer",
                                                               "release",
                                                               "start_scan_output",
                                                               "append_scan_output",
                                                               "write_cache",
                                                               "launch",
                                                               "to_host",
                                                               "from_scalars",
                                                               "move",
                                                               "sequence_make",
                                                               "sequence_insert",
                                                               "sequence_erase",
                                                               "sequence_at",
                                                               "sequence_join",
                                                               "length",
                                                               "retype",
                                                               "deferred"});
static_assert(action_names.size() == std::variant_size_v<Action>);

class Listing {
 public:
  explicit Listing(const LinkedProgram& plan) : plan_(plan) {}

  // For example "s3:f32[r2, 64]". A slot on the device is "d3", and a last read has a "!".
  std::string of(const std::vector<Access>& accesses) const {
    std::string text;
    for (const Access& access : accesses) {
      text += fmt::format("{}{}{}{}", text.empty() ? "" : ", ", access.on_device ? 'd' : 's',
                          access.slot, access.is_last ? "!" : "");
      if (access.offset != zero_register) text += "+" + of(access.offset);
      if (access.is_boxed || access.dtype == DType::undefined) continue;
      text += fmt::format(":{}[", names(access.dtype)[static_cast<size_t>(access.dtype)]);
      for (size_t axis = 0; axis < access.shape.size(); ++axis) {
        text += (axis > 0 ? ", " : "") + of(access.shape[axis]);
      }
      text += ']';
    }
    return text;
  }

  std::string of(Step step) const {
    std::string text = step.writes.empty() ? "" : of(step.writes) + " = ";
    text += name_of(step);
    if (!step.reads.empty()) text += " " + of(step.reads);
    if (const auto* compute = std::get_if<step::Compute>(&step.action)) {
      text += fmt::format(" {} extents", compute->code.size());
    }
    if (const int32_t* target = target_of(step.action)) text += fmt::format(" -> {}", *target);
    if (step.origins.empty()) return text;
    const ir::Origin& origin = *step.origins[0];
    return text + "  # " + quote(origin.op_type + " " + origin.name);
  }

 private:
  // Only a constant's register starts with a value.
  std::string of(Register home) const {
    const int64_t value = plan_.registers[home];
    return value != 0 || home == zero_register ? std::to_string(value) : fmt::format("r{}", home);
  }

  const LinkedProgram& plan_;
};

}  // namespace

std::string_view name_of(const Step& step) {
  const auto* launch = std::get_if<step::Launch>(&step.action);
  return launch != nullptr ? launch->kernel.name : action_names[step.action.index()];
}

std::string list_steps(const LinkedProgram& plan) {
  const Listing listing(plan);
  std::string text = fmt::format("# {} steps, {} registers, {} slots of which {} are constants\n",
                                 plan.steps.size(), plan.registers.size(), plan.slot_count,
                                 plan.constants.size() + plan.device_constants.size());
  text += fmt::format("inputs {}\n", listing.of(plan.inputs));
  for (size_t index = 0; index < plan.steps.size(); ++index) {
    text += fmt::format("{:5}  {}\n", index, listing.of(plan.steps[index]));
  }
  return text + fmt::format("outputs {}\n", listing.of(plan.outputs));
}

}  // namespace ringlet::runtime
