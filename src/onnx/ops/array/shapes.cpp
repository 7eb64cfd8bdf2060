// Operators that read a shape, or give the same elements another one.
#include <algorithm>

#include "onnx/ops/array/array.hpp"
#include "onnx/ops/operands.hpp"

namespace ringlet::onnx {
namespace {

Expr identity(Op& op) { return op.any_input(0); }

Expr shape_operator(Op& op) {
  const Expr x = op.input(0);
  const auto bound = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + x.rank() : axis, 0, x.rank());
  };
  const int64_t first = bound(op.integer("start", 0));
  const int64_t last = bound(op.integer("end", x.rank()));
  return vector_of(op.builder(), extents_between(x, first, std::max(first, last)));
}

Expr size_operator(Op& op) { return scalar_of(op.builder(), op.input(0).size()); }

// Reshape ---------------------------------------------------------------------------------------

bool has_extent(const Extents& extents, const Extent& extent) {
  return std::find(extents.begin(), extents.end(), extent) != extents.end();
}

// Whether `extent` is 0 whenever `cause` is.
bool vanishes_with(const Extent& extent, const Extent& cause) {
  if (exact_quotient(extent, cause)) return true;
  if (cause.offset() != 0 || cause.monomials().size() != 1) return false;
  const auto& factors = cause.monomials()[0].factors;
  return std::all_of(factors.begin(), factors.end(), [&](const auto& term) {
    const Extent factor = ir::extent_of(term);
    if (factor.is_symbol()) return substitute(extent, {{factor, 0}}) == 0;
    const bool is_broadcast = extent.term() != nullptr && term->kind == ir::Term::Kind::broadcast &&
                              extent.term()->kind == term->kind;
    return exact_quotient(extent, factor) || (is_broadcast && broadcast(extent, factor) == extent);
  });
}

// Whether an extent follows from the shapes of the model's inputs, and not from any data.
bool follows_from_inputs(const ir::Builder& builder, const Extent& extent) {
  const ir::Region* region = &builder.region();
  while (region->owner() != nullptr) region = &region->owner()->parent();
  const Extents symbols = symbols_in(extent);
  return std::all_of(symbols.begin(), symbols.end(),
                     [&](const Extent& symbol) { return has_extent(region->binds, symbol); });
}

// A 0 in the target stands for the input's extent on that axis, even if it arrives when run.
//
// Exporters never mean that by an extent that they compute, and a `select` would hide it from every
// later pass. So where the 0 could only come from an empty input, the two readings are assumed to
// agree. The exception is a size that depends on data, for which 0 is an everyday value, beside a
// -1, with which ONNX's reading always succeeds.
void copy_zeros(const Expr& x, Extents& target) {
  ir::Builder& builder = x.builder();
  for (int64_t axis = 0; axis < std::ssize(target); ++axis) {
    if (target[axis] == 0) target[axis] = x.extent(axis);
  }
  const Extent size = x.size();
  const bool accounts_for_size = product(target) == size;
  for (int64_t axis = 0; axis < std::min(std::ssize(target), x.rank()); ++axis) {
    const Extent extent = target[axis];
    const Extent& copied = x.extent(axis);
    const Extent is_zero = equal(extent, 0);
    if (extent == copied || builder.decide(is_zero) == false) continue;
    if (vanishes_with(copied, extent)) continue;
    const bool means_empty = size != 0 && vanishes_with(size, extent);
    const bool is_rare = means_empty && (accounts_for_size || follows_from_inputs(builder, extent));
    if (is_rare &&
        builder.try_assuming(either(negate(is_zero), equal(copied, 0)), "cannot reshape the empty ",
                             x.shape(), " to ", target, ", where a 0 copies the input's extent")) {
      continue;
    }
    target[axis] = select(is_zero, copied, extent);
  }
}

// What -1 stands for beside the `others`. Shared extents cancel first, as they may be 0.
Extent remaining_extent(Shape source, const Extents& others) {
  Extent divisor = 1;
  for (const Extent& extent : others) {
    const auto shared = std::find(source.begin(), source.end(), extent);
    if (shared != source.end()) {
      source.erase(shared);
    } else {
      divisor = divisor * extent;
    }
  }
  const Extent size = product(source);
  const auto quotient = exact_quotient(size, divisor);
  return quotient ? *quotient : floor_div(size, divisor);
}

// Replaces the -1, wherever it turns out to be.
void infer_remaining(const Expr& x, Extents& target) {
  const bool is_placed = has_extent(target, -1);
  Extents is_inferred;
  Extents others;
  Extent inferred_count = 0;
  for (const Extent& extent : target) {
    const bool is_length = has_extent(x.shape(), extent);
    const bool is_given = is_length || is_known(x.builder(), less_equal(0, extent));
    is_inferred.push_back(is_placed || is_given ? Extent(extent == -1) : equal(extent, -1));
    others.push_back(select(is_inferred.back(), 1, extent));
    inferred_count = inferred_count + is_inferred.back();
    if (!is_length) require_length(x.builder(), others.back(), "an extent of the new shape");
  }
  if (inferred_count == 0) return;
  x.builder().require(less_equal(inferred_count, 1), "the shape ", target, " has more than one -1");
  const Extent remaining = remaining_extent(x.shape(), others);
  for (size_t axis = 0; axis < target.size(); ++axis) {
    target[axis] = select(is_inferred[axis], remaining, target[axis]);
  }
}

Expr reshape_operator(Op& op) {
  const Expr x = op.input(0);
  Shape target = op.shape(1);
  if (!op.flag("allowzero")) copy_zeros(x, target);
  infer_remaining(x, target);
  return reshape(x, target);
}

// Other views -----------------------------------------------------------------------------------

Expr flatten(Op& op) {
  const Expr x = op.input(0);
  const int64_t given = op.integer("axis", 1);
  const int64_t axis = given == x.rank() ? given : x.axis(given);
  return reshape(
      x, {product(extents_between(x, 0, axis)), product(extents_between(x, axis, x.rank()))});
}

Expr squeeze_operator(Op& op) {
  const Expr x = op.input(0);
  const auto axes = axes_operand(op, 1, 13);
  return squeeze(x, axes && !axes->empty() ? *axes : op.unit_axes(0));
}

Expr unsqueeze_operator(Op& op) {
  return unsqueeze(op.input(0), op.opset() < 13 ? op.integers("axes") : op.constant_integers(1));
}

Expr transpose_operator(Op& op) {
  const Expr x = op.input(0);
  const Dims axes = all_axes(x.rank());
  return transpose(x, op.integers("perm", Dims(axes.rbegin(), axes.rend())));
}

Expr expand(Op& op) {
  const Expr x = op.input(0);
  const Shape target = op.shape(1);
  for (const Extent& extent : target) require_length(op.builder(), extent, "an extent");
  return broadcast_to(x, broadcast_shapes(op.builder(), x.shape(), target));
}

// Each repeated axis gets a new one before it, which is broadcast and then merged with it.
Expr tile(Op& op) {
  const Expr x = op.input(0);
  const Extents repeats = op.extents(1);
  if (std::ssize(repeats) != x.rank()) {
    ir::fail_shape("there are {} repeats for {} axes", repeats.size(), x.rank());
  }
  Shape spaced;
  Shape repeated;
  Shape merged;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    require_length(op.builder(), repeats[axis], "a number of repeats");
    if (repeats[axis] != 1) {
      spaced.emplace_back(1);
      repeated.push_back(repeats[axis]);
    }
    if (x.extent(axis) != 1) {
      spaced.push_back(x.extent(axis));
      repeated.push_back(x.extent(axis));
    }
    merged.push_back(repeats[axis] * x.extent(axis));
  }
  return reshape(broadcast_to(reshape(x, spaced), repeated), merged);
}

// Blocks of pixels ------------------------------------------------------------------------------

int64_t block_size(const Op& op) {
  require_rank(op.input(0), 4, "the input");
  const int64_t block = op.integer("blocksize");
  if (block < 1 || block > ir::longest_axis) {
    fail(ErrorKind::invalid_model, "the blocksize cannot be {}", block);
  }
  return block;
}

Extent count_blocks(const Expr& x, int64_t axis, int64_t block) {
  x.builder().require(equal(floor_mod(x.extent(axis), block), 0), "axis ", axis, " of ", x.shape(),
                      " is not a multiple of ", block);
  return floor_div(x.extent(axis), block);
}

Expr depth_to_space(Op& op) {
  const Expr x = op.input(0);
  const int64_t block = block_size(op);
  const Extent& batch = x.extent(0);
  const Extent depth = count_blocks(x, 1, block * block);
  const Extent& height = x.extent(2);
  const Extent& width = x.extent(3);
  const Expr blocks =
      op.choice("mode", {"DCR", "CRD"}) == 0
          ? transpose(reshape(x, {batch, block, block, depth, height, width}), {0, 3, 4, 1, 5, 2})
          : transpose(reshape(x, {batch, depth, block, block, height, width}), {0, 1, 4, 2, 5, 3});
  return reshape(blocks, {batch, depth, height * block, width * block});
}

Expr space_to_depth(Op& op) {
  const Expr x = op.input(0);
  const int64_t block = block_size(op);
  const Extent& batch = x.extent(0);
  const Extent& depth = x.extent(1);
  const Extent height = count_blocks(x, 2, block);
  const Extent width = count_blocks(x, 3, block);
  const Dims order =
      op.choice("mode", {"DCR", "CRD"}) == 0 ? Dims{0, 3, 5, 1, 2, 4} : Dims{0, 1, 3, 5, 2, 4};
  const Expr blocks = transpose(reshape(x, {batch, depth, height, block, width, block}), order);
  return reshape(blocks, {batch, depth * block * block, height, width});
}

}  // namespace

std::span<const Operator> shape_operators() {
  static constexpr Operator table[] = {
      {"DepthToSpace", 1, depth_to_space},
      {"Expand", 8, expand},
      {"Flatten", 1, flatten},
      {"Identity", 1, identity},
      {"Reshape", 5, reshape_operator},
      {"Shape", 1, shape_operator},
      {"Size", 1, size_operator},
      {"SpaceToDepth", 1, space_to_depth},
      {"Squeeze", 1, squeeze_operator},
      {"Tile", 6, tile},
      {"Transpose", 1, transpose_operator},
      {"Unsqueeze", 1, unsqueeze_operator},
  };
  return table;
}

}  // namespace ringlet::onnx
