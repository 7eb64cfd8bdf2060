// Exact products of 8-bit codes that have zero points.
#include "ir/builder/integer_products.hpp"

#include <algorithm>
#include <numeric>

#include "support/files/files.hpp"

namespace ringlet::ir {
namespace {

void require_codes(const Quantised& x) {
  const DType dtype = x.codes.dtype();
  if (!is_code_type(dtype)) {
    fail(ErrorKind::unsupported, "a quantised product takes int8 or uint8, not {}", dtype);
  }
  if (x.zero_point && x.zero_point.dtype() != dtype) {
    fail(ErrorKind::invalid_model, "a zero point is {}, but its tensor is {}", x.zero_point.dtype(),
         dtype);
  }
}

// The i32 zero point, or false if it needs no correction.
Expr offset_of(const Quantised& x) {
  if (!x.zero_point) return {};
  if (const Tensor* known = constant_of(x.zero_point.value())) {
    const Dims values = known->integers();
    if (std::count(values.begin(), values.end(), 0) == std::ssize(values)) return {};
  }
  return cast(x.zero_point, DType::i32);
}

struct SummedAxis {
  int64_t extent;
  int64_t code_stride;
  int64_t total_stride;
};

template <class Code>
void add_row(SummedAxis axis, const Code* __restrict codes, uint32_t* __restrict totals) {
  constexpr int64_t chunk = 64;  // A fixed count lets the compiler vectorise.
  int64_t done = 0;
  for (; axis.code_stride == 1 && axis.total_stride == 1 && done + chunk <= axis.extent;
       done += chunk) {
    for (int64_t i = 0; i < chunk; ++i) totals[done + i] += codes[done + i];
  }
  for (; axis.code_stride == 1 && axis.total_stride == 0 && done + chunk <= axis.extent;
       done += chunk) {
    uint32_t total = 0;
    for (int64_t i = 0; i < chunk; ++i) total += codes[done + i];
    *totals += total;
  }
  for (; done < axis.extent; ++done)
    totals[done * axis.total_stride] += codes[done * axis.code_stride];
}

template <class Code>
void add_codes(std::span<const SummedAxis> axes, const Code* codes, uint32_t* totals) {
  if (axes.size() == 1) return add_row(axes.front(), codes, totals);
  const auto [extent, code_stride, total_stride] = axes.front();
  for (int64_t i = 0; i < extent; ++i) {
    add_codes(axes.subspan(1), codes + i * code_stride, totals + i * total_stride);
  }
}

// Reads a weight once, in the order in which it lies. Folding would first have to widen it.
Tensor constant_totals(const Tensor& codes, const Dims& summed) {
  Dims shape = codes.shape;
  for (const int64_t axis : summed) shape[axis] = 1;
  Tensor totals = Tensor::zeros(DType::i32, shape);
  if (codes.size() == 0) return totals;
  const Dims total_strides = totals.broadcast_to(codes.shape).strides;
  std::vector<SummedAxis> axes{{1, 0, 0}};
  for (int axis = 0; axis < codes.rank(); ++axis) {
    if (codes.shape[axis] == 1) continue;
    axes.push_back({codes.shape[axis], codes.strides[axis], total_strides[axis]});
  }
  std::sort(axes.begin() + 1, axes.end(),
            [](const SummedAxis& a, const SummedAxis& b) { return a.code_stride > b.code_stride; });
  if (codes.dtype == DType::u8) add_codes(axes, codes.as<uint8_t>(), totals.as<uint32_t>());
  if (codes.dtype == DType::i8) add_codes(axes, codes.as<int8_t>(), totals.as<uint32_t>());
  release_pages(codes);
  return totals;
}

Extent count_along(const Expr& x, const Dims& axes) {
  Extent count = 1;
  for (const int64_t axis : axes) count = count * x.extent(axis);
  return count;
}

// The i32 sums of codes over some axes, which stay.
Expr code_totals(const Expr& codes, const Dims& axes) {
  if (const Tensor* known = constant_of(codes.value())) {
    return constant(codes.builder(), constant_totals(*known, axes));
  }
  // Targets tune their f32 sums, and one of this many bytes stays below 2^24 and so is exact.
  const bool fits_f32 = count_along(codes, axes).range().high <= 1 << 16;
  return cast(sum(cast(codes, fits_f32 ? DType::f32 : DType::i32), axes), DType::i32);
}

// The part of the correction that holds the sums of the second operand, `count` codes in each.
Expr first_correction(const Expr& first_offset, const Expr& totals, const Expr& second_offset,
                      const Extent& count) {
  return first_offset * (second_offset ? totals - second_offset * count : totals);
}

// Spells out the padding, which stands for zero and so holds the zero point.
Expr pad_with_zero_point(Window& window, const Extents& after, const Quantised& x) {
  Extents leading(x.codes.rank());
  Extents trailing(x.codes.rank());
  std::copy(window.before.begin(), window.before.end(), leading.begin() + 1);
  std::copy(after.begin(), after.end(), trailing.begin() + 1);
  window.before.assign(after.size(), 0);
  return pad(x.codes, leading, trailing, x.zero_point);
}

// The sum of the codes that each filter reads in each window.
Expr window_totals(const Conv& conv, const Expr& codes, const Shape& weights) {
  Shape one_a_group = weights;
  one_a_group[0] = conv.groups;
  const Expr totals = make(conv, {codes, full(codes.builder(), DType::i8, one_a_group, 1)});
  if (conv.groups == 1) return totals;
  Shape shape = totals.shape();
  shape.push_back(floor_div(weights[0], conv.groups));
  const Expr by_filter = broadcast_to(unsqueeze(totals, {-1}), shape);
  shape.pop_back();
  shape.back() = weights[0];
  return reshape(by_filter, shape);
}

// Unsigned filters with a zero point, as signed ones. Their usual zero point, 128, then needs no
// correction, and any other needs no more than it did.
Quantised signed_filters(const Quantised& filters) {
  const Tensor* known = constant_of(filters.codes.value());
  if (known == nullptr || known->dtype != DType::u8 || !offset_of(filters)) return filters;
  Tensor codes = known->clone();
  codes.dtype = DType::i8;
  for (std::byte& code : std::span(codes.data, codes.size())) code ^= std::byte{0x80};
  return {constant(filters.codes.builder(), codes),
          cast(cast(filters.zero_point, DType::i32) - 128, DType::i8)};
}

}  // namespace

Expr integer_matmul(const Quantised& a, const Quantised& b) {
  require_codes(a);
  require_codes(b);
  if (b.codes.rank() == 1) {
    return squeeze(integer_matmul(a, {unsqueeze(b.codes, {1}), b.zero_point}), {-1});
  }
  if (a.codes.rank() == 1) {
    return squeeze(integer_matmul({unsqueeze(a.codes, {0}), a.zero_point}, b), {-2});
  }
  const Expr a_offset = offset_of(a);
  const Expr b_offset = offset_of(b);
  Expr result = matmul(a.codes, b.codes);
  if (a_offset) {
    const Expr totals = code_totals(b.codes, {b.codes.axis(-2)});
    result = result - first_correction(a_offset, totals, b_offset, b.codes.extent(-2));
  }
  if (b_offset) result = result - b_offset * code_totals(a.codes, {a.codes.axis(-1)});
  return result;
}

Expr integer_conv(Conv conv, const Extents& after, const Quantised& x, const Quantised& weights) {
  require_codes(x);
  require_codes(weights);
  const Quantised coded = signed_filters(weights);
  const Expr x_offset = offset_of(x);
  const Expr filter_offset = offset_of(coded);
  const Expr codes = x_offset ? pad_with_zero_point(conv.window, after, x) : x.codes;
  const Expr& filters = coded.codes;

  Expr result = make(conv, {codes, filters});
  if (x_offset) {
    Dims taps(filters.rank() - 1);
    std::iota(taps.begin(), taps.end(), 1);
    const Expr totals = reshape(code_totals(filters, taps), {filters.extent(0)});
    result = result - first_correction(x_offset, totals, filter_offset, count_along(filters, taps));
  }
  if (filter_offset) result = result - filter_offset * window_totals(conv, codes, filters.shape());
  return result;
}

}  // namespace ringlet::ir
