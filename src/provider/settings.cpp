#include "provider/settings.hpp"

#include <charconv>

#include "api/compiler.hpp"
#include "provider/host/probe.hpp"
#include "support/files/checksum.hpp"

namespace ringlet::provider {
namespace {

// The host files a provider's options among the session's config entries, behind this.
constexpr std::string_view option_prefix = "ep.ringletexecutionprovider.";

void set_entry(Settings& settings, std::string_view key, std::string_view value) {
  if (key.starts_with(option_prefix)) {
    set_option(settings.options, key.substr(option_prefix.size()), value);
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

Settings read_settings(const OrtSessionOptions& session) {
  const auto entries =
      create(ort().ReleaseKeyValuePairs, ort().GetSessionOptionsConfigEntries, &session);
  const char* const* keys = nullptr;
  const char* const* values = nullptr;
  size_t count = 0;
  ort().GetKeyValuePairs(entries.get(), &keys, &values, &count);
  Settings settings;
  for (size_t i = 0; i < count; ++i) set_entry(settings, keys[i], values[i]);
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
