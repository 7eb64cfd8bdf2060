// How kernel source holds each element type: one C type in memory, and one to compute in.
#pragma once

#include <string>
#include <string_view>

#include "support/dtype.hpp"

namespace ringlet::gpu::kernels {

// The unsigned type of the same size. What only moves elements uses it, and so serves every type.
DType bits_type(DType dtype);
// The type itself if C has it, and otherwise its bits.
DType stored_type(DType dtype);
// A type of 32 or 64 bits that holds every value.
DType value_type(DType dtype);
std::string_view c_name(DType dtype);  // Of its stored type.

// These take and give C expressions.
std::string decoded(DType dtype, std::string_view stored);
std::string encoded(DType dtype, std::string_view value);  // Rounds or wraps.
std::string from_bits(DType dtype, std::string_view bits);
std::string to_bits(DType dtype, std::string_view stored);

// The bits of a number as an element of the type, and the C expression for that element.
int64_t bits_of(DType dtype, double value);
std::string literal(DType dtype, int64_t bits);

}  // namespace ringlet::gpu::kernels
