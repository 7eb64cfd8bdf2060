// A .npy file is a magic string, a version, a Python dict that describes the array, and elements.
#include "tools/files/npy.hpp"

#include <algorithm>
#include <array>
#include <filesystem>

#include "tools/parsing.hpp"

namespace ringlet::tools {
namespace {

constexpr std::string_view magic = "\x93NUMPY";
constexpr size_t header_alignment = 64;

struct TypeCode {
  std::string_view code;
  DType dtype;
};

constexpr auto type_codes = std::to_array<TypeCode>({
    {"b1", DType::boolean},
    {"i1", DType::i8},
    {"i2", DType::i16},
    {"i4", DType::i32},
    {"i8", DType::i64},
    {"u1", DType::u8},
    {"u2", DType::u16},
    {"u4", DType::u32},
    {"u8", DType::u64},
    {"f2", DType::f16},
    {"f4", DType::f32},
    {"f8", DType::f64},
    {"c8", DType::c64},
    {"c16", DType::c128},
});

struct Header {
  std::string_view type;  // As in "f4" or "U12".
  bool is_big_endian = false;
  bool is_column_major = false;
  Dims shape;
  std::string_view elements;  // The rest of the file.
};

[[noreturn]] void refuse(std::string_view cause) { fail(ErrorKind::invalid_input, "{}", cause); }

// The text after a key of the dict.
std::string_view field(std::string_view dict, std::string_view key) {
  const size_t colon = dict.find(':', dict.find(key));
  if (colon == std::string_view::npos) refuse(fmt::format("its header has no {}", key));
  return trim(dict.substr(colon + 1));
}

Dims parse_shape_tuple(std::string_view text) {
  if (!text.starts_with('(')) refuse("its header has a malformed shape");
  Dims shape;
  for (const std::string_view item : split(text.substr(1, text.find(')') - 1), ",")) {
    const auto extent = parse_number<int64_t>(item);
    if (!extent || *extent < 0) refuse("its header has a malformed shape");
    shape.push_back(*extent);
  }
  return shape;
}

Header parse_header(std::string_view file) {
  if (!file.starts_with(magic)) refuse("it is not a .npy file");
  const size_t length_at = magic.size() + 2;
  const bool is_version_1 = read_at<uint8_t>(file, magic.size()) == 1;
  const size_t dict_at = length_at + (is_version_1 ? 2 : 4);
  const size_t length =
      is_version_1 ? read_at<uint16_t>(file, length_at) : read_at<uint32_t>(file, length_at);
  const std::string_view dict = bytes_at(file, dict_at, length);

  std::string_view descr = field(dict, "descr");
  if (descr.starts_with('[')) refuse("it holds records, and not one type of element");
  descr = descr.substr(0, descr.find_first_of("'\"", 1));
  if (descr.size() < 3) refuse("its header has a malformed descr");
  return {.type = descr.substr(2),
          .is_big_endian = descr[1] == '>',
          .is_column_major = field(dict, "fortran_order").starts_with("True"),
          .shape = parse_shape_tuple(field(dict, "shape")),
          .elements = file.substr(dict_at + length)};
}

DType dtype_of_code(std::string_view code, DType declared) {
  const auto* known = std::ranges::find(type_codes, code, &TypeCode::code);
  if (known != type_codes.end()) return known->dtype;
  if (code.starts_with('O')) refuse("it holds pickled objects; save an array of numbers or of str");
  const bool numpy_lacks_declared =
      std::ranges::count(type_codes, declared, &TypeCode::dtype) == 0 &&
      (is_float(declared) || is_integer(declared));
  const bool is_bare =
      code == fmt::format("V{}", size_of(declared)) || (code == "f1" && declared == DType::f8e5m2);
  if (numpy_lacks_declared && is_bare) return declared;
  refuse(fmt::format("its elements are of type {}, and not {}", quote(code), declared));
}

void reverse_each(std::span<char> bytes, size_t unit) {
  for (size_t at = 0; at < bytes.size(); at += unit) std::ranges::reverse(bytes.subspan(at, unit));
}

Tensor read_numbers(const Header& header, DType dtype, const Bytes& file) {
  Bytes elements{bytes_at(header.elements, 0, byte_count(dtype, header.shape)), file.owner};
  if (dtype == DType::boolean) {  // NumPy takes any byte but zero as true.
    std::string flags(elements.view);
    for (char& flag : flags) flag = flag != 0 ? 1 : 0;
    elements = Bytes::of(std::move(flags));
  } else if (header.is_big_endian) {
    const bool is_complex = dtype == DType::c64 || dtype == DType::c128;
    std::string swapped(elements.view);
    reverse_each(swapped, size_of(dtype) / (is_complex ? 2 : 1));
    elements = Bytes::of(std::move(swapped));
  }
  auto* data = reinterpret_cast<std::byte*>(const_cast<char*>(elements.view.data()));
  return {dtype, header.shape, dense_strides(header.shape), data, elements.owner};
}

// The standard library converts between UTF-32 and UTF-8 only for paths.
std::string to_utf8(std::string_view utf32) {
  std::u32string text(utf32.size() / sizeof(char32_t), U'\0');
  std::memcpy(text.data(), utf32.data(), utf32.size());
  return std::filesystem::path(text).string();
}

std::u32string to_utf32(std::string_view utf8) {
  return std::filesystem::path(std::u8string(utf8.begin(), utf8.end())).u32string();
}

// Elements have one width, and are padded with zeros: bytes for "S", and UTF-32 for "U".
Tensor read_strings(const Header& header) {
  const bool is_unicode = header.type.starts_with('U');
  const size_t length = parse_number<uint32_t>(header.type.substr(1)).value_or(0);
  if (length == 0) refuse("its header has a malformed descr");
  const size_t width = length * (is_unicode ? sizeof(char32_t) : 1);
  std::vector<std::string> values;
  for (int64_t i = 0, count = element_count(header.shape); i < count; ++i) {
    std::string value(bytes_at(header.elements, i * width, width));
    if (is_unicode && header.is_big_endian) reverse_each(value, sizeof(char32_t));
    if (is_unicode) value = to_utf8(value);
    value.erase(value.find_last_not_of('\0') + 1);
    values.push_back(std::move(value));
  }
  return Tensor::of_strings(header.shape, std::move(values));
}

std::string write_header(std::string_view descr, DimsView shape) {
  std::string extents;
  for (const int64_t extent : shape) extents += fmt::format("{}, ", extent);
  std::string dict =
      fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': ({})}}", descr, extents);
  const size_t unpadded = magic.size() + 4 + dict.size();
  dict.append(header_alignment - unpadded % header_alignment, ' ').back() = '\n';
  const std::array version_and_length{'\1', '\0', static_cast<char>(dict.size() & 0xff),
                                      static_cast<char>(dict.size() >> 8)};
  return std::string(magic).append(version_and_length.data(), version_and_length.size()) + dict;
}

std::string write_strings(const Tensor& tensor) {
  std::vector<std::u32string> values;
  size_t width = 1;
  for (const std::string_view value : std::span(tensor.as<std::string_view>(), tensor.size())) {
    width = std::max(width, values.emplace_back(to_utf32(value)).size());
  }
  std::string file = write_header(fmt::format("<U{}", width), tensor.shape);
  for (std::u32string& value : values) {
    value.resize(width);
    file.append(reinterpret_cast<const char*>(value.data()), width * sizeof(char32_t));
  }
  return file;
}

}  // namespace

Tensor read_npy(const Bytes& bytes, DType declared) {
  Header header = parse_header(bytes.view);
  if (header.is_column_major) std::ranges::reverse(header.shape);
  const bool holds_strings = header.type.starts_with('U') || header.type.starts_with('S');
  Tensor tensor = holds_strings ? read_strings(header)
                                : read_numbers(header, dtype_of_code(header.type, declared), bytes);
  if (header.is_column_major) {
    std::ranges::reverse(tensor.shape);
    std::ranges::reverse(tensor.strides);
  }
  return tensor;
}

std::string write_npy(const Tensor& tensor) {
  const Tensor dense = tensor.dense();
  if (dense.dtype == DType::string) return write_strings(dense);
  const auto* known = std::ranges::find(type_codes, dense.dtype, &TypeCode::dtype);
  const std::string descr = known != type_codes.end() ? fmt::format("<{}", known->code)
                                                      : fmt::format("|V{}", size_of(dense.dtype));
  std::string file = write_header(descr, dense.shape);
  file.append(dense.as<const char>(), dense.bytes());
  return file;
}

}  // namespace ringlet::tools
