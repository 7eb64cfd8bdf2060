#include "gpu/kernels/weights.hpp"

#include "passes/weights.hpp"

namespace ringlet::gpu::kernels {
namespace {

// A tile has 64 columns, and with fewer than this it would mostly multiply padding.
constexpr int64_t max_narrow_features = 8;

constexpr std::string_view codes_text = R"(
PARAMETER const u32* codes;
PARAMETER Index code_columns, scales, zeros, levels;
PARAMETER Divisor code_depth, block;
PARAMETER int flip, lowest, zero;

#define CODES_IN_WORD (32 / BITS)

DEVICE u32 word_of(const Arguments p, Index k, Index column) {
  return p.codes[k / CODES_IN_WORD * p.code_columns + column];
}

typedef struct { f32 scale, zero; } Scaling;

DEVICE Scaling scaling_of(const Arguments p, Index k, Index column) {
  Scaling scaling = {1, 0};
#if HAS_SCALES
  const Index at = quotient(k, p.block) * p.code_columns + column;
  scaling.scale = f32_of_bits(p.codes[p.scales + at]);
  scaling.zero = f32_of_bits(HAS_ZEROS ? p.codes[p.zeros + at] : (u32)p.zero);
#endif
  return scaling;
}

DEVICE Number weight_in(const Arguments p, u32 word, int place, Scaling scaling) {
  const int code = (int)(word >> (place * BITS)) & ((1 << BITS) - 1);
#if IS_LINEAR
  const Number level = (Number)((code ^ p.flip) + p.lowest);
#else
  const Number level = f32_of_bits(p.codes[p.levels + code]);
#endif
#if HAS_SCALES
  return (level - scaling.zero) * scaling.scale;
#else
  return level;
#endif
}

DEVICE Number weight_of(const Arguments p, Index k, Index column) {
  return weight_in(p, word_of(p, k, column), (int)(k % CODES_IN_WORD), scaling_of(p, k, column));
}

DEVICE Number weight_at(const Arguments p, Index offset) {
  const Index k = peel(&offset, p.code_depth);
  return weight_of(p, k, offset);
}
)";

const ir::Packed* packed_as(const ir::Value* value, std::string_view format) {
  const auto* packed = value->made_by<ir::Packed>();
  return packed != nullptr && packed->format == format ? packed : nullptr;
}

}  // namespace

std::optional<Codes> Codes::of(const ir::Value* value) {
  const ir::Packed* packed = packed_as(value, format);
  if (packed == nullptr) return {};
  return passes::layout_from<Codes>(packed->parameters);
}

void Codes::print(Printer& printer) const {
  printer.define("BITS", bits).define("IS_LINEAR", is_linear);
  printer.define("HAS_SCALES", has_scales).define("HAS_ZEROS", has_zeros).add(codes_text);
}

void Codes::bind(Launch& launch, Place data) const {
  launch.point("codes", data).set("code_depth", depth).set("code_columns", columns);
  launch.set("scales", scales_start()).set("zeros", zeros_start()).set("levels", levels_start());
  launch.set("block", block).set("flip", flip).set("lowest", lowest).set("zero", zero);
}

Weights::Weights(const ir::Node& product) : dtype_(product.operand(1)->dtype()) {
  if (const ir::Packed* packed = packed_as(product.operand(1), format)) {
    dtype_ = packed->data.dtype;
    strides_ = packed->parameters;
  }
}

Dims Weights::strides(const Call& call, size_t rank) const {
  View view = call.operands[1];
  if (strides_) view.strides = *strides_;
  return broadcast_strides(view, rank);
}

bool has_narrow_groups(const ir::Conv& conv, const ir::Shape& weights) {
  return conv.groups > 1 && weights[0].range().high / conv.groups <= max_narrow_features;
}

}  // namespace ringlet::gpu::kernels
