// Follows what an application asks of its session options.
//
// The host does not tell which providers some options have, nor let one go ahead of another. So
// each request is noted among the options' config entries, where a clone inherits it, and Ringlet
// holds a place before the first provider. It lies dormant there unless a session wakes it.
#pragma once

#include "provider/settings.hpp"

namespace ringlet::provider {

// The notes.
constexpr const char* first_provider_key = "ringlet.exec.first_provider";
constexpr const char* migraphx_key = "ringlet.exec.migraphx";  // Its options, as JSON.
constexpr const char* has_policy_key = "ringlet.exec.has_policy";
constexpr const char* writes_model_key = "ringlet.exec.writes_model";
constexpr const char* borrows_weights_key = "ringlet.exec.borrows_weights";

constexpr const char* cpu_name = "CPUExecutionProvider";

// What was typed after `ringlet exec`.
struct ExecFlags {
  Entries options;
  bool compares = false;
};
const ExecFlags& exec_flags();

void note_requests(OrtApi& table);
// The stand-in for an OrtSessionOptionsAppendExecutionProvider_NAME, or else `real`.
void* noting_appender(std::string_view symbol, void* real);

void set_config(OrtSessionOptions& options, const std::string& key, const std::string& value);
void set_ringlet_options(OrtSessionOptions& options, const Entries& ours);

}  // namespace ringlet::provider
