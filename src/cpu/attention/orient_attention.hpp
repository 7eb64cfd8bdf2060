// A pass, which runs once attention has been recognised.
#pragma once

#include "ir/graph.hpp"

namespace ringlet::cpu {

void orient_attention(ir::Function& function);

}  // namespace ringlet::cpu
