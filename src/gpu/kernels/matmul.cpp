// Tells the GEMM kernels how to read a matmul's factors.
#include <algorithm>
#include <utility>

#include "gpu/kernels/codegen/arguments.hpp"
#include "gpu/kernels/families.hpp"
#include "gpu/kernels/gemm.hpp"
#include "gpu/kernels/normed_product.hpp"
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

DEVICE Location left_at(const Arguments p, Row row, Index k) {
  return location_of(row + k * p.a_step, true);
}
)";

constexpr std::string_view right_matrix_text = R"(
PARAMETER Index b_step, b_column_step;

typedef Index Column;

DEVICE Column column_of(const Arguments p, Index batch, Index column) {
  return locate_Factors(p, result_row(p, batch, 0)).b + column * p.b_column_step;
}

DEVICE Location right_at(const Arguments p, Column column, Index k) {
  return location_of(column + k * p.b_step, true);
}
)";

constexpr std::string_view right_codes_text = R"(
typedef Index Column;

DEVICE Column column_of(const Arguments p, Index batch, Index column) { return column; }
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

// The last axis of `factors` is the rows of one matrix.
Reading left_reading(const Space& factors, int64_t depth, int64_t step) {
  Dims strides = factors.strides[0];
  if (std::abs(step) == 1 || std::abs(strides.back()) != 1) {
    return {true, has_chunks(depth, step, strides)};
  }
  const int64_t row_step = std::exchange(strides.back(), step);
  return {false, has_chunks(factors.shape.back(), row_step, strides)};
}

Reading right_reading(Dims strides, const GemmSizes& sizes, int64_t step, int64_t column_step) {
  const bool along_depth = std::abs(step) == 1;
  strides.push_back(along_depth ? column_step : step);
  return {along_depth, along_depth ? has_chunks(sizes.depth, step, strides)
                                   : has_chunks(sizes.columns, column_step, strides)};
}

}  // namespace

Kernel kernel_of(const ir::MatMul& /*op*/, const ir::Node& node, KernelRegistry& registry) {
  return matmul_kernel(node, registry, {});
}

Kernel matmul_kernel(const ir::Node& node, KernelRegistry& registry,
                     const std::optional<NormedRows>& normed) {
  const Epilogue epilogue(node, node.as<ir::MatMul>()->epilogue);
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
  auto [min_sizes, max_sizes] = matmul_bounds(node);
  if (normed) {
    normed->print(printer);
    max_sizes.rows = std::min(max_sizes.rows, normed->max_rows());
  }
  const Factors read{
      {normed ? "normed" : "a", node.operand(0)->dtype()}, {"b", weights.dtype()}, packed};
  const Gemm gemm(registry, epilogue, printer, read, min_sizes, max_sizes);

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
    const Readings readings{left_reading(factors, sizes.depth, a_step),
                            packed
                                ? Reading{.along_depth = false}
                                : right_reading(factors.strides[1], sizes, b_step, b_column_step)};
    gemm.plan(plan, call, sizes, readings, [&](Launch& launch) {
      launch.point("a", argument::readable(plan, call, 0)).walk("Factors", factors);
      launch.set("batch_rows", rows).set("a_step", a_step);
      if (normed) normed->bind(launch, call);
      if (packed) return packed->bind(launch, Place::operand(1));
      launch.point("b", argument::readable(plan, call, 1))
          .set("b_step", b_step)
          .set("b_column_step", b_column_step);
    });
  });
}

}  // namespace ringlet::gpu::kernels
