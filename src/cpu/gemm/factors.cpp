#include "cpu/gemm/factors.hpp"

#include "cpu/gemm/matrices.hpp"
#include "cpu/parallel.hpp"

namespace ringlet::cpu {

Factors::Factors(const ir::Node& node) {
  const auto* packed = node.operand(1)->made_by<ir::Packed>();
  is_constant_ = packed != nullptr;
  form_ = is_constant_ ? PackedForm::of(*packed)
                       : PackedForm{is_int8_gemm(node)   ? &int8_format
                                    : is_wide_gemm(node) ? &wide_format
                                                         : &float_format};
  is_packed_ = is_constant_ || !node.is<ir::MatMul>() || form_.format != &float_format;
}

void Factors::prepare(const ir::Op& op, const Call& call) {
  if (!is_packed_) return;
  const View& a = call.operands[0];
  const View& b = call.operands[1];
  matrices_ = matrices_of(op, b.dtype, b.shape, b.strides);
  if (format().reads_pairs) {
    matrices_.depth /= 2;
    pair_shape_.assign(a.shape.begin(), a.shape.end());
    pair_shape_.back() /= 2;
    pair_strides_ = dense_strides(pair_shape_);
    scratch_bytes_ = whole_lines(a.size() * narrow_bytes);
  } else if (!is_constant_) {
    form_.layout = form_.format == &int8_format   ? int8_panels(matrices_, a.dtype)
                   : form_.format == &wide_format ? wide_panels(matrices_)
                                                  : Panels::of(matrices_.rows(), matrices_.columns);
    scratch_bytes_ =
        whole_lines(std::ssize(matrices_.offsets) * panels().matrix_step() * size_of(b.dtype));
  }
}

View Factors::left(const Call& call) const {
  if (!format().reads_pairs) return call.operands[0];
  return {.shape = pair_shape_, .strides = pair_strides_};
}

Problem Factors::problem() const {
  return {.format = form_.format,
          .panels = panels(),
          .is_packed = is_packed_,
          .b = {.column_step = panels().panel_step / panels().width},  // On average.
          .b_row_step = panels().row_step};
}

Factors::Addresses Factors::bind(const Call& call, std::byte* scratch) {
  const View& a = call.operands[0];
  const View& b = call.operands[1];
  if (format().reads_pairs) {
    for_ranges(*call.threads, a.size(), 1, [&](int64_t begin, int64_t end) {
      format().prepare_left(panels(), a.data + begin * float_bytes, end - begin,
                            scratch + begin * narrow_bytes);
    });
    return {scratch, b.data};
  }
  if (is_constant_ || !is_packed_) return {a.data, b.data};
  matrices_.data = b.data;
  if (form_.format == &int8_format) {
    pack_int8(matrices_, panels(), scratch, *call.threads);
  } else if (form_.format == &wide_format) {
    pack_wide(matrices_, panels(), scratch, *call.threads);
  } else {
    pack_floats(matrices_, panels(), scratch, *call.threads);
  }
  return {a.data, scratch};
}

}  // namespace ringlet::cpu
