#include "provider/host/values.hpp"

#include <algorithm>

#include "onnx/proto/bits.hpp"
#include "onnx/proto/proto.hpp"

namespace ringlet::provider {
namespace {

using TypeKind = onnx::DeclaredType::Kind;

// Undefined for a type whose layout in the host's memory is not known here.
DType dtype_from_host(ONNXTensorElementDataType type) {
  // Past this type the host's numbers part from ONNX's.
  if (type <= ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT4E2M1) return static_cast<DType>(type);
  if (type == ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT2) return DType::u2;
  if (type == ONNX_TENSOR_ELEMENT_DATA_TYPE_INT2) return DType::i2;
  return DType::undefined;
}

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
    const auto element = create(ort().ReleaseTypeInfo, ort().GetSequenceElementType,
                                ask(ort().CastTypeInfoToSequenceTypeInfo, info));
    type = read_type_info(element.get());
    const bool holds_tensors = type.kind == TypeKind::tensor && !type.is_optional;
    type.kind = holds_tensors ? TypeKind::sequence : TypeKind::other;
  } else if (kind == ONNX_TYPE_OPTIONAL) {
    const auto content = create(ort().ReleaseTypeInfo, ort().GetOptionalContainedTypeInfo,
                                ask(ort().CastTypeInfoToOptionalTypeInfo, info));
    type = read_type_info(content.get());
    type.is_optional = true;
  }
  return type;
}

Tensor copy_strings(const OrtValue& value, Dims shape) {
  std::vector<size_t> starts(element_count(shape));
  std::string characters(ask(ort().GetStringTensorDataLength, &value), 0);
  check(ort().GetStringTensorContent(&value, characters.data(), characters.size(), starts.data(),
                                     starts.size()));
  starts.push_back(characters.size());
  const Tensor views = Tensor::empty(DType::string, std::move(shape));
  for (size_t i = 0; i + 1 < starts.size(); ++i) {
    views.as<std::string_view>()[i] = {characters.data() + starts[i], starts[i + 1] - starts[i]};
  }
  return views.clone();
}

// The host gives each element as a copy.
Datum copy_sequence(const OrtValue& sequence) {
  OrtAllocator* allocator = nullptr;
  check(ort().GetAllocatorWithDefaultOptions(&allocator));
  std::vector<Tensor> items(ask(ort().GetValueCount, &sequence));
  for (int index = 0; index < std::ssize(items); ++index) {
    auto item = create(ort().ReleaseValue, ort().GetValue, &sequence, index, allocator);
    items[index] = view_tensor(*item);
    if (!items[index].owner) items[index].owner = std::move(item);
  }
  return Datum::sequence(std::move(items));
}

void write_strings(OrtValue* value, std::span<const std::string_view> texts) {
  for (size_t index = 0; index < texts.size(); ++index) {
    char* room = nullptr;
    check(ort().GetResizedStringTensorElementBuffer(value, index, texts[index].size(), &room));
    std::ranges::copy(texts[index], room);
  }
}

}  // namespace

onnx::DeclaredType declared_type(const OrtValueInfo& value) {
  return read_type_info(ask(ort().GetValueInfoTypeInfo, &value));
}

std::optional<Dims> static_shape(const onnx::DeclaredType& type) {
  if (!type.shape) return {};
  Dims shape;
  for (const onnx::Dimension& dimension : *type.shape) {
    if (!dimension.value) return {};
    shape.push_back(*dimension.value);
  }
  return shape;
}

Tensor view_elements(DType dtype, Dims shape, const void* data) {
  if (data == nullptr) return Tensor::zeros(dtype, std::move(shape));  // It has no elements.
  if (bit_width(dtype) < 8) {
    return onnx::unpack_bits(dtype, shape, static_cast<const char*>(data), bit_width(dtype));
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

const OrtValue* input_of(const OrtKernelContext& context, size_t index) {
  const OrtValue* value = nullptr;
  check(ort().KernelContext_GetInput(&context, index, &value));
  return value;
}

Datum view_input(const OrtValue* value, const onnx::DeclaredType& type) {
  if (value == nullptr || ask(ort().HasValue, value) == 0) return {};
  if (type.kind == TypeKind::sequence) return copy_sequence(*value);
  Datum datum{Datum::Kind::tensor};
  datum.tensors.push_back(view_tensor(*value));
  return datum;
}

bool has_host_layout(DType dtype) { return dtype != DType::string && bit_width(dtype) >= 8; }

bool can_be_on_device(const onnx::DeclaredType& type) {
  return type.kind == TypeKind::tensor && !type.is_optional && has_host_layout(type.dtype);
}

OrtValue& make_output(OrtKernelContext& context, size_t index, DimsView shape) {
  OrtValue* value = nullptr;
  check(ort().KernelContext_GetOutput(&context, index, shape.data(), shape.size(), &value));
  return *value;
}

std::byte* elements_of(OrtValue& output) {
  void* data = nullptr;
  check(ort().GetTensorMutableData(&output, &data));
  return static_cast<std::byte*>(data);
}

void write_output(OrtValue& output, const Tensor& dense) {
  if (dense.dtype == DType::string) {
    return write_strings(&output, std::span(dense.as<std::string_view>(), dense.size()));
  }
  const Bytes raw = onnx::raw_data(dense);
  std::ranges::copy(raw.view, reinterpret_cast<char*>(elements_of(output)));
}

}  // namespace ringlet::provider
