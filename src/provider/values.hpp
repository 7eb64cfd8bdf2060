// Types and values, between the host's form and Ringlet's.
#pragma once

#include "onnx/model.hpp"
#include "provider/host.hpp"

namespace ringlet::provider {

// What the model declares or the host has inferred. Of kind `other` unless Ringlet can hold it.
onnx::DeclaredType declared_type(const OrtValueInfo& value);

// Undefined for a type whose layout in the host's memory is not known here.
DType dtype_from_host(ONNXTensorElementDataType type);

// Elements in the host's layout. The result views `data` and has no owner, unless they are of fewer
// than 8 bits, which the host packs.
Tensor view_elements(DType dtype, Dims shape, const void* data);

// Each views the host's memory where it can, and then has no owner.
Tensor view_tensor(const OrtValue& value);
Datum copy_sequence(const OrtValue& sequence);
Datum view_input(const OrtKernelContext& context, size_t index, const onnx::DeclaredType& type);

// Whether the two lay this type out alike, so that a result may be written straight to the host.
bool has_host_layout(DType dtype);
void fill_value(OrtValue* value, const Tensor& dense);  // It has the same type and shape.
// Both make the output, unless the caller of the session has bound one.
std::byte* output_memory(OrtKernelContext& context, size_t index, DimsView shape);
void write_output(OrtKernelContext& context, size_t index, const Tensor& dense);

}  // namespace ringlet::provider
