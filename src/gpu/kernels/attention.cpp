// Attention by online softmax, so that the scores never reach the device's memory.
//
// A score that is NaN or infinite, or a row that is all masked, makes the row's total of weights
// NaN or zero. The division by that total is then NaN, as the softmax would be.
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "gpu/kernels/attention_texts.hpp"
#include "gpu/kernels/codegen/arguments.hpp"
#include "gpu/kernels/codegen/formulas.hpp"
#include "gpu/kernels/codegen/subgroups.hpp"
#include "gpu/kernels/codegen/types.hpp"
#include "gpu/kernels/codegen/variants.hpp"
#include "gpu/kernels/families.hpp"
#include "gpu/kernels/gemm_texts.hpp"
#include "gpu/kernels/matrix/cores.hpp"

namespace ringlet::gpu::kernels {
namespace {

// More than this share their keys and values in tiles. Tuning tries both up to a few times as many.
constexpr int64_t max_decode_queries = 8;
constexpr int64_t decode_doubt = 4;
constexpr int64_t min_split_keys = 64;  // A decoding group has up to one for each thread.
constexpr int64_t attention_side = 64;
constexpr int64_t core_queries = 128;
// A larger head's queries and sums would not fit in registers.
constexpr int64_t max_core_head = 128;

// The steps are along the depth, the keys and the width.
struct AttentionArguments {
  argument::Index keys, depth, q_step, k_step, k_key_step, v_key_step, v_step;
  argument::Flag k_along_depth;
  argument::Flag
      masks_are_dense;  // Each tensor that the scores read has a step of 1 along the keys.

  void fields(auto& f) {
    f("keys", keys), f("depth", depth), f("q_step", q_step), f("k_step", k_step);
    f("k_key_step", k_key_step), f("v_key_step", v_key_step), f("v_step", v_step);
    f("k_along_depth", k_along_depth), f("masks_are_dense", masks_are_dense);
  }
};

struct SplitArguments {
  argument::Numbers partials;
  argument::Counters counters;  // One for each row from the first.
  argument::Index first_row, split_keys;
  argument::Divisor splits;

  void fields(auto& f) {
    f("partials", partials), f("counters", counters), f("first_row", first_row);
    f("split_keys", split_keys), f("splits", splits);
  }
};

struct QueryTileArguments {
  argument::Index queries;
  argument::Divisor query_tiles, column_tiles;
  argument::Flag q_along_depth, v_along_keys, q_in_chunks, k_in_chunks, v_in_chunks;

  void fields(auto& f) {
    f("queries", queries), f("query_tiles", query_tiles), f("column_tiles", column_tiles);
    f("q_along_depth", q_along_depth), f("v_along_keys", v_along_keys);
    f("q_in_chunks", q_in_chunks), f("k_in_chunks", k_in_chunks), f("v_in_chunks", v_in_chunks);
  }
};

// The kernels have a product in f32, and want its score in f32. So a formula that starts by
// widening the one, or ends by rounding the other, is spared that. Gives the type that it then
// takes.
DType spare_roundings(ir::Formula& scores, DType dtype) {
  const auto is_product = [](const ir::Instruction& instruction) {
    return instruction.op == ir::ScalarOp::operand && instruction.integer == 0;
  };
  if (scores.empty()) return dtype;
  const ir::Instruction last = scores.code.back();
  if (last.op != ir::ScalarOp::cast || scores.code[last.arguments[0]].dtype != DType::f32)
    return dtype;
  scores = scores.ending_at(last.arguments[0]);
  const auto needs_it_narrow = [&](const ir::Instruction& user) {
    return (user.op != ir::ScalarOp::cast || user.dtype != DType::f32) &&
           std::ranges::any_of(std::span(user.arguments).first(arity(user.op)),
                               [&](int32_t at) { return is_product(scores.code[at]); });
  };
  if (std::ranges::any_of(scores.code, needs_it_narrow)) return dtype;
  for (ir::Instruction& instruction : scores.code) {
    if (is_product(instruction)) instruction.dtype = DType::f32;
  }
  return DType::f32;
}

// Of a batch of matrices, along one of their two axes.
bool has_chunks_along(const View& view, int back) {
  Dims strides = broadcast_strides(view, view.rank());
  const int axis = view.rank() - back;
  const int64_t stride = std::exchange(strides[axis], 0);
  return has_chunks(view.shape[axis], stride, strides);
}

bool is_unit_step(const View& view, int back) {
  const int axis = view.rank() - back;
  return view.shape[axis] > 1 && std::abs(view.strides[axis]) == 1;
}

class AttentionPlanner {
 public:
  // `scores` takes a product of the type `given`.
  AttentionPlanner(const ir::Attention& op, const ir::Node& node, KernelRegistry& registry,
                   const ir::Formula& scores, DType given)
      : registry_(&registry),
        hardware_(registry.hardware()),
        terms_(scores, node, given, 2),
        zero_nan_(op.zero_nan),
        is_bounded_(op.is_bounded),
        max_depth_(node.operand(0)->shape().back().range().high),
        max_width_(node.result()->shape().back().range().high) {
    if (op.is_bounded) of_rows_ = {"begins", "ends"};
    if (op.has_sinks) of_rows_.emplace_back("sinks");
    const DType dtype = node.result()->dtype();
    const std::span<const ir::Extent> shape = node.result()->shape();
    if (std::max(max_depth_, max_width_) <= max_core_head)
      core_factor_ = factor_type(hardware_, dtype);

    weighing_.define("LOWEST", identity_of(ir::Combine::max, dtype)).define("Number", DType::f32);
    weighing_.output("y", dtype).define("as_result(x)", encoded(dtype, "x")).add(weighing_text);
    scoring_ = weighing_;
    scoring_.define("decode(x)", decoded(terms_.dtype(), "x"))
        .define("encode(x)", encoded(given, "x"));
    std::vector<std::string> tensors{"q", "k", "v"};
    for (size_t i = 0; i < tensors.size(); ++i) {
      const DType stored = node.operand(i)->dtype();
      scoring_.input(tensors[i], stored).define(fmt::format("{}Element", "QKV"[i]), stored);
      if (stored != DType::f32 && stored != core_factor_) core_factor_.reset();
    }
    for (const std::string& name : of_rows_) {
      scoring_.input(tensors.emplace_back(name), name == "sinks" ? dtype : DType::i64);
    }
    scoring_.define("IS_BOUNDED", op.is_bounded ? 1 : 0);
    scoring_.define("begin_of(row)", op.is_bounded ? "p.begins[(row).begins]" : "0");
    scoring_.define("end_of(row)", op.is_bounded ? "p.ends[(row).ends]" : "p.keys");
    scoring_.define("sink_of(row)", op.has_sinks ? "read_sinks((row).sinks)" : "LOWEST");
    scoring_.walk("Rows", max_axes(shape.first(shape.size() - 1)), terms_.tensors(tensors));
    scoring_.walk("Keys", 1, terms_.tensors({"key"}));
    terms_.print_apart(scoring_, {"Rows", "Keys"});
    argument::declare<AttentionArguments>(scoring_).add(scores_text);

    // The default for any sizes is printed now, so that no shape compiles anything.
    const ir::Range queries = shape[shape.size() - 2].range();
    if (queries.low <= max_decode_queries) {
      decode();
      const int64_t keys = node.operand(1)->shape().back().range().high;
      if (!merges_itself() && keys > (hardware_.is_cpu ? group_size : 2 * min_split_keys)) merge();
    }
    if (queries.high > max_decode_queries) core_factor_ ? cores() : tiles();
  }

  void operator()(LaunchPlan& plan, const Call& call) const {
    const View& y = call.results[0];
    const int64_t queries = y.shape[y.rank() - 2];
    const int64_t heads = y.size() / (queries * y.shape.back());
    const Dims sizes{heads, queries, call.operands[1].shape.back(), call.operands[0].shape.back()};
    std::vector<std::string> ways;
    if (queries > 1 && core_factor_) ways.emplace_back("cores");
    if (queries > 1) ways.emplace_back("tiles");
    if (queries <= decode_doubt * max_decode_queries) {
      ways.insert(queries <= max_decode_queries ? ways.begin() : ways.end(), "decode");
    }
    const std::string& way = ways[plan.choose("attention", sizes, ways)];
    if (way == "decode") return plan_decode(plan, call, sizes);
    plan_tiles(plan, call, heads, way == "cores");
  }

 private:
  bool merges_itself() const { return hardware_.dialect != Dialect::opencl; }
  int64_t tile_width() const {
    return max_width_ <= attention_side ? attention_side : 2 * attention_side;
  }

  // The most that still give each compute unit a group.
  int64_t split_keys_for(int64_t rows, int64_t keys) const {
    int64_t count = group_size;
    const int64_t wanted = hardware_.is_cpu ? 0 : divide_up(hardware_.compute_units, rows);
    while (count > min_split_keys && keys < wanted * count) count /= 2;
    return keys <= 2 * min_split_keys ? group_size : count;  // So few would not repay merging.
  }

  Routine decode() const {
    return routines_.get("decode", [&] {
      Printer printer = scoring_;
      // OpenCL's compilers unroll as suits their devices.
      printer.define("LOADS", hardware_.dialect == Dialect::opencl ? 1 : 8).add(lanes_text);
      printer.define("RESIDENT_GROUPS", 1);  // Or NVRTC saves registers by waiting for each load.
      argument::declare<SplitArguments>(printer).add(merging_text);
      return printer.print(*registry_, "attention_decode", decode_attention_text);
    });
  }

  Routine merge() const {
    return routines_.get("merge", [&] {
      Printer printer = weighing_;
      argument::declare<SplitArguments>(printer).add(merging_text);
      return printer.print(*registry_, "attention_merge", merge_splits_text);
    });
  }

  Routine tiles() const {
    return routines_.get("tiles", [&] {
      Printer printer = scoring_;
      printer.define("SIDE", attention_side).define("DEPTH", 16).define("WIDTH", tile_width());
      argument::declare<QueryTileArguments>(printer).add(tile_loads_text);
      return printer.without_table().print(*registry_, "attention_tiles", query_tiles_text);
    });
  }

  Routine cores() const {
    return routines_.get("cores", [&] {
      const auto in_slabs = [](int64_t extent) {
        return std::max<int64_t>(divide_up(extent, 32), 1) * 32;
      };
      Printer printer = scoring_;
      printer.define("DEPTH", in_slabs(max_depth_)).define("WIDTH", in_slabs(max_width_));
      argument::declare<QueryTileArguments>(printer).define("QUERIES", core_queries);
      const std::vector<std::string> offsets(terms_.tensors({"key"}).size(), "key");
      printer.define("dense_keys(key)", fmt::format("Keys{{{}}}", fmt::join(offsets, ", ")));
      printer.define("HAS_MASK", terms_.has_tensors());
      add_matrix_cores(printer, hardware_, *core_factor_).add(embedded::attention);
      return printer.without_table().print(*registry_, "attention_cores",
                                           "KERNEL {\n  attend_in_tiles(p);\n}");
    });
  }

  void plan_tiles(LaunchPlan& plan, const Call& call, int64_t heads, bool on_cores) const {
    const View& q = call.operands[0];
    const View& k = call.operands[1];
    const View& v = call.operands[2];
    const int64_t queries = call.results[0].shape.last(2)[0];
    const int64_t query_tiles = divide_up(queries, on_cores ? core_queries : attention_side);
    const int64_t column_tiles = on_cores ? 1 : divide_up(v.shape.back(), tile_width());
    const bool q_along_depth = is_unit_step(q, 1);
    const bool v_along_keys = is_unit_step(v, 2);
    // Bounds may start or end within a chunk of keys.
    const bool k_in_chunks =
        is_unit_step(k, 2) ? has_chunks_along(k, 2) : !is_bounded_ && has_chunks_along(k, 1);
    const bool v_in_chunks =
        v_along_keys ? !is_bounded_ && has_chunks_along(v, 2) : has_chunks_along(v, 1);
    Launch& launch = plan.add(on_cores ? cores() : tiles(), heads * query_tiles * column_tiles);
    argument::give(bind(plan, launch, call),
                   QueryTileArguments{.queries{queries},
                                      .query_tiles{query_tiles},
                                      .column_tiles{column_tiles},
                                      .q_along_depth{q_along_depth},
                                      .v_along_keys{v_along_keys},
                                      .q_in_chunks{has_chunks_along(q, q_along_depth ? 1 : 2)},
                                      .k_in_chunks{k_in_chunks},
                                      .v_in_chunks{v_in_chunks}});
  }

  void plan_decode(LaunchPlan& plan, const Call& call, DimsView sizes) const {
    const View& y = call.results[0];
    const int64_t width = y.shape.back();
    const int64_t rows = y.size() / width;
    const int64_t keys = call.operands[1].shape.back();
    std::vector<int64_t> counts{split_keys_for(rows, keys)};
    for (int64_t count = min_split_keys; count <= group_size && count < 2 * keys; count *= 2) {
      counts.push_back(count);
    }
    const int64_t split_keys = choose_count(plan, "split_keys", sizes, counts);
    const int64_t splits = std::max<int64_t>(divide_up(keys, split_keys), 1);
    const bool counts_arrivals = splits > 1 && merges_itself();
    SplitArguments arguments{
        .partials{splits > 1 ? plan.scratch(rows * splits * (width + 2), sizeof(float)) : Place{}},
        .counters{counts_arrivals ? Place{Place::Base::counters} : Place{}},
        .first_row{0},
        .split_keys{split_keys},
        .splits{splits}};
    const int64_t at_once = counts_arrivals ? counter_count : rows;
    for (int64_t& first = arguments.first_row.value; first < rows; first += at_once) {
      Launch& launch = plan.add(decode(), std::min(rows - first, at_once) * splits);
      argument::give(bind(plan, launch, call), arguments);
    }
    if (splits == 1 || merges_itself()) return;
    argument::give(bind_result(plan.add(merge(), groups_for(y.size())), call), arguments)
        .set("count", y.size())
        .set("columns", width);
  }

  // With no keys, every sum is zero.
  Launch& bind_result(Launch& launch, const Call& call) const {
    launch.point("y", Place::result()).set("width", call.results[0].shape.back());
    return launch.set("zero_nan", zero_nan_ || call.operands[1].shape.back() == 0);
  }

  Launch& bind(LaunchPlan& plan, Launch& launch, const Call& call) const {
    Dims shape(call.results[0].shape.begin(), call.results[0].shape.end());
    const int64_t last = std::ssize(shape) - 1;
    shape[last] = call.operands[1].shape.back();
    const auto strides = [&](size_t operand) {
      return broadcast_strides(call.operands[operand], shape.size());
    };
    Dims q = strides(0);
    Dims k = strides(1);
    Dims v = strides(2);
    const Space keys = terms_.space(call, shape, {Dims(shape.size(), 1)}).only(Dims{last});
    const bool masks_are_dense =
        std::ranges::count(keys.strides, Dims{1}) == std::ssize(keys.strides);
    argument::give(launch, AttentionArguments{.keys{shape[last]},
                                              .depth{call.operands[0].shape.back()},
                                              .q_step{q[last]},
                                              .k_step{k[last - 1]},
                                              .k_key_step{k[last]},
                                              .v_key_step{v[last - 1]},
                                              .v_step{v[last]},
                                              .k_along_depth{is_unit_step(call.operands[1], 2)},
                                              .masks_are_dense{masks_are_dense}});
    q[last] = k[last] = v[last] = k[last - 1] = v[last - 1] = 0;
    std::vector<Dims> own{q, k, v};
    for (size_t i = 0; i < of_rows_.size(); ++i) {
      const size_t operand = call.operands.size() - of_rows_.size() + i;
      launch.point(of_rows_[i], Place::operand(operand));
      own.push_back(strides(operand));
    }
    const Space space = terms_.space(call, shape, std::move(own));
    launch.walk("Rows", space.without(Dims{last})).walk("Keys", keys);
    launch.point("q", argument::readable(plan, call, 0))
        .point("k", argument::readable(plan, call, 1))
        .point("v", argument::readable(plan, call, 2));
    terms_.bind(launch);
    return bind_result(launch, call);
  }

  KernelRegistry* registry_;
  Hardware hardware_;
  Terms terms_;
  bool zero_nan_;
  bool is_bounded_;
  int64_t max_depth_;
  int64_t max_width_;
  std::optional<DType> core_factor_;  // What matrix cores multiply, if they may.
  std::vector<std::string> of_rows_;  // The names of the last operands.
  Printer weighing_;
  Printer scoring_;  // Has all that, and the operands.
  Routines routines_;
};

}  // namespace

Kernel kernel_of(const ir::Attention& op, const ir::Node& node, KernelRegistry& registry) {
  ir::Formula scores = op.scores;
  const DType given = spare_roundings(scores, node.result()->dtype());
  return planned("attention", AttentionPlanner(op, node, registry, scores, given));
}

}  // namespace ringlet::gpu::kernels
