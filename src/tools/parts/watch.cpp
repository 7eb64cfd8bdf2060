#include "tools/parts/watch.hpp"

#include <algorithm>

namespace ringlet::tools {
namespace {

// Cuts each graph into parts, at the nodes whose bodies are looked into. Such a node is stepped
// through, and then, if its results are needed, run whole as the start of the next part.
class Tour {
 public:
  Tour(Subject& subject, const Engine& engine, const Watcher& watcher, const RunControl& control)
      : subject_(subject), engine_(engine), watcher_(watcher), control_(control) {
    plan(subject.graph());
  }

  // False once the watcher has had enough.
  bool walk(const onnx::Graph& graph) {
    for (const auto& input : graph.inputs) {
      if (watcher_.wants(input.name) && !show(input.name, nullptr)) return false;
    }
    for (const auto& weight : graph.initializers) {
      if (watcher_.wants(weight.name) && !show(weight.name, nullptr)) return false;
    }
    return std::ranges::all_of(stages_.at(&graph), [&](Stage& stage) {
      return stage.entered != nullptr ? enter(*stage.entered) : compute(stage);
    });
  }

  const Path& path() const { return path_; }

 private:
  struct Shown {
    std::string name;
    const onnx::Node* producer;
    bool is_needed;  // By a later stage.
  };

  struct Stage {
    const onnx::Node* entered = nullptr;
    std::optional<Part> part;
    std::vector<Shown> shown;
  };

  // A stage that is being gathered, from its last node to its first.
  struct Draft {
    Part::Nodes nodes;
    std::vector<std::string> outputs;
    std::vector<Shown> shown;
    onnx::Names reads;
  };

  bool looks_into(const onnx::Node& node) const {
    if (!can_visit(node)) return false;
    if (watcher_.enters) return true;
    return std::ranges::any_of(node.attributes, [&](const onnx::Attribute& attribute) {
      return std::ranges::any_of(attribute.graphs, [&](const onnx::Graph& body) {
        return std::ranges::any_of(onnx::names_defined(body), watcher_.wants);
      });
    });
  }

  void add_if_needed(const onnx::Node& node, Draft& draft) const {
    bool runs = false;
    for (auto name = node.outputs.rbegin(); name != node.outputs.rend(); ++name) {
      if (name->empty()) continue;
      const bool is_needed = needed_.contains(*name);
      const bool is_wanted = watcher_.wants(*name);
      if (is_wanted) draft.shown.push_back({*name, &node, is_needed});
      if (is_wanted || is_needed) draft.outputs.push_back(*name);
      runs |= is_wanted || is_needed || draft.reads.contains(*name);
    }
    if (!runs) return;
    draft.nodes.push_back(&node);
    draft.reads.insert(node.inputs.begin(), node.inputs.end());
    draft.reads.insert(node.captures.begin(), node.captures.end());
  }

  void finish(Draft draft, std::vector<Stage>& stages) {
    if (draft.nodes.empty()) return;
    std::ranges::reverse(draft.nodes);
    std::ranges::reverse(draft.shown);
    needed_.merge(draft.reads);
    stages.push_back({.part = Part(subject_, engine_, draft.nodes, draft.outputs),
                      .shown = std::move(draft.shown)});
  }

  void plan(const onnx::Graph& graph) {
    std::vector<Stage> stages;
    Draft draft;
    for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
      add_if_needed(*node, draft);
      const bool is_entered = looks_into(*node);
      if (is_entered || draft.shown.size() >= watcher_.stride) {
        finish(std::exchange(draft, {}), stages);
      }
      if (!is_entered) continue;
      stages.push_back({.entered = &*node});
      plan_bodies(*node);
    }
    finish(std::move(draft), stages);
    std::ranges::reverse(stages);
    stages_[&graph] = std::move(stages);
  }

  void plan_bodies(const onnx::Node& node) {
    needed_.insert(node.inputs.begin(), node.inputs.end());
    for (const onnx::Attribute& attribute : node.attributes) {
      for (const onnx::Graph& body : attribute.graphs) {
        for (size_t i = 0; i < carried_outputs(node); ++i) needed_.insert(body.outputs.at(i).name);
        plan(body);
      }
    }
  }

  bool show(const std::string& name, const onnx::Node* producer) const {
    return watcher_.sees({name, subject_.values.at(name), producer, path_});
  }

  bool compute(Stage& stage) {
    stage.part->run_and_keep(control_);
    return std::ranges::all_of(stage.shown, [&](const Shown& shown) {
      const bool goes_on = show(shown.name, shown.producer);
      if (!shown.is_needed) subject_.values.erase(shown.name);
      return goes_on;
    });
  }

  bool enter(const onnx::Node& node) {
    bool goes_on = true;
    for_each_visit(node, subject_.values, [&](const Visit& visit) {
      control_.poll(++visits_);
      path_.push_back(visit);
      const bool is_walked = !watcher_.enters || watcher_.enters(path_);
      if (is_walked) goes_on = walk(visit.body());
      path_.pop_back();
      return is_walked && goes_on;
    });
    return goes_on;
  }

  Subject& subject_;
  const Engine& engine_;
  const Watcher& watcher_;
  const RunControl& control_;
  onnx::Names needed_;
  std::unordered_map<const onnx::Graph*, std::vector<Stage>> stages_;
  Path path_;
  uint64_t visits_ = 0;
};

bool matches_pattern(std::string_view name, std::string_view pattern) {
  size_t star = pattern.find('*');
  if (star == std::string_view::npos) return name == pattern;
  if (!name.starts_with(pattern.substr(0, star))) return false;
  name.remove_prefix(star);
  while (true) {
    pattern.remove_prefix(star + 1);
    star = pattern.find('*');
    if (star == std::string_view::npos) return name.ends_with(pattern);
    const size_t found = name.find(pattern.substr(0, star));
    if (found == std::string_view::npos) return false;
    name.remove_prefix(found + star);
  }
}

}  // namespace

void watch(Subject& subject, const Engine& engine, const Watcher& watcher,
           const RunControl& control) {
  Tour tour(subject, engine, watcher, control);
  try {
    tour.walk(subject.graph());
  } catch (const Error& error) {
    throw placed_in(tour.path(), error);
  }
}

onnx::Names find_values(const onnx::Graph& graph, std::span<const std::string> patterns) {
  const onnx::Names defined = onnx::names_defined(graph);
  onnx::Names found;
  for (const std::string& pattern : patterns) {
    bool is_matched = false;
    for (const std::string& name : defined) {
      if (name != pattern && !matches_pattern(onnx::written_name(name), pattern)) continue;
      found.insert(name);
      is_matched = true;
    }
    if (!is_matched) fail(ErrorKind::invalid_input, "the model has no value {}", quote(pattern));
  }
  return found;
}

}  // namespace ringlet::tools
