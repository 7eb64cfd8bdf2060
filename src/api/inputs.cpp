#include "api/inputs.hpp"

#include <algorithm>

namespace ringlet {
namespace {

using Kind = onnx::DeclaredType::Kind;

std::string describe(const std::vector<onnx::Dimension>& shape) {
  std::string text;
  for (const onnx::Dimension& dimension : shape) {
    if (!text.empty()) text += ", ";
    if (dimension.value.value_or(0) > 0) {
      text += std::to_string(dimension.value.value_or(0));
    } else {
      text += dimension.name.empty() ? "?" : quote(dimension.name);
    }
  }
  return "[" + text + "]";
}

bool fits(const onnx::Dimension& declared, int64_t length) {
  return declared.value.value_or(0) <= 0 || declared.value == length;
}

void check_tensor(const Port& port, const Tensor& tensor) {
  const onnx::DeclaredType& type = port.type;
  if (type.dtype != DType::undefined && tensor.dtype != type.dtype) {
    fail(ErrorKind::invalid_input, "input {} must be {}, but is {}", quote(port.name), type.dtype,
         tensor.dtype);
  }
  if (type.shape && !std::ranges::equal(*type.shape, tensor.shape, fits)) {
    fail(ErrorKind::invalid_input, "input {} must have shape {}, but has {}", quote(port.name),
         describe(*type.shape), to_string(tensor.shape));
  }
}

void check_map(const Port& port, const Datum& given) {
  const std::vector<Tensor>& parts = given.tensors;
  if (parts.size() != 2 || parts[0].dtype != port.type.key || parts[0].rank() != 1 ||
      parts[1].rank() == 0 || parts[1].shape.back() != parts[0].shape[0]) {
    fail(ErrorKind::invalid_input,
         "input {} is a map, so it must be a sequence of two tensors: {} keys, and as many values",
         quote(port.name), port.type.key);
  }
  check_tensor(port, parts[1]);
}

}  // namespace

std::optional<Datum> check_input(const Port& port, const Datum& given) {
  const onnx::DeclaredType& type = port.type;
  if (given.kind == Datum::Kind::absent) {
    if (type.is_optional || port.has_default || port.is_unneeded) return {};
    fail(ErrorKind::invalid_input, "input {} is missing", quote(port.name));
  }
  if (type.is_map()) {
    check_map(port, given);
    return {};
  }
  const bool is_sequence = given.kind == Datum::Kind::sequence;
  if (type.kind != Kind::undeclared && is_sequence != (type.kind == Kind::sequence)) {
    fail(ErrorKind::invalid_input, "input {} must be a {}", quote(port.name),
         is_sequence ? "tensor, but is a sequence" : "sequence, but is a tensor");
  }
  if (!is_sequence && type.shape && type.shape->empty() && given.tensor().rank() > 0 &&
      given.tensor().size() == 1) {
    const Tensor scalar = given.tensor().reshaped({});
    check_tensor(port, scalar);
    return Datum::of(scalar);
  }
  for (const Tensor& tensor : given.tensors) check_tensor(port, tensor);
  return {};
}

}  // namespace ringlet
