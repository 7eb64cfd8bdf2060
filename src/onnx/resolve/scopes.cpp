// One walk, in the order written, binds every name. A name means the innermost definition that has
// been passed already, as the ONNX rules have it. Only if there is none does it mean a later one,
// and then that definition's graph is sorted afterwards.
#include "onnx/resolve/scopes.hpp"

#include <algorithm>
#include <deque>
#include <unordered_map>

#include "onnx/resolve/repeats.hpp"
#include "support/flat_map.hpp"

namespace ringlet::onnx {
namespace {

constexpr int no_node = -1;

struct Definition {
  std::string_view name;  // As written.
  std::string_view unique_name;
  size_t depth;             // Of its graph.
  int producer;             // A position in that graph, or no_node.
  Definition** binding;     // Where the innermost definition of the name is kept.
  Definition* hidden;       // The next one out.
  int64_t captured_at = 0;  // The time at which a body last read it.
};

struct Dependency {
  int consumer;
  const Definition* value;
};

// A graph that the walk is in.
struct Scope {
  Graph& graph;
  const Place& place;
  int position = no_node;  // The node that the walk is at or inside.
  int64_t entered_at = 0;  // The time at which it got there.
  std::vector<Definition*> definitions;
  std::vector<Dependency> dependencies;  // In order of their consumers.
};

// Puts each node after those it depends on, and otherwise keeps the order.
void sort_nodes(const Scope& scope) {
  enum class State : uint8_t { waiting, open, placed };
  struct Visit {
    int node;
    std::span<const Dependency> remaining;
  };
  std::vector<Node>& nodes = scope.graph.nodes;
  std::vector<State> states(nodes.size(), State::waiting);
  std::vector<Visit> stack;
  const auto open = [&](int node) {
    const auto needs =
        std::ranges::equal_range(scope.dependencies, node, {}, &Dependency::consumer);
    states[node] = State::open;
    stack.push_back({node, {needs.begin(), needs.end()}});
  };

  std::vector<Node> sorted;
  sorted.reserve(nodes.size());
  for (int root = 0; root < std::ssize(nodes); ++root) {
    if (states[root] == State::waiting) open(root);
    while (!stack.empty()) {
      auto& [node, remaining] = stack.back();
      if (remaining.empty()) {
        states[node] = State::placed;
        sorted.push_back(std::move(nodes[node]));
        stack.pop_back();
        continue;
      }
      const Definition& value = *remaining.front().value;
      remaining = remaining.subspan(1);
      if (states[value.producer] == State::open) {
        scope.place.at(nodes[value.producer])
            .refuse(fmt::format("the graph has a cycle: {} depends on itself", quote(value.name)));
      }
      if (states[value.producer] == State::waiting) open(value.producer);
    }
  }
  nodes = std::move(sorted);
}

class Resolver {
 public:
  Resolver(std::span<const Opset> opsets, Repairs& repairs, bool is_function)
      : repairs_(repairs), is_function_(is_function) {
    for (const Opset& opset : opsets) versions_[opset.domain] = opset.version;
  }

  void resolve(Graph& graph, const Place& place) {
    drop_repeated_constants(graph, place, repairs_);
    Scope& scope = scopes_.emplace_back(Scope{graph, place});
    define_arguments(graph, place);
    for (int position = 0; position < std::ssize(graph.nodes); ++position) {
      Node& node = graph.nodes[position];
      if (node.name.empty()) node.name = label_of(node);
      for (std::string& output : node.outputs) define(output, position, place.at(node));
    }
    for (Node& node : graph.nodes) {
      ++scope.position;
      scope.entered_at = ++time_;
      resolve(node, place.at(node));
    }
    ++scope.position;
    for (ValueInfo& output : graph.outputs) resolve_output(output.name, place);
    restore_order(scope);
    for (const Definition* definition : scope.definitions) {
      *definition->binding = definition->hidden;
    }
    scopes_.pop_back();
  }

 private:
  void define_arguments(Graph& graph, const Place& place) {
    std::unordered_map<std::string, std::string_view> inputs;
    for (ValueInfo& input : graph.inputs) {
      std::string_view& unique_name = inputs[input.name];
      define(input.name, no_node, place);
      unique_name = input.name;
    }
    for (Initializer& initializer : graph.initializers) {
      if (const auto input = inputs.extract(initializer.name)) {
        initializer.name = input.mapped();
      } else {
        define(initializer.name, no_node, place);
      }
    }
  }

  void define(std::string& name, int producer, const Place& place) {
    if (name.empty()) return;
    const size_t depth = scopes_.size() - 1;
    const auto [entry, is_new] = bindings_.try_emplace(name);
    auto& [written, binding] = *entry;
    if (binding != nullptr && binding->depth == depth) {
      place.refuse(fmt::format("{} is defined twice in one graph", quote(name)));
    }
    if (!noted_shadowing_ && innermost_passed(binding) != nullptr) {
      noted_shadowing_ = true;
      repairs_.note(Repair::shadowed_name,
                    fmt::format("a body defines {}, which hides an outer value", quote(name)),
                    place.traceback());
    }
    const std::string_view unique_name = is_new ? written : unused_name(name);
    binding = &definitions_.emplace_back(
        Definition{written, unique_name, depth, producer, &binding, binding});
    scopes_.back().definitions.push_back(binding);
    if (!is_new) name = unique_name;
  }

  const std::string& unused_name(const std::string& base) {
    while (true) {
      const auto [entry, is_new] = bindings_.try_emplace(fmt::format("{}#{}", base, ++renamed_));
      if (is_new) return entry->first;
    }
  }

  void resolve(Node& node, const Place& place) {
    if (node.opset == 0) node.opset = version_of(node.domain, place);
    node.captures.clear();
    for (std::string& input : node.inputs) {
      if (input.empty()) continue;
      Definition* definition = find(input);
      if (definition == nullptr) place.refuse(fmt::format("{} is not defined", quote(input)));
      use(*definition, input);
    }
    for (Attribute& attribute : node.attributes) {
      if (!attribute.reference.empty() && !is_function_) {
        place.refuse(fmt::format("the attribute {} refers to a function's, outside any function",
                                 quote(attribute.name)));
      }
      for (Graph& body : attribute.graphs) resolve(body, place.inside(attribute));
    }
  }

  void resolve_output(std::string& name, const Place& place) {
    Definition* definition = find(name);
    if (definition == nullptr) {
      place.refuse(fmt::format("the graph's output {} is not defined", quote(name)));
    }
    if (definition->depth + 1 < scopes_.size() && !std::exchange(noted_outer_output_, true)) {
      repairs_.note(Repair::outer_value_as_body_output,
                    fmt::format("a body returns the outer value {} with no Identity", quote(name)),
                    place.traceback());
    }
    use(*definition, name);
  }

  Definition* innermost_passed(Definition* definition) const {
    while (definition != nullptr && definition->producer != no_node &&
           definition->producer >= scopes_[definition->depth].position) {
      definition = definition->hidden;
    }
    return definition;
  }

  Definition* find(const std::string& name) const {
    Definition* const* innermost = bindings_.find(name);
    if (innermost == nullptr) return nullptr;
    if (Definition* passed = innermost_passed(*innermost)) return passed;
    // The output of a node that the walk is inside would make a cycle, so it is the last resort.
    for (Definition* later = *innermost; later != nullptr; later = later->hidden) {
      if (later->producer > scopes_[later->depth].position) return later;
    }
    return *innermost;
  }

  void use(Definition& definition, std::string& name) {
    name = definition.unique_name;
    Scope& home = scopes_[definition.depth];
    if (definition.producer != no_node) home.dependencies.push_back({home.position, &definition});
    if (&home == &scopes_.back()) return;
    // Each node between here and the definition captures it. Those that the walk was already inside
    // at the last capture have it.
    for (size_t depth = scopes_.size() - 1; depth-- > definition.depth;) {
      const Scope& scope = scopes_[depth];
      if (scope.entered_at <= definition.captured_at) break;
      scope.graph.nodes[scope.position].captures.push_back(name);
    }
    definition.captured_at = time_;
  }

  void restore_order(const Scope& scope) {
    const auto early = std::ranges::find_if(scope.dependencies, [](const Dependency& dependency) {
      return dependency.value->producer >= dependency.consumer;
    });
    if (early == scope.dependencies.end()) return;
    const Traceback place = scope.place.at(scope.graph.nodes[early->consumer]).traceback();
    sort_nodes(scope);
    repairs_.note(Repair::unsorted_nodes,
                  fmt::format("the nodes are not sorted: {} is read before it is defined",
                              quote(early->value->name)),
                  place);
  }

  int64_t version_of(const std::string& domain, const Place& place) const {
    const auto found = versions_.find(domain);
    if (found != versions_.end()) return found->second;
    if (domain.empty()) place.refuse("the model names no ONNX opset, and may be truncated");
    return 1;  // Tools often leave out a vendor's domain, which has no other version.
  }

  Repairs& repairs_;
  bool is_function_;
  std::unordered_map<std::string, int64_t> versions_;
  FlatMap<std::string, Definition*> bindings_;  // Every name that was ever in use.
  std::deque<Definition> definitions_;
  std::deque<Scope> scopes_;
  int64_t time_ = 0;
  int64_t renamed_ = 0;
  // Only a repair's first instance is reported, and describing a place takes time.
  bool noted_shadowing_ = false;
  bool noted_outer_output_ = false;
};

}  // namespace

void resolve_scopes(Graph& graph, std::span<const Opset> opsets, Repairs& repairs,
                    const Place* call) {
  Resolver(opsets, repairs, call != nullptr).resolve(graph, call != nullptr ? *call : Place());
}

}  // namespace ringlet::onnx
