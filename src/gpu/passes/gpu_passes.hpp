// The GPU target's own passes. Each has a file of the same name, which opens with an example.
#pragma once

#include <functional>

#include "gpu/hardware.hpp"
#include "ir/graph.hpp"

namespace ringlet::gpu {

void absorb_casts(ir::Function& function);
void absorb_masks(ir::Function& function);
void keep_operands_narrow(ir::Function& function);
void merge_projections(ir::Function& function);
void narrow_biases(ir::Function& function);
void narrow_products(ir::Function& function, DType narrow, bool spares_convolutions);
void scalarise_shapes(ir::Function& function);
void widen_between_products(ir::Function& function);

// `has_kernel` is asked about each node whose primitive needs_kernel().
void place_values(ir::Function& function, const std::function<bool(const ir::Node&)>& has_kernel);
// The only passes that follow it.
void fuse_steps(ir::Function& function, const Hardware& hardware);
void fuse_norms(ir::Function& function);

ir::Formula casting(DType from, DType to);
// What the value is a plain cast of, if that has the type `from`. Otherwise null.
ir::Value* cast_source(const ir::Value* value, DType from);

}  // namespace ringlet::gpu
