#include "gpu/passes/guarded_fusion.hpp"

#include <algorithm>
#include <ranges>
#include <unordered_map>
#include <unordered_set>

namespace ringlet::gpu {

using namespace ir;

namespace {

Extent twin_of(const Extent& symbol) { return Extent::symbol(symbol.range(), symbol.term()->name); }

Type in_memory(Type type, Memory memory) {
  type.memory = memory;
  return type;
}

Value* insert_one(Region& region, Node* before, Op op, Values operands, const Type& type,
                  const Origins& origins) {
  Node& node = region.insert(std::move(op), std::move(operands), before);
  node.origins = origins;
  return node.add_result(type);
}

Value* moved_to(Memory memory, Value* value, Region& region, Node* before, const Origins& origins) {
  if (value->type.memory == memory) return value;
  return insert_one(region, before, Move{memory == Memory::device}, {value},
                    in_memory(value->type, memory), origins);
}

// Appends copies of nodes to a region. They bind new symbols.
class NodeCopier {
 public:
  explicit NodeCopier(Region& region) : region_(region) {}

  // Gives the copies of the outputs. The region must then get its yield.
  Values copy(const std::vector<Node*>& nodes, const Values& outputs) {
    for (const Node* node : nodes) copy(*node, region_);
    substitute(region_, symbols_);
    return copies_of(outputs);
  }

 private:
  Values copies_of(Values values) const {
    for (Value*& value : values) {
      if (const auto found = values_.find(value); found != values_.end()) value = found->second;
    }
    return values;
  }

  Extents twins_of(Extents symbols) {
    for (Extent& symbol : symbols) symbol = symbols_[symbol] = twin_of(symbol);
    return symbols;
  }

  void note(const Value* original, Value* copy) {
    copy->name = original->name;
    values_[original] = copy;
  }

  void copy(const Node& node, Region& region) {
    Node& twin = region.insert(node.op, copies_of(node.operands()));
    twin.origins = node.origins;
    twin.binds = twins_of(node.binds);
    for (const Value* result : node.results()) note(result, twin.add_result(result->type));
    for (const auto& inner : node.regions()) {
      Region& own = twin.add_region();
      own.binds = twins_of(inner->binds);
      for (const Value* argument : inner->arguments())
        note(argument, own.add_argument(argument->type));
      for (const Node& each : *inner) copy(each, own);
    }
  }

  Region& region_;
  std::unordered_map<const Value*, Value*> values_;
  ExtentMap<Extent> symbols_;
};

void end_with(Region& region, const Values& values, const Origins& origins) {
  region.insert(Yield{}, values).origins = origins;
  const std::vector<Node*> nodes = region.nodes();
  for (Node* node : std::views::reverse(nodes)) {
    if (node->traits().has(Traits::view) && node->result()->uses().empty()) node->erase();
  }
}

// A kernel has no constants of its own, and cannot read the host's memory.
void put_captures_on_device(Node& fusion) {
  Region& inside = fusion.region();
  std::vector<Node*> nodes;
  walk(inside, [&](Node& node) { nodes.push_back(&node); });
  std::unordered_map<const Value*, Value*> twins;
  const auto twin_for = [&](Value* value) {
    const Node* source = value->producer();
    if (source != nullptr && source->is<FromScalars>()) {
      return insert_one(inside, &*inside.begin(), source->op, {}, value->type, source->origins);
    }
    Value* outer = constant_of(value) != nullptr
                       ? insert_one(fusion.parent(), &fusion, source->op, {},
                                    in_memory(value->type, Memory::device), source->origins)
                       : moved_to(Memory::device, value, fusion.parent(), &fusion, fusion.origins);
    return moved_to(Memory::host, outer, inside, &*inside.begin(), fusion.origins);
  };
  for (Node* node : nodes) {
    if (node->traits().has(Traits::constant)) node->move_to(fusion.parent(), &fusion);
    for (size_t i = 0; i < node->operands().size(); ++i) {
      Value* operand = node->operand(i);
      if (operand->type.memory == Memory::device || inside.contains(operand->region())) continue;
      if (!twins.contains(operand)) twins[operand] = twin_for(operand);
      node->set_operand(i, twins.at(operand));
    }
  }
}

class GuardedFusion {
 public:
  explicit GuardedFusion(const std::vector<Node*>& nodes)
      : nodes_(nodes), region_(nodes.back()->parent()), next_(nodes.back()->next()) {}

  bool fuse(const Extent& guard) {
    Node& first = *nodes_.front();
    const bool is_while = first.is<Loop>() && first.region().yield().as<Yield>()->continues != 1;
    if (is_while) keep_trip_count(first);
    find_outputs();
    if (outputs_.empty()) return false;
    if (first.is<Loop>() && !is_while) state_trip_count(first);
    for (const Node* node : nodes_) {
      merge_origins(origins_, node->origins);
      if (!node->is<Loop>()) continue;
      for (const Node& inner : node->region()) merge_origins(origins_, inner.origins);
    }

    const Values results = guard == 1 ? insert_fusion(region_, next_, trips_) : insert_if(guard);
    for (size_t i = 0; i < outputs_.size(); ++i) {
      results[i]->name = outputs_[i]->name;
      outputs_[i]->replace_uses_with(results[i]);
    }
    for (Node* node : nodes_) node->move_to(region_, next_);
    for (Node* node : std::views::reverse(nodes_)) {
      if (!node->traits().has(Traits::view) || node->result()->uses().empty()) node->erase();
    }
    return true;
  }

 private:
  // A fusion binds a symbol only as an extent of a result. So the loop gets a scan output, of empty
  // rows, whose length is the number of iterations.
  void keep_trip_count(Node& loop) {
    trips_ = loop.binds;
    Type type = in_memory(Type::tensor(DType::u8, {0}), Memory::device);
    Values yielded = loop.region().yield().operands();
    yielded.push_back(
        insert_one(region_, &loop, Const{Tensor::empty(DType::u8, {0})}, {}, type, loop.origins));
    loop.region().yield().set_operands(yielded);
    type.shape.insert(type.shape.begin(), trips_[0]);
    outputs_.push_back(loop.add_result(type));
  }

  void state_trip_count(Node& loop) {
    Node& let = region_.insert(Let{max(loop.as<Loop>()->count, 0)}, {}, &loop);
    let.origins = loop.origins;
    let.binds = std::exchange(loop.binds, {twin_of(loop.binds[0])});
  }

  // A view that is used later is made again from an output, so that it is not copied.
  void find_outputs() {
    std::unordered_set<const Node*> inner(nodes_.begin(), nodes_.end());
    const auto is_outer = [&](const Use& use) { return !inner.contains(use.node); };
    for (const Node* node : std::views::reverse(nodes_)) {
      for (Value* result : node->results()) {
        if (std::ranges::none_of(result->uses(), is_outer)) continue;
        if (node->traits().has(Traits::view)) {
          inner.erase(node);
        } else {
          outputs_.push_back(result);
        }
      }
    }
  }

  // Gives the node the outputs as results, with `trips` for the number of iterations.
  void add_results(Node& node, const Extents& trips) const {
    node.origins = origins_;
    node.binds = trips;
    for (const Value* output : outputs_) {
      Type type = output->type;
      if (!trips.empty()) std::ranges::replace(type.shape, trips_[0], trips[0]);
      node.add_result(std::move(type));
    }
  }

  Values insert_fusion(Region& region, Node* before, const Extents& trips) const {
    Node& fusion = region.insert(Fusion{nodes_[0]->is<Loop>() ? "loop" : "steps"}, {}, before);
    add_results(fusion, trips);
    Region& inside = fusion.add_region();
    Values yielded = NodeCopier(inside).copy(nodes_, outputs_);
    Values results = fusion.results();
    for (size_t i = 0; i < results.size(); ++i) {
      yielded[i] = moved_to(Memory::device, yielded[i], inside, nullptr, origins_);
      results[i]->type.memory = Memory::device;
      results[i] = moved_to(outputs_[i]->type.memory, results[i], region, before, origins_);
    }
    end_with(inside, yielded, origins_);
    put_captures_on_device(fusion);
    return results;
  }

  Values insert_if(const Extent& guard) const {
    Node& choice = region_.insert(If{guard}, {}, next_);
    add_results(choice, trips_);
    Region& fused = choice.add_region();
    const Extents trips = trips_.empty() ? Extents() : Extents{twin_of(trips_[0])};
    end_with(fused, insert_fusion(fused, nullptr, trips), origins_);
    Region& plain = choice.add_region();
    end_with(plain, NodeCopier(plain).copy(nodes_, outputs_), origins_);
    return choice.results();
  }

  const std::vector<Node*>& nodes_;
  Region& region_;
  Node* next_;
  Values outputs_;
  Extents trips_;  // For a while loop, its symbol.
  Origins origins_;
};

}  // namespace

bool fuse_under_guard(const std::vector<Node*>& nodes, const Extent& guard) {
  return GuardedFusion(nodes).fuse(guard);
}

}  // namespace ringlet::gpu
