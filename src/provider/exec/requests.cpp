#include "provider/exec/requests.hpp"

#include <algorithm>
#include <atomic>
#include <functional>

#include "provider/exec/migraphx.hpp"
#include "provider/exec/registration.hpp"
#include "tools/json.hpp"

namespace ringlet::provider {
namespace {

std::atomic<int> environment_count;  // The application's references to the process's one.

bool targets_hip() { return entry(exec_flags().options, "target").starts_with("hip"); }

// Holding a place --------------------------------------------------------------------------------

bool holds_place(const OrtSessionOptions* options) {
  return options != nullptr && config_entries(*options).contains(holds_place_key);
}

// To make the environment here would take its settings from the application. Options that hold a
// place have a reference to it, as their provider belongs to it.
void hold_place(OrtSessionOptions& options) {
  if (environment_count == 0 || holds_place(&options)) return;
  Owned<OrtEnv> environment = share_environment();
  try {
    append_ringlet(options, *environment);
  } catch (const Error&) {
    return;  // The session will try again, and report why.
  }
  set_config(options, holds_place_key, "1");
  std::ignore = environment.release();
}

template <auto Create>
void count_environments(OrtApi& table) {
  table.*Create = [](auto... arguments) noexcept -> OrtStatus* {
    OrtStatus* status = (ort().*Create)(arguments...);
    if (status == nullptr) ++environment_count;
    return status;
  };
}

void follow_environment(OrtApi& table) {
  count_environments<&OrtApi::CreateEnv>(table);
  count_environments<&OrtApi::CreateEnvWithCustomLogger>(table);
  count_environments<&OrtApi::CreateEnvWithGlobalThreadPools>(table);
  count_environments<&OrtApi::CreateEnvWithCustomLoggerAndGlobalThreadPools>(table);
  count_environments<&OrtApi::CreateEnvWithOptions>(table);
  table.ReleaseEnv = [](OrtEnv* environment) {
    if (environment != nullptr) --environment_count;
    ort().ReleaseEnv(environment);
  };
  table.CloneSessionOptions = [](const OrtSessionOptions* options,
                                 OrtSessionOptions** clone) noexcept {
    return guarded([&] {
      check(ort().CloneSessionOptions(options, clone));
      if (holds_place(options)) std::ignore = share_environment().release();
    });
  };
  table.ReleaseSessionOptions = [](OrtSessionOptions* options) {
    const bool held = holds_place(options);
    ort().ReleaseSessionOptions(options);
    if (held) ort().ReleaseEnv(share_environment().get());
  };
}

// Appending a provider ---------------------------------------------------------------------------

// The host takes "CPU" for "CPUExecutionProvider", and "AZURE" for "AzureExecutionProvider".
std::string full_name(std::string_view name) {
  if (name == "AZURE") name = "Azure";
  return fmt::format("{}{}", name, name.ends_with("ExecutionProvider") ? "" : "ExecutionProvider");
}

OrtStatus* append_noted(OrtSessionOptions* options, std::string_view given_name,
                        const Entries& settings, const std::function<OrtStatus*()>& append) {
  return guarded([&] {
    const std::string name = full_name(given_name);
    // Azure's runs none of a model's nodes.
    const bool is_first =
        name != "AzureExecutionProvider" && !config_entries(*options).contains(first_provider_key);
    if (name == provider_name && holds_place(options)) {
      return set_ringlet_options(*options, settings);
    }
    const bool yields = name == cpu_name || exec_flags().options.contains("target");
    if (is_first && yields && !name.starts_with("Ringlet")) hold_place(*options);
    OrtStatus* status = append();
    if (name == migraphx_name && targets_hip()) {
      set_config(*options, migraphx_key, tools::Json::object({{"options", settings}}).dump());
      // It need not be in this build.
      if (status != nullptr) return ort().ReleaseStatus(status);
    }
    check(status);
    if (is_first) set_config(*options, first_provider_key, name);
  });
}

Entries zip_entries(const char* const* keys, const char* const* values, size_t count) {
  Entries entries;
  for (size_t i = 0; i < count; ++i) {
    if (keys[i] != nullptr && values[i] != nullptr) entries[keys[i]] = values[i];
  }
  return entries;
}

struct ShortName {
  char text[16];
};

template <auto Append, ShortName Name>
void note_append(OrtApi& table) {
  table.*Append = [](OrtSessionOptions* options, auto... rest) noexcept -> OrtStatus* {
    return append_noted(options, Name.text, {}, [&] { return (ort().*Append)(options, rest...); });
  };
}

void note_appends(OrtApi& table) {
  note_append<&OrtApi::SessionOptionsAppendExecutionProvider_CANN, ShortName{"CANN"}>(table);
  note_append<&OrtApi::SessionOptionsAppendExecutionProvider_CUDA, ShortName{"CUDA"}>(table);
  note_append<&OrtApi::SessionOptionsAppendExecutionProvider_CUDA_V2, ShortName{"CUDA"}>(table);
  note_append<&OrtApi::SessionOptionsAppendExecutionProvider_Dnnl, ShortName{"Dnnl"}>(table);
  note_append<&OrtApi::SessionOptionsAppendExecutionProvider_OpenVINO, ShortName{"OpenVINO"}>(
      table);
  note_append<&OrtApi::SessionOptionsAppendExecutionProvider_OpenVINO_V2, ShortName{"OpenVINO"}>(
      table);
  note_append<&OrtApi::SessionOptionsAppendExecutionProvider_ROCM, ShortName{"ROCM"}>(table);
  note_append<&OrtApi::SessionOptionsAppendExecutionProvider_TensorRT, ShortName{"Tensorrt"}>(
      table);
  note_append<&OrtApi::SessionOptionsAppendExecutionProvider_TensorRT_V2, ShortName{"Tensorrt"}>(
      table);
  note_append<&OrtApi::SessionOptionsAppendExecutionProvider_VitisAI, ShortName{"VitisAI"}>(table);
  table.SessionOptionsAppendExecutionProvider_MIGraphX =
      [](OrtSessionOptions* options, const OrtMIGraphXProviderOptions* theirs) noexcept {
        const Entries settings{
            {"device_id", std::to_string(theirs->device_id)},
            {"migraphx_fp16_enable", std::to_string(theirs->migraphx_fp16_enable)},
            {"migraphx_fp8_enable", std::to_string(theirs->migraphx_fp8_enable)},
            {"migraphx_int8_enable", std::to_string(theirs->migraphx_int8_enable)},
            {"migraphx_exhaustive_tune", theirs->migraphx_exhaustive_tune ? "1" : "0"}};
        return append_noted(options, migraphx_name, settings, [&] {
          return ort().SessionOptionsAppendExecutionProvider_MIGraphX(options, theirs);
        });
      };
  table.SessionOptionsAppendExecutionProvider =
      [](OrtSessionOptions* options, const char* name, const char* const* keys,
         const char* const* values, size_t count) noexcept {
        return append_noted(options, name, zip_entries(keys, values, count), [&] {
          return ort().SessionOptionsAppendExecutionProvider(options, name, keys, values, count);
        });
      };
  table.SessionOptionsAppendExecutionProvider_V2 =
      [](OrtSessionOptions* options, OrtEnv* environment, const OrtEpDevice* const* devices,
         size_t device_count, const char* const* keys, const char* const* values,
         size_t count) noexcept {
        const auto append = [&] {
          return ort().SessionOptionsAppendExecutionProvider_V2(options, environment, devices,
                                                                device_count, keys, values, count);
        };
        if (device_count == 0) return append();
        return append_noted(options, ort().EpDevice_EpName(devices[0]),
                            zip_entries(keys, values, count), append);
      };
}

using Appender = OrtStatus* (*)(OrtSessionOptions* options, int device);

template <ShortName Name>
std::atomic<Appender> real_appender;

template <ShortName Name>
OrtStatus* append_exported(OrtSessionOptions* options, int device) noexcept {
  return append_noted(options, Name.text, {{"device_id", std::to_string(device)}}, [&] {
    if (const Appender real = real_appender<Name>) return real(options, device);
    return ort().CreateStatus(ORT_FAIL, (full_name(Name.text) + " is not in this build").c_str());
  });
}

template <ShortName... Names>
void* appender_among(std::string_view symbol, void* real) {
  void* found = real;
  const auto consider = [&](const char* name, std::atomic<Appender>& kept, Appender ours) {
    if (symbol != fmt::format("OrtSessionOptionsAppendExecutionProvider_{}", name)) return;
    kept = reinterpret_cast<Appender>(real);
    found = reinterpret_cast<void*>(ours);
  };
  (consider(Names.text, real_appender<Names>, append_exported<Names>), ...);
  return found;
}

// Applications look for a provider before they ask for it.
void offer_migraphx(OrtApi& table) {
  static auto& offered = *new std::vector<char*>{const_cast<char*>(migraphx_name)};
  char** names = nullptr;  // These are never released.
  int count = 0;
  check(ort().GetAvailableProviders(&names, &count));
  std::copy_if(names, names + count, std::back_inserter(offered),
               [](std::string_view name) { return name != migraphx_name; });
  table.GetAvailableProviders = [](char*** list, int* length) noexcept -> OrtStatus* {
    *list = offered.data();
    *length = static_cast<int>(offered.size());
    return nullptr;
  };
  table.ReleaseAvailableProviders = [](char**, int) noexcept -> OrtStatus* { return nullptr; };
}

// Other requests ---------------------------------------------------------------------------------

template <auto Set, const char* const& Key>
void note_call(OrtApi& table) {
  table.*Set = [](OrtSessionOptions* options, auto... rest) noexcept -> OrtStatus* {
    return guarded([&] {
      check((ort().*Set)(options, rest...));
      set_config(*options, Key, "1");
    });
  };
}

}  // namespace

const ExecFlags& exec_flags() {
  static const ExecFlags& flags = *[] {
    const char* text = std::getenv("RINGLET_EXEC");
    const tools::Json json = tools::Json::parse(text != nullptr ? text : "{}");
    return new ExecFlags{json.texts("options"), json.number("compares") == 1.0};
  }();
  return flags;
}

void note_requests(OrtApi& table) {
  follow_environment(table);
  share_registration(table);
  note_appends(table);
  if (targets_hip()) offer_migraphx(table);
  note_call<&OrtApi::SessionOptionsSetEpSelectionPolicy, has_policy_key>(table);
  note_call<&OrtApi::SessionOptionsSetEpSelectionPolicyDelegate, has_policy_key>(table);
  note_call<&OrtApi::SetOptimizedModelFilePath, writes_model_key>(table);
  note_call<&OrtApi::AddExternalInitializers, borrows_weights_key>(table);
  note_call<&OrtApi::AddExternalInitializersFromFilesInMemory, borrows_weights_key>(table);
}

void* noting_appender(std::string_view symbol, void* real) {
  return appender_among<ShortName{"CPU"}, ShortName{"CUDA"}, ShortName{"Dnnl"},
                        ShortName{"MIGraphX"}, ShortName{"ROCM"}, ShortName{"Tensorrt"}>(symbol,
                                                                                         real);
}

// The host warns when an entry is set again.
void set_config(OrtSessionOptions& options, const std::string& key, const std::string& value) {
  if (entry(config_entries(options), key) == value) return;
  check(ort().AddSessionConfigEntry(&options, key.c_str(), value.c_str()));
}

void set_ringlet_options(OrtSessionOptions& options, const Entries& ours) {
  for (const auto& [name, value] : ours)
    set_config(options, prefix_of_options(provider_name) + name, value);
}

}  // namespace ringlet::provider
