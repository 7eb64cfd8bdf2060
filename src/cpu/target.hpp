// The CPU target.
#pragma once

#include "runtime/target.hpp"

namespace ringlet::cpu {

const runtime::Target& target();

}  // namespace ringlet::cpu
