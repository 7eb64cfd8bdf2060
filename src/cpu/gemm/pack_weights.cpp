#include "cpu/gemm/pack_weights.hpp"

#include <utility>

#include "cpu/conv/planes.hpp"
#include "cpu/gemm/matrices.hpp"
#include "support/error.hpp"
#include "support/files/files.hpp"

namespace ringlet::cpu {
namespace {

// A smaller table is quicker to read by its own rows, and no burden to keep.
constexpr int64_t min_tied_elements = 1 << 16;

struct FormatMatch {
  const WeightFormat* format;
  ConstantWeights weights;
};

std::optional<FormatMatch> match_format(const ir::Node& node, DType precision) {
  if (!is_float_gemm(node) && !is_int8_gemm(node) && !is_wide_gemm(node)) return {};
  for (const WeightFormat* format : weight_formats) {
    std::optional<ConstantWeights> weights = format->match(node, precision);
    if (weights && weights->values.size() > 0) return FormatMatch{format, *std::move(weights)};
  }
  return {};
}

// Whether the table's rows are the columns of a matmul's weights, which start where it does.
bool is_table_of(const Tensor& table, const ConstantWeights& weights) {
  const Tensor rows =
      weights.is_quantised() ? weights.values : weights.values.transposed(Dims{1, 0});
  // A `dequantise` reads bytes of any type as u8.
  return (table.dtype == rows.dtype || (rows.dtype == DType::u8 && size_of(table.dtype) == 1)) &&
         table.is_dense() && rows.is_dense() && table.shape[0] == rows.shape[0] &&
         table.size() == rows.size();
}

}  // namespace

PackedForm PackedForm::of(const ir::Packed& packed) {
  const auto* format = std::ranges::find(weight_formats, packed.format, &WeightFormat::name);
  if (format == weight_formats.end() || packed.parameters.back() != microkernels().panel_width) {
    fail(ErrorKind::internal, "weights were packed for another instruction set");
  }
  return {*format, passes::layout_from<Panels>(packed.parameters)};
}

ir::Packed PackedForm::with(const Tensor& data) const {
  Dims parameters = passes::parameters_of(layout);
  parameters.push_back(microkernels().panel_width);
  return {std::string(format->name), std::move(parameters), data};
}

bool has_weight_format(const ir::Node& node) { return match_format(node, DType::f32).has_value(); }

void WeightPacker::pack_quantised(ir::Function& function) {
  ir::walk(function, [&](ir::Node& node) { pack(node, true); });
}

void WeightPacker::pack_unshared(ir::Node& node) {
  // An entry in the cache would keep the scales alive.
  passes::WeightCache<Result> others = std::exchange(cache_, {});
  pack(node, true);
  cache_ = std::move(others);
}

void WeightPacker::pack_rest(ir::Function& function) {
  ir::walk(function, [&](ir::Node& node) {
    if (!is_in_planes(node)) pack(node, false);
  });
  ir::walk(function, [&](ir::Node& node) { tie_table(node); });
  cache_ = {};
}

void WeightPacker::pack(ir::Node& node, bool only_quantised) {
  const std::optional<FormatMatch> found = match_format(node, packing_.precision);
  if (!found || (only_quantised && !found->weights.is_quantised())) return;
  const ConstantWeights& weights = found->weights;
  // All else that a layout may depend on.
  Dims use = matrices_of(node.op, weights.values).tap_offsets;
  use.insert(use.end(), {std::ranges::find(weight_formats, found->format) - weight_formats.begin(),
                         static_cast<int64_t>(node.op.index()), groups_of(node.op),
                         static_cast<int64_t>(node.operand(0)->dtype())});
  const Result result = cache_.get(weights, use, [&] {
    const PackedWeights packed = found->format->pack(node, weights, packing_);
    release_pages(weights.values);
    const PackedForm form{found->format, packed.layout};
    return Result{form.with(arena_.place(packed.data)), packed.can_gather};
  });
  passes::replace_with_packed(node, 1, result.packed);
}

void WeightPacker::tie_table(ir::Node& gather) const {
  const auto* op = gather.as<ir::Gather>();
  if (op == nullptr || op->axis != 0 || gather.operands().size() != 2) return;
  const Tensor* table = constant_of(gather.operand(0));
  if (table == nullptr || table->size() < min_tied_elements) return;
  for (const auto* entry : cache_.entries_at(*table)) {
    if (entry->result.can_gather && is_table_of(*table, entry->weights)) {
      return passes::replace_with_packed(gather, 0, entry->result.packed);
    }
  }
}

}  // namespace ringlet::cpu
