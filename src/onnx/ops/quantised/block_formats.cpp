// DequantizePacked: the GGUF block formats, but for those that need large codebooks.
#include <algorithm>

#include "onnx/ops/array/array.hpp"
#include "onnx/ops/operands.hpp"

namespace ringlet::onnx {
namespace {

// Fields. Each function takes and gives matrices that have a row for each block. ------------------

Expr real(const Expr& x) { return cast(x, DType::f32); }

Expr bytes(const Expr& blocks, int64_t offset, int64_t count) {
  return slice(blocks, 1, offset, count);
}

Expr signed_bytes(const Expr& blocks, int64_t offset, int64_t count) {
  return bitcast(bytes(blocks, offset, count), DType::i8);
}

Expr half(const Expr& blocks, int64_t offset) {
  const auto byte = [&](int64_t i) { return cast(bytes(blocks, offset + i, 1), DType::u16); };
  return real(bitcast(byte(0) + byte(1) * 256, DType::f16));
}

// Splits each run of bytes into planes: the lowest `bits` bits of each byte, then the next.
Expr planes(const Expr& packed, int64_t run, int64_t bits) {
  const Extent& blocks = packed.extent(0);
  const Expr runs = reshape(packed, {blocks, floor_div(packed.extent(1), run), 1, run});
  const Expr shifts = cast(iota(packed.builder(), 8 / bits, 0, 2) * bits, DType::u8);
  const Expr codes = ir::apply(ScalarOp::shift_right, {runs, shifts}) & ((1 << bits) - 1);
  return reshape(codes, {blocks, packed.extent(1) * (8 / bits)});
}

Expr nibbles(const Expr& blocks, int64_t offset) {
  return planes(bytes(blocks, offset, 16), 16, 4);
}

// Weights are spelt as [blocks, parts, codes of a part], which recognise_dequantise() can read.
Expr in_parts(const Expr& codes, const Extent& parts) {
  return reshape(codes, {codes.extent(0), parts, floor_div(codes.extent(1), parts)});
}

Expr by_part(const Expr& values) { return unsqueeze(values, {2}); }

Expr scaled(const Expr& codes, const Expr& scales, double zero = 0) {
  const Expr levels = real(in_parts(codes, scales.extent(1)));
  return (zero != 0 ? levels - zero : levels) * by_part(scales);
}

Expr looked_up(const Expr& codes, const Expr& scale, const std::vector<float>& levels) {
  const Expr table = constant(codes.builder(), Tensor::of({std::ssize(levels)}, levels));
  return gather(table, 0, {cast(in_parts(codes, 1), DType::i32)}) * by_part(scale);
}

// Blocks of 32 ----------------------------------------------------------------------------------

Expr five_bit_codes(const Expr& b, int64_t offset) {
  return planes(bytes(b, offset, 4), 1, 1) * 16 + nibbles(b, offset + 4);
}

Expr q4_0(const Expr& b) { return scaled(nibbles(b, 2), half(b, 0), 8); }
Expr q4_1(const Expr& b) { return scaled(nibbles(b, 4), half(b, 0)) + by_part(half(b, 2)); }
Expr q5_0(const Expr& b) { return scaled(five_bit_codes(b, 2), half(b, 0), 16); }
Expr q5_1(const Expr& b) { return scaled(five_bit_codes(b, 4), half(b, 0)) + by_part(half(b, 2)); }
Expr q8_0(const Expr& b) { return scaled(signed_bytes(b, 2, 32), half(b, 0)); }
Expr q8_1(const Expr& b) { return scaled(signed_bytes(b, 4, 32), half(b, 0)); }

Expr iq4_nl(const Expr& b) {
  return looked_up(nibbles(b, 2), half(b, 0),
                   {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113});
}

// The levels are doubled and the scale halved, so that the largest exponent stays finite.
Expr mxfp4(const Expr& b) {
  const Expr scale = real(pow(2, cast(bytes(b, 0, 1), DType::f64) - 128));
  return looked_up(nibbles(b, 1), scale, {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12});
}

// Blocks of 256, whose parts have scales of their own ---------------------------------------------

Expr q2_k(const Expr& b) {
  const Expr scales = half(b, 80) * real(bytes(b, 0, 16) & 15);
  const Expr offsets = half(b, 82) * real(bytes(b, 0, 16) / 16);
  return scaled(planes(bytes(b, 16, 64), 32, 2), scales) - by_part(offsets);
}

Expr q3_k(const Expr& b) {
  const Expr codes = planes(bytes(b, 32, 64), 32, 2) + planes(bytes(b, 0, 32), 32, 1) * 4;
  const Expr scales = planes(bytes(b, 96, 8), 8, 4) + planes(bytes(b, 104, 4), 4, 2) * 16;
  return scaled(codes, half(b, 108) * (real(scales) - 32), 4);
}

// Eight scales and eight offsets, of six bits each, share twelve bytes.
Expr scale_eighths(const Expr& b, const Expr& codes) {
  const auto six_bits = [](const Expr& first, const Expr& low_nibbles) {
    return real(ir::concat({first & 63, low_nibbles + first / 64 * 16}, 1));
  };
  const Expr scales = half(b, 0) * six_bits(bytes(b, 4, 4), bytes(b, 12, 4) & 15);
  const Expr offsets = half(b, 2) * six_bits(bytes(b, 8, 4), bytes(b, 12, 4) / 16);
  return scaled(codes, scales) - by_part(offsets);
}

Expr q4_k(const Expr& b) { return scale_eighths(b, planes(bytes(b, 16, 128), 32, 4)); }

Expr q5_k(const Expr& b) {
  return scale_eighths(b, planes(bytes(b, 48, 128), 32, 4) + planes(bytes(b, 16, 32), 32, 1) * 16);
}

Expr q6_k(const Expr& b) {
  const Expr codes = planes(bytes(b, 0, 128), 64, 4) + planes(bytes(b, 128, 64), 32, 2) * 16;
  return scaled(codes, half(b, 208) * real(signed_bytes(b, 192, 16)), 32);
}

struct Format {
  std::string_view name;
  int64_t elements;
  int64_t bytes;
  Expr (*decode)(const Expr& blocks);
};

constexpr Format formats[] = {
    {"gguf:q4_0", 32, 18, q4_0},     {"gguf:q4_1", 32, 20, q4_1},   {"gguf:q5_0", 32, 22, q5_0},
    {"gguf:q5_1", 32, 24, q5_1},     {"gguf:q8_0", 32, 34, q8_0},   {"gguf:q8_1", 32, 36, q8_1},
    {"gguf:iq4_nl", 32, 18, iq4_nl}, {"gguf:mxfp4", 32, 17, mxfp4}, {"gguf:q2_k", 256, 84, q2_k},
    {"gguf:q3_k", 256, 110, q3_k},   {"gguf:q4_k", 256, 144, q4_k}, {"gguf:q5_k", 256, 176, q5_k},
    {"gguf:q6_k", 256, 210, q6_k},
};

Expr dequantize_packed(Op& op) {
  const std::string name = op.string("format");
  const Format* format = std::find_if(std::begin(formats), std::end(formats),
                                      [&](const Format& known) { return known.name == name; });
  if (format == std::end(formats)) {
    fail(ErrorKind::unsupported, "the format {} is not supported", quote(name));
  }
  const Dims shape = op.integers("shape");
  if (shape.empty() || shape.back() % format->elements != 0) {
    ir::fail_shape("{} is not made of blocks of {}", to_string(shape), format->elements);
  }
  const Expr payload = op.input(0);
  if (payload.dtype() != DType::u8) fail(ErrorKind::invalid_model, "the input must be uint8");
  const Extent count = element_count(shape) / format->elements;
  const Expr blocks =
      reshape(require_shape(payload, {count * format->bytes}, "the input"), {count, format->bytes});
  const Expr values = reshape(format->decode(blocks), ir::shape_of(shape));
  return cast(values, op.dtype("output_dtype", DType::f32));
}

}  // namespace

std::span<const Operator> block_format_operators() {
  static constexpr Operator table[] = {{"DequantizePacked", 29, dequantize_packed}};
  return table;
}

}  // namespace ringlet::onnx
