// Tells the GEMM kernels how to read a matmul's factors.
#include <algorithm>
#include <utility>

#include "gpu/kernels/families.hpp"
#include "gpu/kernels/gemm.hpp"
#include "gpu/kernels/weights.hpp"

namespace ringlet::gpu::kernels {
namespace {

// Factors walks all the result's axes but the last.
constexpr std::string_view left_matrix_text = R"(
PARAMETER Index batch_rows, a_step;

typedef Index Row;

DEVICE Index result_row(const Arguments p, Index batch, Index row) {
  return batch * p.batch_rows + row;
}

DEVICE Index result_column(const Arguments p, Index batch, Index column) { return column; }

DEVICE Row row_of(const Arguments p, Index batch, Index row) {
  return locate_Factors(p, result_row(p, batch, row)).a;
}

DEVICE Number left(const Arguments p, Row row, Index k) { return read_a(row + k * p.a_step); }
)";

constexpr std::string_view right_matrix_text = R"(
PARAMETER Index b_step, b_column_step;

typedef Index Column;

DEVICE Column column_of(const Arguments p, Index batch, Index column) {
  return locate_Factors(p, result_row(p, batch, 0)).b + column * p.b_column_step;
}

DEVICE Number right(const Arguments p, Column column, Index k) {
  return read_b(column + k * p.b_step);
}
)";

constexpr std::string_view right_codes_text = R"(
typedef Index Column;

DEVICE Column column_of(const Arguments p, Index batch, Index column) { return column; }

DEVICE Number right(const Arguments p, Column column, Index k) { return weight_of(p, k, column); }

DEVICE void right_run(const Arguments p, Column column, Index k, Number* run) {
  const u32 word = word_of(p, k, column);
  UNROLL for (int i = 0; i < CODES_IN_WORD; ++i) run[i] = weight_in(p, word, i, k, column);
}
)";

// When one right matrix serves all the left ones, they are the rows of one product.
std::pair<GemmSizes, GemmSizes> matmul_bounds(const ir::Node& node) {
  const std::span<const ir::Extent> shape = node.result()->shape();
  const std::span<const ir::Extent> right = node.operand(1)->shape();
  const auto batch = shape.first(shape.size() - 2);
  const auto all_rows = shape.first(shape.size() - 1);
  const bool is_shared = max_axes(right.first(right.size() - 2)) == 0;
  const GemmSizes min_sizes{1, min_elements(is_shared ? all_rows : all_rows.last(1)),
                            min_elements(shape.last(1))};
  const GemmSizes max_sizes{is_shared ? 1 : max_elements(batch), max_elements(all_rows),
                            max_elements(shape.last(1)), max_elements(right.last(2).first(1))};
  return {min_sizes, max_sizes};
}

}  // namespace

Kernel kernel_of(const ir::MatMul& op, const ir::Node& node, KernelRegistry& registry) {
  const Epilogue epilogue(node, op.epilogue);
  const std::optional<Codes> packed = Codes::of(node.operand(1));
  const Weights weights(node);
  const ir::Shape& shape = node.result()->shape();
  Printer printer = epilogue.printer();
  printer.walk("Factors", max_axes(std::span(shape).first(shape.size() - 1)), {"a", "b"});
  printer.input("a", node.operand(0)->dtype()).add(left_matrix_text);
  if (packed) {
    packed->print(printer);
    printer.add(right_codes_text);
  } else {
    printer.input("b", weights.dtype()).add(right_matrix_text);
  }
  const auto [min_sizes, max_sizes] = matmul_bounds(node);
  const Gemm gemm(registry, epilogue, printer, packed ? packed->run() : 1, min_sizes, max_sizes);

  return planned("matmul", [=](LaunchPlan& plan, const Call& call) {
    const View& y = call.results[0];
    const int64_t last = y.rank() - 1;
    Space space{{y.shape.begin(), y.shape.end()},
                {broadcast_strides(call.operands[0], y.rank()), weights.strides(call, y.rank())}};
    const int64_t a_step = space.strides[0][last];
    const int64_t b_column_step = space.strides[1][last];
    const int64_t b_step = std::exchange(space.strides[1][last - 1], 0);
    const Space factors = space.without(Dims{last});
    const bool is_shared = std::ranges::count(factors.strides[1], 0) == last;
    const int64_t rows = is_shared ? factors.size() : y.shape[last - 1];
    const GemmSizes sizes{factors.size() / rows, rows, y.shape[last],
                          call.operands[0].shape.back()};
    const Orientation orientation{
        std::abs(a_step) == 1 || std::abs(space.strides[0][last - 1]) != 1,
        !packed && std::abs(b_step) == 1};
    gemm.plan(plan, call, sizes, orientation, [&](Launch& launch) {
      launch.point("a", Place::operand(0)).walk("Factors", factors);
      launch.set("batch_rows", rows).set("a_step", a_step);
      if (packed) return packed->bind(launch, Place::operand(1));
      launch.point("b", Place::operand(1))
          .set("b_step", b_step)
          .set("b_column_step", b_column_step);
    });
  });
}

}  // namespace ringlet::gpu::kernels
