// Makes an example smaller for as long as it still shows a difference.
#pragma once

#include "cli/locate.hpp"

namespace ringlet::cli {

// Starts from the culprit's example. No one node of the result can be taken out, and no axis
// halved.
parts::Example shrink(const Culprit& culprit, const Engines& engines);

}  // namespace ringlet::cli
