// Puts a layer norm with the product that alone reads it, so that for a few rows they are one
// launch.
//
//   %n = layer_norm %x, %scale, %bias           %y, %n = fusion "normed_product" {
//   %y = matmul %n, %w                    =>      ...the same two nodes
//                                               }
//
// The norm is a result too, which gives it memory for when the rows are many.
#include "gpu/kernels/normed_product.hpp"
#include "gpu/passes/gpu_passes.hpp"

namespace ringlet::gpu {

using namespace ir;

namespace {

void fuse_with_norm(Node& product) {
  Node* norm = product.operand(0)->producer();
  if (norm == nullptr || !norm->is<LayerNorm>() || norm->result()->uses().size() != 1 ||
      &norm->parent() != &product.parent() || !kernels::may_normalise_rows(*norm, product)) {
    return;
  }
  Node& fusion =
      product.parent().insert(Fusion{std::string(kernels::normed_product)}, {}, &product);
  fusion.origins = product.origins;
  merge_origins(fusion.origins, norm->origins);
  for (const Node* node : {&product, norm}) {
    fusion.add_result(node->result()->type)->name = node->result()->name;
  }
  product.result()->replace_uses_with(fusion.result(0));
  Region& inside = fusion.add_region();
  for (Node* node : {norm, &product}) node->move_to(inside);
  inside.insert(Yield{}, {product.result(), norm->result()}).origins = fusion.origins;
}

void fuse_norms_in(Region& region) {
  for (Node* node : region.nodes()) {
    if (node->is<MatMul>()) fuse_with_norm(*node);
    if (node->is<Fusion>()) continue;
    for (const auto& inner : node->regions()) fuse_norms_in(*inner);
  }
}

}  // namespace

void fuse_norms(ir::Function& function) { fuse_norms_in(function); }

}  // namespace ringlet::gpu
