// Makes an example smaller for as long as it still shows a difference.
#pragma once

#include "tools/verify/locate.hpp"

namespace ringlet::tools {

// Starts from the culprit's example. No one node of the result can be taken out, and no axis
// halved.
Example shrink(const Culprit& culprit, const Engines& engines, Console& console);

}  // namespace ringlet::tools
