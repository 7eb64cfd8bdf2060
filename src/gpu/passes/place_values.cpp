// Puts each value on the host or the device, and adds the moves between the two.
//
//   %n = map add(%count, 1)               %n = map add(%count, 1)          : i64[]
//   to_host %n                            to_host %n
//   %y = gather %table, %n          =>    %y = gather %table, move(%n)     : device<f32[4]>
//   %stop = arg_reduce %y                 %stop = arg_reduce %y            : device<i64[1]>
//   to_host %stop                         to_host move(%stop)
//
// A value is on the host if it is wanted there and can be had there without waiting. What is wanted
// is whatever a shape, a condition, a loop's counter or a position in a KV cache depends on. What
// can be had is whatever comes from extents and from integer and bool inputs alone. So a tensor of
// floats is on the host only for a node that has no kernel, and the host waits only at a move from
// the device and at a node there that binds symbols.
#include <algorithm>
#include <ranges>

#include "gpu/passes/gpu_passes.hpp"
#include "ir/analysis/flows.hpp"

namespace ringlet::gpu {

using namespace ir;

namespace {

bool holds_strings(const Value* value) { return value->dtype() == DType::string; }

// Whether the value is the device's work, whatever it comes from.
bool is_device_work(const Value* value) {
  const Node* node = value->producer();
  if (node != nullptr && (node->traits().has(Traits::contraction | Traits::composite) ||
                          node->is<Pool>() || node->is<Packed>())) {
    return true;
  }
  const DType dtype = value->dtype();
  return value->type.rank != Type::Rank::vacant && !is_integer(dtype) && dtype != DType::boolean &&
         dtype != DType::string;
}

// Sets the memory in each value's type.
class Chooser {
 public:
  void choose(ir::Function& function, const std::function<bool(const Node&)>& has_kernel) {
    add_values(function.arguments());
    walk(function, [&](Node& node) {
      add_values(node.results());
      for (const auto& region : node.regions()) add_values(region->arguments());
      if (node.regions().empty() && !node.is<Yield>()) classify(node, has_kernel);
      if (node.is<Loop>()) want_counters(node);
    });

    const Flows flows(function);
    const ValueSet waited_for = flows.downstream(device_work_, [&](const Value* value) {
      return is_device_work(value) || (!host_only_.contains(value) && !holds_strings(value));
    });
    const ValueSet on_host =
        flows.upstream(wanted_, [&](const Value* value) { return !waited_for.contains(value); });
    for (Value* value : all_) {
      const bool is_host =
          on_host.contains(value) || host_only_.contains(value) || holds_strings(value);
      value->type.memory = is_host ? Memory::host : Memory::device;
    }
    place_scan_outputs(function);
  }

 private:
  void add_values(const Values& values) {
    for (Value* value : values) {
      all_.push_back(value);
      if (is_device_work(value)) device_work_.push_back(value);
    }
  }

  void want(const Values& values) { wanted_.insert(wanted_.end(), values.begin(), values.end()); }

  void classify(Node& node, const std::function<bool(const Node&)>& has_kernel) {
    if (const auto* deferred = node.as<Deferred>()) {
      for (size_t i = 0; i < node.operands().size(); ++i) {
        if (DeferredOn(deferred->on[i]) == DeferredOn::contents) wanted_.push_back(node.operand(i));
      }
      return;
    }
    if (node.is<WriteCache>()) wanted_.push_back(node.operand(2));
    const bool has_strings = std::ranges::any_of(node.operands(), holds_strings) ||
                             std::ranges::any_of(node.results(), holds_strings);
    if (node.is<ToHost>() || node.is<FromScalars>() || has_strings ||
        (node.traits().needs_kernel() && !has_kernel(node))) {
      want(node.operands());
      for (const Value* result : node.results()) host_only_.insert(result);
    } else if (node.traits().needs_kernel() && !node.binds.empty()) {
      want(node.results());
    }
  }

  void want_counters(const Node& loop) {
    for (Value* carried : loop.region().arguments()) {
      if (carried->type.is_plain() && product(carried->shape()) == 1) wanted_.push_back(carried);
    }
  }

  // A scan output stays where its rows are computed: one move after the loop is better than one in
  // each iteration.
  static void place_scan_outputs(Region& region) {
    for (Node& node : region) {
      for (const auto& inner : node.regions()) place_scan_outputs(*inner);
      if (!node.is<Loop>()) continue;
      for (size_t i = node.operands().size(); i < node.result_count(); ++i) {
        node.result(i)->type.memory = node.region().yield().operand(i)->type.memory;
      }
    }
  }

  Values all_, device_work_, wanted_;
  ValueSet host_only_;  // Made by nodes that run only on the host.
};

// Gives each node its operands in the memory that it works in.
class Mover {
 public:
  void visit(Region& region) {
    open_.push_back({&region});
    for (Node* node : region.nodes()) {
      open_.back().next = node;
      for (size_t i = 0; i < node->operands().size(); ++i) {
        const std::optional<Memory> memory = memory_for(*node, i);
        if (memory) node->set_operand(i, bring(node->operand(i), *memory));
      }
      for (const auto& inner : node->regions()) visit(*inner);
    }
    open_.pop_back();
  }

 private:
  struct OpenRegion {
    Region* region;
    Node* next;
    std::unordered_map<const Value*, Value*> twins;  // The same values in the other memory.
  };

  // Nothing if either will do.
  static std::optional<Memory> memory_for(const Node& node, size_t operand) {
    if (node.is<ToHost>() || (node.is<WriteCache>() && operand == 2)) return Memory::host;
    if (const auto* deferred = node.as<Deferred>()) {
      const bool is_read = DeferredOn(deferred->on[operand]) == DeferredOn::contents;
      return is_read ? std::optional(Memory::host) : std::nullopt;
    }
    const Node* receiver = node.is<Yield>() ? node.parent().owner() : &node;
    if (receiver == nullptr || receiver->result_count() == 0) return {};
    return receiver->result(receiver->regions().empty() ? 0 : operand)->type.memory;
  }

  // The depth of the region that gets the move. A move stays inside the branch that needs it, but
  // is hoisted out of any loop in which the value does not change.
  size_t depth_for(const Value* value) const {
    size_t home = open_.size() - 1;
    for (size_t depth = home; open_[depth].region != &value->region(); --depth) {
      if (open_[depth].region->owner()->is<Loop>()) home = depth - 1;
    }
    return home;
  }

  Value* bring(Value* value, Memory memory) {
    if (value->type.memory == memory) return value;
    for (const OpenRegion& open : open_) {
      if (const auto found = open.twins.find(value); found != open.twins.end())
        return found->second;
    }
    const Node* producer = value->producer();
    const bool is_repeated =
        producer != nullptr && (producer->is<Const>() || is_cheap_view(*producer));
    Values operands = is_repeated ? producer->operands() : Values{value};
    if (is_repeated && !operands.empty()) operands[0] = bring(operands[0], memory);

    OpenRegion& home = open_[depth_for(value)];
    Node& twin = home.region->insert(is_repeated ? producer->op : Move{memory == Memory::device},
                                     std::move(operands), home.next);
    twin.origins = open_.back().next->origins;
    Type type = value->type;
    type.memory = memory;
    return home.twins[value] = twin.add_result(std::move(type));
  }

  // A view whose source is moved instead of it: one that is no larger, or that is small and so may
  // serve several views with one wait.
  static bool is_cheap_view(const Node& node) {
    if (!node.traits().has(Traits::view)) return false;
    const std::optional<int64_t> size = product(node.operand(0)->shape()).constant();
    return node.is<Broadcast>() || (size && *size <= max_tracked_elements);
  }

  std::vector<OpenRegion> open_;
};

// What only the host wanted is left unused on the device. No shared pass may follow, as none
// knows about memory.
void erase_unused_twins(Region& region) {
  const std::vector<Node*> nodes = region.nodes();
  for (Node* node : std::views::reverse(nodes)) {
    for (const auto& inner : node->regions()) erase_unused_twins(*inner);
    const bool is_free = node->is<Const>() || node->is<Move>() || node->traits().has(Traits::view);
    if (is_free && node->result()->uses().empty()) node->erase();
  }
}

}  // namespace

void place_values(ir::Function& function, const std::function<bool(const Node&)>& has_kernel) {
  Chooser().choose(function, has_kernel);
  Mover().visit(function);
  erase_unused_twins(function);
}

}  // namespace ringlet::gpu
