// Joins the tables of the array families.
#include "onnx/ops/array/array.hpp"

#include "onnx/ops/families.hpp"

namespace ringlet::onnx {

std::vector<Operator> array_operators() {
  const std::span<const Operator> families[] = {
      activation_operators(),
      algebra_operators(),
      arithmetic_operators(),
      block_format_operators(),
      cast_operators(),
      generator_operators(),
      indexing_operators(),
      packing_operators(),
      quantisation_operators(),
      quantised_layer_operators(),
      quantised_product_operators(),
      reduction_operators(),
      search_operators(),
      shape_operators(),
      signal_operators(),
      slicing_operators(),
      text_operators(),
  };
  std::vector<Operator> all;
  for (const auto family : families) all.insert(all.end(), family.begin(), family.end());
  return all;
}

}  // namespace ringlet::onnx
