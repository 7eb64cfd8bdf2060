// The target runs the whole graph, but after each rounding it goes on from the oracle's result. So
// no difference can grow, and each stretch between roundings is held to the usual tolerance. A
// rounded element may differ only as the oracle's does when its inputs move within that tolerance.
#include "tools/verify/rounding.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

namespace ringlet::tools {
namespace {

// Rounding a matmul's activations to 8 bits costs up to about 1% of its result's norm.
constexpr double max_inner_error = 0.02;
// Ties account for an error of this many times the oracle's own spread. A small model may have too
// few ties to show a spread, and an oracle that never rounds inside a node shows none for that.
constexpr double max_spreads = 3;
constexpr double least_allowed = 0.01;
constexpr double least_allowed_for_inner = 0.2;

bool rounds_its_result(const onnx::Node& node) {
  const std::string& type = node.op_type;
  return type.ends_with("QuantizeLinear") || type.starts_with("QLinear") || type == "QGemm" ||
         type == "Round" || type == "Floor" || type == "Ceil";
}

bool rounds_inside(const onnx::Node& node) {
  const auto allows_bytes = [](const onnx::Attribute& attribute) {
    return attribute.name == "accuracy_level" && attribute.integers == std::vector<int64_t>{4};
  };
  return node.op_type == "DynamicQuantizeMatMul" || node.op_type == "DynamicQuantizeLSTM" ||
         node.op_type == "QMoE" || std::ranges::any_of(node.attributes, allows_bytes);
}

bool has_rounding_bodies(const onnx::Node& node) {
  return can_visit(node) && std::ranges::any_of(node.attributes, [](const auto& attribute) {
           return std::ranges::any_of(attribute.graphs, has_rounding);
         });
}

bool is_float_tensor(const Datum& value) {
  return value.kind == Datum::Kind::tensor && is_float(value.tensor().dtype);
}

Datum moved(const Tensor& tensor, const std::function<double(double)>& move) {
  std::vector<double> elements = tensor.reals();
  for (double& x : elements) x = std::isfinite(x) ? move(x) : x;
  return Datum::of(Tensor::of_reals(tensor.dtype, tensor.shape, elements));
}

double root_mean_square(const Tensor& tensor) {
  double squares = 0;
  for (const double x : tensor.reals()) squares += std::isfinite(x) ? x * x : 0;
  return std::sqrt(squares / static_cast<double>(std::max<int64_t>(tensor.size(), 1)));
}

class TieSearch {
 public:
  TieSearch(Subject& subject, const Engines& engines, Tolerance tolerance)
      : subject_(subject), engines_(engines), tolerance_(tolerance) {
    tolerance_.is_scaled = true;
  }

  std::vector<Tie> ties;
  // The nodes that lead to the first value that no tie explains, and the bodies around them.
  std::optional<Example> fault;
  Path path;

  void walk(const onnx::Graph& graph) {
    Cut& cut = cuts_.try_emplace(&graph, *this, graph).first->second;
    cut.oracle->run_and_keep();
    const std::vector<Datum> actual = cut.target->run();
    for (size_t i = 0; i < actual.size() && !fault; ++i) {
      const auto& [node, name] = cut.compared[i];
      if (compare(actual[i], subject_.values.at(name), tolerance_).mismatch.empty()) continue;
      if (!is_tie(*node, name, actual[i])) fault = stretch_to(graph, name).extract();
    }
    for (const onnx::Node& node : graph.nodes) {
      if (fault || !has_rounding_bodies(node)) continue;
      for_each_visit(node, subject_.values, [&](const Visit& visit) {
        path.push_back(visit);
        walk(visit.body());
        if (!fault) path.pop_back();
        return !fault;
      });
    }
  }

  // The target's own roundings may lead it to a tie that it misses on the way from the oracle's.
  bool is_tie(const Culprit& culprit) {
    const std::string& name = culprit.difference.value;
    if (name.empty() || std::ranges::count(culprit.node->outputs, name) == 0) return false;
    path = culprit.path;
    Subject part(culprit.example);
    run_whole(part, engines_.target);
    return is_tie(*culprit.node, name, part.values.at(name));
  }

 private:
  // A graph in which the target's roundings have other names, so that nothing reads them.
  struct Cut {
    Cut(const TieSearch& search, const onnx::Graph& graph) {
      // The input of a rounding is not shown, as that would keep it from its usual fusion.
      onnx::Names shown, needed;
      for (const onnx::ValueInfo& output : graph.outputs) shown.insert(output.name);
      for (const onnx::Node& node : graph.nodes) {
        if (!search.is_given(node)) continue;
        shown.insert(node.outputs.begin(), node.outputs.end());
        onnx::Names& read = has_rounding_bodies(node) ? shown : needed;
        read.insert(node.inputs.begin(), node.inputs.end());
        read.insert(node.captures.begin(), node.captures.end());
      }
      Part::Nodes all, own;
      std::vector<std::string> kept, results;
      nodes.reserve(graph.nodes.size());
      for (const onnx::Node& node : graph.nodes) {
        all.push_back(&node);
        const bool is_run = !onnx::draws_noise(node) && !has_rounding_bodies(node);
        if (is_run) own.push_back(&nodes.emplace_back(node));
        for (size_t i = 0; i < node.outputs.size(); ++i) {
          const std::string& name = node.outputs[i];
          if (name.empty() || !(shown.contains(name) || needed.contains(name))) continue;
          kept.push_back(name);
          if (!is_run || !shown.contains(name)) continue;
          if (search.is_given(node)) nodes.back().outputs[i] += " as the target rounds it";
          compared.emplace_back(&node, name);
          results.push_back(nodes.back().outputs[i]);
        }
      }
      oracle.emplace(search.subject_, search.engines_.oracle, all, kept);
      target.emplace(search.subject_, search.engines_.target, own, results);
    }

    std::vector<onnx::Node> nodes;
    std::vector<std::pair<const onnx::Node*, std::string>> compared;  // For the target's outputs.
    std::optional<Part> oracle, target;
  };

  // Whether later nodes read the oracle's results of this one.
  bool is_given(const onnx::Node& node) const {
    if (onnx::draws_noise(node) || has_rounding_bodies(node)) return true;
    return (rounds_its_result(node) || rounds_inside(node)) &&
           !subject_.is_constant(node.outputs.at(0));
  }

  Part stretch_to(const onnx::Graph& graph, const std::string& value) const {
    onnx::Names needed{value};
    Part::Nodes nodes;
    for (size_t i = graph.nodes.size(); i-- > 0;) {
      const onnx::Node& node = graph.nodes[i];
      if (std::ranges::none_of(node.outputs,
                               [&](auto& name) { return !name.empty() && needed.contains(name); }))
        continue;
      if (!nodes.empty() && is_given(node)) continue;
      nodes.push_back(&node);
      needed.insert(node.inputs.begin(), node.inputs.end());
      needed.insert(node.captures.begin(), node.captures.end());
    }
    std::ranges::reverse(nodes);
    return {subject_, engines_.target, nodes, {value}};
  }

  bool is_tie(const onnx::Node& node, const std::string& name, const Datum& actual) {
    const Datum expected = subject_.values.at(name);
    if (!rounds_its_result(node) && !rounds_inside(node)) return false;
    if (actual.tensor().shape != expected.tensor().shape) return false;
    Tie tie{&node, path, name, 0, actual.tensor().size()};
    if (rounds_inside(node)) {
      constexpr double any = std::numeric_limits<double>::max();
      if (!compare(actual, expected, {.atol = any, .rms = max_inner_error}).mismatch.empty())
        return false;
    } else {
      tie.tipped = count_tipped(node, name, actual.tensor().reals());
      if (tie.tipped == 0) return false;
    }
    ties.push_back(std::move(tie));
    return true;
  }

  // How many elements differ from the oracle's, or zero unless it gives every one of them too when
  // one of the node's inputs moves.
  int64_t count_tipped(const onnx::Node& node, const std::string& name,
                       const std::vector<double>& actual) {
    std::vector<size_t> unexplained(actual.size());
    std::iota(unexplained.begin(), unexplained.end(), 0);
    const auto explain_by = [&](const Datum& result) {
      const std::vector<double> seen = result.tensor().reals();
      std::erase_if(unexplained, [&](size_t i) {
        return seen[i] == actual[i] || (std::isnan(seen[i]) && std::isnan(actual[i]));
      });
    };
    explain_by(subject_.values.at(name));
    const int64_t count = std::ssize(unexplained);
    for (const std::string& input : node.inputs) {
      if (input.empty() || !is_float_tensor(subject_.values.at(input))) continue;
      const Datum original = subject_.values.at(input);
      const double slack =
          subject_.is_constant(input)
              ? 0
              : tolerance_.atol + tolerance_.rtol * root_mean_square(original.tensor());
      // A dynamic scale follows the extremes, so moving those too may leave the rest where it was.
      const std::vector<double> all = original.tensor().reals();
      const auto [low, high] = std::ranges::minmax_element(all);
      for (const auto& [sign, holds_extremes] :
           {std::pair(1, false), {-1, false}, {1, true}, {-1, true}}) {
        if (unexplained.empty()) break;
        subject_.values[input] = moved(original.tensor(), [&](double x) {
          if (holds_extremes && (x == *low || x == *high)) return x;
          return x + sign * (slack + tolerance_.rtol * std::abs(x));
        });
        explain_by(Part(subject_, engines_.oracle, {&node}, {name}).run()[0]);
      }
      subject_.values[input] = original;
    }
    return unexplained.empty() ? count : 0;
  }

  Subject& subject_;
  const Engines& engines_;
  Tolerance tolerance_;
  std::map<const onnx::Graph*, Cut> cuts_;
};

double greatest_error(const std::vector<Datum>& actual, const std::vector<Datum>& expected) {
  double error = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    error = std::max(error, compare(actual[i], expected[i], {}).rms);
  }
  return error;
}

// Moves the inputs and the weights by this share of each.
// A multiple of 1/256 stays, since it may be an exponent or the factor of a size.
std::vector<Datum> run_moved(const Subject& subject, const Engine& oracle, double share) {
  std::minstd_rand random;  // NOLINT(cert-msc32-c,cert-msc51-cpp): a report must be repeatable.
  const auto move = [&](const Tensor& tensor) {
    if (tensor.dtype != DType::f32) return Datum::of(tensor);
    return moved(tensor, [&](double x) {
      return x * 256 == std::round(x * 256) ? x : x * (random() % 2 == 0 ? 1 + share : 1 - share);
    });
  };
  Example example{subject.model()};
  onnx::for_each_graph(example.model.graph, [&](onnx::Graph& graph) {
    for (auto& [name, value] : graph.initializers) value = move(value).tensor();
  });
  for (const onnx::ValueInfo& input : subject.graph().inputs) {
    const Datum& value = subject.values.at(input.name);
    example.inputs[input.name] = is_float_tensor(value) ? move(value.tensor()) : value;
  }
  Subject other(std::move(example));
  return run_whole(other, oracle);
}

}  // namespace

bool has_rounding(const onnx::Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const onnx::Node& node) {
    return rounds_its_result(node) || rounds_inside(node) || has_rounding_bodies(node);
  });
}

Diagnosis diagnose(Subject& subject, const Engines& engines, const Tolerance& tolerance,
                   Console& console) {
  const auto blame = [&] {
    return Diagnosis{.culprit = locate(subject, engines, tolerance, console)};
  };
  if (!has_rounding(subject.graph())) return blame();
  const Progress progress(console, "looking for rounding ties");
  TieSearch search(subject, engines, tolerance);
  try {
    search.walk(subject.graph());
  } catch (const Error& error) {
    console.control.poll(0);
    if (error.kind() != ErrorKind::run_error && error.kind() != ErrorKind::internal) throw;
    return blame();  // It will meet the failure too, and say where.
  }

  if (search.fault) {
    auto stretch = std::make_unique<Subject>(*std::move(search.fault));
    std::optional<Culprit> culprit = locate(*stretch, engines, tolerance, console);
    if (!culprit) return blame();
    culprit->path.insert(culprit->path.begin(), search.path.begin(), search.path.end());
    return {.culprit = std::move(culprit), .stretch = std::move(stretch)};
  }
  if (search.ties.empty()) {
    Diagnosis first = blame();
    if (!first.culprit || !search.is_tie(*first.culprit)) return first;
  }

  const std::vector<Datum> expected = run_whole(subject, engines.oracle);
  const double error = greatest_error(run_whole(subject, engines.target), expected);
  const bool is_inner = std::ranges::count(search.ties, 0, &Tie::tipped) > 0;
  double spread = 0;
  double allowed = is_inner ? least_allowed_for_inner : least_allowed;
  // One trial may happen to tip no tie.
  for (const double share : {1e-6, 2e-6, 4e-6, 8e-6}) {
    spread = std::max(spread, greatest_error(run_moved(subject, engines.oracle, share), expected));
    allowed = std::max(allowed, max_spreads * spread);
    if (error <= allowed) break;
  }
  return {.ties = std::move(search.ties),
          .error = error,
          .spread = spread,
          .is_rounding = error <= allowed};
}

}  // namespace ringlet::tools
