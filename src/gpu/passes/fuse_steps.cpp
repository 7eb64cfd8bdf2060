// Makes one kernel of a whole loop, or else of a run of small steps.
//
//   %a = map %x                %c = if (the work is small) {
//   %b = matmul %a, %w    =>     yield fusion { %a = map %x; %b = matmul %a, %w; yield softmax %b }
//   %c = softmax %b            } else { ...the same nodes }
//
// One group runs all the steps, or in a loop one group for each tile of its independent lanes. That
// pays only while a group's work takes less time than the launches that it saves. So unless sizes
// are static, each run chooses, and a check that might fail in a loop makes it choose the plain
// nodes, which then report it.
#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "gpu/kernels/codegen/plan.hpp"
#include "gpu/kernels/fusion/share.hpp"
#include "gpu/passes/gpu_passes.hpp"
#include "gpu/passes/guarded_fusion.hpp"

namespace ringlet::gpu {

using namespace ir;

namespace {

using kernels::Load;
using kernels::Share;
using kernels::work_of_a_launch;

// Fewer launches do not repay compiling a kernel, and more would make it slow to compile.
constexpr int64_t min_fused_launches = 3;
constexpr int64_t max_fused_launches = 48;
// Each group reads a product's weights for itself, and about this many do so at once.
constexpr int64_t concurrent_groups = 64;
constexpr int64_t max_iteration_work = 1 << 28;  // Of all groups. An Index then has 32 bits.
constexpr int64_t likely_extent = 64;

using SymbolSet = std::unordered_set<Extent, ExtentHash>;

bool mentions(const Extent& extent, const SymbolSet& symbols) {
  return std::ranges::any_of(symbols_in(extent),
                             [&](auto& each) { return symbols.contains(each); });
}

// An upper bound on the bytes of a fused kernel's parameters.
class ParameterCount {
 public:
  int64_t bytes() const { return bytes_ + std::ssize(symbols_) * number_bytes; }

  void add_result() { bytes_ += pointer_bytes; }

  // The nodes come in order.
  void add(const Node& node) {
    const auto add_symbols = [&](const Extent& extent) {
      for (const Extent& symbol : symbols_in(extent)) symbols_.insert(symbol);
    };
    for (const Value* operand : node.operands()) {
      if (!known_.insert(operand).second) continue;
      std::ranges::for_each(operand->shape(), add_symbols);
      if (const auto* op = operand->made_by<FromScalars>())
        std::ranges::for_each(op->values, add_symbols);
      bytes_ += pointer_bytes;
      if (kernels::has_known_strides(operand)) continue;
      bytes_ += kernels::max_axes(operand->shape()) * number_bytes;
    }
    if (node.traits().has(Traits::constant) || node.is<Check>()) return;
    for_each_extent(node, add_symbols);
    for (const Value* result : node.results()) known_.insert(result);
    if (!node.is<Loop>()) return;
    for (const Value* argument : node.region().arguments()) {
      known_.insert(argument);
      std::ranges::for_each(argument->shape(), add_symbols);
    }
    for (const Node& inner : node.region()) add(inner);
  }

 private:
  static constexpr int64_t number_bytes = 8, pointer_bytes = 16;

  int64_t bytes_ = 2 * pointer_bytes + 4 * number_bytes;  // Those that any may have.
  std::unordered_set<const Value*> known_;
  SymbolSet symbols_;
};

// Whether it is a + b * i, which cannot wrap, where only `i` varies.
bool is_linear_in(const Extent& extent, const Extent& i, const SymbolSet& varying) {
  if (!mentions(extent, varying)) return true;
  const Range range = substitute(extent, {{i, Extent::symbol()}}).range();
  if (range.low == Range().low || range.high == Range().high) return false;
  return std::ranges::all_of(extent.monomials(), [&](const Monomial& monomial) {
    Extents factors;
    for (const auto& factor : monomial.factors) {
      if (mentions(extent_of(factor), varying)) factors.push_back(extent_of(factor));
    }
    return factors.empty() || factors == Extents{i};
  });
}

// A condition on outer symbols under which a check holds in every iteration. Zero if none is known.
Extent holds_throughout(const Extent& condition, const Node& loop, const SymbolSet& varying) {
  if (!mentions(condition, varying)) return condition;
  if (condition.monomials().size() != 1) return 0;
  const auto& factors = condition.monomials()[0].factors;
  const Term* whole = condition.term();
  if (whole != nullptr && whole->kind == Term::Kind::min) {
    Extent all = 1;
    for (const Extent& each : whole->arguments)
      all = both(all, holds_throughout(each, loop, varying));
    return all;
  }
  const Extent& i = loop.region().binds[0];
  const auto is_linear = [&](const Extent& side) { return is_linear_in(side, i, varying); };
  if (factors.size() != 1 || factors[0]->kind != Term::Kind::less ||
      !std::ranges::all_of(factors[0]->arguments, is_linear)) {
    return 0;
  }
  const Extent& count = loop.as<Loop>()->count;
  return both(less_equal(count, longest_axis),
              both(substitute(condition, {{i, 0}}), substitute(condition, {{i, count - 1}})));
}

// A kernel lays out its memory once, so only offsets and scalars may vary with the iteration.
bool has_fixed_shapes(const Node& node, const SymbolSet& varying) {
  bool is_fixed = true;
  const auto visit = [&](const Extent& extent) { is_fixed &= !mentions(extent, varying); };
  if (node.traits().needs_kernel()) for_each_extent(node, visit);
  for (const Value* result : node.results()) std::ranges::for_each(result->shape(), visit);
  return is_fixed;
}

bool is_wait(const Node& node) { return node.is<Move>() && !node.as<Move>()->to_device; }

bool is_in_loop(const Node& node) {
  const Node* owner = node.parent().owner();
  return owner != nullptr && (owner->is<Loop>() || is_in_loop(*owner));
}

// Whether fusing would make the host wait for what it could have worked out itself.
bool would_add_a_wait(const Node& loop) {
  if (std::ranges::any_of(loop.region(), is_wait)) return false;
  return loop.region().yield().as<Yield>()->continues != 1 ||
         std::ranges::any_of(loop.results(), [](const Value* result) {
           return result->type.memory == Memory::host && !result->uses().empty();
         });
}

class StepFuser {
 public:
  StepFuser(const ir::Function& function, const Hardware& hardware) : hardware_(hardware) {
    for (const Value* input : function.arguments()) {
      if (input->rank() > 1) batch_sizes_.insert(input->shape()[0]);
    }
  }

  void visit(Region& region) {
    Run run;
    for (Node* node : region.nodes()) {
      if (join(run, *node) || can_pass_over(run, *node)) continue;
      fuse_run(std::exchange(run, {}));
      if (join(run, *node) || (node->is<Loop>() && fuse_loop(*node))) continue;
      for (const auto& inner : node->regions()) visit(*inner);
    }
  }

 private:
  struct Run {
    std::vector<Node*> nodes;
    std::unordered_set<const Value*> values;
    Load load;
    ParameterCount parameters;
  };

  // Nothing is fused that would not be at likely sizes, to spare compiling what never runs.
  int64_t likely(const Extent& extent) const {
    ExtentMap<Extent> values;
    for (const Extent& symbol : symbols_in(extent)) {
      const int64_t value = batch_sizes_.contains(symbol) ? 1 : likely_extent;
      values[symbol] = std::clamp(value, symbol.range().low, symbol.range().high);
    }
    return substitute(extent, values).offset();
  }

  static bool reads(const Node& node, const Run& run) {
    return std::ranges::any_of(node.operands(), [&](auto* x) { return run.values.contains(x); });
  }

  // The fusion will stand after such a node, which launches no kernel.
  static bool can_pass_over(const Run& run, const Node& node) {
    if (reads(node, run) || !node.regions().empty() || node.is<Yield>()) return false;
    return node.traits().has(Traits::view | Traits::constant) || node.is<Move>() ||
           node.result_count() == 0 || node.result()->type.memory == Memory::host;
  }

  // A loop repeats every launch. So there a step of up to twice the work may join a run whose other
  // steps make up for it, rather than cut it in two.
  bool is_small(const Node& node, const Load& load, const Run& run) const {
    const int64_t work = likely(load.work());
    if (work <= work_of_a_launch) return true;
    return is_in_loop(node) && work <= 2 * work_of_a_launch &&
           likely(run.load.work()) + work <= (run.load.launches + load.launches) * work_of_a_launch;
  }

  bool join(Run& run, Node& node) const {
    const bool is_step = node.traits().needs_kernel() ||
                         (node.traits().has(Traits::view) && reads(node, run)) ||
                         (node.is<Move>() && node.operand(0)->made_by<FromScalars>() != nullptr);
    if (!is_step || node.result()->type.memory == Memory::host ||
        !kernels::can_be_fused(node, hardware_) || run.load.launches == max_fused_launches) {
      return false;
    }
    const Load load = Share().load_of(node);
    if (!is_small(node, load, run)) return false;
    ParameterCount parameters = run.parameters;
    parameters.add(node);
    if (load.launches > 0) parameters.add_result();
    if (parameters.bytes() > hardware_.parameter_bytes) return false;
    run.nodes.push_back(&node);
    run.values.insert(node.result());
    run.load += load;
    run.parameters = std::move(parameters);
    return true;
  }

  static void fuse_run(const Run& run) {
    if (run.load.launches < min_fused_launches) return;
    const Extent guard = less_equal(run.load.work(), run.load.launches * work_of_a_launch);
    if (guard != 0) fuse_under_guard(run.nodes, guard);
  }

  bool can_fuse_loop(const Node& loop, const SymbolSet& varying) const {
    const auto is_held = [&](const Value* x) { return kernels::is_held_in_kernels(x, hardware_); };
    const auto is_step = [&](const Node& node) {
      return kernels::can_be_fused(node, hardware_) && has_fixed_shapes(node, varying);
    };
    if (loop.binds.size() != 1 || loop.region().binds.size() != 1 || would_add_a_wait(loop) ||
        !std::ranges::all_of(loop.results(), is_held) ||
        !std::ranges::all_of(loop.region(), is_step)) {
      return false;
    }
    ParameterCount parameters;
    parameters.add(loop);
    for (size_t i = 0; i <= loop.result_count(); ++i) parameters.add_result();
    return parameters.bytes() <= hardware_.parameter_bytes;
  }

  bool fuse_loop(Node& loop) const {
    SymbolSet varying{loop.region().binds[0]};
    for (const Node& node : loop.region()) varying.insert(node.binds.begin(), node.binds.end());
    if (!can_fuse_loop(loop, varying)) return false;

    const Share share(loop);
    const Load load = share.load_of(loop);
    if (load.launches == 0 || load.launches > max_fused_launches) return false;
    const Extent time =
        load.elements * kernels::work_of_an_element +
        min(load.multiply_adds, longest_axis) * ceil_div(share.groups(), concurrent_groups);
    Extent guard =
        both(less_equal(time, load.launches * work_of_a_launch),
             less_equal(min(load.work(), longest_axis) * share.groups(), max_iteration_work));
    if (likely(guard) == 0) return false;
    guard = both(guard, less(0, loop.as<Loop>()->count));
    for (const kernels::Tile& tile : share.tiles()) guard = both(guard, less(0, tile.lanes.count));
    for (const Node& node : loop.region()) {
      const auto* check = node.as<Check>();
      if (check != nullptr) guard = both(guard, holds_throughout(check->condition, loop, varying));
    }
    return guard != 0 && fuse_under_guard({&loop}, guard);
  }

  Hardware hardware_;
  SymbolSet batch_sizes_;
};

}  // namespace

void fuse_steps(ir::Function& function, const Hardware& hardware) {
  StepFuser(function, hardware).visit(function);
}

}  // namespace ringlet::gpu
