#include "cpu/products/products.hpp"

#include "cpu/products/kernels.hpp"

namespace ringlet::cpu {

bool is_float_product(const ir::Node& node) {
  return (node.is<ir::MatMul>() || node.is<ir::Conv>() || node.is<ir::ConvTranspose>()) &&
         node.operand(0)->dtype() == DType::f32 && node.operand(1)->dtype() == DType::f32;
}

std::optional<runtime::Kernel> product_kernel(const ir::Node& node) {
  if (!is_float_product(node)) return std::nullopt;
  return node.is<ir::MatMul>() ? matmul_kernel(node) : convolution_kernel(node);
}

}  // namespace ringlet::cpu
