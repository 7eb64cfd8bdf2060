// A value's lane axis is the one whose extent is a multiple of the rows, so there is no search. One
// walk holds each node to its rule in lanes.cpp. What breaks its rule is *mixed*, as is all that is
// computed from it, which does no harm unless it reaches an output.
#include "ir/analysis/batch.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace ringlet::ir {
namespace {

// What is known about a value. By default it is shared by all the rows.
struct RowFact {
  LaneAxis axis;
  Extent outer = 1;  // The axis is [outer, rows, inner], flattened.
  // Unless the stride is 0, this is an address: each element is its row's number times the stride,
  // plus an offset from 0 to below the span. All that it may do is pick from that row of a table.
  Extent stride = 0, span = 1;
  const Node* mixer = nullptr;  // The first node that mixed the rows.

  bool is_address() const { return stride != 0; }
  bool operator==(const RowFact&) const = default;
};

// The primitives that no loop is split through have their rules here. Each treats the first axis of
// its first few operands as a batch, and this gives how many those are.
size_t batched_operands(const Node& node, int axis) {
  if (const auto* op = node.as<Resample>()) return axis == 0 && op->axis != 0 ? 1 : 0;
  if (axis != 0) return 0;
  if (node.is<Strings>() && node.as<Strings>()->function == StringFunction::rank) return 0;
  if (node.is<Strings>() || node.is<Interpolate>()) return node.operands().size();
  const bool has_one = node.is<ConvTranspose>() || node.is<Trees>() || node.is<Lookup>() ||
                       node.is<ArgPool>() || (node.is<Fourier>() && node.result()->rank() > 2);
  return has_one ? 1 : 0;
}

// The greatest element, if none is negative.
std::optional<Extent> greatest_offset(const Value* value) {
  while (value->producer() != nullptr && value->producer()->traits().has(Traits::view)) {
    value = value->producer()->operand(0);
  }
  if (const auto* iota = value->made_by<Iota>()) return iota->count - 1;
  const Tensor* constant = constant_of(value);
  if (constant == nullptr || constant->size() == 0) return {};
  const auto [least, greatest] = std::ranges::minmax(constant->integers());
  return least >= 0 ? std::optional(Extent(greatest)) : std::nullopt;
}

// An address times one number, or plus offsets, as an index into a flattened table is computed.
std::optional<RowFact> moved_address(const Node& map, const Value* address, RowFact fact) {
  const std::vector<Instruction>& code = map.as<Map>()->formula.code;
  if (code.size() != 3 || code[2].dtype != DType::i64 || fact.span != 1) return {};
  const bool is_sum = code[2].op == ScalarOp::add;
  const bool reads_both = code[2].arguments[0] != code[2].arguments[1];
  if (!reads_both || (!is_sum && code[2].op != ScalarOp::mul)) return {};
  const auto is_address = [&](const Instruction& each) {
    return each.op == ScalarOp::operand && map.operand(each.integer) == address;
  };
  if (is_address(code[0]) == is_address(code[1])) return {};
  const Instruction& other = code[is_address(code[0]) ? 1 : 0];
  std::optional<Extent> amount;
  if (other.op == ScalarOp::constant && other.integer >= 0) {
    amount = other.integer;
  } else if (other.op == ScalarOp::operand && is_sum) {
    amount = greatest_offset(map.operand(other.integer));
  } else if (other.op == ScalarOp::operand) {
    const std::optional<Extents> factors = contents_of(map.operand(other.integer));
    if (factors && factors->size() == 1) amount = factors->front();
  }
  if (!amount || amount->range().high > longest_axis) return {};
  if (is_sum) {
    fact.span = *amount + 1;
  } else {
    fact.stride = fact.stride * *amount;
  }
  return fact;
}

class RowTracer {
 public:
  RowTracer(const Function& function, Extent rows) : rows_(std::move(rows)) {
    for (const Value* argument : function.arguments()) facts_[argument].axis = lane_axis(*argument);
    trace(function);
  }

  RowFact of(const Value* value) const {
    const auto found = facts_.find(value);
    return found != facts_.end() ? found->second : RowFact();
  }

 private:
  // The node to blame if the extent depends on the rows: `user`, unless an earlier one mixed them.
  const Node* blame(const Extent& extent, const Node& user) const {
    const Node* blamed = nullptr;
    for (const Extent& symbol : symbols_in(extent)) {
      if (const auto found = mixers_.find(symbol); found != mixers_.end()) return found->second;
      if (symbol == rows_) blamed = &user;
    }
    return blamed;
  }

  LaneAxis lane_axis(const Value& value) const {
    for (int axis = 0; value.type.is_plain() && axis < value.rank(); ++axis) {
      if (std::ranges::count(symbols_in(value.shape()[axis]), rows_) > 0) return axis;
    }
    return {};
  }

  // Gives the value its fact, unless its shape shows the rows in any other way.
  void settle(const Value& value, RowFact fact, const Node& node) {
    if (fact.axis != lane_axis(value) && fact.mixer == nullptr) fact.mixer = &node;
    for (int axis = 0; axis < value.rank() && fact.mixer == nullptr; ++axis) {
      const Extent& extent = value.shape()[axis];
      const auto rest = axis == fact.axis ? exact_quotient(extent, rows_ * fact.outer) : extent;
      fact.mixer = rest ? blame(*rest, node) : &node;
    }
    facts_[&value] = fact.mixer != nullptr ? RowFact{.mixer = fact.mixer} : fact;
  }

  void mix(const Node& node, const Node* mixer) {
    for (const Value* result : node.results()) facts_[result] = {.mixer = mixer};
    for (const Extent& symbol : node.binds) mixers_[symbol] = mixer;
  }

  // What mixes the rows before the node does anything: an operand, or an attribute.
  const Node* earlier_mixer(const Node& node) const {
    for (const Value* operand : node.operands()) {
      if (const Node* mixer = of(operand).mixer) return mixer;
    }
    if (node.traits().has(Traits::is_random)) return &node;
    if (node.is<Iota>()) return nullptr;  // Its count is its shape.
    const bool has_result_shape =
        node.is<Map>() || node.is<Reshape>() || node.is<Broadcast>() || node.is<Slice>();
    for (const Field& field : fields_of(node.op)) {
      if (has_result_shape && field.name == "shape") continue;
      std::span<const Extent> extents;
      if (const auto* one = std::get_if<Extent*>(&field.value)) extents = {*one, 1};
      if (const auto* many = std::get_if<Extents*>(&field.value)) extents = **many;
      for (const Extent& extent : extents) {
        if (const Node* mixer = blame(extent, node)) return mixer;
      }
    }
    return nullptr;
  }

  void trace(const Region& region) {
    for (const Node& node : region) {
      if (node.is<Check>() || node.is<Yield>()) continue;
      if (const Node* mixer = earlier_mixer(node)) {
        mix(node, mixer);
      } else if (node.is<If>()) {
        trace_branches(node);
      } else if (node.is<Loop>()) {
        trace_loop(node);
      } else if (const std::optional<RowFact> fact = computed_by(node)) {
        for (const Value* result : node.results()) settle(*result, *fact, node);
      } else {
        mix(node, &node);
      }
    }
  }

  std::optional<RowFact> computed_by(const Node& node) const {
    if (!node.regions().empty()) return {};
    const auto is_split = [&](const Value* value) { return of(value).axis.has_value(); };
    const auto split = std::ranges::find_if(node.operands(), is_split);
    const LaneAxis axis = node.result_count() > 0 ? lane_axis(*node.result()) : std::nullopt;
    if (!axis) return split == node.operands().end() ? std::optional(RowFact()) : std::nullopt;
    if (const auto* iota = node.as<Iota>()) {
      const std::optional<Extent> each = exact_quotient(iota->count, rows_);
      if (!each) return {};
      return RowFact{.axis = 0, .stride = *each, .span = *each};
    }
    if (!node.binds.empty()) return {};

    RowFact fact = split != node.operands().end() ? of(*split) : RowFact();
    fact.axis = axis;
    if (node.is<Reshape>()) return reshaped(node, fact);
    if (node.is<Gather>() && picks_from_own_row(node, *axis)) {
      return RowFact{.axis = axis, .outer = of(node.operand(1)).outer};
    }
    // Only a rule can make a lane axis out of shared values, and only by broadcasting them.
    if (split == node.operands().end() && !node.is<Map>() && !node.is<Broadcast>()) return {};

    std::vector<LaneAxis> reads = Lanes{rows_, {{node.result(), *axis}}}.operand_axes(node);
    std::fill_n(reads.begin(), batched_operands(node, *axis), 0);
    for (size_t index = 0; index < reads.size(); ++index) {
      const Value* operand = node.operand(index);
      const RowFact own = of(operand);
      if (own.axis != reads[index]) return {};
      if (!own.axis) continue;
      if (own.outer != fact.outer) return {};
      if (operand->shape()[*own.axis] != node.result()->shape()[*axis]) return {};
    }
    const auto is_address = [&](const Value* value) { return of(value).is_address(); };
    if (node.traits().has(Traits::view) || std::ranges::none_of(node.operands(), is_address)) {
      return fact;
    }
    if (!node.is<Map>() || std::ranges::count_if(node.operands(), is_split) != 1) return {};
    return moved_address(node, *split, fact);
  }

  // A reshape keeps the number of positions that come before the rows.
  std::optional<RowFact> reshaped(const Node& node, RowFact fact) const {
    const auto before = [](const Value* value, int axis) {
      return product(std::span(value->shape()).first(axis));
    };
    const LaneAxis from = of(node.operand(0)).axis;
    if (!from || !fact.axis) return {};
    const std::optional<Extent> outer = exact_quotient(before(node.operand(0), *from) * fact.outer,
                                                       before(node.result(), *fact.axis));
    if (!outer) return {};
    fact.outer = *outer;
    return fact;
  }

  // x[addresses, indices...], as GatherElements, GatherND and PyTorch's indexing become.
  bool picks_from_own_row(const Node& node, int axis) const {
    const auto first = static_cast<int>(node.as<Gather>()->axis);
    const Value* table = node.operand(0);
    const RowFact data = of(table);
    if (!data.axis || data.is_address() || data.outer != 1) return false;
    const int coordinate = *data.axis - first + 1;
    const auto count = static_cast<int>(node.operands().size());
    if (coordinate < 1 || coordinate >= count) return false;
    for (int index = 1; index < count; ++index) {
      const RowFact own = of(node.operand(index));
      if (own.axis != axis - first || own.outer != of(node.operand(1)).outer) return false;
      if (own.is_address() != (index == coordinate)) return false;
    }
    const RowFact address = of(node.operand(coordinate));
    return address.stride * rows_ == table->shape()[*data.axis] &&
           less_equal(address.span, address.stride) == 1;
  }

  // A result whose extents the branches disagree on has a new symbol there, and so no lane axis.
  void trace_branches(const Node& node) {
    for (const auto& branch : node.regions()) trace(*branch);
    const Node* mixer = nullptr;
    for (size_t index = 0; index < node.result_count(); ++index) {
      RowFact fact = of(node.region(0).yield().operand(index));
      const RowFact other = of(node.region(1).yield().operand(index));
      if (fact != other && fact.mixer == nullptr) {
        fact.mixer = other.mixer != nullptr ? other.mixer : &node;
      }
      settle(*node.result(index), fact, node);
      if (mixer == nullptr) mixer = of(node.result(index)).mixer;
    }
    if (mixer == nullptr) return;
    for (const Extent& symbol : node.binds) mixers_[symbol] = mixer;
  }

  // Each carried value must keep the fact that it starts with.
  void trace_loop(const Node& node) {
    const Region& body = node.region();
    const size_t carried = node.operands().size();
    for (size_t index = 0; index < carried; ++index) {
      settle(*body.argument(index), of(node.operand(index)), node);
    }
    trace(body);
    if (const Node* mixer = blame(body.yield().as<Yield>()->continues, node)) {
      return mix(node, mixer);
    }
    for (size_t index = 0; index < node.result_count(); ++index) {
      RowFact fact = of(body.yield().operand(index));
      if (fact.mixer != nullptr) return mix(node, fact.mixer);
      if (index < carried && fact != of(body.argument(index))) return mix(node, &node);
      if (index >= carried && fact.axis) ++*fact.axis;
      settle(*node.result(index), fact, node);
      if (const Node* mixer = of(node.result(index)).mixer) return mix(node, mixer);
    }
  }

  Extent rows_;
  std::unordered_map<const Value*, RowFact> facts_;
  ExtentMap<const Node*> mixers_;  // Of each symbol whose value depends on the rows.
};

BatchLanes declined_for(const Node& node, std::string_view fault) {
  if (node.origins.empty()) return {.obstacle = fmt::format("{} {}", node.traits().name, fault)};
  const Origin& origin = *node.origins.front();
  return {.obstacle = fmt::format("{} {} {}", origin.op_type, quote(origin.name), fault)};
}

}  // namespace

BatchLanes find_batch_lanes(const Function& function, const Extent& rows) {
  for (const Node& node : function) {
    if (!node.is<Check>()) continue;
    for (const int64_t count : {1, 2}) {
      if (substitute(node.as<Check>()->condition, {{rows, count}}) != 0) continue;
      return declined_for(node, "takes only some numbers of rows");
    }
  }
  const RowTracer tracer(function, rows);
  BatchLanes lanes;
  for (const Value* output : function.yield().operands()) {
    // A sequence of maps, as ZipMap gives, has a map for each row of its values.
    if (output->made_by<DictionaryMake>() != nullptr) {
      const Values& parts = output->producer()->operands();
      const bool has_rows = parts[1]->rank() == 2 && tracer.of(parts[1]) == RowFact{.axis = 0};
      if (has_rows && tracer.of(parts[0]) == RowFact()) output = parts[1];
    }
    const RowFact fact = tracer.of(output);
    if (fact.mixer != nullptr) return declined_for(*fact.mixer, "may mix the rows");
    if (fact.outer != 1 || fact.is_address()) {
      return {.obstacle = fmt::format("output {} does not keep each row's part together",
                                      lanes.outputs.size())};
    }
    lanes.outputs.push_back(fact.axis);
  }
  return lanes;
}

}  // namespace ringlet::ir
