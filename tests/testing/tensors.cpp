#include "testing/tensors.hpp"

#include <algorithm>
#include <cmath>

#include "support/element.hpp"
#include "support/error.hpp"

namespace ringlet::testing {
namespace {

bool is_close(double actual, double expected, Tolerance tolerance) {
  if (std::isnan(expected)) return std::isnan(actual);
  if (std::isinf(expected)) return actual == expected;
  return std::abs(actual - expected) <=
         tolerance.absolute + tolerance.relative * std::abs(expected);
}

bool agree(const Tensor& actual, const Tensor& expected, int64_t index, Tolerance tolerance) {
  const DType dtype = actual.dtype;
  const std::byte* a = actual.data + index * size_of(dtype);
  const std::byte* b = expected.data + index * size_of(dtype);
  if (is_float(dtype)) return is_close(load_real(dtype, a), load_real(dtype, b), tolerance);
  if (dtype != DType::string) return std::memcmp(a, b, size_of(dtype)) == 0;
  return actual.as<std::string_view>()[index] == expected.as<std::string_view>()[index];
}

std::string spell(const Tensor& tensor, int64_t index) {
  const std::byte* element = tensor.data + index * size_of(tensor.dtype);
  if (tensor.dtype == DType::string) return quote(tensor.as<std::string_view>()[index]);
  if (is_float(tensor.dtype)) return fmt::format("{}", load_real(tensor.dtype, element));
  return std::to_string(load_integer(tensor.dtype, element));
}

}  // namespace

// SplitMix64.
uint64_t Random::next() {
  uint64_t bits = state_ += 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

int64_t Random::integer(int64_t low, int64_t high) {
  const uint64_t count = static_cast<uint64_t>(high) - static_cast<uint64_t>(low) + 1;
  return static_cast<int64_t>(static_cast<uint64_t>(low) + (count == 0 ? next() : next() % count));
}

double Random::real(double low, double high) {
  return low + (high - low) * static_cast<double>(next() >> 11) * 0x1p-53;
}

Tensor Random::tensor(DType dtype, Dims shape) {
  const double size = is_float(dtype) ? 1 : 9;
  return tensor(dtype, std::move(shape), std::max(-size, lowest(dtype)),
                std::min(size, highest(dtype)));
}

Tensor Random::tensor(DType dtype, Dims shape, double low, double high) {
  Tensor result = Tensor::empty(dtype, std::move(shape));
  const bool is_real = is_float(dtype);
  for (int64_t offset = 0, end = result.bytes(); offset < end; offset += size_of(dtype)) {
    store_real(dtype, result.data + offset,
               is_real ? real(low, high) : std::floor(real(low, high + 1)));
  }
  return result;
}

std::string difference(const Tensor& actual, const Tensor& expected, Tolerance tolerance) {
  if (actual.dtype != expected.dtype || actual.shape != expected.shape) {
    return fmt::format("got {} {}, expected {} {}", actual.dtype, to_string(actual.shape),
                       expected.dtype, to_string(expected.shape));
  }
  const Tensor a = actual.dense();
  const Tensor b = expected.dense();
  for (int64_t i = 0, count = a.size(); i < count; ++i) {
    if (agree(a, b, i, tolerance)) continue;
    return fmt::format("element {} of {} is {}, expected {}", i, to_string(a.shape), spell(a, i),
                       spell(b, i));
  }
  return "";
}

std::string difference(const Datum& actual, const Datum& expected, Tolerance tolerance) {
  if (actual.kind != expected.kind) return "the kinds differ";
  if (actual.tensors.size() != expected.tensors.size()) {
    return fmt::format("got {} tensors, expected {}", actual.tensors.size(),
                       expected.tensors.size());
  }
  for (size_t i = 0; i < actual.tensors.size(); ++i) {
    const std::string problem = difference(actual.tensors[i], expected.tensors[i], tolerance);
    if (!problem.empty()) return fmt::format("tensor {}: {}", i, problem);
  }
  return "";
}

}  // namespace ringlet::testing
