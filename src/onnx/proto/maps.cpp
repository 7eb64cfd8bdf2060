#include "onnx/proto/maps.hpp"

#include <algorithm>

#include "onnx/proto/fields.hpp"
#include "onnx/proto/proto.hpp"
#include "onnx/proto/tensor.hpp"
#include "onnx/proto/wire.hpp"
#include "support/error.hpp"

namespace ringlet::onnx {
namespace {

// Tensors of one type and size, one after another.
Tensor laid_end_to_end(std::span<const Tensor> parts, DType dtype, Dims shape) {
  const Tensor all = Tensor::empty(dtype, std::move(shape));
  std::byte* next = all.data;
  for (const Tensor& part : parts) {
    if (part.dtype != dtype || part.size() * std::ssize(parts) != all.size()) {
      fail(ErrorKind::invalid_input, "a map does not have one {} value for each key", dtype);
    }
    copy_elements(size_of(dtype), part.shape, part.data, part.strides, next,
                  dense_strides(part.shape));
    next += part.bytes();
  }
  return all.clone();
}

Datum read_map(const Bytes& message, const DeclaredType& type) {
  Dims integers;
  std::vector<std::string> strings;
  std::vector<Tensor> values;
  ExternalData none;
  for (const wire::Field& field : wire::Fields(message.view)) {
    if (field.number == proto::map::integer_keys) {
      field.for_each_integer([&](int64_t key) { integers.push_back(key); });
    }
    if (field.number == proto::map::string_keys) strings.emplace_back(field.bytes());
    if (field.number != proto::map::values) continue;
    for (const wire::Field& item : wire::Fields(field.bytes())) {
      if (item.number != proto::container::tensor) continue;
      values.push_back(read_tensor({item.bytes(), message.owner}, none).value);
    }
  }
  const Tensor keys = type.key == DType::string
                          ? Tensor::of_strings({std::ssize(strings)}, strings)
                          : Tensor::of_integers(type.key, {std::ssize(integers)}, integers);
  if (values.empty() && keys.size() > 0) fail(ErrorKind::invalid_input, "a map has no values");
  return Datum::sequence({keys, laid_end_to_end(values, type.dtype, keys.shape)});
}

std::string write_map(const std::string& name, const Tensor& keys, const Tensor& values) {
  wire::Writer out, items;
  out.bytes(proto::container::name, name);
  out.integer(proto::map::key_type, static_cast<int>(keys.dtype));
  if (keys.dtype == DType::string) {
    for (const std::string_view key : std::span(keys.as<std::string_view>(), keys.size())) {
      out.bytes(proto::map::string_keys, key);
    }
  } else {
    for (const int64_t key : keys.integers()) out.integer(proto::map::integer_keys, key);
  }
  items.integer(proto::container::content, proto::container::of_tensor);
  for (int64_t i = 0; i < values.size(); ++i) {
    const Tensor value{values.dtype, {}, {}, values.data + i * size_of(values.dtype), values.owner};
    items.bytes(proto::container::tensor, write_initializer({"", value}));
  }
  out.bytes(proto::map::values, items.finish());
  return out.finish();
}

bool are_same_keys(const Tensor& a, const Tensor& b) {
  if (a.dtype != DType::string) return a.integers() == b.integers();
  return std::ranges::equal(std::span(a.as<std::string_view>(), a.size()),
                            std::span(b.as<std::string_view>(), b.size()));
}

}  // namespace

std::pair<std::string, Datum> read_maps(const Bytes& message, const DeclaredType& type) {
  std::string name;
  std::vector<Datum> maps;
  for (const wire::Field& field : wire::Fields(message.view)) {
    if (field.number == proto::container::name) name = field.bytes();
    if (field.number == proto::container::map && type.is_map_sequence()) {
      maps.push_back(read_map({field.bytes(), message.owner}, type));
    }
  }
  return {name, type.is_map_sequence() ? stack_maps(maps, type) : read_map(message, type)};
}

std::string write_maps(const std::string& name, const Datum& datum) {
  const Tensor keys = datum.tensors.at(0).dense(), values = datum.tensors.at(1).dense();
  if (values.rank() == 1) return write_map(name, keys, values);
  wire::Writer out;
  out.bytes(proto::container::name, name);
  out.integer(proto::container::content, proto::container::of_map);
  for (int64_t row = 0; row < values.shape[0]; ++row) {
    out.bytes(proto::container::map,
              write_map("", keys, values.sliced(Dims{row, 0}, Dims{1, 1}, {1, keys.size()})));
  }
  return out.finish();
}

Datum stack_maps(std::span<const Datum> maps, const DeclaredType& type) {
  const Tensor keys = maps.empty() ? Tensor::empty(type.key, {0}) : maps[0].tensors[0];
  std::vector<Tensor> rows;
  for (const Datum& map : maps) {
    if (!are_same_keys(keys, map.tensors[0])) {
      fail(ErrorKind::unsupported, "the maps of a sequence must have the same keys");
    }
    rows.push_back(map.tensors[1]);
  }
  return Datum::sequence(
      {keys, laid_end_to_end(rows, type.dtype, {std::ssize(maps), keys.size()})});
}

}  // namespace ringlet::onnx
