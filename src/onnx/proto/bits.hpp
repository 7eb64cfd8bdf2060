// ONNX and ONNX Runtime store elements of fewer than 8 bits as one stream, lowest bits first.
#pragma once

#include <string>

#include "support/tensor.hpp"

namespace ringlet::onnx {

uint64_t stored_size(DType dtype, DimsView shape, int bits);
// The stream's elements are `pitch` bits apart.
Tensor unpack_bits(DType dtype, const Dims& shape, const char* stream, int pitch);
std::string pack_bits(std::string_view elements, int bits);  // Takes the low `bits` of each byte.

}  // namespace ringlet::onnx
