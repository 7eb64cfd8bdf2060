#include "onnx/proto/tensor.hpp"

#include <charconv>

#include "onnx/proto/bits.hpp"
#include "onnx/proto/fields.hpp"
#include "onnx/proto/proto.hpp"
#include "onnx/proto/wire.hpp"

namespace ringlet::onnx {
namespace {

using wire::Field;
using wire::Fields;

constexpr ErrorKind invalid = ErrorKind::invalid_model;

// Less than a page saves no memory by staying mapped, and kernels prefer aligned data.
constexpr size_t min_mapped_bytes = 4096;

// A TensorProto whose elements are not decoded yet.
struct Header {
  std::string name;
  int64_t dtype = 0;
  Dims shape;
  std::string_view raw;
  std::vector<Field> typed;  // Whichever of float_data, int32_data and so on it has.
  bool is_segment = false;
  bool is_external = false;
  std::vector<std::pair<std::string, std::string>> external;
};

Header read_header(std::string_view message) {
  using namespace proto::tensor;
  Header header;
  for (const Field& field : Fields(message)) {
    switch (field.number) {
      case name: header.name = field.bytes(); break;
      case dtype: header.dtype = field.integer(); break;
      case dims: field.for_each_integer([&](int64_t n) { header.shape.push_back(n); }); break;
      case raw: header.raw = field.bytes(); break;
      case floats:
      case doubles:
      case int32s:
      case int64s:
      case uint64s:
      case strings:
        // A packed list may be empty, and is then not there at all.
        if (field.number == strings || !field.payload.empty()) header.typed.push_back(field);
        break;
      case segment: header.is_segment = true; break;
      case is_external: header.is_external = field.integer() != 0; break;
      case external: header.external.push_back(read_entry(field.bytes())); break;
      default: break;
    }
  }
  return header;
}

int typed_field_of(DType dtype) {
  switch (dtype) {
    case DType::f32:
    case DType::c64: return proto::tensor::floats;
    case DType::f64:
    case DType::c128: return proto::tensor::doubles;
    case DType::i64: return proto::tensor::int64s;
    case DType::u32:
    case DType::u64: return proto::tensor::uint64s;
    case DType::string: return proto::tensor::strings;
    default: return proto::tensor::int32s;
  }
}

// The typed fields' values, laid out as raw data with `width` bytes for each varint.
Bytes join_typed(const std::vector<Field>& fields, size_t width,
                 const std::shared_ptr<const void>& owner) {
  std::string joined;
  for (const Field& field : fields) {
    const bool is_double = field.number == proto::tensor::doubles;
    if (is_double || field.number == proto::tensor::floats) {
      const auto values =
          field.packed(is_double ? wire::Encoding::fixed64 : wire::Encoding::fixed32);
      if (fields.size() == 1) return {values, owner};
      joined += values;
    } else {
      field.for_each_integer([&](int64_t n) { joined.append(reinterpret_cast<char*>(&n), width); });
    }
  }
  return Bytes::of(std::move(joined));
}

uint64_t parse_size(const std::string& key, const std::string& text) {
  uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) {
    fail(invalid, "the {} of its external data is {}, which is no size", key, quote(text));
  }
  return value;
}

Bytes read_external(const Header& header, uint64_t length, ExternalData& files) {
  std::string location;
  uint64_t offset = 0;
  for (const auto& [key, value] : header.external) {
    if (key == "location") location = value;
    if (key == "offset") offset = parse_size(key, value);
    // Some writers give an unknown length as zero.
    if (key == "length" && value != "0") length = parse_size(key, value);
  }
  if (location.empty()) fail(invalid, "its external data has no location");
  return files.read(location, offset, length);
}

Tensor from_stored(DType dtype, const Dims& shape, const Bytes& stored, int bits) {
  const uint64_t size = stored_size(dtype, shape, bits);
  if (stored.view.size() != size) {
    fail(invalid, "it has {} bytes of data, but {} {} needs {}", stored.view.size(), dtype,
         to_string(shape), size);
  }
  if (bit_width(dtype) < 8) {
    Tensor unpacked = unpack_bits(dtype, shape, stored.view.data(), bits);
    if (size >= min_mapped_bytes) release_pages(stored);
    return unpacked;
  }
  auto* data = reinterpret_cast<std::byte*>(const_cast<char*>(stored.view.data()));
  Tensor view{dtype, shape, dense_strides(shape), data, stored.owner};
  if (size >= min_mapped_bytes && dtype != DType::boolean) return view;
  Tensor copy = view.clone();
  if (dtype == DType::boolean) {
    for (uint8_t& element : std::span(copy.as<uint8_t>(), size)) element = element != 0 ? 1 : 0;
  }
  return copy;
}

Tensor from_strings(const Header& header) {
  if (std::ssize(header.typed) != element_count(header.shape)) {
    fail(invalid, "it has {} strings, but its shape is {}", header.typed.size(),
         to_string(header.shape));
  }
  std::vector<std::string> values;
  values.reserve(header.typed.size());
  for (const Field& field : header.typed) values.emplace_back(field.bytes());
  return Tensor::of_strings(header.shape, std::move(values));
}

Tensor decode(const Header& header, const std::shared_ptr<const void>& owner, ExternalData& files) {
  const DType dtype = dtype_numbered(header.dtype);
  if (header.dtype <= 0) fail(invalid, "it has no element type");
  if (dtype == DType::undefined) {
    fail(ErrorKind::unsupported, "element type {} is not supported", header.dtype);
  }
  if (header.is_segment) fail(ErrorKind::unsupported, "segments of tensors are not supported");
  for (const Field& field : header.typed) {
    if (field.number != typed_field_of(dtype)) fail(invalid, "its data is not {}", dtype);
  }
  if (dtype == DType::string) return from_strings(header);

  const int bits = bit_width(dtype);
  if (header.is_external) {
    const Bytes stored = read_external(header, stored_size(dtype, header.shape, bits), files);
    return from_stored(dtype, header.shape, stored, bits);
  }
  if (!header.raw.empty()) return from_stored(dtype, header.shape, {header.raw, owner}, bits);
  // int32_data packs types of 2 and 4 bits as raw data does, but not those of 6.
  return from_stored(dtype, header.shape, join_typed(header.typed, size_of(dtype), owner),
                     bits == 6 ? 8 : bits);
}

// Row-major positions, from indices that are either those or one row of coordinates a value.
Dims sparse_positions(const Tensor& indices, int64_t count, const Dims& shape) {
  const Dims bounds = indices.rank() == 1 ? Dims{element_count(shape)} : shape;
  const bool fits = indices.shape == Dims{count} || indices.shape == Dims{count, std::ssize(shape)};
  if (!fits || !is_integer(indices.dtype)) {
    fail(invalid, "its indices are {} {}, for {} values", indices.dtype, to_string(indices.shape),
         count);
  }
  const Dims coordinates = indices.integers();
  auto next = coordinates.begin();
  Dims positions(count, 0);
  for (int64_t& position : positions) {
    for (const int64_t bound : bounds) {
      const int64_t index = *next++;
      if (index < 0 || index >= bound) fail(invalid, "its index {} is out of range", index);
      position = position * bound + index;
    }
  }
  return positions;
}

Tensor densify(const Tensor& values, const Tensor& indices, const Dims& shape, int64_t& room) {
  if (values.dtype == DType::undefined) fail(invalid, "it has no values");
  const int64_t bytes = byte_count(values.dtype, shape);
  if (bytes > room) {
    fail(ErrorKind::unsupported,
         "it would take {} bytes as a dense tensor, but the limit leaves {}", bytes, room);
  }
  room -= bytes;
  Tensor dense = Tensor::zeros(values.dtype, shape);
  if (values.size() == 0) return dense;
  const int64_t width = size_of(values.dtype);
  const std::byte* value = values.data;
  for (const int64_t position : sparse_positions(indices, values.size(), shape)) {
    std::memcpy(dense.data + position * width, value, width);
    value += width;
  }
  return dense.dtype == DType::string ? dense.clone() : dense;
}

// Whatever goes wrong here, such as a shape that overflows, is the fault of the named tensor.
[[noreturn]] void blame(const std::string& name, const Error& error) {
  fail(error.kind() == ErrorKind::unsupported ? error.kind() : invalid, "cannot read {}: {}",
       name.empty() ? "a tensor" : "the tensor " + quote(name), error.what());
}

}  // namespace

Tensor from_raw_data(DType dtype, const Dims& shape, const Bytes& raw) {
  return from_stored(dtype, shape, raw, bit_width(dtype));
}

Initializer read_tensor(const Bytes& message, ExternalData& external) {
  const Header header = read_header(message.view);
  try {
    return {header.name, decode(header, message.owner, external)};
  } catch (const Error& error) {
    blame(header.name, error);
  }
}

Initializer read_sparse_tensor(const Bytes& message, ExternalData& external, int64_t& room) {
  Initializer values;
  Tensor indices;
  Dims shape;
  for (const Field& field : Fields(message.view)) {
    if (field.number == proto::sparse_tensor::values) {
      values = read_tensor({field.bytes(), message.owner}, external);
    } else if (field.number == proto::sparse_tensor::indices) {
      indices = read_tensor({field.bytes(), message.owner}, external).value;
    } else if (field.number == proto::sparse_tensor::dims) {
      field.for_each_integer([&](int64_t extent) { shape.push_back(extent); });
    }
  }
  try {
    return {values.name, densify(values.value, indices, shape, room)};
  } catch (const Error& error) {
    blame(values.name, error);
  }
}

std::pair<std::string, std::string> read_entry(std::string_view message) {
  std::pair<std::string, std::string> entry;
  for (const Field& field : Fields(message)) {
    if (field.number == proto::entry::key) entry.first = field.bytes();
    if (field.number == proto::entry::value) entry.second = field.bytes();
  }
  return entry;
}

DType dtype_numbered(int64_t number) {
  const bool is_known = number >= 0 && number < std::ssize(names(DType{}));
  return is_known ? static_cast<DType>(number) : DType::undefined;
}

}  // namespace ringlet::onnx
