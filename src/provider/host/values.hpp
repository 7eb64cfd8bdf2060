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
Datum view_input(const OrtValue* value, const onnx::DeclaredType& type);
const OrtValue* input_of(const OrtKernelContext& context, size_t index);  // It may be null.

// Whether the two lay this type out alike, so that a result may be written straight to the host.
bool has_host_layout(DType dtype);
// Whether it is a tensor that the host can copy to a device, and that Ringlet can use there.
bool can_be_on_device(const onnx::DeclaredType& type);

// Allocates it, unless that has been done or the caller of the session has bound one.
OrtValue& make_output(OrtKernelContext& context, size_t index, DimsView shape);
std::byte* elements_of(OrtValue& output);
void write_output(OrtValue& output, const Tensor& dense);

}  // namespace ringlet::provider
