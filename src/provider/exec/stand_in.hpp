// How the library that `ringlet exec` preloads calls this one. That has no C++ library.
#pragma once

namespace ringlet::provider {

// Names the folder that the report is made from. Without it, a process is left alone.
constexpr const char* folder_variable = "RINGLET_EXEC_FOLDER";

}  // namespace ringlet::provider

// Gives what the application should call for a function that ONNX Runtime exports. That is `real`
// if Ringlet has no part in it. `runtime` is the same copy's OrtGetApiBase.
extern "C" [[gnu::visibility("default")]] void* RingletStandIn(const char* name, void* real,
                                                               void* runtime) noexcept;
