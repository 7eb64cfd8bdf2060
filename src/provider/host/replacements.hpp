// The initializers that a session's options replace, by AddInitializer.
//
// The host's graph still shows the model's own values, and only a running node sees the new ones.
// So these are inputs to a region, and never constants.
#pragma once

#include <string>
#include <unordered_map>

#include "provider/host/ort.hpp"

namespace ringlet::provider {

class Replacements {
 public:
  explicit Replacements(const OrtSessionOptions& session);

  bool contains(std::string_view name);

 private:
  float element_ = 0;
  Owned<OrtValue> stand_in_;
  Owned<OrtSessionOptions> copy_;
  std::unordered_map<std::string, bool> answers_;
};

}  // namespace ringlet::provider
