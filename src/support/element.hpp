// Reads and writes one element of any numeric type, at any alignment.
#pragma once

#include <cstdint>

#include "support/dtype.hpp"

namespace ringlet {

// Exact for every float type. Integers and bools convert.
double load_real(DType dtype, const void* element);
// Sign- or zero-extends; a u64 keeps its bits. A float is truncated, and saturates.
int64_t load_integer(DType dtype, const void* element);

// Rounds to nearest even. An overflow gives infinity, or NaN where the type has no infinity, or the
// largest value where it has neither. To bool it tests for zero. To an integer type it truncates,
// and saturates if the type has 32 bits or more; a narrower type wraps the i32. NaN gives zero in
// every type that has no NaN, but for bool.
void store_real(DType dtype, void* element, double value);
// Wraps to an integer type's width, rounds to a float type, and to bool tests for zero.
void store_integer(DType dtype, void* element, int64_t value);

// The extreme finite values of a numeric type.
double lowest(DType dtype);
double highest(DType dtype);

}  // namespace ringlet
