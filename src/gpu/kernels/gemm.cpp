#include "gpu/kernels/gemm.hpp"

#include <algorithm>

#include "gpu/kernels/codegen/arguments.hpp"
#include "gpu/kernels/codegen/subgroups.hpp"
#include "gpu/kernels/codegen/types.hpp"
#include "gpu/kernels/gemm_texts.hpp"
#include "support/error.hpp"

namespace ringlet::gpu::kernels {
namespace {

// With no more rows or columns than this, a GEMM waits on memory and a tile would be mostly
// padding, so it runs as a GEMV. Tuning tries both up to a few times as many.
constexpr int64_t max_gemv_rows = 8;
constexpr int64_t max_gemv_columns = 4;
constexpr int64_t gemv_doubt = 4;
constexpr int64_t rows_at_once = 4;
constexpr int64_t cache_line_bytes = 128;

constexpr Tiling as_gemv{Tiling::Kind::gemv};
constexpr Tiling small_tiles{Tiling::Kind::tiles, 64, 64, 16};
// Twice the arithmetic for each load, in 64 registers.
constexpr Tiling large_tiles{Tiling::Kind::tiles, 128, 128, 8};
// Two tiles of each factor fill the 32 KiB of shared memory that a kernel may count on.
constexpr Tiling small_core_tiles{Tiling::Kind::cores, 64, 64, 64};
constexpr Tiling large_core_tiles{Tiling::Kind::cores, 128, 128, 32};
constexpr Tiling tall_core_tiles{Tiling::Kind::cores, 128, 64, 32};
constexpr Tiling wide_core_tiles{Tiling::Kind::cores, 64, 128, 32};

// Split-K: when groups are too few to fill the device, several share each one's depth. A split
// must be long enough to repay writing and reading its sums.
constexpr int64_t min_split_depth = 128;
constexpr int64_t min_split_turns = 4;  // For each lane of a GEMV.
constexpr int64_t busy_tiles_per_unit = 2;

struct GemvArguments {
  argument::Numbers partial_sums;
  argument::Counters counters;
  argument::Index batches, rows, depth;
  argument::Divisor columns, row_blocks;
  argument::Flag left_in_runs;  // It has chunks along the depth.

  void fields(auto& f) {
    f("partial_sums", partial_sums), f("counters", counters), f("batches", batches);
    f("rows", rows), f("depth", depth), f("columns", columns), f("row_blocks", row_blocks);
    f("left_in_runs", left_in_runs);
  }
};

struct TileArguments {
  argument::Numbers partial_sums;  // [k_splits, batches, rows, columns], if there are several.
  argument::Index batches, rows, columns, depth, split_depth;
  argument::Divisor row_tiles, column_tiles, k_splits;
  argument::Flag left_along_depth, left_in_chunks, right_along_depth, right_in_chunks;

  void fields(auto& f) {
    f("partial_sums", partial_sums), f("batches", batches), f("rows", rows), f("columns", columns);
    f("depth", depth), f("split_depth", split_depth), f("k_splits", k_splits);
    f("row_tiles", row_tiles), f("column_tiles", column_tiles);
    f("left_along_depth", left_along_depth), f("left_in_chunks", left_in_chunks);
    f("right_along_depth", right_along_depth), f("right_in_chunks", right_in_chunks);
  }
};

bool is_gemv(const GemmSizes& sizes, int64_t slack = 1) {
  return sizes.rows <= slack * max_gemv_rows || sizes.columns <= slack * max_gemv_columns;
}

// A double, since bounds on sizes may overflow.
double tile_count(const GemmSizes& sizes, const Tiling& tiling) {
  const auto tiles = [](int64_t extent, int64_t side) { return (extent - 1) / side + 1; };
  return static_cast<double>(sizes.batches) * static_cast<double>(tiles(sizes.rows, tiling.rows)) *
         static_cast<double>(tiles(sizes.columns, tiling.columns));
}

bool fills_large_tiles(const GemmSizes& sizes, const Hardware& hardware) {
  return !hardware.is_cpu && sizes.rows >= large_tiles.rows &&
         sizes.columns >= large_tiles.columns &&
         tile_count(sizes, large_tiles) >= hardware.compute_units;
}

int64_t splits_to_fill(const Hardware& hardware, double groups, int64_t most) {
  const double wanted = busy_tiles_per_unit * hardware.compute_units / std::max(groups, 1.0);
  return std::max<int64_t>(std::min(static_cast<int64_t>(wanted), most), 1);
}

// Tuning tries a few counts around the default.
int64_t choose_splits(LaunchPlan& plan, const GemmSizes& sizes, int64_t usual, int64_t most) {
  std::vector<int64_t> counts{usual, 1, usual / 2, usual * 2, usual * 4};
  for (int64_t& count : counts) count = std::max<int64_t>(std::min(count, most), 1);
  return choose_count(plan, "k_splits", Dims{sizes.batches, sizes.rows, sizes.columns, sizes.depth},
                      counts);
}

// The precision has already narrowed the plain matrices that it is meant to.
std::optional<DType> core_factor_of(const Hardware& hardware, const Factors& factors) {
  const bool fits =
      factors.codes ? factors.codes->has_chunks()
                    : factors.left.dtype == factors.right.dtype && factors.left.dtype != DType::f32;
  return fits ? factor_type(hardware, factors.left.dtype) : std::nullopt;
}

void add_factor(Printer& printer, const Factors::Input& input, bool is_left) {
  const std::string_view side = is_left ? "left" : "right";
  const std::string_view title = is_left ? "Left" : "Right";
  const std::string_view tensor = is_left ? "LEFT" : "RIGHT";
  printer.define(tensor, "p." + input.name).define(fmt::format("{}Element", title), input.dtype);
  printer.define(fmt::format("decode_{}(x)", side), decoded(input.dtype, "x"));
  printer.add(fmt::format(factor_text, side, title, is_left ? "Row" : "Column", tensor));
}

}  // namespace

Epilogue::Epilogue(const ir::Node& node, const ir::Formula& formula)
    : product_(formula.empty() ? node.result()->dtype() : ir::sum_dtype(node.operand(0)->dtype())),
      terms_(formula, node, product_, 1) {
  const ir::Shape& shape = node.result()->shape();
  rank_ = terms_.has_tensors() ? max_axes(std::span(shape).first(shape.size() - 1)) : 1;
}

DType Epilogue::number() const { return value_type(product_); }

Printer Epilogue::printer() const {
  Printer printer;
  printer.define("Number", number()).define("as_product(sum)", encoded(product_, "sum"));
  printer.define("plus(a, b)", applied(ir::ScalarOp::add, number(), "(a)", "(b)"));
  printer.define("multiply_add(a, b, c)",
                 is_float(number()) ? "fma(a, b, c)"
                                    : fmt::format("plus({}, c)", applied(ir::ScalarOp::mul,
                                                                         number(), "(a)", "(b)")));
  printer.output("y", terms_.dtype()).walk("Rows", rank_, terms_.tensors({"y"}));
  printer.walk("Columns", 1, terms_.tensors({"y"}));
  terms_.print_apart(printer, {"Rows", "Columns"});
  return printer.add(epilogue_text);
}

void Epilogue::bind(Launch& launch, const Call& call) const {
  const View& y = call.results[0];
  const Space space = terms_.space(call, y.shape, {dense_strides(y.shape)});
  const Dims last{y.rank() - 1};
  launch.point("y", Place::result()).walk("Rows", space.without(last));
  terms_.bind(launch.walk("Columns", space.only(last)));
}

std::string Tiling::name() const {
  if (kind == Kind::gemv) return "gemv";
  return fmt::format("{} {}x{}", kind == Kind::cores ? "cores" : "tiles", rows, columns);
}

Gemm::Gemm(KernelRegistry& registry, Epilogue epilogue, Printer printer, Factors factors,
           const GemmSizes& min_sizes, const GemmSizes& max_sizes)
    : registry_(&registry),
      hardware_(registry.hardware()),
      epilogue_(std::move(epilogue)),
      printer_(std::move(printer)),
      factors_(std::move(factors)),
      core_factor_(core_factor_of(hardware_, factors_)),
      gemv_rows_(max_sizes.rows <= 1 ? 1 : rows_at_once) {
  if (factors_.is_windowed && hardware_.dialect == Dialect::hip) {
    printer_.define("HOLD(number)", "in_own_registers(number)");
  }
  add_factor(printer_, factors_.left, true);
  if (factors_.codes) {
    printer_.add(quantised_factor_text);
  } else {
    add_factor(printer_, factors_.right, false);
  }

  // The default for any sizes is printed now, so that no shape compiles anything.
  if (is_gemv(min_sizes)) {
    routine(as_gemv);
    if (hardware_.dialect == Dialect::opencl && !hardware_.is_cpu) split_k_sum();
  }
  if (is_gemv(max_sizes)) return;
  GemmSizes fewest = min_sizes;
  fewest.rows = std::max(fewest.rows, max_gemv_rows + 1);
  fewest.columns = std::max(fewest.columns, max_gemv_columns + 1);
  const Tiling smallest = default_tiling(fewest);
  routine(default_tiling(max_sizes));
  routine(smallest);
  if (!fills_large_tiles(fewest, hardware_) &&
      splits_to_fill(hardware_, tile_count(fewest, smallest), max_sizes.depth / min_split_depth) >
          1) {
    split_k_sum();
  }
}

Tiling Gemm::default_tiling(const GemmSizes& sizes) const {
  if (is_gemv(sizes)) return as_gemv;
  const bool is_large = size_of(epilogue_.number()) == 4 && fills_large_tiles(sizes, hardware_);
  if (core_factor_) return is_large ? large_core_tiles : small_core_tiles;
  return is_large ? large_tiles : small_tiles;
}

std::vector<Tiling> Gemm::tilings(const GemmSizes& sizes) const {
  std::vector<Tiling> all{default_tiling(sizes)};
  if (is_gemv(sizes, gemv_doubt)) all.push_back(as_gemv);
  if (sizes.rows == 1 || sizes.columns == 1) return all;
  const auto offer = [&](const Tiling& tiling) {
    const auto suits = [](int64_t side, int64_t extent) { return side == 64 || extent > 64; };
    if (suits(tiling.rows, sizes.rows) && suits(tiling.columns, sizes.columns))
      all.push_back(tiling);
  };
  if (core_factor_) {
    std::ranges::for_each(
        std::array{small_core_tiles, large_core_tiles, tall_core_tiles, wide_core_tiles}, offer);
  }
  offer(small_tiles);
  if (size_of(epilogue_.number()) == 4) offer(large_tiles);
  return all;
}

Routine Gemm::routine(const Tiling& tiling) const {
  return routines_.get(tiling.name(), [&] {
    return tiling.kind == Tiling::Kind::gemv ? print_gemv() : print_tiles(tiling);
  });
}

Routine Gemm::print_gemv() const {
  const int64_t run = factors_.codes ? factors_.codes->run() : 1;
  // OpenCL's compilers unroll as suits their devices.
  const int64_t loads = hardware_.dialect == Dialect::opencl ? 1
                        : factors_.is_windowed               ? 2
                                                             : std::min<int64_t>(16 / run, 8);
  Printer printer = printer_;
  printer.define("ROWS", gemv_rows_).define("RUN", run).define("LOADS", loads);
  printer.define("RESIDENT_GROUPS", 1);  // Or NVRTC saves registers by waiting for each load.
  argument::declare<GemvArguments>(printer).add(lanes_text).add(subgroups_text);
  return printer.print(*registry_, "gemv", gemv_text);
}

Routine Gemm::print_tiles(const Tiling& tiling) const {
  Printer printer = printer_;
  argument::declare<TileArguments>(printer).define("DEPTH", tiling.depth);
  if (tiling.kind == Tiling::Kind::tiles) {
    printer.define("SIDE", tiling.rows).add(tile_loads_text);
    // Left alone, the large tile takes just over half of NVIDIA's registers. It fits in half if its
    // depth is not unrolled, unless it has codes.
    const bool is_capped = tiling.rows == large_tiles.rows && !factors_.codes;
    printer.define("RESIDENT_GROUPS", is_capped ? 2 : 1);
    printer.define("UNROLL_DEPTH",
                   is_capped && hardware_.dialect == Dialect::cuda ? "NO_UNROLL" : "UNROLL_SOME");
    return printer.without_table().print(*registry_, "gemm_tiles", gemm_tiles_text);
  }
  printer.define("TILE_ROWS", tiling.rows).define("TILE_COLUMNS", tiling.columns);
  add_matrix_cores(printer, hardware_, *core_factor_);
  printer.define("IS_QUANTISED", factors_.codes.has_value());
  if (factors_.codes) printer.add(embedded::codes);
  printer.add(embedded::gemm);
  return printer.without_table().print(*registry_, "gemm_cores",
                                       "KERNEL {\n  multiply_tiles(p);\n}");
}

Routine Gemm::split_k_sum() const {
  return routines_.get("sum",
                       [&] { return printer_.print(*registry_, "split_k_sum", split_k_sum_text); });
}

void Gemm::plan(LaunchPlan& plan, const Call& call, const GemmSizes& sizes, Readings readings,
                const std::function<void(Launch&)>& bind_factors) const {
  const Binder bind = [&](Launch& launch) -> Launch& {
    epilogue_.bind(launch, call);
    bind_factors(launch);
    return launch;
  };
  const Tiling tiling =
      choose_among(plan, "gemm", Dims{sizes.batches, sizes.rows, sizes.columns, sizes.depth},
                   tilings(sizes), &Tiling::name);
  if (tiling.kind == Tiling::Kind::gemv) return plan_gemv(plan, sizes, readings, bind);
  plan_tiles(plan, sizes, readings, tiling, bind);
}

void Gemm::plan_gemv(LaunchPlan& plan, const GemmSizes& sizes, Readings readings,
                     const Binder& bind) const {
  const int64_t row_blocks = divide_up(sizes.rows, gemv_rows_);
  const int64_t turns = divide_up(sizes.depth, factors_.codes ? factors_.codes->run() : 1);
  // A group reads whole cache lines of the larger factor.
  const bool is_wide = sizes.columns > max_gemv_columns;
  const DType read = !is_wide         ? factors_.left.dtype
                     : factors_.codes ? DType::u32
                                      : factors_.right.dtype;
  Subgroups subgroups = Subgroups::of(hardware_, sizes.batches * row_blocks * sizes.columns, turns,
                                      (is_wide ? readings.right : readings.left).along_depth,
                                      cache_line_bytes / size_of(read));
  const int64_t groups = divide_up(subgroups.rows, group_size / subgroups.lanes);
  const int64_t most = groups > counter_count ? 1 : turns / (subgroups.lanes * min_split_turns);
  const int64_t usual =
      hardware_.is_cpu ? 1 : splits_to_fill(hardware_, static_cast<double>(groups), most);
  subgroups.parts = choose_splits(plan, sizes, usual, most);

  const bool sums_itself = subgroups.parts > 1 && hardware_.dialect != Dialect::opencl;
  const Place sums = partial_sums(plan, sizes, subgroups.parts);
  argument::give(
      bind(subgroups.add(plan, routine(as_gemv))),
      GemvArguments{.partial_sums{sums},
                    .counters{sums_itself ? Place{Place::Base::counters} : Place{}},
                    .batches{sizes.batches},
                    .rows{sizes.rows},
                    .depth{sizes.depth},
                    .columns{sizes.columns},
                    .row_blocks{row_blocks},
                    .left_in_runs{readings.left.along_depth && readings.left.in_chunks}});
  if (!sums_itself) plan_sum(plan, sizes, sums, subgroups.parts, bind);
}

void Gemm::plan_tiles(LaunchPlan& plan, const GemmSizes& sizes, Readings readings,
                      const Tiling& tiling, const Binder& bind) const {
  const double tiles = tile_count(sizes, tiling);
  // Far more tiles than the device holds gain nothing by it, and their sums would fill its memory.
  const int64_t most = tiles > 8 * hardware_.compute_units ? 1 : sizes.depth / min_split_depth;
  const int64_t usual =
      fills_large_tiles(sizes, hardware_) ? 1 : splits_to_fill(hardware_, tiles, most);
  const int64_t splits = choose_splits(plan, sizes, usual, most);
  const int64_t row_tiles = divide_up(sizes.rows, tiling.rows);
  const int64_t column_tiles = divide_up(sizes.columns, tiling.columns);
  const Place sums = partial_sums(plan, sizes, splits);
  argument::give(
      bind(plan.add(routine(tiling), sizes.batches * splits * row_tiles * column_tiles)),
      TileArguments{.partial_sums{sums},
                    .batches{sizes.batches},
                    .rows{sizes.rows},
                    .columns{sizes.columns},
                    .depth{sizes.depth},
                    .split_depth{divide_up(sizes.depth, splits * tiling.depth) * tiling.depth},
                    .row_tiles{row_tiles},
                    .column_tiles{column_tiles},
                    .k_splits{splits},
                    .left_along_depth{readings.left.along_depth},
                    .left_in_chunks{readings.left.in_chunks},
                    .right_along_depth{readings.right.along_depth},
                    .right_in_chunks{readings.right.in_chunks}});
  plan_sum(plan, sizes, sums, splits, bind);
}

Place Gemm::partial_sums(LaunchPlan& plan, const GemmSizes& sizes, int64_t splits) const {
  if (splits == 1) return {};
  return plan.scratch(splits * sizes.batches * sizes.rows * sizes.columns,
                      size_of(epilogue_.number()));
}

void Gemm::plan_sum(LaunchPlan& plan, const GemmSizes& sizes, Place sums, int64_t splits,
                    const Binder& bind) const {
  if (splits == 1) return;
  const int64_t count = sizes.batches * sizes.rows * sizes.columns;
  bind(plan.add(split_k_sum(), groups_for(count)))
      .point("partial_sums", sums)
      .set("count", count)
      .set("k_splits", splits)
      .set("rows", sizes.rows)
      .set("columns", sizes.columns);
}

}  // namespace ringlet::gpu::kernels
