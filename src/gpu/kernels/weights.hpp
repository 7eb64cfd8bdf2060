// The layouts in which products and gathers read constant weights, and the passes that choose them.
#pragma once

#include <optional>
#include <tuple>

#include "gpu/kernels/codegen/plan.hpp"
#include "ir/graph.hpp"

namespace ringlet::gpu::kernels {

// A quantised matrix [depth, columns], or its transpose, in an array of u32:
//
//   words [ceil(depth / codes in a word), columns], each with its first code in the lowest bits
//   scales [blocks, columns], zeros [blocks, columns], and levels [2^bits]: f32, where needed
//
// Neighbouring threads take neighbouring columns, and so read neighbouring words.
struct Codes {
  static constexpr std::string_view format = "gpu_codes";

  int64_t depth_axis = 0;  // In the value that it stands for.
  int64_t depth = 0;
  int64_t columns = 0;
  int64_t bits = 8;
  int64_t block = 1;
  bool has_scales = false;
  bool has_zeros = false;
  int64_t zero = 0;        // The bits of the one zero, otherwise.
  bool is_linear = false;  // A level is (code ^ flip) + lowest, and there is no table.
  int64_t flip = 0;
  int64_t lowest = 0;

  static std::optional<Codes> of(const ir::Value* value);
  auto fields() {
    return std::tie(depth_axis, depth, columns, bits, block, has_scales, has_zeros, zero, is_linear,
                    flip, lowest);
  }

  int64_t codes_in_word() const { return 32 / bits; }
  // How many weights a thread can take from a word with one scale.
  int64_t run() const {
    return block % codes_in_word() == 0 || block >= depth ? codes_in_word() : 1;
  }
  // Whether the depth is all chunks of eight weights with one scale, as matrix cores need.
  bool has_chunks() const { return depth % 8 == 0 && (block % 8 == 0 || block >= depth); }
  int64_t scale_count() const { return divide_up(depth, block) * columns; }
  int64_t scales_start() const { return divide_up(depth, codes_in_word()) * columns; }
  int64_t zeros_start() const { return scales_start() + (has_scales ? scale_count() : 0); }
  int64_t levels_start() const { return zeros_start() + (has_zeros ? scale_count() : 0); }

  // Given a Number, prints weight_of(p, k, column), weight_at(p, offset) for an offset by
  // strides(), and their parts: word_of(p, k, column), scaling_of(p, k, column) and weight_in(p,
  // word, place, scaling).
  void print(Printer& printer) const;
  void bind(Launch& launch, Place data) const;
  Dims strides() const { return depth_axis == 0 ? Dims{1, depth} : Dims{depth, 1}; }
};

// How the second operand of a product lies, unless it is Codes. Packed, it has strides of its own,
// and it may be of a narrower float type than the product.
class Weights {
 public:
  static constexpr std::string_view format = "gpu_strided";

  explicit Weights(const ir::Node& product);

  DType dtype() const { return dtype_; }
  Dims strides(const Call& call, size_t rank) const;  // Broadcast to that rank.

 private:
  DType dtype_;
  std::optional<Dims> strides_;
};

// Each of a convolution's groups has so few features that a thread takes one, with no tiles.
bool has_narrow_groups(const ir::Conv& conv, const ir::Shape& weights);

// Packs matrices that are dequantised from constants, for the products and gathers that read them.
void pack_quantised_weights(ir::Function& function, ThreadPool& threads);
// Packs 16-bit weights behind a cast, 8-bit matrices, and the filters of narrow groups.
void pack_weights(ir::Function& function, ThreadPool& threads);

}  // namespace ringlet::gpu::kernels
