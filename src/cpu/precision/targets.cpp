// Each is the float32 target with a pass or two put into its list.
#include <algorithm>

#include "cpu/isa.hpp"
#include "cpu/precision/parts.hpp"
#include "cpu/target.hpp"
#include "passes/passes.hpp"
#include "passes/precision.hpp"
#include "support/error.hpp"

namespace ringlet::cpu {
namespace {

using PassList = std::vector<passes::Pass>;

// Ranges are measured, and later applied, just before this pass.
constexpr std::string_view after_quantising = "split_convs";

PassList::iterator pass_named(PassList& list, std::string_view name) {
  const auto found = std::ranges::find(list, name, &passes::Pass::name);
  if (found == list.end()) fail(ErrorKind::internal, "the CPU target has no pass {}", name);
  return found;
}

runtime::Target with_pass(runtime::Target base, std::string_view before, std::string_view name,
                          const std::function<void(ir::Function&, ThreadPool&)>& run) {
  base.passes = [=, others = base.passes](ThreadPool& threads) {
    PassList list = others(threads);
    list.insert(pass_named(list, before),
                {name, [run, &threads](ir::Function& function) { run(function, threads); }});
    return list;
  };
  return base;
}

}  // namespace

runtime::Target half_target(DType half) {
  runtime::Target variant = target();
  if (half == DType::bf16 && has_bfloat16_dots()) {
    variant = with_pass(variant, "pack_weights", "pair_weights", pair_weights);
    variant.kernel_for = [](const ir::Node& node) {
      std::optional<runtime::Kernel> paired = paired_kernel(node);
      return paired ? *std::move(paired) : target().kernel_for(node);
    };
  }
  return with_pass(variant, "pack_weights", "round_weights",
                   [half](ir::Function& function, ThreadPool& threads) {
                     round_weights(function, half, threads);
                   });
}

runtime::Target int4_target() {
  return with_pass(target(), "pack_quantised_weights", "quantise_weights",
                   passes::quantise_weights);
}

runtime::Target int8_target(std::shared_ptr<const passes::Ranges> ranges) {
  return with_pass(target(), after_quantising, "quantise_by_ranges",
                   [ranges = std::move(ranges)](ir::Function& function, ThreadPool& threads) {
                     passes::quantise_by_ranges(function, *ranges, threads);
                   });
}

// With the later passes left out, each kernel sees just the node that would be quantised.
runtime::Target calibrating_target(std::shared_ptr<passes::Ranges> ranges) {
  runtime::Target variant = target();
  variant.passes = [](ThreadPool& threads) {
    PassList list = target().passes(threads);
    list.erase(pass_named(list, after_quantising), list.end());
    list.push_back({"remove_dead_code", passes::remove_dead_code});
    return list;
  };
  variant.kernel_for = [ranges = std::move(ranges)](const ir::Node& node) {
    runtime::Kernel kernel = target().kernel_for(node);
    const std::optional<Tensor> filters = passes::quantisable_filters(node);
    if (!filters) return kernel;
    return measuring_kernel(std::move(kernel), passes::Ranges::key_of(*filters), ranges);
  };
  return variant;
}

}  // namespace ringlet::cpu
