#include "provider/settings.hpp"

#include <charconv>

#include "api/compiler.hpp"

namespace ringlet::provider {
namespace {

// The host files a provider's options among the session's config entries, behind this.
constexpr std::string_view option_prefix = "ep.ringletexecutionprovider.";

std::optional<int> parse_count(std::string_view text) {
  int count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc() || end != text.data() + text.size()) return {};
  return count;
}

void set_option(Options& options, std::string_view name, std::string_view value) {
  if (name == "target") {
    options.target = value;
  } else if (name == "precision") {
    options.precision = value;
  } else if (name == "calibration") {
    options.calibration = value;
  } else if (name == "cache") {
    options.cache = value;
  } else if (name != "threads") {
    fail(ErrorKind::invalid_input,
         "{} has no option {}; its options are target, threads, precision, calibration and cache",
         provider_name, quote(name));
  } else if (const std::optional<int> count = parse_count(value)) {
    options.threads = *count;
  } else {
    fail(ErrorKind::invalid_input, "threads must be a whole number, but is {}", quote(value));
  }
}

void set_entry(Settings& settings, std::string_view key, std::string_view value) {
  if (key.starts_with(option_prefix)) {
    set_option(settings.options, key.substr(option_prefix.size()), value);
  }
  if (key == "session.intra_op_num_threads") {
    settings.session_threads = parse_count(value).value_or(0);
  }
  if (key == "ep.context_enable") settings.writes_context = value == "1";
  if (key == "ep.context_embed_mode") settings.embeds_context = value == "1";
  if (key == "ep.context_file_path") settings.context_path = value;
  if (key == "ep.context_node_name_prefix") settings.context_prefix = value;
}

}  // namespace

Settings read_settings(const OrtSessionOptions& session) {
  const Owned<OrtKeyValuePairs> entries(ask(ort().GetSessionOptionsConfigEntries, &session),
                                        ort().ReleaseKeyValuePairs);
  const char* const* keys = nullptr;
  const char* const* values = nullptr;
  size_t count = 0;
  ort().GetKeyValuePairs(entries.get(), &keys, &values, &count);
  Settings settings;
  for (size_t i = 0; i < count; ++i) set_entry(settings, keys[i], values[i]);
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

}  // namespace ringlet::provider
