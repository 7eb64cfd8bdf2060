// The primitives: every kind of IR node, with its attributes and its meaning.
//
// A primitive is plain data. `fields` lists its attributes once, for printing, parsing, hashing
// and symbol substitution. Its type rule is in type_rules.cpp and its definition in reference/.
//
// Axes are never negative. Operands "broadcast" as in NumPy, and an unknown extent may turn out
// to be 1. Where a rule needs two extents to be equal, they are equal when run (a `check` came
// first) but need not be the same expression. Convolutions and pools are channels-last.
#pragma once

#include <string>
#include <variant>

#include "ir/extent.hpp"
#include "ir/formula.hpp"
#include "ir/type.hpp"
#include "support/tensor.hpp"

namespace ringlet::ir {

struct Traits {
  std::string_view name;
  enum Flag : uint8_t {
    none = 0,
    view = 1,            // The result is the operand's memory, addressed differently.
    may_fail = 2,        // Raises an error on some data, so it must not run speculatively.
    has_effect = 4,      // Stays even if nothing uses its results.
    is_random = 8,       // Never folded, merged or hoisted.
    declares_type = 16,  // Result types are given rather than inferred.
    composite = 32,      // Defined by its expansion into other primitives: see composites.hpp.
  };
  int flags = none;

  bool has(Flag flag) const { return (flags & flag) != 0; }
};

// Sources ---------------------------------------------------------------------------------------

struct Const {
  static constexpr Traits traits{"const"};
  Tensor value;  // May be strided and unaligned.
  void fields(auto& f) { f("value", value); }
};

// A constant in a target's own layout. Its type is that of the constant that it stands for.
// Only a kernel that knows `format` may take it as an operand.
struct Packed {
  static constexpr Traits traits{"packed", Traits::declares_type};
  std::string format;
  Dims parameters;
  Tensor data;
  void fields(auto& f) { f("format", format), f("parameters", parameters), f("data", data); }
};

// The i64 vector 0, 1, ..., count - 1.
struct Iota {
  static constexpr Traits traits{"iota"};
  Extent count;
  void fields(auto& f) { f("count", count); }
};

// f32 noise, uniform on [0, 1) or standard normal, and different each time that it runs.
struct Random {
  static constexpr Traits traits{"random", Traits::is_random};
  Shape shape;
  bool normal = false;
  int64_t seed = 0;
  void fields(auto& f) { f("shape", shape), f("normal", normal), f("seed", seed); }
};

// Elementwise -----------------------------------------------------------------------------------

// (operands...), each of which broadcasts to `shape`.
struct Map {
  static constexpr Traits traits{"map"};
  Formula formula;
  Shape shape;
  void fields(auto& f) { f("formula", formula), f("shape", shape); }
};

enum class StringFunction : uint8_t { join, lower, upper, count_pieces, piece };
std::span<const std::string_view> names(StringFunction);

// (operands...) of one shape. `join` (a, b), `lower`, `upper` and `piece` (text, i64 position;
// empty past the last) give strings, and `count_pieces` gives i64.
// Pieces lie between delimiters, or between runs of spaces if that is empty.
struct Strings {
  static constexpr Traits traits{"strings", Traits::may_fail};
  StringFunction function = StringFunction::join;
  std::string delimiter;
  int64_t most_splits = -1;  // Negative for no limit.
  void fields(auto& f) {
    f("function", function), f("delimiter", delimiter), f("most_splits", most_splits);
  }
};

// Views -----------------------------------------------------------------------------------------

struct Reshape {
  static constexpr Traits traits{"reshape", Traits::view};
  Shape shape;
  void fields(auto& f) { f("shape", shape); }
};

// Result axis i is operand axis permutation[i].
struct Transpose {
  static constexpr Traits traits{"transpose", Traits::view};
  Dims permutation;
  void fields(auto& f) { f("permutation", permutation); }
};

struct Broadcast {
  static constexpr Traits traits{"broadcast", Traits::view};
  Shape shape;
  void fields(auto& f) { f("shape", shape); }
};

// On each axis, element i is the operand's element start + i * step, which is in range.
struct Slice {
  static constexpr Traits traits{"slice", Traits::view};
  Extents starts, steps;
  Shape shape;
  void fields(auto& f) { f("starts", starts), f("steps", steps), f("shape", shape); }
};

// Movement --------------------------------------------------------------------------------------

struct Concat {
  static constexpr Traits traits{"concat"};
  int64_t axis = 0;
  void fields(auto& f) { f("axis", axis); }
};

enum class PadMode : uint8_t { constant, reflect, edge, wrap };
std::span<const std::string_view> names(PadMode);

// (x, scalar fill). No amount is negative, and only `constant` pads an empty axis.
struct Pad {
  static constexpr Traits traits{"pad"};
  Extents before, after;
  PadMode mode = PadMode::constant;
  void fields(auto& f) { f("before", before), f("after", after), f("mode", mode); }
};

// (x, indices...): x[:, ..., indices[0], indices[1], ...] with `axis` colons, as in NumPy.
// The indices are i32 or i64 and have one shape. A negative index counts from the end.
struct Gather {
  static constexpr Traits traits{"gather", Traits::may_fail};
  int64_t axis = 0;
  void fields(auto& f) { f("axis", axis); }
};

// How two values become one. On bool, min is "all" and max is "any". NaN wins in both.
enum class Combine : uint8_t { replace, add, mul, min, max };
std::span<const std::string_view> names(Combine);

// (x, updates, indices...): x, with the elements that a gather would read combined with `updates`
// in row-major order.
struct Scatter {
  static constexpr Traits traits{"scatter", Traits::may_fail};
  int64_t axis = 0;
  Combine combine = Combine::replace;
  void fields(auto& f) { f("axis", axis), f("combine", combine); }
};

// Reductions ------------------------------------------------------------------------------------

// The axes, in rising order, stay with extent 1. Over no elements the result is the identity.
struct Reduce {
  static constexpr Traits traits{"reduce"};
  Combine combine = Combine::add;
  Dims axes;
  void fields(auto& f) { f("combine", combine), f("axes", axes); }
};

// The i64 position of the first or last min or max. The axis is not empty, and stays as 1.
struct ArgReduce {
  static constexpr Traits traits{"arg_reduce"};
  Combine combine = Combine::max;
  int64_t axis = 0;
  bool last = false;
  void fields(auto& f) { f("combine", combine), f("axis", axis), f("last", last); }
};

// Inclusive running totals.
struct Cumulative {
  static constexpr Traits traits{"cumulative"};
  Combine combine = Combine::add;
  int64_t axis = 0;
  void fields(auto& f) { f("combine", combine), f("axis", axis); }
};

// Gives the values and i64 positions of the k largest or smallest, best first. Ties go to the
// lower position.
struct TopK {
  static constexpr Traits traits{"topk"};
  Extent k;
  int64_t axis = 0;
  bool largest = true;
  void fields(auto& f) { f("k", k), f("axis", axis), f("largest", largest); }
};

// How a window slides over the spatial axes of [batch, spatial..., channels]. Output position o,
// tap t reads input position o * stride + t * dilation - before. Positions outside are skipped.
struct Window {
  Dims strides, dilations;
  Extents before;  // May be negative.
  Extents output;  // The result's spatial extents.
  void fields(auto& f) {
    f("strides", strides), f("dilations", dilations), f("before", before), f("output", output);
  }
};

// The sum or the maximum of each window. An average is a sum and then a map.
struct Pool {
  static constexpr Traits traits{"pool"};
  Combine combine = Combine::max;
  Dims kernel;
  Window window;
  void fields(auto& f) { f("combine", combine), f("kernel", kernel), window.fields(f); }
};

// Products --------------------------------------------------------------------------------------
//
// Each may end in an epilogue: a formula whose operand 0 is the product and whose operand i is the
// node's operand i + 1, broadcast to the product's shape. Without one it has just two operands.
// A product of u8 and i8 operands, in any mix, accumulates and gives exact i32.

// The type of a product, before any epilogue, whose first operand has this type.
constexpr DType product_dtype(DType operand) {
  return operand == DType::u8 || operand == DType::i8 ? DType::i32 : operand;
}

// (a [..., M, K], b [..., K, N]) gives [..., M, N]. The leading axes broadcast.
struct MatMul {
  static constexpr Traits traits{"matmul"};
  Formula epilogue;
  void fields(auto& f) { f("epilogue", epilogue); }
};

// (x [N, spatial..., C], weights [O, taps..., C / groups]) gives [N, output..., O].
struct Conv {
  static constexpr Traits traits{"conv"};
  Window window;
  int64_t groups = 1;
  Formula epilogue;
  void fields(auto& f) { window.fields(f), f("groups", groups), f("epilogue", epilogue); }
};

// (x [N, spatial..., C], weights [C, taps..., O / groups]) gives [N, output..., O]. Input position
// i, tap t adds to output position i * stride + t * dilation - before.
struct ConvTranspose {
  static constexpr Traits traits{"conv_transpose"};
  Window window;
  int64_t groups = 1;
  Formula epilogue;
  void fields(auto& f) { window.fields(f), f("groups", groups), f("epilogue", epilogue); }
};

// The discrete Fourier transform of signals [..., n, 2], whose last axis has the real and the
// imaginary part. Neither direction divides by n.
struct Fourier {
  static constexpr Traits traits{"fourier"};
  bool inverse = false;
  void fields(auto& f) { f("inverse", inverse); }
};

// Data-dependent sizes: each binds one symbol, `found` ------------------------------------------

// Gives i64 [rank, found], for a rank of at least 1.
struct NonZero {
  static constexpr Traits traits{"nonzero"};
  void fields(auto& /*f*/) {}
};

// (boxes f32 [B, n, 4], scores f32 [B, classes, n], scalar overlap limit, scalar score threshold)
// gives i64 [found, 3]: batch, class and box. A box must score above the threshold.
struct Nms {
  static constexpr Traits traits{"nms"};
  Extent per_class;
  bool centred = false;  // Boxes are centre and size rather than two corners.
  void fields(auto& f) { f("per_class", per_class), f("centred", centred); }
};

// Control ---------------------------------------------------------------------------------------

// Has two regions, then and else. It binds the symbols in its results that stand for extents on
// which the branches disagree.
struct If {
  static constexpr Traits traits{"if", Traits::declares_type};
  Extent condition;
  void fields(auto& f) { f("condition", condition); }
};

// (initial carried values...) runs its region `count` times, or until the yield says to stop.
// The region takes the carried values. It binds the iteration number, and then the extents of
// carried values that vary. It yields the next carried values, and then rows whose shapes are the
// same in each iteration. The results are the last carried values and the stacked rows.
// The node binds the number of iterations that ran, and then the extents of results that vary.
struct Loop {
  static constexpr Traits traits{"loop", Traits::declares_type};
  Extent count;
  void fields(auto& f) { f("count", count); }
};

// Ends every region. Its operands have the receiver's types, except for extents that vary.
struct Yield {
  static constexpr Traits traits{"yield", Traits::has_effect};
  Extent again = 1;  // In a loop, whether another iteration may follow.
  void fields(auto& f) { f("again", again); }
};

// Fails the run unless the condition holds, saying text[0], values[0], text[1] and so on.
// Later nodes rely on it: none may move above it.
struct Check {
  static constexpr Traits traits{"check", Traits::has_effect | Traits::may_fail};
  Extent condition;
  std::vector<std::string> text;
  Extents values;
  void fields(auto& f) { f("condition", condition), f("text", text), f("values", values); }
};

// What a deferred node must learn about an operand, beyond its element type and rank.
enum class Pin : uint8_t { rank, unit_axes, shape, contents };

// An ONNX model that can be imported only once its operands are seen. Every result is `any`.
struct Deferred {
  static constexpr Traits traits{"deferred",
                                 Traits::declares_type | Traits::may_fail | Traits::is_random};
  std::string model;  // Serialised.
  Dims pins;          // A Pin for each operand.
  void fields(auto& f) { f("model", model), f("pins", pins); }
};

// Sequences and optionals -----------------------------------------------------------------------
//
// A position is never negative, and a check has shown that it is in range.

// (tensors...)
struct SequenceMake {
  static constexpr Traits traits{"sequence_make"};
  DType dtype = DType::f32;
  void fields(auto& f) { f("dtype", dtype); }
};

// (sequence, tensor)
struct SequenceInsert {
  static constexpr Traits traits{"sequence_insert"};
  Extent position;
  void fields(auto& f) { f("position", position); }
};

struct SequenceErase {
  static constexpr Traits traits{"sequence_erase"};
  Extent position;
  void fields(auto& f) { f("position", position); }
};

// Binds the extents on which the elements vary.
struct SequenceAt {
  static constexpr Traits traits{"sequence_at", Traits::declares_type};
  Extent position;
  void fields(auto& f) { f("position", position); }
};

// Concatenates the elements along `axis`, or stacks them there. Fails if their shapes do not fit.
// Binds the result's unknown extents. With no elements, those are 0.
struct SequenceJoin {
  static constexpr Traits traits{"sequence_join", Traits::declares_type | Traits::may_fail};
  int64_t axis = 0;
  bool stack = false;
  void fields(auto& f) { f("axis", axis), f("stack", stack); }
};

// Binds the length of a sequence, or for an optional whether it is present. Has no result.
struct Length {
  static constexpr Traits traits{"length"};
  void fields(auto& /*f*/) {}
};

// The same value under a wider or narrower type: wraps or unwraps an optional, forgets or recovers
// a rank. Binds the extents that it learns, and fails if the value does not have the type.
// A scalar type accepts one element of any rank, and an undefined element type accepts any.
// With no operand it gives an absent optional.
struct Retype {
  static constexpr Traits traits{"retype", Traits::declares_type | Traits::may_fail};
  void fields(auto& /*f*/) {}
};

// Between tensors and extents -------------------------------------------------------------------

// Binds one symbol to each element of an integer or bool tensor of static shape. Has no result.
// This is the only way for data to reach a shape or a condition directly.
struct ToHost {
  static constexpr Traits traits{"to_host"};
  void fields(auto& /*f*/) {}
};

// An integer or bool tensor whose elements are extents.
struct FromScalars {
  static constexpr Traits traits{"from_scalars"};
  DType dtype = DType::i64;
  Dims shape;
  Extents values;
  void fields(auto& f) { f("dtype", dtype), f("shape", shape), f("values", values); }
};

// The same tensor in the other memory. Leaving the device waits for it, as a `to_host` there does.
struct Move {
  static constexpr Traits traits{"move"};
  bool to_device = true;
  void fields(auto& f) { f("to_device", to_device); }
};

// Composites ------------------------------------------------------------------------------------

struct Softmax {
  static constexpr Traits traits{"softmax", Traits::composite};
  int64_t axis = 0;
  bool log = false;
  void fields(auto& f) { f("axis", axis), f("log", log); }
};

// (x, scale, bias) normalises over the last axis. Scale and bias are vectors of that length.
struct LayerNorm {
  static constexpr Traits traits{"layer_norm", Traits::composite};
  double epsilon = 0;
  bool centre = true;  // False leaves the mean in: an RMS norm.
  void fields(auto& f) { f("epsilon", epsilon), f("centre", centre); }
};

// (x, i64 positions [n, taps], weights [n, taps]): along `axis`, result element o is the sum over t
// of weights[o, t] * x[positions[o, t]]. The positions are in range.
struct Resample {
  static constexpr Traits traits{"resample", Traits::composite};
  int64_t axis = 0;
  void fields(auto& f) { f("axis", axis); }
};

// (codes u8 [rows, bytes], scales [rows, blocks], zeros [rows, blocks], levels [2^bits]) gives
// [rows, columns], each element being (levels[code] - zero) * scale. Column c has the c-th code of
// its row, and the scale and zero of block c / block. All but the codes have one float type.
struct Dequantise {
  static constexpr Traits traits{"dequantise", Traits::composite};
  int64_t bits = 4;  // 2, 4 or 8.
  int64_t block = 1;
  int64_t columns = 0;
  bool high_first = false;  // A byte's first code is in its highest bits, rather than its lowest.
  void fields(auto& f) {
    f("bits", bits), f("block", block), f("columns", columns), f("high_first", high_first);
  }
};

// (operands...): a map and then a reduction of it, whose elements need never all be in memory.
struct MapReduce {
  static constexpr Traits traits{"map_reduce", Traits::composite};
  Map map;
  Reduce reduce;
  void fields(auto& f) { map.fields(f), reduce.fields(f); }
};

// (q [..., M, D], k [..., D, N], v [..., N, E], others...) gives softmax(scores) times v, where the
// softmax is over N. The leading axes broadcast. In `scores`, operand 0 is q times k, and operand i
// is the node's operand i + 2, broadcast to that product's shape. Empty, it is the product itself.
struct Attention {
  static constexpr Traits traits{"attention", Traits::composite};
  Formula scores;
  bool zero_nan = false;  // A weight that would be NaN, as in a row that is all masked, is zero.
  void fields(auto& f) { f("scores", scores), f("zero_nan", zero_nan); }
};

using Op = std::variant<Const, Packed, Iota, Random, Map, Strings, Reshape, Transpose, Broadcast,
                        Slice, Concat, Pad, Gather, Scatter, Reduce, ArgReduce, Cumulative, TopK,
                        Pool, MatMul, Conv, ConvTranspose, Fourier, NonZero, Nms, If, Loop, Yield,
                        Check, Deferred, SequenceMake, SequenceInsert, SequenceErase, SequenceAt,
                        SequenceJoin, Length, Retype, ToHost, FromScalars, Move, Softmax, LayerNorm,
                        Resample, Dequantise, MapReduce, Attention>;

const Traits& traits_of(const Op& op);
std::optional<Op> op_named(std::string_view name);  // With default attributes.
Formula* epilogue_of(Op& op);                       // Null if the primitive cannot have one.

// One attribute of a primitive, for code that treats all primitives alike.
struct Field {
  struct Enum {
    uint8_t* value;
    std::span<const std::string_view> names;
  };
  std::string_view name;
  std::variant<bool*, int64_t*, double*, Enum, std::string*, std::vector<std::string>*, Dims*,
               Extent*, Extents*, Tensor*, Formula*>
      value;
};
std::vector<Field> fields_of(Op& op);
// For reading only.
inline std::vector<Field> fields_of(const Op& op) { return fields_of(const_cast<Op&>(op)); }

}  // namespace ringlet::ir
