// NumPy's .npy format.
#pragma once

#include <string>

#include "support/files/files.hpp"

namespace ringlet::tools {

// The result may be strided, and may point into `bytes`. NumPy saves the types that it lacks, such
// as bfloat16, as bare bytes: those are taken to be `declared`, if that is such a type of that
// size.
Tensor read_npy(const Bytes& bytes, DType declared);

std::string write_npy(const Tensor& tensor);

}  // namespace ringlet::tools
