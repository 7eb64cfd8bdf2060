#include "provider/settings.hpp"

#include <cctype>
#include <charconv>

#include "api/compiler.hpp"
#include "provider/host/probe.hpp"
#include "support/files/checksum.hpp"

namespace ringlet::provider {
namespace {

// The host has already chosen the device, and put the session's tensors there.
void set_device_option(Settings& settings, std::string_view name, std::string_view value) {
  const gpu::DeviceName device = settings.memory->name();
  if (name == "model_arch") return;  // A hint that onnxruntime-genai always gives.
  if (name != "target" && name != "device_id") return set_option(settings.options, name, value);
  const std::optional<gpu::DeviceName> asked = gpu::parse_device_name(
      name == "target" ? std::string(value) : fmt::format("{}:{}", name_of(device.dialect), value));
  if (asked && asked->dialect == device.dialect && asked->ordinal == device.ordinal) return;
  fail(ErrorKind::invalid_input, "option {} is {}, but the session was given {} on {}", name,
       quote(value), settings.name, settings.options.target);
}

void set_entry(Settings& settings, std::string_view key, std::string_view value) {
  if (const std::string prefix = prefix_of_options(settings.name); key.starts_with(prefix)) {
    const std::string_view name = key.substr(prefix.size());
    settings.memory != nullptr ? set_device_option(settings, name, value)
                               : set_option(settings.options, name, value);
  }
  if (key == "session.intra_op_num_threads") {
    std::from_chars(value.data(), value.data() + value.size(), settings.session_threads);
  }
  if (key == "session.intra_op.allow_spinning" || key == "session.intra_op.spin_duration_us") {
    settings.options.spins &= value != "0";
  }
  if (key == "ep.context_enable") settings.writes_context = value == "1";
  if (key == "ep.context_embed_mode") settings.embeds_context = value == "1";
  if (key == "ep.context_file_path") settings.context_path = value;
  if (key == "ep.context_node_name_prefix") settings.context_prefix = value;
}

}  // namespace

std::string prefix_of_options(std::string name) {
  for (char& letter : name) letter = static_cast<char>(std::tolower(letter));
  return "ep." + name + ".";
}

Entries config_entries(const OrtSessionOptions& session) {
  const auto entries =
      create(ort().ReleaseKeyValuePairs, ort().GetSessionOptionsConfigEntries, &session);
  const char* const* keys = nullptr;
  const char* const* values = nullptr;
  size_t count = 0;
  ort().GetKeyValuePairs(entries.get(), &keys, &values, &count);
  Entries copied;
  for (size_t i = 0; i < count; ++i) copied[keys[i]] = values[i];
  return copied;
}

std::string entry(const Entries& entries, const std::string& key) {
  const auto found = entries.find(key);
  return found != entries.end() ? found->second : "";
}

Settings read_settings(const OrtSessionOptions& session, const Listing& listing,
                       DeviceMemory* memory) {
  Settings settings{.name = listing.name, .memory = memory};
  if (memory != nullptr) {
    const auto [dialect, ordinal] = memory->name();
    settings.options.target = fmt::format("{}:{}", name_of(dialect), ordinal);
  }
  const Entries entries = config_entries(session);
  for (const auto& [key, value] : entries) set_entry(settings, key, value);
  settings.is_dormant =
      memory == nullptr && entries.contains(holds_place_key) && !entries.contains(takes_place_key);
  if (settings.options.adaptation.edits()) {
    fail(ErrorKind::invalid_input,
         "the provider cannot change a model's outputs or shapes: `ringlet repair` writes such a "
         "model");
  }
  settings.options.saveable = settings.writes_context;

  // Otherwise a misspelt target would only make every node decline.
  try {
    const Compiler trial(settings.options);
    trial.precision().cpu_target();
  } catch (const Error& error) {
    fail(ErrorKind::invalid_input, "{}", error.what());
  }
  return settings;
}

Options seeded_options(const Settings& settings, std::string_view output) {
  Options options = settings.options;
  const uint64_t seed = options.seed ? *options.seed : Probe().draw();
  options.seed = static_cast<int64_t>(seed ^ hash_of(output)[0]);
  return options;
}

}  // namespace ringlet::provider
