// Replaces the constant weights of matmuls and convs with packed ones, once for all equal uses.
//
//   %w = const f32[512, 2048]         %w = packed "float" f32[512, 2048]
//   %y = matmul %x, %w           =>   %y = matmul %x, %w
#pragma once

#include "cpu/gemm/formats/formats.hpp"
#include "cpu/gemm/weight_arena.hpp"

namespace ringlet::cpu {

bool has_weight_format(const ir::Node& node);  // Whether its weights would be packed.

// One serves a whole compilation, in which it runs twice.
class WeightPacker {
 public:
  explicit WeightPacker(const Packing& packing) : packing_(packing) {}

  // Takes the weights behind a `dequantise`, before that is expanded and fused beyond recognition.
  void pack_quantised(ir::Function& function);
  void pack_unshared(ir::Node& node);  // Quantised weights that nothing else reads.
  // Takes the others, once fusion has finished with them, and lets gathers read what is packed.
  // No pass that rewrites gathers may follow, since none knows that a table may be packed.
  void pack_rest(ir::Function& function);

 private:
  struct Result {
    ir::Packed packed;
    bool can_gather;
  };

  void pack(ir::Node& node, bool only_quantised);
  void tie_table(ir::Node& gather) const;

  Packing packing_;
  passes::WeightCache<Result> cache_;
  WeightArena arena_;
};

}  // namespace ringlet::cpu
