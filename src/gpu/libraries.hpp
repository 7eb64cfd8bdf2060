// A vendor's GEMM and convolution libraries, and the kernel that uses them where they are likely to
// win.
#pragma once

#include <optional>

#include "gpu/device.hpp"
#include "ir/graph.hpp"

namespace ringlet::gpu {

// The type of the operands. Sums are f32. A problem is made of words, so that it can be a command's
// numbers.
enum class Arithmetic : int64_t { f32, tf32, f16, bf16 };

// What a library does to the sums: relu(sum + residual + bias), in any part. The bias is a row, the
// residual lies as the result does, and both have the result's type.
struct LibraryEpilogue {
  int64_t has_bias = 0, has_residual = 0, has_relu = 0;
};

// `batch` products of [rows, depth] by [depth, columns], into a dense result.
struct MatrixProblem {
  struct Operand {
    int64_t is_transposed;  // Its first axis has unit stride, rather than its second.
    int64_t leading_stride, batch_stride;
  };
  Arithmetic arithmetic;
  int64_t batch, rows, columns, depth;
  Operand a, b;
  int64_t gives_sums;  // The result is f32, rather than of the operands' type.
  LibraryEpilogue epilogue;
};

// Dense and channels-last, with the same padding on both sides. The result has the operands' type.
struct ConvolutionProblem {
  using Pair = std::array<int64_t, 2>;
  Arithmetic arithmetic;
  int64_t batch, groups, input_channels, output_channels;
  Pair input, output, taps, strides, dilations, padding;
  LibraryEpilogue epilogue;
};

template <class Problem>
using WordsOf = std::array<int64_t, sizeof(Problem) / sizeof(int64_t)>;

// Its numbers are the problem.
struct Routine {
  enum Pointer : uint8_t { workspace, left, right, result, bias, residual, pointer_count };
  static constexpr int64_t alignment = 16;  // Of each tensor.
  const Function* function;
  int64_t workspace_bytes;
};

// Of one stream. Each gives nothing if its library is absent, or declines the problem.
class Libraries {
 public:
  Libraries() = default;
  Libraries(const Libraries&) = delete;
  Libraries& operator=(const Libraries&) = delete;
  virtual ~Libraries() = default;

  virtual std::optional<Routine> find(const MatrixProblem& problem) = 0;
  virtual std::optional<Routine> find(const ConvolutionProblem& problem) = 0;
};

// The node's printed kernel, but for any large matmul or conv that a library takes.
runtime::Kernel kernel_with_libraries(const ir::Node& node, KernelRegistry& registry,
                                      bool allows_tf32);

}  // namespace ringlet::gpu
