// Registers the provider with an application's environment, without the application noticing.
#pragma once

#include <string>

#include "provider/host/ort.hpp"

namespace ringlet::provider {

void append_ringlet(OrtSessionOptions& options, OrtEnv& environment);
// An application that registers Ringlet itself shares that registration, and only then sees it.
void share_registration(OrtApi& table);

std::string library_path();  // Of this copy of libringlet.

}  // namespace ringlet::provider
