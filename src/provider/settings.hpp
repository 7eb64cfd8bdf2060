// What a session's options ask of the provider.
#pragma once

#include <map>
#include <string>

#include "api/model.hpp"
#include "provider/host/ort.hpp"
#include "provider/memory/device_memory.hpp"

namespace ringlet::provider {

using Entries = std::map<std::string, std::string>;

Entries config_entries(const OrtSessionOptions& session);
std::string entry(const Entries& entries, const std::string& key);  // Empty if there is none.

// The host files a provider's options among the session's config entries, behind this.
std::string prefix_of_options(std::string name);

// With the first but not the second, the provider claims nothing: see exec/requests.hpp.
constexpr const char* holds_place_key = "ringlet.exec.holds_place";
constexpr const char* takes_place_key = "ringlet.exec.takes_place";

struct Settings {
  Options options;          // `threads` is zero unless the provider was given a count of its own.
  int session_threads = 0;  // Zero unless the session's count came as a config entry.
  bool is_dormant = false;

  const char* name = provider_name;
  DeviceMemory* memory = nullptr;  // Null if the session's tensors are in host memory.

  bool writes_context = false;
  bool embeds_context = false;
  std::string context_path;  // Of the EPContext model that is written or read, if it was given.
  std::string context_prefix;
};

// Throws for an option that is unknown, or whose value will not do.
Settings read_settings(const OrtSessionOptions& session, const Listing& listing,
                       DeviceMemory* memory);

// The options of a region that may draw noise, which is told from the others by an output's name.
// Its seed follows from the provider's, or else from the host's.
Options seeded_options(const Settings& settings, std::string_view output);

}  // namespace ringlet::provider
