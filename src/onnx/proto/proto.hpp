// Reads and writes ONNX's protobuf messages.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "onnx/model.hpp"
#include "support/files/files.hpp"

namespace ringlet::onnx {

class ExternalData;

// Large weights stay where they lie in `bytes`, or in their mapped external files. Those are found
// in `folder`; without one, external data is an error.
Model read_model(const Bytes& bytes, const std::optional<std::string>& folder);
Model read_model_file(const std::string& path);
// `subject` names the bytes in errors.
Model read_model(const Bytes& bytes, ExternalData& external, const std::string& subject);

// Takes a large tensor's raw data, and gives the location that it will have as external data.
using PlaceWeight = std::function<std::string(const Bytes& raw)>;

// One ModelProto, which without `place_weight` is self-contained.
std::string write_model(const Model& model, const PlaceWeight& place_weight = {});

// A TensorProto, SequenceProto or OptionalProto, as `type` says, and the name that it carries.
std::pair<std::string, Datum> read_datum(const Bytes& bytes, const DeclaredType& type);
std::string write_datum(const std::string& name, const Datum& datum, const DeclaredType& type);

// Elements as a TensorProto's raw_data holds them, with those of under 8 bits packed. Neither takes
// strings, and each result may share its argument's memory.
Bytes raw_data(const Tensor& dense);
Tensor from_raw_data(DType dtype, const Dims& shape, const Bytes& raw);

// Single messages, for a Document.
ValueInfo read_declaration(std::string_view message);
std::string write_declared_type(const DeclaredType& type);
std::string write_initializer(const Initializer& initializer);
std::string write_attribute(const Attribute& attribute);

}  // namespace ringlet::onnx
