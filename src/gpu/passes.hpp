// The GPU target's own passes. Each has a file of the same name, which opens with an example.
#pragma once

#include <functional>

#include "ir/graph.hpp"

namespace ringlet::gpu {

void absorb_casts(ir::Function& function);
void narrow_products(ir::Function& function, DType narrow);
void scalarise_shapes(ir::Function& function);

// The last pass. `has_kernel` is asked about each node that computes tensors from tensors.
void place_values(ir::Function& function, const std::function<bool(const ir::Node&)>& has_kernel);

ir::Formula casting(DType from, DType to);
// What the value is a plain cast of, if that has the type `from`. Otherwise null.
ir::Value* cast_source(const ir::Value* value, DType from);

}  // namespace ringlet::gpu
