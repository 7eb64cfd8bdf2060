// Stands by a session that is on Ringlet: counts its calls, compares them, and rescues them.
#pragma once

#include <functional>

#include "provider/exec/ledger.hpp"
#include "provider/host/ort.hpp"

namespace ringlet::provider {

void watch_runs(OrtApi& table);

// Until the session is released. `make_twin` loads the same model without Ringlet, or throws.
void stand_by(OrtSession& session, Record& record, std::function<Owned<OrtSession>()> make_twin);

}  // namespace ringlet::provider
