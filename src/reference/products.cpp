// Matrix products and convolutions. Each sums in the wide type.
#include <algorithm>
#include <numeric>

#include "reference/definitions.hpp"
#include "reference/wide.hpp"
#include "reference/window.hpp"

namespace ringlet::reference {
namespace {

// A matmul widens this many columns of its right operand at a time, so that they stay in cache and
// a large weight is never held twice.
constexpr int64_t panel_width = 64;

// sums[0..width) += vector[0..depth) times a matrix whose rows are `pitch` elements apart.
template <class T>
void accumulate(T* __restrict sums, const T* vector, const T* matrix, int64_t depth, int64_t width,
                int64_t pitch) {
  for (int64_t k = 0; k < depth; ++k) {
    const T factor = vector[k];
    const T* row = matrix + k * pitch;
    for (int64_t j = 0; j < width; ++j) sums[j] = add(sums[j], multiply(factor, row[j]));
  }
}

Tensor finish(const Tensor& sums, const ir::Formula& epilogue, Operands operands) {
  if (epilogue.empty()) return converted(sums, ir::product_dtype(operands[0].dtype));
  std::vector<Tensor> inputs{converted(sums, ir::sum_dtype(operands[0].dtype))};
  inputs.insert(inputs.end(), operands.begin() + 2, operands.end());
  return evaluate_formula(epilogue, sums.shape, inputs);
}

// The leading axes of two stacks of matrices, broadcast together.
Dims batch_shape(const Tensor& a, const Tensor& b) {
  Dims shape(std::max(a.rank(), b.rank()) - 2, 1);
  for (const Tensor* operand : {&a, &b}) {
    const size_t added = shape.size() + 2 - operand->rank();
    for (size_t axis = added; axis < shape.size(); ++axis) {
      if (shape[axis] == 1) shape[axis] = operand->shape[axis - added];
    }
  }
  return shape;
}

Dims stacked(Dims batch, int64_t rows, int64_t columns) {
  batch.insert(batch.end(), {rows, columns});
  return batch;
}

std::vector<Tensor> matrices_of(const Tensor& x, const Dims& batch) {
  const Dims shape(x.shape.end() - 2, x.shape.end());
  const Tensor stack = broadcast(x, stacked(batch, shape[0], shape[1]));
  const Dims strides(stack.strides.end() - 2, stack.strides.end());
  std::vector<Tensor> matrices;
  for (const int64_t offset : offsets_of(batch, stack.strides)) {
    matrices.push_back({x.dtype, shape, strides, x.data + offset * size_of(x.dtype)});
  }
  return matrices;
}

template <class T>
void multiply_matrices(const Tensor& a, const Tensor& b, T* sums) {
  const Tensor left = converted(a, dtype_of<T>());
  const int64_t depth = b.shape[0];
  const int64_t columns = b.shape[1];
  for (int64_t first = 0; first < columns; first += panel_width) {
    const int64_t width = std::min(panel_width, columns - first);
    const Tensor panel =
        converted(b.sliced(Dims{0, first}, Dims{1, 1}, {depth, width}), left.dtype);
    for (int64_t row = 0; row < a.shape[0]; ++row) {
      accumulate(sums + row * columns + first, left.as<T>() + row * depth, panel.as<T>(), depth,
                 width, width);
    }
  }
}

// Moves the first axis of the weights to `destination`, and keeps the others in order.
Tensor move_first_axis(const Tensor& weights, int64_t destination) {
  Dims order(weights.rank() - 1);
  std::iota(order.begin(), order.end(), 1);
  order.insert(order.begin() + destination, 0);
  return weights.transposed(order);
}

}  // namespace

Tensor evaluate(const ir::MatMul& op, Operands operands) {
  const Tensor& a = operands[0];
  const Tensor& b = operands[1];
  expect(a.shape.back() == b.shape.end()[-2], "a matmul's inner extents differ");
  const Dims batch = batch_shape(a, b);
  const int64_t rows = a.shape.end()[-2];
  const int64_t columns = b.shape.back();
  return with_wide_type(ir::product_dtype(a.dtype), [&]<class T>(T) {
    const Tensor sums = Tensor::zeros(dtype_of<T>(), stacked(batch, rows, columns));
    if (a.size() > 0 && b.size() > 0) {
      const std::vector<Tensor> left = matrices_of(a, batch);
      const std::vector<Tensor> right = matrices_of(b, batch);
      for (size_t i = 0; i < left.size(); ++i) {
        multiply_matrices(left[i], right[i], sums.as<T>() + i * rows * columns);
      }
    }
    return finish(sums, op.epilogue, operands);
  });
}

Tensor evaluate(const ir::Conv& op, Operands operands) {
  const Tensor& given = operands[1];
  const int64_t channels = operands[0].shape.back();
  const int64_t features = given.shape.front();
  const int64_t depth = given.shape.back();
  const int64_t width = features / op.groups;
  expect(depth * op.groups == channels && width * op.groups == features,
         "a conv's channels do not fit its groups");
  return with_wide_type(ir::product_dtype(given.dtype), [&]<class T>(T) {
    const Tensor x = converted(operands[0], dtype_of<T>());
    // [taps..., depth, features]
    const Tensor weights = converted(move_first_axis(given, given.rank() - 1), x.dtype);
    const Tensor sums = Tensor::zeros(x.dtype, windowed_shape(x, op.window, features));
    const auto add_tap = [&](int64_t output, int64_t tap, int64_t input) {
      for (int64_t group = 0; group < op.groups; ++group) {
        accumulate(sums.as<T>() + output * features + group * width,
                   x.as<T>() + input * channels + group * depth,
                   weights.as<T>() + tap * depth * features + group * width, depth, width,
                   features);
      }
    };
    for_each_tap(op.window, spatial_axes(given), sums, x, add_tap);
    return finish(sums, op.epilogue, operands);
  });
}

Tensor evaluate(const ir::ConvTranspose& op, Operands operands) {
  const Tensor& given = operands[1];
  const int64_t channels = operands[0].shape.back();
  const int64_t depth = channels / op.groups;
  const int64_t width = given.shape.back();
  const int64_t features = width * op.groups;
  expect(depth * op.groups == channels && given.shape.front() == channels,
         "a conv_transpose's channels do not fit its weights");
  return with_wide_type(ir::product_dtype(given.dtype), [&]<class T>(T) {
    const Tensor x = converted(operands[0], dtype_of<T>());
    // [taps..., channels, width]
    const Tensor weights = converted(move_first_axis(given, given.rank() - 2), x.dtype);
    const Tensor sums = Tensor::zeros(x.dtype, windowed_shape(x, op.window, features));
    const auto add_tap = [&](int64_t input, int64_t tap, int64_t output) {
      for (int64_t group = 0; group < op.groups; ++group) {
        accumulate(sums.as<T>() + output * features + group * width,
                   x.as<T>() + input * channels + group * depth,
                   weights.as<T>() + (tap * channels + group * depth) * width, depth, width, width);
      }
    };
    for_each_tap(op.window, spatial_axes(given), x, sums, add_tap);
    return finish(sums, op.epilogue, operands);
  });
}

}  // namespace ringlet::reference
