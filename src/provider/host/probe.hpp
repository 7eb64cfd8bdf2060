// Finds out what the host has no call to tell: its random seed, and whether a run is to end.
//
// Both show when the host runs a model, so the provider gives it a tiny random one.
#pragma once

#include "provider/host/ort.hpp"

namespace ringlet::provider {

// It must not outlive the session that it was made for. Any number of threads may use it.
class Probe {
 public:
  Probe();

  // The first one follows from the seed that the host had when the probe was made.
  uint64_t draw() const;
  // Throws the host's own error if the application has set the options' `terminate`.
  void fail_if_terminated(const OrtRunOptions& options) const;

 private:
  Owned<OrtValue> run(const OrtRunOptions* options) const;

  Owned<OrtSession> session_;
};

}  // namespace ringlet::provider
