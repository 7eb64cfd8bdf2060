// What MIGraphXExecutionProvider's options and variables come to on the target hip.
#pragma once

#include "provider/settings.hpp"

namespace ringlet::provider {

constexpr const char* migraphx_name = "MIGraphXExecutionProvider";

struct CarriedOver {
  Entries options;
  std::string remarks;  // For the report, one a line.
};

// What `ours` already says stands. Then come the variables, which override `theirs` as they do in
// ONNX Runtime.
CarriedOver carry_over(const Entries& theirs, Entries ours);

}  // namespace ringlet::provider
