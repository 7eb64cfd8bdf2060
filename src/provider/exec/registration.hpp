// Registers the provider with an application's environment, without the application noticing.
#pragma once

#include <string>

#include "provider/host/ort.hpp"

namespace ringlet::provider {

void append_ringlet(OrtSessionOptions& options, OrtEnv& environment);
// An application that registers Ringlet itself shares that registration, and only then sees it.
void share_registration(OrtApi& table);

bool has_accelerators(const OrtEnv& environment);  // Among the devices that a policy may choose.
Owned<OrtEnv> share_environment();                 // The application must have made it.

std::string library_path();  // Of this copy of libringlet.

}  // namespace ringlet::provider
