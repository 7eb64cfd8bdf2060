// The CPU target's variants for when a user gives up precision. docs/precision.md describes them.
#pragma once

#include <memory>

#include "passes/ranges.hpp"
#include "runtime/target.hpp"

namespace ringlet::cpu {

runtime::Target half_target(DType half);  // f16 or bf16.
runtime::Target int4_target();
runtime::Target int8_target(std::shared_ptr<const passes::Ranges> ranges);
// Computes in f32, and widens the ranges to hold whatever int8_target() would quantise.
runtime::Target calibrating_target(std::shared_ptr<passes::Ranges> ranges);

}  // namespace ringlet::cpu
