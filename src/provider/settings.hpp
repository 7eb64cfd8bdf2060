// What a session's options ask of the provider.
#pragma once

#include <string>

#include "api/model.hpp"
#include "provider/host.hpp"

namespace ringlet::provider {

struct Settings {
  Options options;          // `threads` is zero unless the provider was given a count of its own.
  int session_threads = 0;  // Zero unless the session's count came as a config entry.

  bool writes_context = false;
  bool embeds_context = false;
  std::string context_path;  // Of the EPContext model that is written or read, if it was given.
  std::string context_prefix;
};

// Throws for an option that is unknown, or whose value will not do.
Settings read_settings(const OrtSessionOptions& session);

}  // namespace ringlet::provider
