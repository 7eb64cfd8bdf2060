// Primitives that combine or rank the elements along some axes.
#include <algorithm>
#include <array>
#include <limits>
#include <numeric>

#include "reference/definitions.hpp"
#include "reference/wide.hpp"
#include "reference/window.hpp"
#include "support/element.hpp"

namespace ringlet::reference {
namespace {

using ir::Combine;

template <class T>
T combine(Combine how, T a, T b) {
  switch (how) {
    case Combine::add: return add(a, b);
    case Combine::mul: return multiply(a, b);
    case Combine::min: return smaller(a, b);
    case Combine::max: return larger(a, b);
    default: return b;
  }
}

template <class T>
T identity(Combine how, DType dtype) {
  if (how != Combine::min && how != Combine::max) return how == Combine::mul ? 1 : 0;
  if constexpr (std::is_floating_point_v<T>) {
    return (how == Combine::min ? 1 : -1) * std::numeric_limits<T>::infinity();
  }
  T extreme = 0;
  store_real(dtype_of<T>(), &extreme, how == Combine::min ? highest(dtype) : lowest(dtype));
  return extreme;
}

// A tensor seen as rows: one for each position on the axes that are not among `axes`.
class ReducedRows {
 public:
  ReducedRows(const Tensor& x, const Dims& axes) : x_(x), axes_(axes) {
    for (int64_t axis = 0; axis < x.rank(); ++axis) {
      if (std::ranges::count(axes, axis) > 0) {
        length_ *= x.shape[axis];
      } else {
        order_.push_back(axis);
        count_ *= x.shape[axis];
      }
    }
    order_.insert(order_.end(), axes.begin(), axes.end());
  }

  int64_t length() const { return length_; }

  // Makes a tensor like x, but with `extent` on each of the axes, from one call for each row:
  // compute(const T* row, Out* result_row).
  template <class T, class Out, class Function>
  Tensor transform(int64_t extent, const Function& compute) const {
    Dims shape = x_.shape;
    for (const int64_t axis : axes_) shape[axis] = extent;
    Dims row_major;
    Dims inverse(order_.size());
    for (const int64_t axis : order_) {
      inverse[axis] = std::ssize(row_major);
      row_major.push_back(shape[axis]);
    }
    const Tensor in = converted(x_.transposed(order_), dtype_of<T>());
    const Tensor out = Tensor::empty(dtype_of<Out>(), row_major);
    for (int64_t row = 0; row < count_ && extent > 0; ++row) {
      compute(in.as<const T>() + row * length_, out.as<Out>() + row * extent);
    }
    return out.transposed(inverse);
  }

 private:
  const Tensor& x_;
  Dims axes_;
  Dims order_;  // The other axes, and then `axes`.
  int64_t count_ = 1;
  int64_t length_ = 1;
};

// Orders numbers with NaN above them all.
template <class T>
bool is_below(T a, T b) {
  return a < b || (is_nan(b) && !is_nan(a));
}

template <class T>
int64_t best_position(const ir::ArgReduce& op, const T* row, int64_t length) {
  const auto beats = [&](T a, T b) {
    if (is_nan(a) || is_nan(b)) return !is_nan(b);
    return op.combine == Combine::max ? a > b : a < b;
  };
  int64_t best = 0;
  for (int64_t i = 1; i < length; ++i) {
    if (op.last ? !beats(row[best], row[i]) : beats(row[i], row[best])) best = i;
  }
  return best;
}

template <class T>
void rank_best(const T* row, int64_t length, bool largest, std::span<int64_t> best) {
  Dims positions(length);
  std::iota(positions.begin(), positions.end(), 0);
  std::partial_sort_copy(positions.begin(), positions.end(), best.begin(), best.end(),
                         [&](int64_t a, int64_t b) {
                           if (is_below(row[a], row[b])) return !largest;
                           return is_below(row[b], row[a]) ? largest : a < b;
                         });
}

// The elements of `x` at `positions` along one axis, and at their own place along the others.
Tensor take_along(const Tensor& x, const Tensor& positions, int64_t axis) {
  Tensor result = Tensor::empty(x.dtype, positions.shape);
  Dims strides = x.strides;
  const int64_t step = std::exchange(strides[axis], 0);
  const Dims starts = offsets_of(result.shape, strides);
  const int64_t size = size_of(x.dtype);
  for (size_t i = 0; i < starts.size(); ++i) {
    const int64_t offset = starts[i] + positions.as<int64_t>()[i] * step;
    std::memcpy(result.data + i * size, x.data + offset * size, size);
  }
  return result;
}

}  // namespace

Tensor evaluate(const ir::Reduce& op, Operands operands) {
  const Tensor& x = operands[0];
  const ReducedRows rows(x, op.axes);
  const Tensor totals = with_wide_type(x.dtype, [&]<class T>(T) {
    const T start = identity<T>(op.combine, x.dtype);
    return rows.transform<T, T>(1, [&](const T* row, T* out) {
      T total = start;
      for (int64_t i = 0; i < rows.length(); ++i) total = combine(op.combine, total, row[i]);
      *out = total;
    });
  });
  return converted(totals, x.dtype);
}

Tensor evaluate(const ir::ArgReduce& op, Operands operands) {
  const ReducedRows rows(operands[0], {op.axis});
  expect(rows.length() > 0, "an arg_reduce has an empty axis");
  return with_wide_type(operands[0].dtype, [&]<class T>(T) {
    return rows.transform<T, int64_t>(
        1, [&](const T* row, int64_t* out) { *out = best_position(op, row, rows.length()); });
  });
}

Tensor evaluate(const ir::Cumulative& op, Operands operands) {
  const Tensor& x = operands[0];
  const ReducedRows rows(x, {op.axis});
  const Tensor totals = with_wide_type(x.dtype, [&]<class T>(T) {
    return rows.transform<T, T>(rows.length(), [&](const T* row, T* out) {
      out[0] = row[0];
      for (int64_t i = 1; i < rows.length(); ++i) out[i] = combine(op.combine, out[i - 1], row[i]);
    });
  });
  return converted(totals, x.dtype);
}

std::vector<Tensor> evaluate(const ir::TopK& op, Operands operands) {
  const Tensor& x = operands[0];
  const ReducedRows rows(x, {op.axis});
  const int64_t k = value_of(op.k);
  expect(k >= 0 && k <= rows.length(), "a topk asks for more elements than there are");
  const Tensor positions = with_wide_type(x.dtype, [&]<class T>(T) {
    const auto rank_row = [&](const T* row, int64_t* out) {
      rank_best(row, rows.length(), op.largest, {out, out + k});
    };
    return rows.transform<T, int64_t>(k, rank_row).dense();
  });
  return {take_along(x, positions, op.axis), positions};
}

Tensor evaluate(const ir::Pool& op, Operands operands) {
  const DType dtype = operands[0].dtype;
  const int64_t channels = operands[0].shape.back();
  return with_wide_type(dtype, [&]<class T>(T) {
    const Tensor x = converted(operands[0], dtype_of<T>());
    const Tensor totals = Tensor::empty(x.dtype, windowed_shape(x, op.window, channels));
    std::fill_n(totals.as<T>(), totals.size(), identity<T>(op.combine, dtype));
    for_each_tap(op.window, op.kernel, totals, x, [&](int64_t output, int64_t, int64_t input) {
      T* out = totals.as<T>() + output * channels;
      const T* in = x.as<T>() + input * channels;
      for (int64_t c = 0; c < channels; ++c) out[c] = combine(op.combine, out[c], in[c]);
    });
    return converted(totals, dtype);
  });
}

}  // namespace ringlet::reference
