#include "tools/describe.hpp"

#include "support/element.hpp"
#include "support/error.hpp"

namespace ringlet::tools {

std::string printable(std::string_view name) {
  std::string quoted = quote(name);
  const bool is_plain = !name.empty() && quoted.size() == name.size() + 2;
  return is_plain ? std::string(name) : quoted;
}

std::string join(const std::vector<std::string>& items, std::string_view separator) {
  std::string text;
  for (size_t i = 0; i < items.size(); ++i) {
    if (i > 0) text += separator;
    text += items[i];
  }
  return text;
}

std::string counted(size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string describe(const Tensor& tensor) {
  return fmt::format("{}{}", tensor.dtype, to_string(tensor.shape));
}

std::string describe_seconds(double seconds) {
  if (seconds < 1e-3) return fmt::format("{:.4g} us", seconds * 1e6);
  if (seconds < 1) return fmt::format("{:.4g} ms", seconds * 1e3);
  return fmt::format("{:.4g} s", seconds);
}

std::string describe_element(const Tensor& tensor, int64_t index) {
  const DType dtype = tensor.dtype;
  const std::byte* element = tensor.data + index * size_of(dtype);
  if (dtype == DType::string) return quote(tensor.as<std::string_view>()[index]);
  if (dtype == DType::f64) return fmt::format("{}", load_real(dtype, element));
  if (is_float(dtype)) return fmt::format("{}", static_cast<float>(load_real(dtype, element)));
  const int64_t value = load_integer(dtype, element);
  if (dtype == DType::boolean) return value != 0 ? "true" : "false";
  if (dtype == DType::u64) return fmt::format("{}", static_cast<uint64_t>(value));
  return fmt::format("{}", value);
}

Tensor split_complex(Tensor tensor) {
  if (tensor.dtype != DType::c64 && tensor.dtype != DType::c128) return tensor;
  tensor.dtype = tensor.dtype == DType::c64 ? DType::f32 : DType::f64;
  tensor.shape.push_back(2);
  tensor.strides = dense_strides(tensor.shape);
  return tensor;
}

}  // namespace ringlet::tools
