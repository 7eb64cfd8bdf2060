#include "api/c/values.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "api/c/errors.hpp"
#include "gpu/devices.hpp"
#include "gpu/tensors.hpp"

namespace ringlet::c {
namespace {

// Indexed by DType.
constexpr auto dlpack_codes = std::to_array<DLDataTypeCode>({
    kDLOpaqueHandle,  // undefined, which has no bits
    kDLFloat,         kDLUInt,
    kDLInt,           kDLUInt,
    kDLInt,           kDLInt,
    kDLInt,
    kDLOpaqueHandle,  // string
    kDLBool,          kDLFloat,
    kDLFloat,         kDLUInt,
    kDLUInt,          kDLComplex,
    kDLComplex,       kDLBfloat,
    kDLFloat8_e4m3fn, kDLFloat8_e4m3fnuz,
    kDLFloat8_e5m2,   kDLFloat8_e5m2fnuz,
    kDLUInt,          kDLInt,
    kDLFloat4_e2m1fn, kDLFloat8_e8m0fnu,
    kDLUInt,          kDLInt,
    kDLFloat6_e2m3fn, kDLFloat6_e3m2fn,
});
static_assert(dlpack_codes.size() == static_cast<size_t>(DType::f6e3m2) + 1);
// They are as large as each other, but their members may be in another order.
static_assert(sizeof(RingletText) == sizeof(std::string_view));

// Where an empty tensor lies, since DLPack gives it a null pointer.
alignas(std::max_align_t) constinit std::byte nowhere{};

DType from_dlpack(DLDataType dtype) {
  for (size_t number = 1; number < dlpack_codes.size() && dtype.lanes == 1; ++number) {
    const auto candidate = static_cast<DType>(number);
    if (dlpack_codes[number] == dtype.code && bit_width(candidate) == dtype.bits) return candidate;
  }
  return DType::undefined;
}

bool is_host_memory(DLDevice device) {
  return device.device_type == kDLCPU || device.device_type == kDLCUDAHost ||
         device.device_type == kDLROCMHost;
}

// Indexed by gpu::Dialect.
constexpr std::array device_types{kDLOpenCL, kDLCUDA, kDLROCM};

DLDevice dlpack_device(const gpu::Device& device) {
  return {device_types[static_cast<size_t>(device.hardware.dialect)], device.ordinal};
}

void check_device(DLDevice given, const Subject& subject) {
  if (is_host_memory(given)) return;
  std::string other;
  if (subject.device != nullptr) {
    const auto [type, id] = dlpack_device(*subject.device);
    if (given.device_type == type && given.device_id == id) return;
    other = fmt::format(" or on the model's device (type {}, number {})",
                        static_cast<int32_t>(type), id);
  }
  subject.refuse(
      fmt::format("is on DLPack device type {}, number {}, but must be in host memory (kDLCPU){}",
                  static_cast<int32_t>(given.device_type), given.device_id, other),
      ErrorKind::unsupported);
}

DType checked_dtype(DLDataType given, uint64_t flags, const Subject& subject) {
  const DType dtype = from_dlpack(given);
  if (dtype == DType::undefined) {
    subject.refuse(fmt::format("has an element type that ONNX lacks: code {}, {} bits, {} lanes",
                               given.code, given.bits, given.lanes));
  }
  if (given.bits < 8 && (flags & DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED) == 0) {
    subject.refuse(fmt::format("is packed {}; give each element a byte, and set "
                               "DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED",
                               dtype),
                   ErrorKind::unsupported);
  }
  return dtype;
}

// Sets the shape and the strides, such that no size or offset in bytes can overflow.
void copy_layout(const DLTensor& view, const Subject& subject, Tensor& tensor) {
  if (view.ndim < 0) subject.refuse("has a negative rank");
  if (view.ndim > 0 && view.shape == nullptr) subject.refuse("has a null shape");
  tensor.shape.assign(view.shape, view.shape + view.ndim);
  tensor.strides.resize(view.ndim);
  const int64_t element = size_of(tensor.dtype);
  int64_t count = 1;
  int64_t reach = 1;
  bool overflowed = false;
  for (int axis = view.ndim; axis-- > 0;) {
    const int64_t extent = tensor.shape[axis];
    if (extent < 0) subject.refuse("has a negative extent: " + to_string(tensor.shape));
    const int64_t stride = view.strides != nullptr && extent > 1 ? view.strides[axis] : count;
    tensor.strides[axis] = stride;
    if (extent <= 1) continue;
    int64_t step = 0;
    overflowed |= __builtin_mul_overflow(stride, stride < 0 ? 1 - extent : extent - 1, &step);
    overflowed |= __builtin_add_overflow(reach, step, &reach);
    overflowed |= __builtin_mul_overflow(count, extent, &count);
  }
  if (overflowed || std::max(count, reach) > INT64_MAX / element) {
    subject.refuse(fmt::format("is too large: shape {}, strides {}", to_string(tensor.shape),
                               to_string(tensor.strides)));
  }
}

void borrow_tensor(const DLTensor& view, uint64_t flags, const Subject& subject, Tensor& tensor) {
  check_device(view.device, subject);
  tensor.dtype = checked_dtype(view.dtype, flags, subject);
  copy_layout(view, subject, tensor);
  const bool is_empty = std::ranges::count(tensor.shape, 0) > 0;
  if (!is_empty && view.data == nullptr) subject.refuse("has null data");
  tensor.on_device = !is_empty && !is_host_memory(view.device);
  if (!tensor.on_device) {
    tensor.data = is_empty ? &nowhere : static_cast<std::byte*>(view.data) + view.byte_offset;
    return;
  }
  if (tensor.dtype == DType::string) subject.refuse("holds strings, so must be in host memory");
  tensor.data = subject.device->from_native({view.data, view.byte_offset});
  if (!tensor.is_aligned()) subject.refuse("is on a device, but is not aligned to an element");
}

// Points a dense tensor of strings at RingletTexts instead.
void convert_to_texts(Tensor& tensor) {
  struct Storage {
    std::shared_ptr<const void> characters;
    std::vector<RingletText> elements;
  };
  const auto storage = std::make_shared<Storage>(Storage{tensor.owner});
  storage->elements.reserve(tensor.size());
  for (const std::string_view value : std::span(tensor.as<std::string_view>(), tensor.size())) {
    storage->elements.push_back(text_of(value));
  }
  tensor.data = reinterpret_cast<std::byte*>(storage->elements.data());
  tensor.owner = storage;
}

DLTensor dlpack_view(Tensor& tensor, gpu::Device* device) {
  gpu::NativeAddress address{};
  if (std::ranges::count(tensor.shape, 0) == 0) {
    address = tensor.on_device ? device->to_native(tensor.data) : gpu::NativeAddress{tensor.data};
  }
  return {.data = address.handle,
          .device = tensor.on_device ? dlpack_device(*device) : DLDevice{kDLCPU, 0},
          .ndim = tensor.rank(),
          .dtype = to_dlpack(tensor.dtype),
          .shape = tensor.shape.data(),
          .strides = tensor.strides.data(),
          .byte_offset = address.offset};
}

struct Export {
  Tensor tensor;
  DLManagedTensorVersioned managed{.dl_tensor = {.device = {kDLCPU}}};
};

}  // namespace

DLDataType to_dlpack(DType dtype) {
  if (dtype == DType::undefined) return {};
  return {static_cast<uint8_t>(dlpack_codes[static_cast<size_t>(dtype)]),
          static_cast<uint8_t>(bit_width(dtype)), 1};
}

void Subject::refuse(std::string_view reason, ErrorKind kind) const {
  fail(kind, "{} {} {}", role, quote(name), reason);
}

void borrow(const RingletValue& value, const Subject& subject, Datum& datum) {
  if (value.kind == RINGLET_ABSENT) {
    datum = {};
    return;
  }
  if (value.kind != RINGLET_SEQUENCE && (value.kind != RINGLET_TENSOR || value.count != 1)) {
    subject.refuse(fmt::format("is neither one tensor nor a sequence: its kind is {}, its count {}",
                               value.kind, value.count));
  }
  if (value.count > 0 && value.tensors == nullptr) subject.refuse("has null tensors");
  datum.kind = value.kind == RINGLET_TENSOR ? Datum::Kind::tensor : Datum::Kind::sequence;
  datum.tensors.resize(value.count);
  for (size_t i = 0; i < value.count; ++i) {
    borrow_tensor(value.tensors[i], value.flags, subject, datum.tensors[i]);
  }
}

bool has_strings(const Datum& datum) {
  return std::ranges::count(datum.tensors, DType::string, &Tensor::dtype) > 0;
}

void view_strings(Datum& datum, const Subject& subject) {
  for (Tensor& tensor : datum.tensors) {
    if (tensor.dtype != DType::string) continue;
    const Tensor views = Tensor::empty(DType::string, tensor.shape);
    copy_elements(sizeof(RingletText), tensor.shape, tensor.data, tensor.strides, views.data,
                  views.strides);
    for (std::string_view& view : std::span(views.as<std::string_view>(), views.size())) {
      const auto [data, size] = std::bit_cast<RingletText>(view);
      if (data == nullptr && size > 0) subject.refuse("has a string with null data");
      view = {data, size};
    }
    tensor = views;
  }
}

void copy_strings(Datum& datum, const Subject& subject) {
  view_strings(datum, subject);
  for (Tensor& tensor : datum.tensors) {
    if (tensor.dtype == DType::string) tensor = tensor.clone();
  }
}

Reach::Reach(const Tensor& tensor) {
  if (tensor.size() == 0) return;
  const int64_t element = size_of(tensor.dtype);
  begin = reinterpret_cast<uintptr_t>(tensor.data);
  end = begin + element;
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    const int64_t step = (tensor.shape[axis] - 1) * tensor.strides[axis] * element;
    (step < 0 ? begin : end) += step;
  }
}

}  // namespace ringlet::c

using namespace ringlet;

void RingletResult::assign(Datum value, gpu::Device* its_device) {
  device = its_device;
  datum = std::move(value);
  views.clear();
  flags = 0;
  for (Tensor& tensor : datum.tensors) {
    if (tensor.dtype == DType::string) c::convert_to_texts(tensor);
    views.push_back(c::dlpack_view(tensor, device));
    if (views.back().dtype.bits < 8) flags = DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED;
  }
}

const char* ringlet_dtype_name(DLDataType dtype) {
  const DType found = c::from_dlpack(dtype);
  return found == DType::undefined ? nullptr : format_as(found).data();  // The names are literals.
}

DLDataType ringlet_dtype(const char* name) {
  for (size_t number = 1; name != nullptr && number < c::dlpack_codes.size(); ++number) {
    const auto dtype = static_cast<DType>(number);
    if (format_as(dtype) == name) return c::to_dlpack(dtype);
  }
  return {};
}

RingletStatus ringlet_copy_to_host(RingletValue tensor, void* host) {
  return c::guarded([&] {
    c::Subject subject{"argument", "tensor"};
    if (tensor.kind != RINGLET_TENSOR) subject.refuse("is not a tensor");
    const auto [type, id] = c::required(tensor.tensors, "the tensor")->device;
    const auto dialect = std::ranges::find(c::device_types, type) - c::device_types.begin();
    if (dialect == std::ssize(c::device_types) || id < 0) subject.refuse("is not on a GPU");
    subject.device = &gpu::open_device({static_cast<gpu::Dialect>(dialect), id});
    Datum datum;
    c::borrow(tensor, subject, datum);
    if (datum.tensor().size() == 0) return;
    const Tensor copy = gpu::download(*subject.device, datum.tensor());
    std::memcpy(c::required(host, "the host memory"), copy.data, copy.bytes());
  });
}

RingletValue ringlet_result_value(const RingletResult* result) {
  if (result == nullptr || result->datum.kind == Datum::Kind::absent) return {};
  return {result->datum.kind == Datum::Kind::tensor ? RINGLET_TENSOR : RINGLET_SEQUENCE,
          result->views.size(), result->views.data(), result->flags};
}

RingletStatus ringlet_result_export(const RingletResult* result, size_t item,
                                    DLManagedTensorVersioned** tensor) {
  return c::create(tensor, [&] {
    const std::vector<Tensor>& tensors = c::required(result, "the result")->datum.tensors;
    if (item >= tensors.size()) {
      fail(ErrorKind::invalid_input, "there is no tensor {} in a result of {}", item,
           tensors.size());
    }
    auto* kept = new c::Export{tensors[item]};
    kept->managed = {
        .version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
        .manager_ctx = kept,
        .deleter = [](auto* self) { delete static_cast<c::Export*>(self->manager_ctx); },
        .flags = result->flags,
        .dl_tensor = c::dlpack_view(kept->tensor, result->device)};
    return &kept->managed;
  });
}

void ringlet_result_free(RingletResult* result) { delete result; }
