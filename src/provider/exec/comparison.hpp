// For `exec --compare`: makes a call on both engines, and records their times and difference.
#pragma once

#include <optional>

#include "provider/exec/ledger.hpp"
#include "provider/host/ort.hpp"

namespace ringlet::provider {

// The arguments of the host's Run.
struct PlainRun {
  const OrtRunOptions* options;
  const char* const* input_names;
  const OrtValue* const* inputs;
  size_t input_count;
  const char* const* output_names;
  size_t output_count;
  OrtValue** outputs;

  OrtStatus* operator()(OrtSession* session) const {
    return ort().Run(session, options, input_names, inputs, input_count, output_names, output_count,
                     outputs);
  }
};

// What a session made of a call that wrote to nothing of the application's.
struct Rehearsal {
  std::vector<Owned<OrtValue>> outputs;
  double seconds = 0;
};

// Makes the call on the twin, and readies `ours` to be timed. That comes first, as the real call
// may overwrite its inputs. Each of the two records why, if it cannot be done.
std::optional<Rehearsal> rehearse(const PlainRun& run, OrtSession& twin, OrtSession& ours,
                                  Record& record);
void compare_with(const Rehearsal& rehearsal, const PlainRun& run, double seconds, Record& record);

}  // namespace ringlet::provider
