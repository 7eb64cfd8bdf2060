#include "support/run_control.hpp"

namespace ringlet {

bool RunControl::deliver(size_t output, Datum& value) const {
  if (!place_output || value.kind != Datum::Kind::tensor) return false;
  const Tensor& from = value.tensor();
  if (from.dtype == DType::string) return false;
  std::byte* place = place_output(output, from.dtype, from.shape);
  if (place == nullptr) return false;
  Tensor to{from.dtype, from.shape, dense_strides(from.shape), place};
  copy_elements(size_of(to.dtype), to.shape, from.data, from.strides, to.data, to.strides);
  value.tensors.front() = std::move(to);
  return true;
}

}  // namespace ringlet
