#include "provider/exec/choice.hpp"

#include "provider/exec/migraphx.hpp"
#include "provider/exec/registration.hpp"
#include "provider/exec/requests.hpp"
#include "tools/json.hpp"
#include "tools/parsing.hpp"

namespace ringlet::provider {
namespace {

constexpr const char* spin_key = "session.intra_op.spin_duration_us";

std::string obstacle_in(const Entries& notes, const OrtEnv& environment) {
  const std::string first = entry(notes, first_provider_key);
  const bool has_target = exec_flags().options.contains("target");
  // Rust's ort sets a policy on every session. It counts only while no provider is appended.
  const bool has_policy = first.empty() && notes.contains(has_policy_key);
  if (has_policy && !has_target && has_accelerators(environment)) {
    return "its SessionOptions choose the devices";
  }
  if (entry(notes, "ep.context_enable") == "1") {
    return "the application saves the model that its own provider compiles";
  }
  if (first.empty() || first == provider_name || notes.contains(holds_place_key)) return {};
  if (first.starts_with("Ringlet")) return fmt::format("it has {} already", first);
  if (first == cpu_name || has_target) {
    return fmt::format("it was given {} before there was an OrtEnv", first);
  }
  return fmt::format("it has {}, and no target was given", first);
}

std::string twin_obstacle_in(const Entries& notes) {
  for (const char* limit : {"timeout", "memory_limit"}) {
    if (entry(notes, prefix_of_options(provider_name) + limit).find_first_not_of("0.") !=
        std::string::npos) {
      return fmt::format("it would not keep to the {}", limit);
    }
  }
  if (!notes.contains(borrows_weights_key)) return {};
  return "the application lent its weights only until the session was made";
}

Owned<OrtSessionOptions> copy_options(const OrtSessionOptions* options) {
  if (options == nullptr) return create(ort().ReleaseSessionOptions, ort().CreateSessionOptions);
  return create(ort().ReleaseSessionOptions, ort().CloneSessionOptions, options);
}

}  // namespace

Choice choose(const OrtEnv& environment, const OrtSessionOptions* asked) {
  Owned<OrtSessionOptions> options = copy_options(asked);
  const Entries notes = config_entries(*options);
  Choice choice{obstacle_in(notes, environment)};
  if (!choice.obstacle.empty()) return choice;
  choice.writes_model = notes.contains(writes_model_key);
  check(ort().SetOptimizedModelFilePath(options.get(), ""));
  // As long as Ringlet's idle threads spin: see comparison.cpp.
  if (exec_flags().compares && !notes.contains(spin_key)) set_config(*options, spin_key, "2000");

  Entries ours = exec_flags().options;
  const std::string first = entry(notes, first_provider_key);
  if (notes.contains(migraphx_key)) {
    const Entries theirs = tools::Json::parse(entry(notes, migraphx_key)).texts("options");
    CarriedOver carried = carry_over(theirs, ours);
    ours = std::move(carried.options);
    choice.remarks = std::move(carried.remarks);
  } else if (!first.empty() && first != cpu_name && first != provider_name) {
    choice.remarks = "Ringlet goes ahead of " + first;
  }

  choice.without_ringlet = copy_options(options.get());
  set_config(*choice.without_ringlet, holds_place_key, "1");
  check(ort().DisableProfiling(choice.without_ringlet.get()));
  if (const int threads = tools::parse_number<int>(entry(ours, "threads")).value_or(0)) {
    check(ort().SetIntraOpNumThreads(choice.without_ringlet.get(), threads));
  }

  if (first != provider_name && !notes.contains(holds_place_key)) {
    append_ringlet(*options, const_cast<OrtEnv&>(environment));
  }
  set_config(*options, takes_place_key, "1");
  set_ringlet_options(*options, ours);
  // The provider sees a run's options only if nodes run on the thread that called.
  check(ort().SetSessionExecutionMode(options.get(), ORT_SEQUENTIAL));
  choice.twin_obstacle = twin_obstacle_in(config_entries(*options));
  choice.with_ringlet = std::move(options);
  return choice;
}

}  // namespace ringlet::provider
