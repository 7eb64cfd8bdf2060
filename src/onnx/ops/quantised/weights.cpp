// ONNX Runtime's operators on weights that are quantised in blocks, beside float activations.
#include <algorithm>
#include <array>

#include "onnx/ops/families.hpp"
#include "onnx/ops/network/network.hpp"
#include "onnx/ops/operands.hpp"
#include "support/files/files.hpp"

namespace ringlet::onnx {
namespace {

// What each 4-bit code stands for. The first is a float with a sign, 2 bits of exponent and 1 of
// mantissa. The second is the NormalFloat of the QLoRA paper: quantiles of a normal distribution.
constexpr std::array<double, 16> fp4_levels{
    0,    1.0 / 192,  2.0 / 3,  1,  1.0 / 3,  0.5,  1.0 / 6,  0.25,
    -0.0, -1.0 / 192, -2.0 / 3, -1, -1.0 / 3, -0.5, -1.0 / 6, -0.25};
constexpr std::array<double, 16> nf4_levels{-1,           -0.696192801, -0.525073051, -0.394917488,
                                            -0.284441382, -0.184773430, -0.091050036, 0,
                                            0.079580300,  0.160930201,  0.246112302,  0.337915242,
                                            0.440709829,  0.562617004,  0.722956836,  1};

int64_t bits_attribute(const Op& op) {
  const int64_t bits = op.integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8) {
    fail(ErrorKind::unsupported, "codes of {} bits are not supported, but only 2, 4 and 8", bits);
  }
  return bits;
}

Expr bytes_input(const Op& op, size_t index) {
  const Expr x = op.input(index);
  if (x.dtype() != DType::u8) {
    fail(ErrorKind::invalid_model, "input {} must be uint8, but is {}", index, x.dtype());
  }
  return x;
}

// Exporters store these operands flat as often as not.
Expr as_matrix(const Expr& x, const Extent& rows, const Extent& columns, std::string_view what) {
  x.builder().require(equal(x.size(), rows * columns), what, " must have ", rows * columns,
                      " elements, but have shape ", x.shape());
  return reshape(x, {rows, columns});
}

// The codes in the bytes along the last axis, each byte's lowest first.
Expr split_bytes(const Expr& bytes, int64_t bits) {
  if (bits == 8) return bytes;
  Shape shape = bytes.shape();
  shape.back() = shape.back() * (8 / bits);
  const Expr shifts = cast(iota(bytes.builder(), 8 / bits) * bits, DType::u8);
  const Expr shifted = ir::apply(ScalarOp::shift_right, {unsqueeze(bytes, {-1}), shifts});
  return reshape(shifted & ((1 << bits) - 1), shape);
}

Expr block_zeros(const Op& op, int64_t rows, int64_t blocks, int64_t bits) {
  if (!op.has_input(3)) return full(op.builder(), DType::f32, {rows, blocks}, 1 << (bits - 1));
  const Expr given = op.input(3);
  if (is_float(given.dtype()))
    return cast(as_matrix(given, rows, blocks, "the zero points"), DType::f32);
  const Extent row_bytes = ir::ceil_div(blocks * bits, 8);
  const Expr codes =
      split_bytes(as_matrix(bytes_input(op, 3), rows, row_bytes, "the zero points"), bits);
  return cast(slice(codes, 1, 0, blocks), DType::f32);
}

// The operands of a `dequantise`.
struct BlockWeights {
  ir::Dequantise op;
  Expr codes, scales, zeros;

  Expr matrix() const {
    const Expr levels = cast(iota(codes.builder(), 1 << op.bits), DType::f32);
    return make(op, {codes, scales, zeros, levels});
  }
};

// An order of the columns in which each block has those of just one group.
struct Regrouping {
  Dims columns;  // A group that does not fill its last block is padded with the one past the last.
  Dims groups;   // Of each block.
};

Regrouping regroup(const Dims& group_of_column, int64_t groups, const ir::Dequantise& op) {
  std::vector<Dims> members(groups);
  for (int64_t column = 0; column < op.columns; ++column) {
    const int64_t group = group_of_column[column];
    if (group < 0 || group >= groups) {
      fail(ErrorKind::invalid_model, "g_idx has {}, but there are {} groups", group, groups);
    }
    members[group].push_back(column);
  }
  Regrouping order;
  for (int64_t group = 0; group < groups; ++group) {
    if (members[group].empty()) continue;
    order.columns.resize(order.groups.size() * op.block, op.columns);
    order.columns.insert(order.columns.end(), members[group].begin(), members[group].end());
    order.groups.resize((order.columns.size() + op.block - 1) / op.block, group);
  }
  return order;
}

Tensor reordered_codes(const Tensor& codes, const ir::Dequantise& op, const Dims& columns) {
  const Tensor from = codes.dense();
  const int64_t bits = op.bits;
  Tensor to = Tensor::zeros(DType::u8, {from.shape[0], (std::ssize(columns) * bits + 7) / 8});
  for (int64_t row = 0; row < from.shape[0]; ++row) {
    const uint8_t* source = from.as<uint8_t>() + row * from.shape[1];
    uint8_t* target = to.as<uint8_t>() + row * to.shape[1];
    for (size_t place = 0; const int64_t column : columns) {
      const size_t bit = std::min(column, op.columns - 1) * bits;
      target[place / 8] |= (source[bit / 8] >> bit % 8 & ((1 << bits) - 1)) << place % 8;
      place += bits;
    }
  }
  release_pages(codes);
  return to;
}

// Each column says which block's scale and zero point it has. Constant weights are put in order
// once, and the activations in each run.
void follow_groups(const Expr& given, Expr& a, BlockWeights& weights) {
  ir::Builder& builder = a.builder();
  const ir::Dequantise op = weights.op;
  const int64_t blocks = (op.columns + op.block - 1) / op.block;
  require_rank(given, 1, "g_idx");
  const Extent& length = given.extent(0);
  builder.require(max(equal(length, op.columns), equal(length, blocks * op.block)),
                  "g_idx must have ", op.columns, " elements, but has ", length);
  Expr groups = slice(given, 0, 0, op.columns);
  const Tensor* known_groups = ir::constant_of(given.value());
  const Tensor* known_codes = ir::constant_of(weights.codes.value());
  if (known_groups == nullptr || known_codes == nullptr) {
    weights.op.block = 1;
  } else {
    const Regrouping order = regroup(known_groups->integers(), blocks, op);
    const int64_t depth = std::ssize(order.columns);
    groups = constant(builder, Tensor::of({std::ssize(order.groups)}, order.groups));
    if (depth != op.columns || !std::ranges::is_sorted(order.columns)) {
      Extents after(a.rank(), 0);
      after.back() = depth != op.columns ? 1 : 0;
      a = gather(pad(a, Extents(a.rank(), 0), after), a.rank() - 1,
                 {constant(builder, Tensor::of({depth}, order.columns))});
      weights.codes = constant(builder, reordered_codes(*known_codes, op, order.columns));
      weights.op.columns = depth;
    }
  }
  weights.scales = gather(weights.scales, 1, {groups});
  weights.zeros = gather(weights.zeros, 1, {groups});
}

Expr n_bit_product(const Op& op, Expr a, int64_t rows) {
  const int64_t depth = count_attribute(op, "K");
  const int64_t bits = bits_attribute(op);
  const int64_t block = count_attribute(op, "block_size");
  // The attribute names the least accurate arithmetic that will do, and 4 is that of 8 bits.
  const ir::MatMul product{.may_round_left = op.integer("accuracy_level", 0) == 4};
  if (block * bits % 8 != 0) fail(ErrorKind::invalid_model, "a block must fill whole bytes");
  if (op.input(1).size() == 0) return matmul(a, full(op.builder(), DType::f32, {depth, rows}, 0));
  const int64_t blocks = (depth + block - 1) / block;
  BlockWeights weights{
      .op = {bits, block, depth},
      .codes = as_matrix(bytes_input(op, 1), rows, blocks * block * bits / 8, "the weights"),
      .scales = cast(as_matrix(real_input(op, 2), rows, blocks, "the scales"), DType::f32),
      .zeros = block_zeros(op, rows, blocks, bits)};
  if (op.has_input(4)) {
    require_min_rank(a, 1, "the input");
    a = require_shape(a, joined(extents_between(a, 0, a.rank() - 1), {depth}), "the input");
    follow_groups(index_input(op, 4), a, weights);
  }
  return matmul(a, transpose(weights.matrix(), {1, 0}), product);
}

Expr matmul_n_bits(Op& op) {
  const Expr a = real_input(op, 0);
  const int64_t rows = count_attribute(op, "N");
  if (op.flag("weight_prepacked")) {
    fail(ErrorKind::unsupported, "weights that are packed for a GPU are not supported");
  }
  Expr y = n_bit_product(op, cast(a, DType::f32), rows);
  if (op.has_input(5)) y = y + cast(require_shape(op.input(5), {rows}, "the bias"), DType::f32);
  return cast(y, a.dtype());
}

Expr matmul_bnb4(Op& op) {
  const Expr a = real_input(op, 0);
  const int64_t rows = count_attribute(op, "N");
  const int64_t depth = count_attribute(op, "K");
  const int64_t block = count_attribute(op, "block_size");
  const int64_t kind = op.integer("quant_type");
  if (kind != 0 && kind != 1) fail(ErrorKind::unsupported, "quant_type {} is not supported", kind);
  op.ignore("training_mode");

  // Blocks run on from row to row, so the matrix is one long row unless they end together.
  const int64_t parts = depth % block == 0 && depth % 2 == 0 ? rows : 1;
  const int64_t length = rows * depth / parts;
  const Expr codes = as_matrix(bytes_input(op, 1), parts, (length + 1) / 2, "the weights");
  const Expr scales =
      as_matrix(real_input(op, 2), parts, ir::ceil_div(length, block), "the scales");
  const Tensor levels = Tensor::of_reals(DType::f32, {16}, kind == 0 ? fp4_levels : nf4_levels);
  const Expr flat =
      make(ir::Dequantise{.bits = 4, .block = block, .columns = length, .high_first = true},
           {codes, cast(scales, DType::f32), full(op.builder(), DType::f32, scales.shape(), 0),
            constant(op.builder(), levels)});
  const Expr weights = reshape(flat, {rows, depth});
  const Expr right = op.flag("transB", true) ? transpose(weights, {1, 0}) : weights;
  return cast(matmul(cast(a, DType::f32), right), a.dtype());
}

// A table that is quantised in blocks along one axis, of which a gather picks some slices. Picking
// comes first, so only those are unpacked.
class BlockGather {
 public:
  explicit BlockGather(const Op& op)
      : data_(op.input(0)),
        axis_(data_.axis(op.integer("gather_axis", 0))),
        block_axis_(data_.axis(op.integer("quantize_axis", 1))),
        bits_(data_.dtype() == DType::u8 ? bits_attribute(op) : 8),
        shape_(data_.shape()) {
    op.ignore("bits");
    if (bits_ < 8 && (axis_ == data_.rank() - 1 || block_axis_ != data_.rank() - 1)) {
      fail(ErrorKind::unsupported,
           "packed codes must be quantised along the last axis, and gathered along another");
    }
    shape_.back() = shape_.back() * (8 / bits_);
    const bool is_one_block = op.integer("block_size", 128) == 0;
    block_ = is_one_block ? max(shape_[block_axis_], 1) : count_attribute(op, "block_size", 128);

    const Expr given = cast(index_input(op, 1), DType::i64);
    const Extent& length = shape_[axis_];
    is_inside_ = (given >= -length) & (given < length);
    positions_ = select(is_inside_, select(given < 0, given + length, given), 0);
  }

  Expr codes() const {
    return cast(split_bytes(gather(data_, axis_, {positions_}), bits_), DType::f32);
  }
  double default_zero() const { return data_.dtype() == DType::u8 ? 1 << (bits_ - 1) : 0; }

  // A scale or a zero point for each code.
  Expr spread(const Expr& parameter, bool is_packed) const {
    const int64_t bits = is_packed ? bits_ : 8;
    Shape shape = shape_;
    shape[block_axis_] = ceil_div(ceil_div(shape[block_axis_], block_) * bits, 8);
    require_rank(parameter, data_.rank(), "a scale or zero point");
    const Expr whole = broadcast_to(parameter, shape);
    if (axis_ == block_axis_) return cast(gather(whole, axis_, {positions_ / block_}), DType::f32);
    const Expr picked = cast(split_bytes(gather(whole, axis_, {positions_}), bits), DType::f32);
    const int64_t moved = block_axis_ + (block_axis_ > axis_ ? positions_.rank() - 1 : 0);
    return gather(picked, moved, {iota(data_.builder(), shape_[block_axis_]) / block_});
  }

  // An index that is out of range picks zeros.
  Expr masked(const Expr& picked) const {
    Shape shape = is_inside_.shape();
    shape.resize(picked.rank() - axis_, 1);
    return select(reshape(is_inside_, shape), picked, 0);
  }

 private:
  Expr data_;
  int64_t axis_;
  int64_t block_axis_;
  int64_t bits_;
  Shape shape_;  // In codes.
  Extent block_;
  Expr is_inside_;
  Expr positions_;
};

Expr gather_block_quantised(Op& op) {
  const BlockGather table(op);
  const Expr scales = real_input(op, 2);
  const Expr codes = table.codes();
  const Expr centred =
      op.has_input(3) ? codes - table.spread(op.input(3), true) : codes - table.default_zero();
  return cast(table.masked(centred * table.spread(scales, false)), scales.dtype());
}

}  // namespace

std::span<const Operator> quantised_weight_operators() {
  static constexpr Operator table[] = {
      {"GatherBlockQuantized", 1, gather_block_quantised, "com.microsoft"},
      {"MatMulBnb4", 1, matmul_bnb4, "com.microsoft"},
      {"MatMulNBits", 1, matmul_n_bits, "com.microsoft"},
  };
  return table;
}

}  // namespace ringlet::onnx
