// Reads TensorProto and SparseTensorProto, in all the ways that they store elements.
#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "onnx/model.hpp"
#include "onnx/proto/external_data.hpp"

namespace ringlet::onnx {

// `message.owner` keeps a large tensor alive, which is not copied. Both may throw wire::Malformed.
Initializer read_tensor(const Bytes& message, ExternalData& external);
// Makes it dense, and takes its bytes from `room`. Throws if that is too little.
Initializer read_sparse_tensor(const Bytes& message, ExternalData& external, int64_t& room);

// A StringStringEntryProto.
std::pair<std::string, std::string> read_entry(std::string_view message);

// Undefined for a number that this version of Ringlet does not know.
DType dtype_numbered(int64_t number);

}  // namespace ringlet::onnx
