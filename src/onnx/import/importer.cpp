#include "onnx/import/importer.hpp"

#include <algorithm>

#include "onnx/edit/editing.hpp"
#include "onnx/import/callback.hpp"
#include "onnx/import/import.hpp"
#include "reference/reference.hpp"
#include "support/budget.hpp"
#include "support/limits.hpp"

namespace ringlet::onnx {
namespace {

// Copying what follows an If into its branches may add this many nodes, and four times the model's
// own. Silero, the worst real model, needs about 200.
constexpr int64_t base_copy_budget = 2000;

// Sets a variable until the end of a block.
template <class T>
class Setting {
 public:
  Setting(T& variable, T value)
      : variable_(variable), saved_(std::exchange(variable, std::move(value))) {}
  Setting(const Setting&) = delete;
  Setting& operator=(const Setting&) = delete;
  ~Setting() { variable_ = std::move(saved_); }

 private:
  T& variable_;
  T saved_;
};

int64_t weight_of(const Node& node) {
  int64_t weight = 1;
  for (const Attribute& attribute : node.attributes) {
    for (const Graph& body : attribute.graphs) weight += node_count(body);
  }
  return weight;
}

// A real, since tensors that share their data could overflow an integer.
double bytes_of_weights(const Graph& graph) {
  double bytes = 0;
  const auto add = [&](const Tensor& tensor) { bytes += static_cast<double>(tensor.bytes()); };
  for (const Initializer& initializer : graph.initializers) add(initializer.value);
  for (const Node& node : graph.nodes) {
    for (const Attribute& attribute : node.attributes) {
      std::ranges::for_each(attribute.tensors, add);
      for (const Graph& body : attribute.graphs) bytes += bytes_of_weights(body);
    }
  }
  return bytes;
}

int depth_of(const ir::Region& region) {
  return region.owner() != nullptr ? 1 + depth_of(region.owner()->parent()) : 0;
}

// Gives the argument a symbol for each extent that is not a number.
ir::Value* add_input(ir::Function& function, const ValueInfo& info, ir::Type type) {
  for (size_t axis = 0; type.is_plain() && axis < type.shape.size(); ++axis) {
    Extent& extent = type.shape[axis];
    if (extent == Extent::varying()) {
      const auto& declared = info.type.shape;
      const bool is_named = declared && declared->size() == type.shape.size();
      extent = Extent::symbol(ir::axis_range, is_named ? (*declared)[axis].name : "");
    }
    if (extent.is_symbol()) function.binds.push_back(extent);
  }
  ir::Value* argument = function.add_argument(std::move(type));
  argument->name = info.name;
  return argument;
}

}  // namespace

ir::Type type_of(const DeclaredType& declared) {
  if (declared.kind == DeclaredType::Kind::other) {
    fail(ErrorKind::unsupported,
         "only tensors, maps, sequences of them and optionals are supported");
  }
  if (declared.dtype == DType::undefined) return ir::Type::any();
  ir::Type type = ir::Type::tensor(declared.dtype, {});
  if (declared.kind == DeclaredType::Kind::sequence) type.kind = ir::Type::Kind::sequence;
  type.is_optional = declared.is_optional;
  type.key = declared.key;
  if (!declared.shape) {
    type.rank = ir::Type::Rank::unknown;
    return type;
  }
  for (const Dimension& dimension : *declared.shape) {
    const int64_t length = dimension.value.value_or(0);
    type.shape.push_back(length > 0 ? Extent(length) : Extent::varying());
  }
  return type;
}

std::unique_ptr<ir::Function> import_graph(const Graph& graph, std::span<const KnownInput> inputs,
                                           Repairs& repairs, const ImportOptions& options) {
  Budget::note_weights(static_cast<int64_t>(std::min(bytes_of_weights(graph), 0x1p62)));
  auto function = std::make_unique<ir::Function>();
  Importer importer(graph, *function, repairs, options);
  const ir::Origin* site = options.site;
  ir::Builder& builder = importer.builder();
  builder.origins = {
      std::make_shared<ir::Origin>(site != nullptr ? *site : ir::Origin{"graph", graph.name})};
  Exprs arguments;
  for (size_t index = 0; index < inputs.size(); ++index) {
    const KnownInput& input = inputs[index];
    const Expr argument(builder, add_input(*function, graph.inputs[index], input.type));
    arguments.push_back(input.value ? constant(builder, *input.value) : argument);
  }
  try {
    builder.insert(ir::Yield{}, values_of(importer.import_graph(graph, arguments)));
  } catch (const ir::Failure& failure) {
    throw Error(ErrorKind::invalid_model, failure.message, traceback_of(failure.origins));
  }
  return function;
}

Importer::Importer(const Graph& graph, ir::Function& function, Repairs& repairs,
                   const ImportOptions& options)
    : builder_(function, reference::compute),
      repairs_(repairs),
      on_definition_(options.on_definition),
      on_inputs_(options.on_inputs),
      callbacks_(options.callbacks),
      copy_budget_(base_copy_budget + 4 * node_count(graph)) {
  builder_.may_assume = options.may_assume;
  if (options.site != nullptr) site_ = {options.site->parent, options.site->body};
  find_reads(graph);
}

void Importer::find_reads(const Graph& graph) {
  if (on_definition_) {
    // Otherwise a carried value that nothing reads would seem to keep its first type.
    for (const ValueInfo& input : graph.inputs) values_.try_emplace(input.name);
  }
  for (const ValueInfo& output : graph.outputs) values_.try_emplace(output.name);
  for (const Node& node : graph.nodes) {
    // A run that broke an assumption would start over, and call it a second time.
    if (find_callback(callbacks_, node) != nullptr) builder_.may_assume = false;
    for (const std::string& input : node.inputs) values_.try_emplace(input);
    for (const Attribute& attribute : node.attributes) {
      for (const Graph& body : attribute.graphs) find_reads(body);
    }
  }
}

void Importer::define(std::string_view name, const Expr& value) {
  if (value.rank() > limits::rank) {
    fail(ErrorKind::unsupported, "{} has rank {}, but the limit is {}", quote(name), value.rank(),
         limits::rank);
  }
  if (is_read(name)) values_[name] = value.value();
  if (on_definition_) on_definition_(name, value.value());
  if (value.value()->name.empty()) value.value()->name = name;
}

Exprs Importer::look_up_all(NameList names) {
  Exprs values;
  for (const std::string_view name : names) values.push_back(look_up(name));
  return values;
}

ir::Origins Importer::origin_of(const Node& node) const {
  return {
      std::make_shared<ir::Origin>(ir::Origin{node.op_type, node.name, site_.parent, site_.body})};
}

void Importer::note_repair(Repair kind, const std::string& what) {
  repairs_.note(kind, what, traceback_of(builder_.origins));
}

Exprs Importer::import_graph(const Graph& graph, const Exprs& arguments) {
  std::unordered_set<std::string_view> inputs;
  for (size_t index = 0; index < arguments.size(); ++index) {
    inputs.insert(graph.inputs[index].name);
    if (arguments[index]) define(graph.inputs[index].name, arguments[index]);
  }
  for (const Initializer& initializer : graph.initializers) {
    if (!is_read(initializer.name) || inputs.contains(initializer.name)) continue;
    define(initializer.name, constant(builder_, initializer.value));
  }
  const Section whole = section_of(graph);
  return import_from(whole.nodes, whole.outputs);
}

Exprs Importer::import_body(const Op& op, std::string_view attribute, const Exprs& arguments) {
  const Graph& body = op.graph(attribute);
  if (body.inputs.size() != arguments.size()) {
    fail(ErrorKind::invalid_model, "the {} of {} must take {} inputs, but takes {}", attribute,
         op.node().op_type, arguments.size(), body.inputs.size());
  }
  const Setting inside(site_, {builder_.origins[0], std::string(attribute)});
  return import_graph(body, arguments);
}

// Imports the nodes, and returns the outputs.
Exprs Importer::import_from(NodeList nodes, NameList outputs) {
  for (; !nodes.empty(); nodes = nodes.subspan(1)) {
    const Node& node = *nodes.front();
    if (std::ranges::none_of(node.outputs, [&](auto& name) { return is_read(name); })) continue;
    const Setting here(builder_.origins, origin_of(node));
    Exprs results;
    try {
      results = import_node(node);
    } catch (const MustDefer& need) {
      return import_apart(nodes, outputs, need);
    }
    if (std::optional<Exprs> all = accept_results(nodes, outputs, results)) return *all;
  }
  return look_up_all(outputs);
}

Exprs Importer::import_node(const Node& node) {
  Exprs inputs;
  for (const std::string& name : node.inputs)
    inputs.push_back(name.empty() ? Expr() : look_up(name));
  try {
    if (on_inputs_) on_inputs_(node, inputs);
    Op op(*this, node, std::move(inputs));
    const Callback* callback = find_callback(callbacks_, node);
    Exprs results = callback != nullptr
                        ? import_callback(op, *callback)
                        : find_operator(node.domain, node.op_type, node.opset)->definition(op);
    op.refuse_unread_attributes();
    results.resize(node.outputs.size());
    for (size_t index = 0; index < results.size(); ++index) {
      if (!op.wants_output(index)) {
        results[index] = {};
      } else if (!results[index]) {
        fail(ErrorKind::invalid_model, "the operator has no output {}", index);
      }
    }
    return results;
  } catch (const ir::ShapeError& error) {
    throw ir::Failure{error.what(), builder_.origins};
  } catch (Error& error) {
    // The same faults that fail a run, such as a size that overflows, can show in constants.
    if (error.kind() == ErrorKind::run_error) throw ir::Failure{error.what(), builder_.origins};
    error.locate(traceback_of(builder_.origins));
    throw;
  }
}

bool Importer::may_copy(NodeList nodes) {
  for (const Node* node : nodes) {
    if (copy_budget_ < 0) return false;
    copy_budget_ -= weight_of(*node);
  }
  return copy_budget_ >= 0 && depth_of(builder_.region()) < limits::on_this_stack(limits::nesting);
}

// Imports from a node that must know more about an input. Only the nodes that are connected with it
// wait for that. They come last, where an enclosing If can still reopen their branches.
Exprs Importer::import_apart(NodeList nodes, NameList outputs, MustDefer need) {
  std::vector<Section> sections = independent_sections(nodes, outputs);
  std::ranges::rotate(sections, sections.begin() + 1);
  for (const Section& section : sections) {
    if (section.outputs.empty()) continue;
    const Exprs values = &section == &sections.back() ? import_blocked(section, need)
                                                      : import_from(section.nodes, section.outputs);
    for (size_t i = 0; i < values.size(); ++i) values_[section.outputs[i]] = values[i].value();
  }
  return look_up_all(outputs);
}

// Whether an extent is 1 has only two answers, so the section can be imported for both. Anything
// else waits until the model runs.
Exprs Importer::import_blocked(const Section& section, MustDefer need) {
  if (need.on == ir::DeferredOn::unit_axes && may_copy(section.nodes)) {
    const ir::Arm rest = [&] { return import_from(section.nodes, section.outputs); };
    for (const Extent& extent : look_up(section.nodes.front()->inputs[need.input]).shape()) {
      const Extent is_unit = equal(extent, 1);
      if (!builder_.decide(is_unit)) return build_if(builder_, is_unit, rest, rest);
    }
  }
  return defer(section, need);
}

// Names the first node's results. If they come from branches that differ in rank, this goes on to
// import the other nodes into both, where each rank is known, and returns the outputs.
std::optional<Exprs> Importer::accept_results(NodeList nodes, NameList outputs,
                                              const Exprs& results) {
  const NodeList rest = nodes.subspan(1);
  ir::Node* fork = rest.empty() ? nullptr : if_that_hides_a_rank(builder_, results);
  if (fork != nullptr && may_copy(rest)) {
    return extend_branches(builder_, *fork, results, [&](const Exprs& ranked) {
      std::optional<Exprs> all = accept_results(nodes, outputs, ranked);
      return all ? *std::move(all) : import_from(rest, outputs);
    });
  }
  const std::vector<std::string>& names = nodes.front()->outputs;
  for (size_t output = 0; output < results.size(); ++output) {
    if (results[output]) define(names[output], abbreviated(results[output]));
  }
  return {};
}

}  // namespace ringlet::onnx
