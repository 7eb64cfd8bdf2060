#include "cpu/target.hpp"

#include <variant>

#include "cpu/attention/orient_attention.hpp"
#include "cpu/conv/integer_conv.hpp"
#include "cpu/conv/planes.hpp"
#include "cpu/conv/rewrites.hpp"
#include "cpu/depth_first/chains.hpp"
#include "cpu/elementwise/join_maps.hpp"
#include "cpu/gemm/formats/int8_kernels.hpp"
#include "cpu/gemm/pack_weights.hpp"
#include "cpu/kernels.hpp"
#include "cpu/loops/lane_loops.hpp"
#include "cpu/measuring.hpp"
#include "ir/builder/builder.hpp"
#include "ir/builder/composites.hpp"
#include "lower/compile.hpp"
#include "passes/passes.hpp"
#include "passes/quantise/precision.hpp"
#include "runtime/program.hpp"
#include "support/error.hpp"

namespace ringlet::cpu {
namespace {

using lower::Precision;

std::optional<Kernel> find_tuned_kernel(const ir::Node& node) {
  const auto find = [&](const auto& op) -> std::optional<Kernel> {
    if constexpr (requires { tuned_kernel(op, node); }) {
      return tuned_kernel(op, node);
    } else {
      return {};
    }
  };
  return std::visit(find, node.op);
}

bool has_tuned_kernel(const ir::Node& node) { return find_tuned_kernel(node).has_value(); }

// Compiles and runs a function of one node.
Tensor run_kernel(const ir::Op& op, const std::vector<Tensor>& operands) {
  ir::Function function;
  ir::Values arguments;
  std::vector<Datum> inputs;
  for (const Tensor& x : operands) {
    arguments.push_back(function.add_argument(ir::Type::tensor(x.dtype, ir::shape_of(x.shape))));
    inputs.push_back(Datum::of(x.clone()));  // A mapped weight may not be aligned.
  }
  ir::Builder builder(function);
  builder.insert(ir::Yield{}, {builder.insert(op, arguments).result()});
  const runtime::Program program(lower::compile(function, target()), make_thread_pool(1));
  return program.run(inputs)[0].tensor();
}

// Later passes may change a claimed node's shape, so only this choice may depend on shapes, and
// never whether there is a kernel. A softmax over a few columns would leave most lanes empty.
bool claims_composite(const ir::Node& node) {
  if (const auto* softmax = node.as<ir::Softmax>()) {
    const auto inner = std::span(node.operand(0)->shape()).subspan(softmax->axis + 1);
    const int64_t columns = ir::product(inner).constant().value_or(1);
    if (columns > 1 && columns < 8) return false;
  }
  return has_tuned_kernel(node);
}

DType narrowest_float(Precision precision) {
  if (precision == Precision::f16) return DType::f16;
  return precision == Precision::bf16 ? DType::bf16 : DType::f32;
}

}  // namespace

void CpuTarget::optimise(passes::Pipeline& pipeline, ThreadPool& threads) const {
  passes::find_quantised_work(pipeline, left_byte_type);
  pipeline.run("widen_floats", passes::widen_floats);
  passes::canonicalise(pipeline);
  pipeline.run("recognise_attention", passes::recognise_attention);
  pipeline.run("narrow_attention_reads", passes::narrow_attention_reads);
  pipeline.run("orient_attention", orient_attention);

  WeightPacker packer({threads, narrowest_float(precision_)});
  if (precision_ == Precision::int4) {
    pipeline.run("quantise_weights", passes::quantise_weights, threads);
  }
  if (precision_ == Precision::int4 || precision_ == Precision::int8) {
    pipeline.run("allow_rounding", passes::allow_rounding);
  }
  pipeline.run("recognise_dequantise", passes::recognise_dequantise, has_weight_format);
  pipeline.run("merge_products", passes::merge_products,
               [&](ir::Node& product) { packer.pack_unshared(product); });
  pipeline.run("pack_quantised_weights", [&](ir::Function& all) { packer.pack_quantised(all); });
  pipeline.run("expand_composites", ir::expand_composites, claims_composite);
  pipeline.run("fold_with_kernels", passes::fold_with_kernels, run_kernel);
  passes::fold_layers(pipeline);

  // Calibration stops here, so that each kernel sees just the node that int8 would quantise.
  if (precision_ == Precision::calibrate) {
    return pipeline.run("remove_dead_code", passes::remove_dead_code);
  }
  if (precision_ == Precision::int8) {
    pipeline.run("quantise_by_ranges", passes::quantise_by_ranges, *ranges_, threads);
  }

  pipeline.run("merge_phases", merge_phases);
  passes::move_work(pipeline);
  passes::fuse_elementwise(pipeline);
  pipeline.run("fuse_reductions", passes::fuse_reductions, has_tuned_kernel);
  pipeline.run("fuse_resamples", passes::fuse_resamples, has_tuned_kernel);

  pipeline.run("fit_integer_convs", fit_integer_convs);
  pipeline.run("find_planes", find_planes);
  pipeline.run("separate_pools", separate_pools);
  pipeline.run("pack_weights", [&](ir::Function& all) { packer.pack_rest(all); });
  pipeline.run("move_lanes_last", move_lanes_last);
  pipeline.run("remove_dead_code", passes::remove_dead_code);
  pipeline.run("fuse_lane_loops", fuse_lane_loops);
  pipeline.run("find_chains", find_chains);
  pipeline.run("join_maps", join_maps);
}

Kernel CpuTarget::kernel_for(const ir::Node& node) const {
  if (const auto* fusion = node.as<ir::Fusion>()) {
    if (fusion->kind == chain_kind) return chain_kernel(node, *this);
    if (fusion->kind == lanes_kind) return lanes_kernel(node, *this);
    if (fusion->kind == maps_kind) return maps_kernel(node);
    if (fusion->kind == planes_kind) return planes_kernel(node);
    fail(ErrorKind::internal, "the CPU has no kernel for a fusion of kind {}", quote(fusion->kind));
  }
  std::optional<Kernel> tuned = find_tuned_kernel(node);
  Kernel kernel = tuned ? std::move(*tuned) : fallback_kernel(node);
  if (precision_ != Precision::calibrate) return kernel;
  const std::optional<Tensor> filters = passes::quantisable_filters(node);
  if (!filters) return kernel;
  return measuring_kernel(std::move(kernel), passes::Ranges::key_of(*filters), ranges_);
}

Kernel CpuTarget::copy_kernel(DType dtype, ir::Memory /*memory*/) const {
  return cpu::copy_kernel(dtype);
}

const CpuTarget& target() {
  static const auto& f32 = *new CpuTarget(Precision::f32);
  return f32;
}

}  // namespace ringlet::cpu
