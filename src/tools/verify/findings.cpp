#include "tools/verify/findings.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "support/element.hpp"
#include "tools/describe.hpp"
#include "tools/parts/watch.hpp"
#include "tools/verify/oracle.hpp"

namespace ringlet::tools {
namespace {

// A visit takes some tens of microseconds, where an iteration of the compiled model may take none.
constexpr int64_t max_followed_visits = 10'000;
constexpr size_t max_listed_branches = 12;

Json path_as_json(const Path& path) {
  Json visits = Json::array();
  for (const auto& [node, attribute, iteration] : path) {
    visits.push(Json::object({{"op_type", node->op_type},
                              {"node", node->name},
                              {"body", attribute},
                              {"iteration", iteration ? Json(*iteration) : Json()}}));
  }
  return visits;
}

Finding finding_at(std::string headline, std::string_view value, const onnx::Node* node,
                   const Path& path) {
  Finding finding{{std::move(headline)},
                  Json::object({{"value", onnx::written_name(value)},
                                {"op_type", node != nullptr ? Json(node->op_type) : Json()},
                                {"node", node != nullptr ? Json(node->name) : Json()},
                                {"path", path_as_json(path)}})};
  if (node != nullptr) {
    finding.lines.push_back(fmt::format("  in {} {}", printable(node->op_type), quote(node->name)));
  }
  for (const std::string& line : describe_path(path)) finding.lines.push_back("  " + line);
  return finding;
}

int64_t count_nans(const Tensor& any) {
  const Tensor tensor = split_complex(any.dense());
  if (!is_float(tensor.dtype)) return 0;
  if (tensor.dtype == DType::f32) {
    return std::ranges::count_if(std::span(tensor.as<float>(), tensor.size()),
                                 [](float x) { return std::isnan(x); });
  }
  return std::ranges::count_if(tensor.reals(), [](double x) { return std::isnan(x); });
}

std::optional<Finding> nan_in(const Sighting& sighting) {
  int64_t nans = 0;
  int64_t elements = 0;
  for (const Tensor& tensor : sighting.value.tensors) {
    nans += count_nans(tensor);
    elements += tensor.size();
  }
  if (nans == 0) return {};
  Finding finding =
      finding_at(fmt::format("first NaN: {} of {} of {}", nans, counted(elements, "element"),
                             quote(onnx::written_name(sighting.name))),
                 sighting.name, sighting.producer, sighting.path);
  finding.json.set("count", nans);
  return finding;
}

// Keeps account of the bodies that runs enter. Each run has its own copy of the model, so a body
// goes by its node's results, whose names are unique.
class Coverage {
 public:
  // False if a body of this graph, at any depth, is still to be entered.
  bool covers(const onnx::Graph& graph) const { return unreached_in(graph).empty(); }

  bool enter(const Visit& visit) {
    reached_.insert(key_of(visit));
    return ++visits_ <= max_followed_visits && !covers(visit.body());
  }

  bool is_cut_short() const { return visits_ > max_followed_visits; }

  // The outermost ones.
  std::vector<Path> unreached_in(const onnx::Graph& graph) const {
    std::vector<Path> paths;
    for (const onnx::Node& node : graph.nodes) {
      for (const onnx::Attribute& attribute : node.attributes) {
        if (attribute.graphs.empty() || !can_visit(node)) continue;
        const Visit visit{&node, attribute.name};
        const bool is_reached = reached_.contains(key_of(visit));
        if (!is_reached) paths.push_back({visit});
        if (!is_reached) continue;
        for (Path& inner : unreached_in(visit.body())) {
          inner.insert(inner.begin(), visit);
          paths.push_back(std::move(inner));
        }
      }
    }
    return paths;
  }

 private:
  using Key = std::pair<std::vector<std::string>, std::string>;
  static Key key_of(const Visit& visit) {
    return {visit.node->outputs, std::string(visit.attribute)};
  }

  std::set<Key> reached_;
  int64_t visits_ = 0;
};

bool has_branches(const onnx::Model& model) {
  bool has_if = false;
  const auto look_in = [&](const auto& graph) {
    has_if |= std::ranges::any_of(graph.nodes, [](auto& node) { return onnx::is_op(node, "If"); });
  };
  onnx::for_each_graph(model.graph, look_in);
  for (const onnx::Function& function : model.functions) {
    const onnx::Graph body{.nodes = function.nodes};
    onnx::for_each_graph(body, look_in);
  }
  return has_if;
}

Finding describe_unreached(const std::vector<Path>& paths, bool is_cut_short) {
  Finding finding{{}, Json::array()};
  const std::string verdict =
      is_cut_short ? fmt::format("not reached in the first {} iterations", max_followed_visits)
                   : "never reached";
  for (const Path& path : paths) {
    const int64_t nodes = onnx::node_count(path.back().body());
    finding.json.push(Json::object(
        {{"path", path_as_json(path)}, {"nodes", nodes}, {"is_certain", !is_cut_short}}));
    if (finding.lines.size() == max_listed_branches) continue;
    const std::string place = join(describe_path(path));
    finding.lines.push_back(fmt::format("{}: {} {}", verdict, counted(nodes, "node"), place));
  }
  if (paths.size() > max_listed_branches) {
    finding.lines.push_back(
        fmt::format("and {} more, which --json lists", paths.size() - max_listed_branches));
  }
  return finding;
}

// The console interrupts each run that has no limit of its own.
Engine interruptible(Engine engine, const Console& console) {
  return [engine = std::move(engine), &console](onnx::Model model) -> Runner {
    return [run = engine(std::move(model)), &console](auto inputs, const RunControl& own) {
      return run(inputs, own.interrupted ? own : console.control);
    };
  };
}

}  // namespace

void require_distinct_engines(const Options& options, const Settings& settings) {
  if (options.target != settings.against) return;
  throw UsageError(
      "a model file is checked against the reference target: choose another --target, or "
      "--against onnxruntime");
}

Engines engines_of(const Model& model, const Settings& settings, const Console& console) {
  return {interruptible(ringlet_engine(model.options()), console),
          interruptible(oracle_of(settings, model.options().adaptation.callbacks), console)};
}

Tolerance with_settings(Tolerance tolerance, const Settings& settings) {
  tolerance.rtol = settings.rtol.value_or(tolerance.rtol);
  tolerance.atol = settings.atol.value_or(tolerance.atol);
  tolerance.rms_of_peak = settings.rms_tol.value_or(tolerance.rms_of_peak);
  tolerance.is_by_element = !settings.rms_tol || settings.rtol || settings.atol;
  return tolerance;
}

Finding describe_culprit(const Culprit& culprit, const std::string& against) {
  const auto& [value, comparison] = culprit.difference;
  Finding finding =
      finding_at(fmt::format("first difference from {}{}: {}", against,
                             value.empty() ? "" : ", in " + quote(onnx::written_name(value)),
                             comparison.mismatch),
                 value, culprit.node, culprit.path);
  constexpr std::array needs{"nothing", "earlier_nodes", "whole_body"};
  constexpr std::array explanations{
      "The node differs even when it is run alone, on the same inputs.",
      "The node agrees when it is run alone: it differs once fused with, or fed by, earlier nodes.",
      "Its body agrees each time that it is run alone: the node differs only as a whole."};
  finding.lines.emplace_back(explanations[static_cast<size_t>(culprit.needs)]);
  if (culprit.iteration) {
    finding.lines.push_back(
        fmt::format("It first does so after iteration {}.", *culprit.iteration));
  }
  finding.json.set("against", against);
  finding.json.set("needs", needs[static_cast<size_t>(culprit.needs)]);
  finding.json.set("iteration", culprit.iteration ? Json(*culprit.iteration) : Json());
  finding.json.set("mismatch", comparison.mismatch);
  finding.json.set("largest_difference", comparison.largest_difference);
  finding.json.set("rms", comparison.rms);
  return finding;
}

Finding describe_ties(const Diagnosis& diagnosis, const std::string& against) {
  const Tie& first = diagnosis.ties.front();
  const std::string name = quote(onnx::written_name(first.value));
  Finding finding = finding_at(
      first.tipped > 0
          ? fmt::format(
                "the difference starts at a rounding tie: {} of {} of {} went the other way",
                first.tipped, counted(first.elements, "element"), name)
          : fmt::format("the difference starts at {}, whose node may round its input to 8 bits",
                        name),
      first.value, first.node, first.path);
  finding.lines.push_back(fmt::format(
      "Every node agrees, but for such rounding in {}, when it goes on from what {} rounded.",
      counted(diagnosis.ties.size(), "value"), against));
  finding.lines.push_back(
      fmt::format("The outputs' error is {:.2g} of their norm. Those of {} move by {:.2g} when its "
                  "weights move in their last places.",
                  diagnosis.error, against, diagnosis.spread));
  if (!diagnosis.is_rounding)
    finding.lines.emplace_back("That is more than rounding accounts for.");
  finding.json.set("against", against);
  finding.json.set("count", first.tipped);
  finding.json.set("rms", diagnosis.error);
  finding.json.set("spread", diagnosis.spread);
  return finding;
}

std::optional<Finding> find_first_nan(const Model& model, std::span<const Datum> inputs,
                                      Console& console) {
  const Progress progress(console, "looking for a NaN");
  Subject subject(example_of(model, inputs));
  const Engine engine = interruptible(ringlet_engine(model.options()), console);
  std::optional<Finding> first;
  // A constant NaN counts only where it is used.
  Watcher watcher{.wants = [&](const auto& name) { return !subject.is_constant(name); },
                  .sees = [&](const auto& sighting) { return !(first = nan_in(sighting)); }};
  try {
    watch(subject, engine, watcher);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::run_error) throw;
    watcher.stride = 1;  // A NaN in the same part may have led to the failure.
    watch(subject, engine, watcher);
  }
  return first;
}

Finding find_unreached_branches(const Model& model, const std::vector<std::vector<Datum>>& runs,
                                Console& console) {
  if (runs.empty() || !has_branches(model.source())) return describe_unreached({}, false);
  const Progress progress(console, "following the branches");
  const Options on_cpu{.threads = model.threads(), .adaptation = model.options().adaptation};
  const Engine engine = interruptible(ringlet_engine(on_cpu), console);
  Coverage coverage;
  std::optional<Subject> subject;
  for (const std::vector<Datum>& inputs : runs) {
    subject.emplace(example_of(model, inputs));
    watch(*subject, engine,
          {.enters = [&](const Path& path) { return coverage.enter(path.back()); }});
    if (coverage.covers(subject->graph())) break;
  }
  return describe_unreached(coverage.unreached_in(subject->graph()), coverage.is_cut_short());
}

}  // namespace ringlet::tools
