// The primitives: every kind of IR node, with its attributes and its meaning.
//
// A primitive is plain data. `fields` lists its attributes once, for printing, parsing, hashing
// and symbol substitution. Its type rule is in type_rules.cpp and its definition in reference/.
//
// Axes are never negative. Operands "broadcast" as in NumPy, and an unknown extent may turn out
// to be 1. Where a rule needs two extents to be equal, they are equal when run (a `check` came
// first) but need not be the same expression. Convolutions and pools are channels-last.
#pragma once

#include <functional>
#include <string>
#include <variant>

#include "ir/extent.hpp"
#include "ir/formula.hpp"
#include "ir/type.hpp"
#include "support/tensor.hpp"

namespace ringlet::ir {

// What kind of primitive one is. Code that treats a kind alike asks for its flag.
struct Traits {
  std::string_view name;
  enum Flag : uint16_t {
    none = 0,
    view = 1 << 0,            // The result is the operand's memory, addressed differently.
    constant = 1 << 1,        // The result is known when the model is compiled.
    structural = 1 << 2,      // Control flow, or work on sequences, extents or memory.
    copies = 1 << 3,          // Each element of the result is a copy of an operand's element.
    contraction = 1 << 4,     // A matmul or a convolution, of its first two operands.
    accumulates = 1 << 5,     // Combines many elements into each one, in its operands' type.
    composite = 1 << 6,       // Defined by its expansion into other primitives: see composites.hpp.
    may_fail = 1 << 7,        // Raises an error on some data, so it must not run speculatively.
    has_effect = 1 << 8,      // Stays even if nothing uses its results.
    is_random = 1 << 9,       // Never folded, merged or hoisted.
    declares_type = 1 << 10,  // Result types are given rather than inferred.
  };
  int flags = none;

  bool has(int any_of) const { return (flags & any_of) != 0; }
  // Whether it computes tensors from tensors. The runtime carries out any other primitive itself.
  bool needs_kernel() const { return !has(view | constant | structural); }
};

// Sources ---------------------------------------------------------------------------------------

struct Const {
  static constexpr Traits traits{"const", Traits::constant};
  Tensor value;  // May be strided and unaligned.
  void fields(auto& f) { f("value", value); }
};

// A constant in a target's own layout. Its type is that of the constant that it stands for.
// Only a kernel that knows `format` may take it as an operand.
struct Packed {
  static constexpr Traits traits{"packed", Traits::constant | Traits::declares_type};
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

enum class StringFunction : uint8_t { join, lower, upper, spell, match, rank };
std::span<const std::string_view> names(StringFunction);

// (operands...) of one shape. `join` (a, b), `lower`, `upper` and `spell` (numbers) give strings.
// `match` gives whether the whole text matches `pattern`, a regular expression. `rank` gives, as
// i64, how many of the operand's distinct strings come first in the order of their bytes.
struct Strings {
  static constexpr Traits traits{"strings", Traits::may_fail};
  StringFunction function = StringFunction::join;
  std::string pattern;
  bool ascii_only = false;  // No other letter changes its case.
  void fields(auto& f) {
    f("function", function), f("pattern", pattern), f("ascii_only", ascii_only);
  }
};

// (x) of i64 or strings gives each element's first position among the keys, as i64, or else -1.
struct Lookup {
  static constexpr Traits traits{"lookup"};
  Tensor keys;
  void fields(auto& f) { f("keys", keys); }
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
  static constexpr Traits traits{"concat", Traits::copies};
  int64_t axis = 0;
  void fields(auto& f) { f("axis", axis); }
};

enum class PadMode : uint8_t { constant, reflect, edge, wrap };
std::span<const std::string_view> names(PadMode);

// (x, scalar fill). No amount is negative, and only `constant` pads an empty axis.
struct Pad {
  static constexpr Traits traits{"pad", Traits::copies};
  Extents before, after;
  PadMode mode = PadMode::constant;
  void fields(auto& f) { f("before", before), f("after", after), f("mode", mode); }
};

// (x, indices...): x[:, ..., indices[0], indices[1], ...] with `axis` colons, as in NumPy.
// The indices are i32 or i64 and have one shape. A negative index counts from the end.
struct Gather {
  static constexpr Traits traits{"gather", Traits::copies | Traits::may_fail};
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

// (cache, update, i64 starts [batch]) gives the KV cache with `length` positions along `axis`,
// which is not 0. Those that it lacked are zero. The update has the cache's other extents, and
// sequence b gets its positions from starts[b] on. Fails unless they fit. The starts are always on
// the host.
struct WriteCache {
  static constexpr Traits traits{"write_cache", Traits::structural | Traits::may_fail};
  int64_t axis = 1;
  Extent length;       // At least the cache's own.
  bool wraps = false;  // Positions count modulo the length, which is then the cache's own.
  // The positions after the update mean nothing. They are zero, unless a stream or a caller has the
  // cache updated in place, or a loop writes it again.
  bool clears_rest = false;
  void fields(auto& f) {
    f("axis", axis), f("length", length), f("wraps", wraps), f("clears_rest", clears_rest);
  }
};

// Throws write_cache's error, unless `count` positions from `start` on are within `length`.
void require_room_in_cache(int64_t start, int64_t count, int64_t length);

// Reductions ------------------------------------------------------------------------------------

// The axes, in rising order, stay with extent 1. Over no elements the result is the identity.
struct Reduce {
  static constexpr Traits traits{"reduce", Traits::accumulates};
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
  static constexpr Traits traits{"cumulative", Traits::accumulates};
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
  static constexpr Traits traits{"pool", Traits::accumulates};
  Combine combine = Combine::max;
  Dims kernel;
  Window window;
  void fields(auto& f) { f("combine", combine), f("kernel", kernel), window.fields(f); }
};

// Contractions ----------------------------------------------------------------------------------
//
// Each may end in an epilogue: a formula whose operand 0 is the sum and operand i the node's
// operand i + 1, broadcast to the product's shape. Without one it has just two operands.
// A product of u8 and i8 operands, in any mix, accumulates and gives exact i32.

// The type of a product with no epilogue, whose first operand has this type.
constexpr DType product_dtype(DType operand) {
  return operand == DType::u8 || operand == DType::i8 ? DType::i32 : operand;
}

// The type in which an epilogue reads the sums. Those of 16-bit floats are not rounded for it.
constexpr DType sum_dtype(DType operand) {
  return operand == DType::f16 || operand == DType::bf16 ? DType::f32 : product_dtype(operand);
}

// (a [..., M, K], b [..., K, N]) gives [..., M, N]. The leading axes broadcast.
struct MatMul {
  static constexpr Traits traits{"matmul", Traits::contraction | Traits::accumulates};
  Formula epilogue;
  // If `b` is quantised in blocks, a target may round each row of `a` to 8 bits in such blocks too.
  bool may_round_left = false;
  void fields(auto& f) { f("epilogue", epilogue), f("may_round_left", may_round_left); }
};

// (x [N, spatial..., C], weights [O, taps..., C / groups]) gives [N, output..., O].
struct Conv {
  static constexpr Traits traits{"conv", Traits::contraction | Traits::accumulates};
  Window window;
  int64_t groups = 1;
  Formula epilogue;
  void fields(auto& f) { window.fields(f), f("groups", groups), f("epilogue", epilogue); }
};

// (x [N, spatial..., C], weights [C, taps..., O / groups]) gives [N, output..., O]. Input position
// i, tap t adds to output position i * stride + t * dilation - before.
struct ConvTranspose {
  static constexpr Traits traits{"conv_transpose", Traits::contraction | Traits::accumulates};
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

// (x [rows, features], nodes [n, 4], roots [trees], starts [leaves + 1], targets [m], weights [m])
// gives [rows, targets]. Each row walks each decision tree to a leaf, whose weights are those from
// starts[leaf] up to starts[leaf + 1]. Each is combined into its target, in the order of the trees.
//
// A node has a feature, a threshold, the next node if the feature is at most that, and the next if
// it is more. Both lie before it, and may be shared. The first nodes are the leaves, and lead to
// themselves. `x` and the nodes are i32 or i64, the weights f32 or f64, and the rest i32.
struct Trees {
  static constexpr Traits traits{"trees"};
  int64_t targets = 1;
  Combine combine = Combine::add;  // Or min or max, which pass over NaN.
  void fields(auto& f) { f("targets", targets), f("combine", combine); }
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

enum class TokenRule : uint8_t {
  spaces,      // Tokens lie between runs of white space.
  delimiter,   // They lie between the occurrences of the one pattern, and may be empty.
  characters,  // Each is one character of UTF-8.
  separators,  // They lie between the matches of the patterns, which are regular expressions.
  matches,     // They are the matches of the one pattern.
};
std::span<const std::string_view> names(TokenRule);

// (texts [...]) gives their tokens [..., found], with padding after them, and the i64 counts [...].
struct Tokenise {
  static constexpr Traits traits{"tokenise"};
  TokenRule rule = TokenRule::spaces;
  std::vector<std::string> patterns;
  int64_t max_cuts = -1;  // At spaces or a delimiter. Negative for no limit.
  int64_t shortest = 1;   // With regular expressions, a token of fewer characters is dropped.
  std::string padding;
  void fields(auto& f) {
    f("rule", rule), f("patterns", patterns), f("max_cuts", max_cuts), f("shortest", shortest);
    f("padding", padding);
  }
};

// Control ---------------------------------------------------------------------------------------

// Has two regions, then and else. It binds the symbols in its results that stand for extents on
// which the branches disagree.
struct If {
  static constexpr Traits traits{"if", Traits::structural | Traits::declares_type};
  Extent condition;
  void fields(auto& f) { f("condition", condition); }
};

// (initial carried values...) runs its region `count` times, or until the yield says to stop.
// The region takes the carried values. It binds the iteration number, and then the extents of
// carried values that vary. It yields the next carried values, and then a row of each scan output,
// whose shape never changes. The results are the last carried values and the scan outputs.
// The node binds the number of iterations that ran, and then the extents of results that vary.
struct Loop {
  static constexpr Traits traits{"loop", Traits::structural | Traits::declares_type};
  Extent count;
  void fields(auto& f) { f("count", count); }
};

// Means the same as its one region, inlined: the results are what the region yields. A target makes
// one to claim nodes, or a whole loop, for a single kernel, and `kind` says which kernel. The node
// has no operands, since the region uses outer values directly: see captures_of(). It binds the
// extents of its results that only the region knows.
struct Fusion {
  static constexpr Traits traits{"fusion", Traits::declares_type};
  std::string kind;
  void fields(auto& f) { f("kind", kind); }
};

// Ends every region. Its operands have the receiver's types, except for extents that vary.
struct Yield {
  static constexpr Traits traits{"yield", Traits::structural | Traits::has_effect};
  Extent continues = 1;  // In a loop, whether another iteration may follow.
  void fields(auto& f) { f("continues", continues); }
};

// Fails the run unless the condition holds, saying text[0], values[0], text[1] and so on.
// Later nodes rely on it: none may move above it.
struct Check {
  static constexpr Traits traits{"check",
                                 Traits::structural | Traits::has_effect | Traits::may_fail};
  Extent condition;
  std::vector<std::string> text;
  Extents values;
  // The model is not at fault if this fails: it must be imported again, assuming nothing.
  bool is_assumption = false;
  void fields(auto& f) {
    f("condition", condition), f("text", text), f("values", values);
    f("is_assumption", is_assumption);
  }
};

// Binds a symbol to the value of an extent that has grown large. Has no result.
struct Let {
  static constexpr Traits traits{"let", Traits::structural};
  Extent value;
  void fields(auto& f) { f("value", value); }
};

// What a deferred node must learn about an operand, beyond its element type and rank.
enum class DeferredOn : uint8_t { rank, unit_axes, shape, contents };

// An ONNX model that can be imported only once its operands are seen. Every result is `any`.
struct Deferred {
  static constexpr Traits traits{"deferred", Traits::structural | Traits::declares_type |
                                                 Traits::may_fail | Traits::is_random};
  std::string model;  // Serialised.
  Dims on;            // A DeferredOn for each operand.
  bool may_assume = true;
  void fields(auto& f) { f("model", model), f("on", on), f("may_assume", may_assume); }
};

// Sequences and optionals -----------------------------------------------------------------------
//
// A position is never negative, and a check has shown that it is in range.

// (tensors...)
struct SequenceMake {
  static constexpr Traits traits{"sequence_make", Traits::structural};
  DType dtype = DType::f32;
  void fields(auto& f) { f("dtype", dtype); }
};

// (keys [n], values [..., n]): see Type::key.
struct DictionaryMake {
  static constexpr Traits traits{"dictionary_make", Traits::structural};
  void fields(auto& /*f*/) {}
};

// (sequence, tensor)
struct SequenceInsert {
  static constexpr Traits traits{"sequence_insert", Traits::structural};
  Extent position;
  void fields(auto& f) { f("position", position); }
};

struct SequenceErase {
  static constexpr Traits traits{"sequence_erase", Traits::structural};
  Extent position;
  void fields(auto& f) { f("position", position); }
};

// Binds the extents on which the elements vary.
struct SequenceAt {
  static constexpr Traits traits{"sequence_at", Traits::structural | Traits::declares_type};
  Extent position;
  void fields(auto& f) { f("position", position); }
};

// Concatenates the elements along `axis`, or stacks them there. Fails if their shapes do not fit.
// Binds the result's unknown extents. With no elements, those are 0.
struct SequenceJoin {
  static constexpr Traits traits{"sequence_join",
                                 Traits::structural | Traits::declares_type | Traits::may_fail};
  int64_t axis = 0;
  bool stack = false;
  void fields(auto& f) { f("axis", axis), f("stack", stack); }
};

// Binds the length of a sequence, or for an optional whether it is present. Has no result.
struct Length {
  static constexpr Traits traits{"length", Traits::structural};
  void fields(auto& /*f*/) {}
};

// The same value under a wider or narrower type: wraps or unwraps an optional, forgets or recovers
// a rank. Binds the extents that it learns, and fails if the value does not have the type.
// A scalar type accepts one element of any rank, and an undefined element type accepts any.
// With no operand it gives an absent optional.
struct Retype {
  static constexpr Traits traits{"retype",
                                 Traits::structural | Traits::declares_type | Traits::may_fail};
  void fields(auto& /*f*/) {}
};

// Between tensors and extents -------------------------------------------------------------------

// Binds one symbol to each element of an integer or bool tensor of static shape. Has no result.
// This is the only way for data to reach a shape or a condition directly.
struct ToHost {
  static constexpr Traits traits{"to_host", Traits::structural};
  void fields(auto& /*f*/) {}
};

// An integer or bool tensor whose elements are extents.
struct FromScalars {
  static constexpr Traits traits{"from_scalars", Traits::structural};
  DType dtype = DType::i64;
  Dims shape;
  Extents values;
  void fields(auto& f) { f("dtype", dtype), f("shape", shape), f("values", values); }
};

// The same tensor in the other memory. Leaving the device waits for it, as a `to_host` there does.
struct Move {
  static constexpr Traits traits{"move", Traits::structural};
  bool to_device = true;
  void fields(auto& f) { f("to_device", to_device); }
};

// Composites ------------------------------------------------------------------------------------

struct Softmax {
  static constexpr Traits traits{"softmax", Traits::accumulates | Traits::composite};
  int64_t axis = 0;
  bool log = false;
  void fields(auto& f) { f("axis", axis), f("log", log); }
};

// (x, scale, bias) normalises over the last axis. Scale and bias are vectors of that length.
struct LayerNorm {
  static constexpr Traits traits{"layer_norm", Traits::accumulates | Traits::composite};
  double epsilon = 0;
  bool centre = true;  // False leaves the mean in: an RMS norm.
  void fields(auto& f) { f("epsilon", epsilon), f("centre", centre); }
};

// (x, i64 positions [n, taps], weights [n, taps]): along `axis`, result element o is the sum over t
// of weights[o, t] * x[positions[o, t]]. The positions are in range.
struct Resample {
  static constexpr Traits traits{"resample", Traits::accumulates | Traits::composite};
  int64_t axis = 0;
  void fields(auto& f) { f("axis", axis); }
};

// (x, positions, weights, positions, weights...): a resample along each of `axes`, which rise.
// `before` and `after` are formulas of one operand for x's elements and the result's, or empty.
struct SeparableResample {
  static constexpr Traits traits{"separable_resample", Traits::composite};
  Dims axes;
  Formula before, after;
  void fields(auto& f) { f("axes", axes), f("before", before), f("after", after); }
};

enum class Interpolation : uint8_t { linear, nearest, cubic };
std::span<const std::string_view> names(Interpolation);
// What lies beyond an image.
enum class Surround : uint8_t { zeros, border, reflection };
std::span<const std::string_view> names(Surround);
// A coordinate counts pixels, or else runs from -1 to 1 between the outermost pixels' edges or
// centres. A reflection is about the centres only for the last.
enum class Ruler : uint8_t { pixels, edges, centres };
std::span<const std::string_view> names(Ruler);

// (images [N, C, pixels], a coordinate [N, points] for each axis) gives [N, C, points]: each image
// read between its pixels, which have `shape`. The extents are from 1 to longest_side, and their
// product is at most longest_axis. A pixel of no weight does not count, even if it is NaN.
struct Interpolate {
  static constexpr Traits traits{"interpolate", Traits::accumulates | Traits::composite};
  static constexpr int64_t longest_side = 1 << 28;
  Shape shape;
  Interpolation filter = Interpolation::linear;
  Surround surround = Surround::zeros;
  Ruler ruler = Ruler::pixels;
  void fields(auto& f) {
    f("shape", shape), f("filter", filter), f("surround", surround), f("ruler", ruler);
  }
};

// (floats [planes, spatial...]) gives i64 [planes, output...]: the row-major position in its plane
// of each window's first maximum or NaN. A window that is all padding gives the plane's size, which
// is at most longest_axis.
struct ArgPool {
  static constexpr Traits traits{"arg_pool", Traits::composite};
  Dims kernel;
  Window window;
  void fields(auto& f) { f("kernel", kernel), window.fields(f); }
};

// (f64 [count, n, n]) gives [count].
struct Determinant {
  static constexpr Traits traits{"determinant", Traits::composite};
  void fields(auto& /*f*/) {}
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
// With an f32 q, k and v may each be f16 or bf16.
//
// The last operands are those that the flags call for, in order. Each broadcasts to [..., M, 1].
struct Attention {
  static constexpr Traits traits{"attention", Traits::composite};
  Formula scores;
  bool zero_nan = false;  // A weight that would be NaN, as in a row that is all masked, is zero.
  // (i64 begin, i64 end): a query sees just the keys from `begin` to before `end`, which is how
  // lengths, causality and windows are stated. The others score -inf. A value that a query does
  // not see need not be read for it, and one that no query sees never is.
  bool is_bounded = false;
  bool has_sinks = false;  // (sinks): one more score in each row, with a weight but no value.
  void fields(auto& f) {
    f("scores", scores), f("zero_nan", zero_nan);
    f("is_bounded", is_bounded), f("has_sinks", has_sinks);
  }

  size_t row_operand_count() const { return (is_bounded ? 2 : 0) + (has_sinks ? 1 : 0); }
};

using Op =
    std::variant<Const, Packed, Iota, Random, Map, Strings, Reshape, Transpose, Broadcast, Slice,
                 Concat, Pad, Gather, Scatter, WriteCache, Reduce, ArgReduce, Cumulative, TopK,
                 Pool, MatMul, Conv, ConvTranspose, Fourier, NonZero, Nms, If, Loop, Fusion, Yield,
                 Check, Let, Deferred, SequenceMake, SequenceInsert, SequenceErase, SequenceAt,
                 SequenceJoin, Length, Retype, ToHost, FromScalars, Move, Softmax, LayerNorm,
                 Resample, Dequantise, MapReduce, Attention, Lookup, Trees, Tokenise,
                 DictionaryMake, SeparableResample, Interpolate, ArgPool, Determinant>;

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

// Visits the extents among the attributes.
void for_each_extent(Op& op, const std::function<void(Extent&)>& visit);

}  // namespace ringlet::ir
