#include "provider/values.hpp"

#include <algorithm>

namespace ringlet::provider {
namespace {

using TypeKind = onnx::DeclaredType::Kind;

std::vector<onnx::Dimension> declared_shape(const OrtTensorTypeAndShapeInfo* tensor) {
  std::vector<onnx::Dimension> shape;
  for (const int64_t extent : ask_list(ort().GetDimensionsCount, ort().GetDimensions, tensor)) {
    shape.push_back({extent >= 0 ? std::optional(extent) : std::nullopt});
  }
  return shape;
}

onnx::DeclaredType read_type_info(const OrtTypeInfo* info) {
  const ONNXType kind =
      info != nullptr ? ask(ort().GetOnnxTypeFromTypeInfo, info) : ONNX_TYPE_UNKNOWN;
  onnx::DeclaredType type{TypeKind::other};
  if (kind == ONNX_TYPE_TENSOR) {
    const OrtTensorTypeAndShapeInfo* tensor = ask(ort().CastTypeInfoToTensorInfo, info);
    type.dtype = dtype_from_host(ask(ort().GetTensorElementType, tensor));
    if (type.dtype != DType::undefined) type.kind = TypeKind::tensor;
    if (ort().TensorTypeAndShape_HasShape(tensor)) type.shape = declared_shape(tensor);
  } else if (kind == ONNX_TYPE_SEQUENCE) {
    const Owned<OrtTypeInfo> element(
        ask(ort().GetSequenceElementType, ask(ort().CastTypeInfoToSequenceTypeInfo, info)),
        ort().ReleaseTypeInfo);
    type = read_type_info(element.get());
    const bool holds_tensors = type.kind == TypeKind::tensor && !type.is_optional;
    type.kind = holds_tensors ? TypeKind::sequence : TypeKind::other;
  } else if (kind == ONNX_TYPE_OPTIONAL) {
    const Owned<OrtTypeInfo> content(
        ask(ort().GetOptionalContainedTypeInfo, ask(ort().CastTypeInfoToOptionalTypeInfo, info)),
        ort().ReleaseTypeInfo);
    type = read_type_info(content.get());
    type.is_optional = true;
  }
  return type;
}

Tensor copy_strings(const OrtValue& value, Dims shape) {
  std::vector<std::string> texts(element_count(shape));
  for (size_t index = 0; index < texts.size(); ++index) {
    size_t length = 0;
    check(ort().GetStringTensorElementLength(&value, index, &length));
    texts[index].resize(length);
    check(ort().GetStringTensorElement(&value, length, index, texts[index].data()));
  }
  return Tensor::of_strings(std::move(shape), std::move(texts));
}

OrtValue* make_output(OrtKernelContext& context, size_t index, DimsView shape) {
  OrtValue* value = nullptr;
  check(ort().KernelContext_GetOutput(&context, index, shape.data(), shape.size(), &value));
  return value;
}

void write_strings(OrtValue* value, std::span<const std::string_view> texts) {
  for (size_t index = 0; index < texts.size(); ++index) {
    char* room = nullptr;
    check(ort().GetResizedStringTensorElementBuffer(value, index, texts[index].size(), &room));
    std::ranges::copy(texts[index], room);
  }
}

// The host fills each byte from its lowest bits.
Tensor unpack_elements(DType dtype, Dims shape, const uint8_t* packed) {
  Tensor tensor = Tensor::empty(dtype, std::move(shape));
  const int bits = bit_width(dtype);
  int64_t position = 0;
  for (uint8_t& element : std::span(tensor.as<uint8_t>(), tensor.size())) {
    element = (packed[position / 8] >> (position % 8)) & ((1 << bits) - 1);
    position += bits;
  }
  return tensor;
}

void pack_elements(const Tensor& dense, uint8_t* packed) {
  const int bits = bit_width(dense.dtype);
  int64_t position = 0;
  for (const uint8_t element : std::span(dense.as<uint8_t>(), dense.size())) {
    if (position % 8 == 0) packed[position / 8] = 0;
    packed[position / 8] |= (element & ((1 << bits) - 1)) << (position % 8);
    position += bits;
  }
}

}  // namespace

onnx::DeclaredType declared_type(const OrtValueInfo& value) {
  return read_type_info(ask(ort().GetValueInfoTypeInfo, &value));
}

DType dtype_from_host(ONNXTensorElementDataType type) {
  // Past this type the host's numbers part from ONNX's.
  if (type <= ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT4E2M1) return static_cast<DType>(type);
  if (type == ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT2) return DType::u2;
  if (type == ONNX_TENSOR_ELEMENT_DATA_TYPE_INT2) return DType::i2;
  return DType::undefined;
}

Tensor view_elements(DType dtype, Dims shape, const void* data) {
  if (data == nullptr) return Tensor::zeros(dtype, std::move(shape));  // It has no elements.
  if (bit_width(dtype) < 8) {
    return unpack_elements(dtype, std::move(shape), static_cast<const uint8_t*>(data));
  }
  Dims strides = dense_strides(shape);
  return {dtype, std::move(shape), std::move(strides),
          static_cast<std::byte*>(const_cast<void*>(data))};
}

Tensor view_tensor(const OrtValue& value) {
  ONNXTensorElementDataType type{};
  const int64_t* extents = nullptr;
  size_t rank = 0;
  check(ort().GetTensorElementTypeAndShapeDataReference(&value, &type, &extents, &rank));
  const DType dtype = dtype_from_host(type);
  if (dtype == DType::undefined) {
    fail(ErrorKind::unsupported, "element type {} is not supported", static_cast<int>(type));
  }
  Dims shape(extents, extents + rank);
  if (dtype == DType::string) return copy_strings(value, std::move(shape));
  return view_elements(dtype, std::move(shape), ask(ort().GetTensorData, &value));
}

// The host gives each element as a copy.
Datum copy_sequence(const OrtValue& sequence) {
  OrtAllocator* allocator = nullptr;
  check(ort().GetAllocatorWithDefaultOptions(&allocator));
  std::vector<Tensor> items(ask(ort().GetValueCount, &sequence));
  for (int index = 0; index < std::ssize(items); ++index) {
    OrtValue* item = nullptr;
    check(ort().GetValue(&sequence, index, allocator, &item));
    const std::shared_ptr<OrtValue> owner(item, ort().ReleaseValue);
    items[index] = view_tensor(*item);
    if (!items[index].owner) items[index].owner = owner;
  }
  return Datum::sequence(std::move(items));
}

Datum view_input(const OrtKernelContext& context, size_t index, const onnx::DeclaredType& type) {
  const OrtValue* value = nullptr;
  check(ort().KernelContext_GetInput(&context, index, &value));
  if (value == nullptr || ask(ort().HasValue, value) == 0) return {};
  if (type.kind == TypeKind::sequence) return copy_sequence(*value);
  Datum datum{Datum::Kind::tensor};
  datum.tensors.push_back(view_tensor(*value));
  return datum;
}

bool has_host_layout(DType dtype) { return dtype != DType::string && bit_width(dtype) >= 8; }

std::byte* output_memory(OrtKernelContext& context, size_t index, DimsView shape) {
  void* data = nullptr;
  check(ort().GetTensorMutableData(make_output(context, index, shape), &data));
  return static_cast<std::byte*>(data);
}

void fill_value(OrtValue* value, const Tensor& dense) {
  if (dense.dtype == DType::string) {
    return write_strings(value, std::span(dense.as<std::string_view>(), dense.size()));
  }
  void* memory = nullptr;
  check(ort().GetTensorMutableData(value, &memory));
  if (has_host_layout(dense.dtype)) {
    std::copy_n(dense.data, dense.bytes(), static_cast<std::byte*>(memory));
  } else {
    pack_elements(dense, static_cast<uint8_t*>(memory));
  }
}

void write_output(OrtKernelContext& context, size_t index, const Tensor& dense) {
  fill_value(make_output(context, index, dense.shape), dense);
}

}  // namespace ringlet::provider
