// One import, with a new symbol for each extent that has changed, shows every node both its new
// shapes and, by substitution, those that its constants were written for.
#include "onnx/edit/baked_extents.hpp"

#include <algorithm>

#include "onnx/edit/extent_edits.hpp"
#include "onnx/import/callback.hpp"
#include "onnx/import/import.hpp"
#include "support/limits.hpp"

namespace ringlet::onnx {
namespace {

using ExtentEdits = std::vector<ExtentEdit>;

bool is_view_of_constant(const ir::Value* value) {
  while (value->producer() != nullptr && value->producer()->traits().has(ir::Traits::view)) {
    value = value->producer()->operand(0);
  }
  return constant_of(value) != nullptr;
}

int64_t integer_or(const Node& node, std::string_view name, int64_t fallback) {
  const Attribute* given = node.attribute(name);
  return given != nullptr && !given->integers.empty() ? given->integers[0] : fallback;
}

// An input of a node, or in early opsets the attribute that came before it.
std::optional<Extents> listed(const Node& node, const Exprs& inputs, size_t index,
                              std::string_view attribute = {}) {
  if (const Attribute* given = node.attribute(attribute)) return ir::shape_of(given->integers);
  if (index >= inputs.size() || !inputs[index]) return {};
  const Expr& list = inputs[index];
  if (!list.type().is_plain() || list.rank() != 1 || !is_integer(list.dtype())) return {};
  if (list.extent(0).constant().value_or(limits::rank + 1) > limits::rank) return {};
  return list.builder().to_host(list.value());
}

ExtentEdits edit_of_list(size_t input, const Extents& list, std::vector<NewExtent> entries) {
  if (entries.empty()) return {};
  ExtentEdit edit{input, std::move(entries)};
  for (const Extent& extent : list) edit.list.push_back(extent.constant());
  return {edit};
}

// The one axis along which the node combines its first operand's elements, if there is one.
std::optional<int64_t> combined_axis(const ir::Node& node) {
  if (const auto* op = node.as<ir::Reduce>(); op != nullptr && op->axes.size() == 1)
    return op->axes[0];
  if (const auto* op = node.as<ir::Softmax>()) return op->axis;
  if (const auto* op = node.as<ir::ArgReduce>()) return op->axis;
  if (const auto* op = node.as<ir::Cumulative>()) return op->axis;
  if (const auto* op = node.as<ir::TopK>()) return op->axis;
  return {};
}

// Says what each kind of node needs, so as to mean at the new sizes what it did at the old.
class BakedRules {
 public:
  BakedRules(const ir::ExtentMap<Extent>& old_sizes, Extents old_batches)
      : old_sizes_(old_sizes), old_batches_(std::move(old_batches)), regroupings_(old_sizes) {}

  ExtentEdits edits_for(const Regroupings::Site& site, const Exprs& inputs) {
    const Node& node = site.node;
    const auto is_boxed = [](const Expr& input) { return input && !input.type().is_plain(); };
    if (inputs.empty() || !inputs[0] || std::ranges::any_of(inputs, is_boxed)) return {};
    if (is_op(node, "Reshape")) return reshape(site, inputs);
    if (is_op(node, "Flatten")) note_flatten(site, inputs[0]);
    if (is_op(node, "Resize")) return resize(node, inputs);
    if (is_op(node, "Slice")) return slice(node, inputs);
    if (node.opset < first_opset_with_expand) return {};
    if (is_op(node, "Concat")) return concat(node, inputs);
    if (is_op(node, "LSTM") || is_op(node, "GRU") || is_op(node, "RNN")) {
      return recurrent(node, inputs);
    }
    return {};
  }

  // A Reshape that dropped a batch of 1 is taken to merge it with the next axis. That cannot be its
  // meaning if the elements along that axis are then combined.
  void refuse_mixed_batches(const ir::Function& function) const {
    walk(function, [&](const ir::Node& node) {
      const std::optional<int64_t> axis = combined_axis(node);
      if (!axis) return;
      const Extent& extent = node.operand(0)->shape()[*axis];
      if (std::ranges::count(merged_units_, extent) == 0) return;
      throw Error(ErrorKind::invalid_model,
                  fmt::format("an axis of {} elements would now have {}, from a Reshape that drops "
                              "an axis of 1",
                              to_string(substitute(extent, old_sizes_)), to_string(extent)),
                  traceback_of(node.origins));
    });
  }

 private:
  static constexpr int64_t first_opset_with_expand = 8;

  // The number that the extent was, if it has changed.
  std::optional<int64_t> changed_from(const Extent& extent) const {
    const Extent was = substitute(extent, old_sizes_);
    return was != extent ? was.constant() : std::nullopt;
  }

  static NewExtent copy_of(const Node& node, const Exprs& inputs, size_t input, int64_t axis,
                           size_t position) {
    return {position, 1, {{node.inputs[input], axis}}, inputs[input].extent(axis)};
  }

  ExtentEdits reshape(const Regroupings::Site& site, const Exprs& inputs) {
    const Expr& x = inputs[0];
    const std::optional<Extents> list = listed(site.node, inputs, 1, "shape");
    if (!list || std::ranges::count(*list, -1) > 1) return {};
    Shape target = *list;
    for (int64_t axis = 0; axis < std::ssize(target); ++axis) {
      if (target[axis] != 0) continue;
      if (integer_or(site.node, "allowzero", 0) != 0 || axis >= x.rank()) return {};
      target[axis] = x.extent(axis);
    }
    // The -1 would quietly take up a batch that has come through data, or through a loop.
    if (std::ranges::count(target, -1) > 0 && std::ranges::count(old_batches_, target[0]) > 0 &&
        x.rank() > 0 && !follows_inputs(x.builder(), x.extent(0))) {
      fail(ErrorKind::invalid_model, "the {} in {} may be the old batch size", to_string(target[0]),
           to_string(target));
    }
    std::vector<NewExtent> entries = regroupings_.follow(site, x.shape(), target);
    const auto was_one = [&](const Extent& extent) { return changed_from(extent) == 1; };
    for (const NewExtent& entry : entries) {
      if (!was_one(entry.value) && std::ranges::any_of(symbols_in(entry.value), was_one)) {
        merged_units_.push_back(entry.value);
      }
    }
    return edit_of_list(1, *list, std::move(entries));
  }

  static bool follows_inputs(const ir::Builder& builder, const Extent& extent) {
    const ir::Region* function = &builder.region();
    while (function->owner() != nullptr) function = &function->owner()->parent();
    return std::ranges::all_of(symbols_in(extent), [&](const Extent& symbol) {
      return std::ranges::count(function->binds, symbol) > 0;
    });
  }

  void note_flatten(const Regroupings::Site& site, const Expr& x) {
    const int64_t given = integer_or(site.node, "axis", 1);
    const int64_t axis = given == x.rank() ? given : x.axis(given);
    const std::span shape(x.shape());
    regroupings_.follow(site, x.shape(),
                        {product(shape.first(axis)), product(shape.subspan(axis))});
  }

  // Its `sizes` include the batch, which it never means to resize.
  ExtentEdits resize(const Node& node, const Exprs& inputs) const {
    const std::optional<Extents> sizes = listed(node, inputs, 3);
    if (!sizes || sizes->empty() || inputs[0].rank() == 0) return {};
    if (inputs[0].axis(integer_or(node, "axes", 0)) != 0) return {};
    const std::optional<int64_t> batch = changed_from(inputs[0].extent(0));
    if (!batch || sizes->front() != *batch) return {};
    return edit_of_list(3, *sizes, {copy_of(node, inputs, 0, 0, 0)});
  }

  // One that took all of an axis, or all but a class token, still does.
  ExtentEdits slice(const Node& node, const Exprs& inputs) const {
    const std::optional<Extents> starts = listed(node, inputs, 1, "starts");
    const std::optional<Extents> ends = listed(node, inputs, 2, "ends");
    const std::optional<Extents> axes = listed(node, inputs, 3, "axes");
    if (!starts || !ends || starts->size() != ends->size()) return {};
    if (axes && (axes->size() != ends->size() || !constants(*axes))) return {};
    std::vector<NewExtent> entries;
    for (size_t i = 0; i < ends->size(); ++i) {
      const int64_t axis = inputs[0].axis(axes ? (*axes)[i].offset() : static_cast<int64_t>(i));
      const std::optional<int64_t> length = changed_from(inputs[0].extent(axis));
      if (!length || (*ends)[i] != *length) continue;
      const Extent& start = (*starts)[i];
      if (!(start == 0 && (*length > 1 || axis == 0)) && !(start == 1 && *length > 2)) {
        fail(ErrorKind::invalid_model, "the slice {}:{} of axis {} may or may not go to its end",
             to_string(start), *length, axis);
      }
      entries.push_back(copy_of(node, inputs, 0, axis, i));
    }
    return edit_of_list(2, *ends, std::move(entries));
  }

  // Repeats a constant along the axis of input `like`, if that was 1 as its own is.
  void repeat(ExtentEdits& edits, const Node& node, const Exprs& inputs, size_t index, size_t like,
              int64_t axis) const {
    if (index >= inputs.size() || !inputs[index] || !inputs[like]) return;
    const Expr& x = inputs[index];
    if (axis >= std::min(x.rank(), inputs[like].rank()) || x.extent(axis) != 1) return;
    if (changed_from(inputs[like].extent(axis)) != 1 || !is_view_of_constant(x.value())) return;
    if (edits.empty() || edits.back().input != index) {
      edits.push_back({index, {}, true, std::vector<std::optional<int64_t>>(x.rank(), 1)});
    }
    std::vector<NewExtent>& entries = edits.back().entries;
    if (!entries.empty() && entries.back().position == axis) return;
    entries.push_back(copy_of(node, inputs, like, axis, axis));
  }

  // Such as a class token.
  ExtentEdits concat(const Node& node, const Exprs& inputs) const {
    ExtentEdits edits;
    const int64_t joined = inputs[0].axis(integer_or(node, "axis", 0));
    for (size_t index = 0; index < inputs.size(); ++index) {
      if (!inputs[index] || !is_view_of_constant(inputs[index].value())) continue;
      for (int64_t axis = 0; axis < inputs[0].rank(); ++axis) {
        for (size_t like = 0; axis != joined && like < inputs.size(); ++like) {
          repeat(edits, node, inputs, index, like, axis);
        }
      }
    }
    return edits;
  }

  // The initial states.
  ExtentEdits recurrent(const Node& node, const Exprs& inputs) const {
    ExtentEdits edits;
    const int64_t batch_axis = integer_or(node, "layout", 0) == 0 ? 1 : 0;
    for (const size_t state : {5, 6}) repeat(edits, node, inputs, state, 0, batch_axis);
    return edits;
  }

  const ir::ExtentMap<Extent>& old_sizes_;
  Extents old_batches_;
  Extents merged_units_;  // Axes that have taken in an extent that was 1.
  Regroupings regroupings_;
};

// The inputs with a symbol for each changed extent, and the values that those may have.
struct ChangedInputs {
  ChangedInputs(const Graph& graph, std::span<const BakedExtent> baked) {
    std::unordered_map<std::string_view, const Tensor*> defaults;
    for (const auto& [name, value] : graph.initializers) defaults[name] = &value;
    for (const ValueInfo& input : graph.inputs) {
      KnownInput& known = inputs.emplace_back(KnownInput{type_of(input.type)});
      if (defaults.contains(input.name)) known.value = *defaults[input.name];
      for (const auto& [name, axis, length] : baked) {
        if (name != input.name || !known.type.is_plain()) continue;
        const Dimension& wanted = input.type.shape->at(axis);
        std::string hint = wanted.value ? std::to_string(*wanted.value) : wanted.name;
        if (hint.empty()) hint = fmt::format("{}.shape[{}]", name, axis);
        const Extent symbol = known.type.shape[axis] = Extent::symbol({1, ir::longest_axis}, hint);
        old_sizes[symbol] = length;
        trials[0][symbol] = wanted.value.value_or(2 * length);
        trials[1][symbol] = wanted.value.value_or(length > 1 ? length / 2 : 3);
        if (axis == 0) old_batches.emplace_back(length);
        known.value.reset();
      }
    }
  }

  std::vector<KnownInput> inputs;
  ir::ExtentMap<Extent> old_sizes;
  std::array<ir::ExtentMap<Extent>, 2> trials;  // A larger size and a smaller, unless it is pinned.
  Extents old_batches;
};

// A check that fails at both trial sizes holds the model to its old ones.
void refuse_binding_checks(const ir::Function& function, const ChangedInputs& changed) {
  for (const ir::Node& node : function) {
    const auto* check = node.as<ir::Check>();
    const auto fails = [&](const auto& sizes) { return substitute(check->condition, sizes) == 0; };
    if (check == nullptr || check->is_assumption || !std::ranges::all_of(changed.trials, fails)) {
      continue;
    }
    std::string message = check->text[0];
    for (size_t i = 0; i < check->values.size(); ++i) {
      message += to_string(substitute(check->values[i], changed.trials[0])) + check->text[i + 1];
    }
    const bool is_pinned = changed.trials[0] == changed.trials[1];
    throw Error(ErrorKind::invalid_model, (is_pinned ? "" : "at twice the old sizes, ") + message,
                traceback_of(node.origins));
  }
}

class BakedPlanner {
 public:
  BakedPlanner(const Graph& graph, std::span<const BakedExtent> baked)
      : graph_(graph), changed_(graph, baked), rules_(changed_.old_sizes, changed_.old_batches) {
    for_each_graph(graph, [&](const Graph& each) {
      for (const Initializer& initializer : each.initializers) constants_.insert(initializer.name);
      for (const Node& node : each.nodes) {
        bodies_[&node] = &each != &graph ? &each : nullptr;
        for (const std::string& input : node.inputs) readers_[input].push_back(&node);
        for (const std::string& output : node.outputs) producers_[output] = &node;
        if (is_op(node, "Constant")) constants_.insert(node.outputs.begin(), node.outputs.end());
      }
    });
    producers_.erase("");
  }

  struct Plan {
    int64_t rank;  // Of the first input.
    ExtentEdits edits;
  };

  std::unordered_map<const Node*, Plan> plan(const Callbacks& callbacks) {
    const auto on_definition = [&](std::string_view name, const ir::Value* value) {
      if (value == nullptr) refuse_deferred_reshapes(name);
    };
    const auto on_inputs = [&](const Node& node, Exprs& inputs) {
      if (find_callback(callbacks, node) == nullptr) visit(node, inputs);
    };
    Repairs repairs(/*strict=*/false);
    const ImportOptions options{
        .on_definition = on_definition, .on_inputs = on_inputs, .callbacks = callbacks};
    const auto function = import_graph(graph_, changed_.inputs, repairs, options);
    refuse_binding_checks(*function, changed_);
    rules_.refuse_mixed_batches(*function);
    return std::move(plans_);
  }

 private:
  // A node may be imported several times, but has one place in the graph.
  void visit(const Node& node, Exprs& inputs) {
    const ExtentEdits edits = rules_.edits_for(
        {node, bodies_.at(&node), readers_[node.outputs.at(0)], producers_}, inputs);
    const int64_t rank = !inputs.empty() && inputs[0] ? inputs[0].rank() : 0;
    Plan& plan = plans_.try_emplace(&node, Plan{rank}).first->second;
    if (plan.edits.empty()) plan.edits = edits;
    if (!plan.edits.empty() && (plan.rank != rank || (!edits.empty() && edits != plan.edits))) {
      fail(ErrorKind::invalid_model, "its constant would have to differ from one path to another");
    }
    for (const ExtentEdit& edit : edits) {
      if (edit.input >= inputs.size()) {
        fail(ErrorKind::invalid_model, "at opset {} the old size is in an attribute", node.opset);
      }
      inputs[edit.input] = apply_edit(edit, inputs[edit.input]);
    }
  }

  void refuse_deferred_reshapes(std::string_view value) {
    for (const Node* reader : readers_[std::string(value)]) {
      if (!is_op(*reader, "Reshape") || !constants_.contains(reader->inputs.back())) continue;
      throw Error(ErrorKind::invalid_model,
                  "a constant target cannot follow an input whose rank or axes depend on data",
                  {{reader->op_type, reader->name}});
    }
  }

  const Graph& graph_;
  ChangedInputs changed_;
  BakedRules rules_;
  std::unordered_map<const Node*, const Graph*> bodies_;
  std::unordered_map<std::string, std::vector<const Node*>> readers_;
  std::unordered_map<std::string, const Node*> producers_;
  Names constants_;
  std::unordered_map<const Node*, Plan> plans_;
};

}  // namespace

void free_baked_extents(Graph& graph, std::span<const BakedExtent> baked,
                        const Callbacks& callbacks) {
  refuse_unsupported_operators(graph, callbacks);
  auto plans = BakedPlanner(graph, baked).plan(callbacks);
  Names taken = names_defined(graph);
  // Moving a node leaves the nodes of its bodies where they are. The old ones are kept to the end,
  // so that no new node has a planned one's address.
  std::vector<std::vector<Node>> replaced;
  for_each_graph(graph, [&](Graph& each) {
    for (Node& node : replaced.emplace_back(std::exchange(each.nodes, {}))) {
      for (const ExtentEdit& edit : plans[&node].edits) apply_edit(edit, node, each, taken);
      each.nodes.push_back(std::move(node));
    }
  });
  remove_unused(graph);
}

}  // namespace ringlet::onnx
