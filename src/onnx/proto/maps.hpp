// ONNX's messages for the value of a map, and of a sequence of maps.
#pragma once

#include <string>
#include <string_view>

#include "onnx/model.hpp"
#include "support/files/files.hpp"

namespace ringlet::onnx {

// Each takes a type that is_map(). The datum is its keys and its values.
std::pair<std::string, Datum> read_maps(const Bytes& message, const DeclaredType& type);
std::string write_maps(const std::string& name, const Datum& datum);

// Joins maps, each a pair of vectors, into the form that a sequence of them has. Throws unless all
// have the same keys.
Datum stack_maps(std::span<const Datum> maps, const DeclaredType& type);

}  // namespace ringlet::onnx
