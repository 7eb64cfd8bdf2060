// Types and values, between the host's form and Ringlet's.
#pragma once

#include "onnx/model.hpp"
#include "provider/host/ort.hpp"

namespace ringlet::provider {

// What the model declares or the host has inferred. Of kind `other` unless Ringlet can hold it.
onnx::DeclaredType declared_type(const OrtValueInfo& value);
std::optional<Dims> static_shape(const onnx::DeclaredType& type);  // If every extent is known.

// Elements in the host's layout. The result views `data` and has no owner, unless they are of fewer
// than 8 bits, which the host packs.
Tensor view_elements(DType dtype, Dims shape, const void* data);

// Each views the host's memory where it can, and then has no owner.
Tensor view_tensor(const OrtValue& value);
Datum view_input(const OrtKernelContext& context, size_t index, const onnx::DeclaredType& type);

// Whether the two lay this type out alike, so that a result may be written straight to the host.
bool has_host_layout(DType dtype);
// Both make the output, unless the caller of the session has bound one.
std::byte* output_memory(OrtKernelContext& context, size_t index, DimsView shape);
void write_output(OrtKernelContext& context, size_t index, const Tensor& dense);

}  // namespace ringlet::provider
