// Reads and writes ONNX's protobuf messages.
#pragma once

#include <optional>
#include <string>

#include "onnx/model.hpp"
#include "support/files.hpp"

namespace ringlet::onnx {

// Large weights stay where they lie in `bytes`, or in their mapped external files. Those are found
// in `folder`; without one, external data is an error.
Model read_model(const Bytes& bytes, const std::optional<std::string>& folder);
Model read_model_file(const std::string& path);

// One self-contained ModelProto.
std::string write_model(const Model& model);

// A TensorProto, SequenceProto or OptionalProto, as `type` says, and the name that it carries.
std::pair<std::string, Datum> read_datum(const Bytes& bytes, const DeclaredType& type);

}  // namespace ringlet::onnx
