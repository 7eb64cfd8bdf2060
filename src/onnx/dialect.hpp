// ONNX Runtime's reading of an operator, where that is not the standard's.
#pragma once

#include <string_view>

namespace ringlet::onnx {

// An integer attribute that asks for that reading. The provider sets it, and it is saved with the
// node. provider/departures.cpp lists the operators that take it.
constexpr std::string_view as_onnxruntime = "ringlet.as_onnxruntime";

}  // namespace ringlet::onnx
