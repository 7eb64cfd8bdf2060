#include "cpu/target.hpp"

#include <variant>

#include "cpu/bands/bands.hpp"
#include "cpu/integer/integer.hpp"
#include "cpu/kernels.hpp"
#include "cpu/planted_fault.hpp"
#include "cpu/products/products.hpp"
#include "cpu/quantised_weights/quantised_weights.hpp"
#include "cpu/tied_tables.hpp"
#include "ir/composites.hpp"
#include "passes/passes.hpp"

namespace ringlet::cpu {
namespace {

std::optional<Kernel> find_tuned_kernel(const ir::Node& node) {
  const auto find = [&](const auto& op) -> std::optional<Kernel> {
    if constexpr (requires { tuned_kernel(op, node); }) {
      return tuned_kernel(op, node);
    } else if constexpr (requires { op.epilogue; }) {
      if (std::optional<Kernel> kernel = quantised_weight_kernel(node)) return kernel;
      return integer::is_product(node) ? integer::product_kernel(node) : product_kernel(node);
    } else {
      return {};
    }
  };
  return std::visit(find, node.op);
}

Kernel kernel_for(const ir::Node& node) {
  std::optional<Kernel> tuned = find_tuned_kernel(node);
  return with_planted_fault(tuned ? std::move(*tuned) : fallback_kernel(node));
}

bool has_tuned_kernel(const ir::Node& node) { return find_tuned_kernel(node).has_value(); }

void expand_unclaimed_composites(ir::Function& function) {
  ir::expand_composites(function, has_tuned_kernel);
}

std::vector<passes::Pass> pass_list(ThreadPool& threads) {
  const auto tables = std::make_shared<TiedTables>();
  std::vector<passes::Pass> list = passes::common_passes();
  list.push_back({"pack_quantised_weights", [&threads, tables](ir::Function& function) {
                    pack_quantised_weights(function, threads, *tables);
                  }});
  list.push_back({"expand_composites", expand_unclaimed_composites});
  for (passes::Pass& pass : passes::fusion_passes()) list.push_back(std::move(pass));
  list.push_back({"fuse_reductions", [](ir::Function& function) {
                    passes::fuse_reductions(function, has_tuned_kernel);
                  }});
  list.push_back({"widen_narrow_groups", integer::widen_narrow_groups});
  list.push_back({"pack_integer_weights",
                  [&](ir::Function& function) { integer::pack_weights(function, threads); }});
  list.push_back({"pack_weights", [&threads, tables](ir::Function& function) {
                    pack_weights(function, threads, *tables);
                  }});
  list.push_back(
      {"tie_tables", [tables](ir::Function& function) { tables->redirect_gathers(function); }});
  list.push_back({"remove_dead_code", passes::remove_dead_code});
  return list;
}

}  // namespace

const runtime::Target& target() {
  static const runtime::Target cpu{pass_list, kernel_for, copy_kernel, allocate_bytes, find_chains};
  return cpu;
}

}  // namespace ringlet::cpu
