// Makes an application's sessions with Ringlet first, or else as it asked, and records which.
#pragma once

#include <string>

#include "provider/host/ort.hpp"

namespace ringlet::provider {

void place_sessions(OrtApi& table);
// For a host that cannot take the provider: each session is made as asked, for this reason.
void report_sessions(OrtApi& table, std::string reason);

}  // namespace ringlet::provider
