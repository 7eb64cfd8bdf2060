// The attributes by which convolutions and pools slide a window, and where its taps then fall.
#pragma once

#include "onnx/import/op.hpp"

namespace ringlet::onnx {

// In the order of auto_pad's choices.
enum class Padding : uint8_t { given, same_upper, same_lower, none };

// What to do about a last window that hangs over the end of the padded input.
enum class Overhang : uint8_t { drop, keep, keep_if_first };

// Each list has one entry for each spatial axis.
struct Sliding {
  Shape input, kernel;
  Dims strides, dilations;
  Padding padding = Padding::given;
  Extents before, after;
  Shape output;

  // Reads strides, dilations, auto_pad and pads. Leaves `output` empty.
  static Sliding read(const Op& op, Shape input, Shape kernel);
  // The same, and then works out the automatic padding and the output.
  static Sliding over(const Op& op, Shape input, Shape kernel, Overhang overhang = Overhang::drop);

  int64_t rank() const { return std::ssize(input); }
  Extent span(int64_t axis) const { return (kernel[axis] - 1) * dilations[axis] + 1; }
  ir::Window window() const { return {strides, dilations, before, output}; }
  // Whether the first window may be longer than the padded input, and yet give a result.
  bool may_exceed_input(const ir::Builder& builder, int64_t axis) const;
  // Splits an axis's padding between its ends, as `padding` says.
  void share_padding(int64_t axis, const Extent& total);

  // i64 [kernel[axis], output[axis]]: the input position that each tap of each window reads.
  Expr positions(ir::Builder& builder, int64_t axis) const;
  // The same, as a tensor that broadcasts to [kernel..., output...].
  Expr spread_positions(ir::Builder& builder, int64_t axis) const;
};

// An attribute of `count` integers, each at least `least`, which is also their default.
Dims sizes_attribute(const Op& op, std::string_view name, size_t count, int64_t least);
// The weights' spatial extents, checked against the kernel_shape attribute if there is one.
Shape kernel_of(const Op& op, const Expr& weights);

}  // namespace ringlet::onnx
