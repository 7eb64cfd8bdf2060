#include "onnx/ops/tables.hpp"

#include <bit>
#include <cmath>

#include "reference/reference.hpp"

namespace ringlet::onnx {
namespace {

constexpr int64_t key_of_nan = -1;  // The bits of one of them.

// What `lookup` takes: strings, or i64 that are equal where the numbers are.
Tensor as_keys(const Tensor& x) {
  if (x.dtype == DType::string) return x.dense();
  if (!is_float(x.dtype)) return Tensor::of(x.shape, x.integers());
  Dims keys;
  for (const double real : x.reals()) {
    keys.push_back(std::isnan(real) ? key_of_nan : (real == 0 ? 0 : std::bit_cast<int64_t>(real)));
  }
  return Tensor::of(x.shape, keys);
}

Expr as_keys(const Expr& x) {
  if (x.dtype() == DType::string) return x;
  if (!is_float(x.dtype())) return cast(x, DType::i64);
  const Expr bits = select(equal(x, 0), 0, bitcast(cast(x, DType::f64), DType::i64));
  return select(equal(x, x), bits, key_of_nan);
}

}  // namespace

Tensor string_list(const Op& op, std::string_view name) {
  std::vector<std::string> strings = op.strings(name, std::vector<std::string>());
  const int64_t count = std::ssize(strings);
  return Tensor::of_strings({count}, std::move(strings));
}

Tensor integer_list(const Op& op, std::string_view name) {
  const Dims integers = op.integers(name, Dims());
  return Tensor::of({std::ssize(integers)}, integers);
}

Tensor real_list(const Op& op, std::string_view name) {
  const std::vector<double> reals = op.reals(name, std::vector<double>());
  return Tensor::of_reals(DType::f32, {std::ssize(reals)}, reals);
}

Tensor strings_or_integers(const Op& op, std::string_view strings, std::string_view integers) {
  const Tensor words = string_list(op, strings), numbers = integer_list(op, integers);
  if (words.size() == 0 && numbers.size() == 0) {
    fail(ErrorKind::invalid_model, "attribute {} or {} is required", quote(strings),
         quote(integers));
  }
  return words.size() > 0 ? words : numbers;
}

Expr look_up(const Expr& x, const Tensor& keys) {
  if (is_float(x.dtype()) != is_float(keys.dtype) ||
      (x.dtype() == DType::string) != (keys.dtype == DType::string)) {
    fail(ErrorKind::invalid_model, "cannot look up {} among {}", x.dtype(), keys.dtype);
  }
  return make(ir::Lookup{as_keys(keys)}, {as_keys(x)});
}

Dims look_up(const Tensor& x, const Tensor& keys) {
  return reference::compute(ir::Lookup{as_keys(keys)}, std::array{as_keys(x)})[0].integers();
}

}  // namespace ringlet::onnx
