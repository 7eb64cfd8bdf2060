// The search bisects a graph for the shortest run of its first nodes whose results differ. Those
// are compiled together, so a fault that needs a fusion still shows. If the last of them has
// bodies, the search steps through them on the oracle's values, and bisects the first visit that
// differs.
#include "tools/verify/locate.hpp"

#include <algorithm>

#include "tools/describe.hpp"

namespace ringlet::tools {
namespace {

// What the nodes in [first, last) make that outlives them.
std::vector<std::string> outliving_values(const onnx::Graph& graph, size_t first, size_t last) {
  onnx::Names read;
  for (const onnx::ValueInfo& output : graph.outputs) read.insert(output.name);
  for (const onnx::Node& node : std::span(graph.nodes).subspan(last)) {
    read.insert(node.inputs.begin(), node.inputs.end());
    read.insert(node.captures.begin(), node.captures.end());
  }
  std::vector<std::string> names;
  for (size_t i = first; i < last; ++i) {
    for (const std::string& name : graph.nodes[i].outputs) {
      if (!name.empty() && read.contains(name) && !onnx::draws_noise(graph.nodes[i])) {
        names.push_back(name);
      }
    }
  }
  return names;
}

// The smallest number in (agrees, differs] for which `is_different` holds.
template <class Test>
int64_t bisect(int64_t agrees, int64_t differs, const Test& is_different) {
  while (differs - agrees > 1) {
    const int64_t middle = agrees + (differs - agrees) / 2;
    (is_different(agrees, middle) ? differs : agrees) = middle;
  }
  return differs;
}

class Search {
 public:
  Search(Subject& subject, const Engines& engines, const Tolerance& tolerance, Console& console)
      : subject_(subject),
        engines_(engines),
        tolerance_(tolerance),
        progress_(console, "looking for the first difference") {}

  std::optional<Culprit> in_model() {
    const onnx::Graph& graph = subject_.graph();
    oracle_part(graph, 0, graph.nodes.size()).run_and_keep();
    Part whole = target_part(graph, 0, graph.nodes.size());
    // Inner values have no fixed scale, and rounding would show in their small elements first.
    for (const bool is_scaled : {true, false}) {
      tolerance_.is_scaled = is_scaled;
      if (auto difference = difference_in(whole, subject_, tolerance_)) {
        return in_graph(graph, *std::move(difference));
      }
    }
    return {};
  }

  const Path& path() const { return path_; }

 private:
  // Noise is the oracle's to draw, and the target is given it.
  Part oracle_part(const onnx::Graph& graph, size_t first, size_t last) const {
    Part::Nodes nodes;
    std::vector<std::string> outputs = outliving_values(graph, first, last);
    for (size_t i = first; i < last; ++i) {
      const onnx::Node* node = nodes.emplace_back(&graph.nodes[i]);
      if (onnx::draws_noise(*node)) outputs.push_back(node->outputs.at(0));
    }
    return {subject_, engines_.oracle, std::move(nodes), std::move(outputs)};
  }

  Part target_part(const onnx::Graph& graph, size_t first, size_t last) const {
    Part::Nodes nodes;
    for (size_t i = first; i < last; ++i) {
      if (!onnx::draws_noise(graph.nodes[i])) nodes.push_back(&graph.nodes[i]);
    }
    return {subject_, engines_.target, std::move(nodes), outliving_values(graph, first, last)};
  }

  Culprit blame(const onnx::Node& node, Culprit::Needs needs, Difference difference,
                const Part& part) const {
    return {&node, path_, needs, {}, std::move(difference), tolerance_, part.extract()};
  }

  // The graph as a whole has this difference.
  Culprit in_graph(const onnx::Graph& graph, Difference difference) {
    const size_t count = bisect(0, std::ssize(graph.nodes), [&](size_t agrees, size_t middle) {
      progress_.describe(
          fmt::format("trying the first {} of {}", middle, counted(graph.nodes.size(), "node")));
      oracle_part(graph, agrees, middle).run_and_keep();
      Part prefix = target_part(graph, 0, middle);
      const auto found = difference_in(prefix, subject_, tolerance_);
      if (found) difference = *found;
      return found.has_value();
    });
    const onnx::Node& node = graph.nodes[count - 1];
    oracle_part(graph, count - 1, count).run_and_keep();
    Part alone = target_part(graph, count - 1, count);
    const auto own = difference_in(alone, subject_, tolerance_);
    if (!own) {
      return blame(node, Culprit::Needs::earlier_nodes, difference, target_part(graph, 0, count));
    }
    if (!can_visit(node)) return blame(node, Culprit::Needs::nothing, *own, alone);
    return in_bodies(blame(node, Culprit::Needs::whole_body, *own, alone), alone.outputs());
  }

  Culprit in_bodies(Culprit whole, const std::vector<std::string>& outputs) {
    std::optional<Part> oracle, target;
    std::optional<Culprit> inner;
    int64_t visits = 0;
    for_each_visit(*whole.node, subject_.values, [&](const Visit& visit) {
      const onnx::Graph& body = visit.body();
      if (visits++ == 0) {
        oracle = oracle_part(body, 0, body.nodes.size());
        target = target_part(body, 0, body.nodes.size());
      }
      path_.push_back(visit);
      progress_.describe("looking " + describe_path(path_).front());
      oracle->run_and_keep();
      if (auto difference = difference_in(*target, subject_, tolerance_)) {
        inner = in_graph(body, *std::move(difference));
      }
      path_.pop_back();
      return !inner;
    });
    if (inner) return *std::move(inner);
    if (onnx::is_op(*whole.node, "Loop") && visits > 0) shorten_loop(whole, outputs, visits);
    return whole;
  }

  void shorten_loop(Culprit& culprit, const std::vector<std::string>& outputs, int64_t trips) {
    onnx::Node loop = *culprit.node;
    std::string count = "trip_count";
    for (const onnx::Names taken = onnx::names_defined(subject_.graph()); taken.contains(count);) {
      count += '_';
    }
    loop.inputs.resize(std::max<size_t>(loop.inputs.size(), 1));
    loop.inputs[0] = count;
    Part oracle(subject_, engines_.oracle, {&loop}, outputs);
    Part target(subject_, engines_.target, {&loop}, outputs);
    bisect(0, trips + 1, [&](int64_t /*agrees*/, int64_t middle) {
      progress_.describe("trying " + counted(middle, "iteration"));
      subject_.values[count] = Datum::of(Tensor::of<int64_t>({}, {middle}));
      oracle.run_and_keep();
      const auto found = difference_in(target, subject_, tolerance_);
      if (!found) return false;
      culprit.iteration = middle - 1;
      culprit.difference = *found;
      culprit.example = target.extract();
      return true;
    });
  }

  Subject& subject_;
  const Engines& engines_;
  Tolerance tolerance_;
  Path path_;
  Progress progress_;
};

}  // namespace

std::optional<Difference> difference_in(Part& target, const Subject& subject,
                                        const Tolerance& tolerance, const RunControl& control) {
  std::vector<Datum> actual;
  try {
    actual = target.run(control);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::run_error && error.kind() != ErrorKind::internal) throw;
    const std::string_view message = error.what();
    return Difference{"", {fmt::format("it fails: {}", message.substr(0, message.find('\n')))}};
  }
  for (size_t i = actual.size(); i-- > 0;) {  // The latest first.
    const std::string& name = target.outputs()[i];
    Comparison comparison = compare(actual[i], subject.values.at(name), tolerance);
    if (!comparison.mismatch.empty()) return Difference{name, std::move(comparison)};
  }
  return {};
}

std::optional<Culprit> locate(Subject& subject, const Engines& engines, const Tolerance& tolerance,
                              Console& console) {
  Search search(subject, engines, tolerance, console);
  try {
    return search.in_model();
  } catch (const Error& error) {
    throw placed_in(search.path(), error);
  }
}

}  // namespace ringlet::tools
