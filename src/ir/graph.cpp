#include "ir/graph.hpp"

#include <utility>

#include "support/error.hpp"

namespace ringlet::ir {
namespace {

Values pointers(const std::vector<std::unique_ptr<Value>>& owned) {
  Values values;
  values.reserve(owned.size());
  for (const auto& value : owned) values.push_back(value.get());
  return values;
}

void require_unused(const Value& value) {
  if (!value.uses().empty()) {
    fail(ErrorKind::internal, "a value was erased while a {} still used it",
         value.uses().front().node->traits().name);
  }
}

void erase_value(std::vector<std::unique_ptr<Value>>& values, size_t index) {
  require_unused(*values[index]);
  values.erase(values.begin() + static_cast<ptrdiff_t>(index));
}

}  // namespace

Region& Value::region() const { return producer_ != nullptr ? producer_->parent() : *argument_of_; }

void Value::replace_uses_with(Value* other) {
  if (other == this) return;
  if (other->name.empty()) other->name = name;
  while (!uses_.empty()) uses_.back().node->set_operand(uses_.back().operand, other);
}

Node::Node(Op initial) : op(std::move(initial)) {}

Node::~Node() {
  regions_.clear();
  for (size_t index = 0; index < operands_.size(); ++index) unlink(index);
  // A pass that threw may have left a user ahead of this node, which must not come back here.
  for (const auto& result : results_) {
    for (const Use& use : result->uses_) use.node->operands_[use.operand] = nullptr;
  }
}

void Node::link(size_t index) {
  std::vector<Use>& uses = operands_[index]->uses_;
  use_positions_[index] = static_cast<uint32_t>(uses.size());
  uses.push_back({this, static_cast<int>(index)});
}

void Node::unlink(size_t index) {
  if (operands_[index] == nullptr) return;
  std::vector<Use>& uses = operands_[index]->uses_;
  const Use moved = uses.back();
  uses[use_positions_[index]] = moved;
  moved.node->use_positions_[moved.operand] = use_positions_[index];
  uses.pop_back();
}

void Node::set_operand(size_t index, Value* value) {
  unlink(index);
  operands_[index] = value;
  link(index);
}

void Node::set_operands(Values values) {
  for (size_t index = 0; index < operands_.size(); ++index) unlink(index);
  operands_ = std::move(values);
  use_positions_.resize(operands_.size());
  for (size_t index = 0; index < operands_.size(); ++index) link(index);
}

Values Node::results() const { return pointers(results_); }

Value* Node::add_result(Type type) {
  return results_.emplace_back(std::make_unique<Value>(std::move(type), this, nullptr)).get();
}

void Node::erase_result(size_t index) { erase_value(results_, index); }

Region& Node::add_region() { return *regions_.emplace_back(std::make_unique<Region>(this)); }

Node* Node::next() const {
  const auto after = std::next(position_);
  return after == parent_->nodes_.end() ? nullptr : &*after;
}

void Node::move_to(Region& region, Node* before) {
  const auto position = before != nullptr ? before->position_ : region.nodes_.end();
  region.nodes_.splice(position, parent_->nodes_, position_);
  parent_ = &region;
}

void Node::erase() {
  for (const auto& result : results_) require_unused(*result);
  parent_->nodes_.erase(position_);
}

Region::~Region() {
  while (!nodes_.empty()) nodes_.pop_back();  // Users go before what they use.
}

Values Region::arguments() const { return pointers(arguments_); }

Value* Region::add_argument(Type type) {
  return arguments_.emplace_back(std::make_unique<Value>(std::move(type), nullptr, this)).get();
}

void Region::erase_argument(size_t index) { erase_value(arguments_, index); }

std::vector<Node*> Region::nodes() {
  std::vector<Node*> list;
  list.reserve(nodes_.size());
  for (Node& node : nodes_) {
    list.push_back(&node);
  }
  return list;
}

Node& Region::insert(Op op, Values operands, Node* before) {
  const auto position =
      nodes_.emplace(before != nullptr ? before->position_ : nodes_.end(), std::move(op));
  position->parent_ = this;
  position->position_ = position;
  position->set_operands(std::move(operands));
  return *position;
}

bool Region::contains(const Region& inner) const {
  const Region* region = &inner;
  while (region != this && region->owner_ != nullptr) region = &region->owner_->parent();
  return region == this;
}

void walk(Region& region, const std::function<void(Node&)>& visit) {
  for (auto position = region.begin(); position != region.end();) {
    Node& node = *position++;
    const bool has_regions = !node.regions().empty();
    visit(node);
    if (!has_regions) continue;
    for (const auto& inner : node.regions()) walk(*inner, visit);
  }
}

void walk(const Region& region, const std::function<void(const Node&)>& visit) {
  for (const Node& node : region) {
    visit(node);
    for (const auto& inner : node.regions()) walk(std::as_const(*inner), visit);
  }
}

Values captures_of(const Region& region) {
  Values captures;
  walk(region, [&](const Node& node) {
    for (Value* operand : node.operands()) {
      if (!region.contains(operand->region())) captures.push_back(operand);
    }
  });
  return captures;
}

void for_each_extent(Node& node, const std::function<void(Extent&)>& visit) {
  for_each_extent(node.op, visit);
  for (size_t index = 0; index < node.result_count(); ++index) {
    for (Extent& extent : node.result(index)->type.shape) visit(extent);
  }
}

void for_each_extent(const Node& node, const std::function<void(const Extent&)>& visit) {
  for_each_extent(const_cast<Node&>(node), [&](Extent& extent) { visit(extent); });
}

void substitute(Region& region, const ExtentMap<Extent>& replacements) {
  if (replacements.empty()) return;
  ExtentMap<Extent> done;
  const auto replace = [&](Extent& extent) {
    if (extent.is_constant()) return;
    const auto [entry, is_new] = done.try_emplace(extent);
    if (is_new) entry->second = substitute(extent, replacements);
    extent = entry->second;
  };
  const auto replace_in_arguments = [&](const Region& owner) {
    for (Value* argument : owner.arguments()) {
      for (Extent& extent : argument->type.shape) replace(extent);
    }
  };
  replace_in_arguments(region);
  walk(region, [&](Node& node) {
    for_each_extent(node, replace);
    for (const auto& inner : node.regions()) replace_in_arguments(*inner);
  });
}

const Tensor* constant_of(const Value* value) {
  const auto* constant = value->made_by<Const>();
  return constant != nullptr ? &constant->value : nullptr;
}

std::optional<Extents> contents_of(const Value* value) {
  if (const auto* scalars = value->made_by<FromScalars>()) return scalars->values;
  const Tensor* constant = constant_of(value);
  if (constant == nullptr || constant->size() > max_tracked_elements) return {};
  if (!is_integer(constant->dtype) && constant->dtype != DType::boolean) return {};
  return shape_of(constant->integers());
}

}  // namespace ringlet::ir
