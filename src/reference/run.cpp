// Runs a function by walking its nodes. It also holds each tensor to its value's type, so that a
// wrong type rule or a missing check is an error here before it can mislead another target.
#include <algorithm>
#include <unordered_map>

#include "reference/definitions.hpp"
#include "reference/held.hpp"
#include "reference/reference.hpp"
#include "reference/symbols.hpp"
#include "support/budget.hpp"
#include "support/noise.hpp"

namespace ringlet::reference {
namespace {

using ir::Node;
using ir::Region;
using ir::Type;
using Helds = std::vector<Held>;
using Deaths = std::unordered_map<const Node*, std::vector<const ir::Value*>>;

// For each node, the values that nothing needs once it has run. A capture is used by the node, in
// the value's own region, that holds the capturing body.
Deaths find_deaths(const ir::Function& function) {
  std::unordered_map<const ir::Value*, const Node*> last_users;
  ir::walk(function, [&](const Node& node) {
    for (const ir::Value* result : node.results()) last_users[result] = &node;
    for (const ir::Value* operand : node.operands()) {
      const Node* user = &node;
      while (&user->parent() != &operand->region()) user = user->parent().owner();
      last_users[operand] = user;
    }
  });
  Deaths deaths;
  // NOLINTNEXTLINE(*-pointer-iteration-order): values may be freed in any order.
  for (const auto& [value, user] : last_users) deaths[user].push_back(value);
  return deaths;
}

std::vector<Tensor> tensors_of(const Helds& values) {
  std::vector<Tensor> tensors;
  tensors.reserve(values.size());
  for (const Held& value : values) tensors.push_back(value.tensor());
  return tensors;
}

std::vector<Datum> data_of(const Helds& values) {
  std::vector<Datum> data;
  data.reserve(values.size());
  for (const Held& value : values) data.push_back(value.datum());
  return data;
}

template <class Items>
Helds hold(const Items& items) {
  return Helds(items.begin(), items.end());
}

std::string describe(const Held& value) {
  if (value.kind() == Datum::Kind::absent) return "an empty optional";
  if (value.kind() == Datum::Kind::sequence) return "a sequence";
  return fmt::format("{} {}", value.tensor().dtype, to_string(value.tensor().shape));
}

class Interpreter {
 public:
  Interpreter(const ir::Function& function, const RunControl& control,
              const RunDeferred& run_deferred)
      : control_(control), run_deferred_(run_deferred), deaths_(find_deaths(function)) {}

  Helds call(const Region& region, Helds arguments) {
    symbols_.forget(region.binds);
    define(region.arguments(), std::move(arguments));
    return run_nodes(region);
  }

 private:
  Helds run_nodes(const Region& region) {
    Helds yielded;
    for (const Node& node : region) {
      Budget::check_time();
      Helds operands;
      for (const ir::Value* operand : node.operands()) operands.push_back(values_.at(operand));
      if (node.is<ir::Yield>()) {
        yielded = std::move(operands);
      } else {
        run_node(node, operands);
      }
      if (const auto dead = deaths_.find(&node); dead != deaths_.end()) {
        for (const ir::Value* value : dead->second) values_.erase(value);
      }
    }
    return yielded;
  }

  void run_node(const Node& node, const Helds& operands) {
    try {
      symbols_.forget(node.binds);
      const auto dispatch = [&](const auto& op) {
        if constexpr (requires { this->run(op, node, operands); }) return run(op, node, operands);
        return hold(compute(symbols_.resolve(node.op), tensors_of(operands)));
      };
      define(node.results(), std::visit(dispatch, node.op));
    } catch (Error& error) {
      if (!node.origins.empty()) error.locate(place_of(node));
      throw;
    }
  }

  Helds run(const ir::Random& op, const Node& node, const Helds& /*operands*/) {
    ir::Op drawn = symbols_.resolve(node.op);
    std::get<ir::Random>(drawn).seed = control_.noise->next_start(op.seed);
    return hold(compute(drawn, {}));
  }

  Traceback place_of(const Node& failed) const {
    return traceback_of(failed.origins, [&](const ir::Origin& loop) -> std::optional<int64_t> {
      for (const auto& [node, iteration] : loops_) {
        for (const auto& candidate : node->origins) {
          if (candidate.get() == &loop) return iteration;
        }
      }
      return std::nullopt;
    });
  }

  // Gives the values their contents, and binds the symbols that their types introduce.
  void define(const ir::Values& values, Helds contents) {
    expect(values.size() == contents.size(), "the number of values is wrong");
    for (size_t i = 0; i < values.size(); ++i) learn(values[i]->type, contents[i]);
    for (size_t i = 0; i < values.size(); ++i) {
      const Type& type = values[i]->type;
      if (type.is_plain() && !has_type(contents[i], type)) {
        fail(ErrorKind::internal, "a value of type {} is {}", spell(type), describe(contents[i]));
      }
      values_[values[i]] = std::move(contents[i]);
    }
  }

  void learn(const Type& type, const Held& value) {
    if (type.is_plain() && value.kind() == Datum::Kind::tensor) {
      symbols_.learn(type.shape, value.tensor().shape);
    }
  }

  bool has_type(const Held& value, const Type& type) {
    if (type.kind == Type::Kind::any) return true;
    if (value.kind() == Datum::Kind::absent) return type.is_optional;
    const bool is_sequence = value.kind() == Datum::Kind::sequence;
    if (is_sequence != (type.kind == Type::Kind::sequence)) return false;
    return std::ranges::all_of(value.tensors(), [&](const Tensor& tensor) {
      if (tensor.dtype != type.dtype && type.dtype != DType::undefined) return false;
      if (type.rank == Type::Rank::vacant) return false;
      return type.rank == Type::Rank::unknown || symbols_.matches(type.shape, tensor.shape);
    });
  }

  std::string spell(const Type& type) {
    return to_string(type, [&](const ir::Extent& symbol) {
      const bool has_value = symbol != ir::Extent::varying() && !symbols_.is_free(symbol);
      return has_value ? std::to_string(symbols_.evaluate(symbol)) : "?";
    });
  }

  // The stack or concatenation of nothing. Extents that only the parts could have told are 0.
  Tensor nothing_joined(const Type& type) {
    const DType dtype = type.dtype == DType::undefined ? DType::f32 : type.dtype;
    if (!type.is_plain()) return Tensor::empty(dtype, {0});
    symbols_.learn(type.shape, Dims(type.shape.size(), 0));
    Dims shape;
    for (const ir::Extent& extent : type.shape) shape.push_back(symbols_.evaluate(extent));
    return Tensor::zeros(dtype, shape);
  }

  int64_t position_in(const ir::Extent& position, size_t limit) {
    const int64_t value = symbols_.evaluate(position);
    expect(value >= 0 && value < limit, "a position in a sequence is out of range");
    return value;
  }

  // The primitives that compute() does not take.

  Helds run(const ir::If& op, const Node& node, const Helds& /*operands*/) {
    return call(node.region(symbols_.evaluate(op.condition) != 0 ? 0 : 1), {});
  }

  Helds run(const ir::Fusion& /*op*/, const Node& node, const Helds& /*operands*/) {
    return call(node.region(), {});
  }

  Helds run(const ir::Loop& op, const Node& node, const Helds& operands) {
    const Region& body = node.region();
    const ir::Extent& continues = body.yield().as<ir::Yield>()->continues;
    const int64_t count = symbols_.evaluate(op.count);
    Helds carried = operands;
    std::vector<std::vector<Tensor>> rows(node.result_count() - carried.size());
    int64_t iteration = 0;
    for (bool goes_on = true; goes_on && iteration < count; ++iteration) {
      control_.poll(++iterations_);
      carried = iterate(node, iteration, std::move(carried));
      goes_on = symbols_.evaluate(continues) != 0;
      for (size_t i = 0; i < rows.size(); ++i) {
        // A row that is a view would keep the whole of its source alive.
        rows[i].push_back(carried[operands.size() + i].tensor().clone());
      }
      carried.resize(operands.size());
    }
    symbols_.bind(node.binds.front(), iteration);
    Helds results = std::move(carried);
    for (size_t i = 0; i < results.size(); ++i) learn(node.result(i)->type, results[i]);
    for (const std::vector<Tensor>& parts : rows) {
      const Type& type = node.result(results.size())->type;
      results.emplace_back(parts.empty() ? nothing_joined(type) : join(parts, 0, true));
    }
    return results;
  }

  Helds iterate(const Node& loop, int64_t iteration, Helds carried) {
    const Region& body = loop.region();
    symbols_.forget(body.binds);
    symbols_.bind(body.binds.front(), iteration);
    define(body.arguments(), std::move(carried));
    loops_.emplace_back(&loop, iteration);
    Helds yielded = run_nodes(body);
    loops_.pop_back();
    return yielded;
  }

  Helds run(const ir::Check& op, const Node& /*node*/, const Helds& /*operands*/) {
    if (symbols_.evaluate(op.condition) != 0) return {};
    std::string message;
    for (size_t i = 0; i < op.text.size(); ++i) {
      message += op.text[i];
      if (i < op.values.size()) message += std::to_string(symbols_.evaluate(op.values[i]));
    }
    if (op.is_assumption) throw BrokenAssumption(message);
    throw Error(ErrorKind::run_error, message);
  }

  Helds run(const ir::Let& op, const Node& node, const Helds& /*operands*/) {
    symbols_.bind(node.binds[0], symbols_.evaluate(op.value));
    return {};
  }

  Helds run(const ir::Deferred& /*op*/, const Node& node, const Helds& operands) {
    if (!run_deferred_) fail(ErrorKind::internal, "nothing was given to run a deferred node");
    return hold(run_deferred_(node, data_of(operands), control_));
  }

  Helds run(const ir::SequenceMake& /*op*/, const Node& /*node*/, const Helds& operands) {
    return {Held(Datum::sequence(tensors_of(operands)))};
  }

  Helds run(const ir::DictionaryMake& /*op*/, const Node& node, const Helds& operands) {
    return run(ir::SequenceMake{}, node, operands);
  }

  Helds run(const ir::SequenceInsert& op, const Node& /*node*/, const Helds& operands) {
    const int64_t position = position_in(op.position, operands[0].tensors().size() + 1);
    Budget::require_room(std::ssize(operands[0].tensors()), 2 * sizeof(Tensor));
    return {operands[0].inserted(position, operands[1].tensor())};
  }

  Helds run(const ir::SequenceErase& op, const Node& /*node*/, const Helds& operands) {
    return {operands[0].erased(position_in(op.position, operands[0].tensors().size()))};
  }

  Helds run(const ir::SequenceAt& op, const Node& /*node*/, const Helds& operands) {
    const std::span<const Tensor> items = operands[0].tensors();
    return {Held(items[position_in(op.position, items.size())])};
  }

  Helds run(const ir::SequenceJoin& op, const Node& node, const Helds& operands) {
    const std::span<const Tensor> items = operands[0].tensors();
    if (items.empty()) return {Held(nothing_joined(node.result()->type))};
    return {Held(join(items, op.axis, op.stack))};
  }

  Helds run(const ir::Length& /*op*/, const Node& node, const Helds& operands) {
    const int64_t presence = operands[0].kind() == Datum::Kind::absent ? 0 : 1;
    const bool is_optional = node.operand(0)->type.is_optional;
    symbols_.bind(node.binds.front(), is_optional ? presence : std::ssize(operands[0].tensors()));
    return {};
  }

  Helds run(const ir::Retype& /*op*/, const Node& node, const Helds& operands) {
    if (operands.empty()) return {Held()};
    const Type& type = node.result()->type;
    // A sequence that is only widened, perhaps in each iteration, needs no look at its elements.
    if (common_type(node.operand(0)->type, type) == type) return operands;
    Held value = operands[0];
    const bool is_single = value.kind() == Datum::Kind::tensor && value.tensor().size() == 1;
    if (is_single && type.is_plain() && type.shape.empty()) {
      value = Held(value.tensor().reshaped({}));
    }
    learn(type, value);
    if (!has_type(value, type)) {
      fail(ErrorKind::run_error, "expected {}, but found {}", spell(type), describe(value));
    }
    return {value};
  }

  Helds run(const ir::ToHost& /*op*/, const Node& node, const Helds& operands) {
    const Dims elements = operands[0].tensor().integers();
    for (size_t i = 0; i < node.binds.size(); ++i) symbols_.bind(node.binds[i], elements.at(i));
    return {};
  }

  const RunControl& control_;
  const RunDeferred& run_deferred_;
  Deaths deaths_;
  std::unordered_map<const ir::Value*, Held> values_;
  Symbols symbols_;
  std::vector<std::pair<const Node*, int64_t>> loops_;  // Those running, with their iterations.
  uint64_t iterations_ = 0;
};

}  // namespace

std::vector<Datum> run(const ir::Function& function, std::span<const Datum> inputs,
                       const RunControl& control, const RunDeferred& run_deferred) {
  return data_of(Interpreter(function, control, run_deferred).call(function, hold(inputs)));
}

}  // namespace ringlet::reference
