// Locating and shrinking, on a target that is wrapped so as to go wrong.
#include "tools/verify/locate.hpp"

#include <doctest/doctest.h>

#include <algorithm>

#include "tools/reduce/shrink.hpp"
#include "tools/verify/rounding.hpp"

namespace ringlet::tools {
namespace {

using onnx::Graph;
using onnx::Node;
using Texts = std::vector<std::string>;

struct Silence : Console {
  void print(std::string_view /*lines*/) override {}
  void note(std::string_view /*lines*/) override {}
};

onnx::ValueInfo port(const char* name, DType dtype = DType::f32, size_t rank = 2) {
  return {name,
          {onnx::DeclaredType::Kind::tensor, false, dtype, std::vector<onnx::Dimension>(rank)}};
}

Node node(const char* output, const char* op_type, Texts inputs,
          std::vector<onnx::Attribute> bodies = {}) {
  return {.op_type = op_type,
          .name = output,
          .inputs = std::move(inputs),
          .outputs = {output},
          .attributes = std::move(bodies)};
}

// It gives its last node's result.
Graph graph_of(std::vector<onnx::ValueInfo> inputs, std::vector<Node> nodes) {
  const onnx::ValueInfo result = port(nodes.back().name.c_str());
  return {.inputs = std::move(inputs), .outputs = {result}, .nodes = std::move(nodes)};
}

onnx::Attribute body(const char* name, Graph graph) {
  return {.name = name, .kind = onnx::Attribute::Kind::graph, .graphs = {std::move(graph)}};
}

onnx::Attribute loop_body(const char* iteration, const char* go, const char* carried,
                          std::vector<Node> nodes) {
  const onnx::ValueInfo condition = port(go, DType::boolean, 0);
  Graph graph =
      graph_of({port(iteration, DType::i64, 0), condition, port(carried)}, std::move(nodes));
  graph.outputs.insert(graph.outputs.begin(), condition);
  return body("body", std::move(graph));
}

Example example_of(Graph graph) {
  for (const int64_t number : {2, 3, 4}) {
    graph.initializers.push_back({std::to_string(number), Tensor::of<int64_t>({}, {number})});
  }
  std::vector<float> x(64);
  for (size_t i = 0; i < x.size(); ++i) x[i] = static_cast<float>(i * 7 % 16) / 16;
  return {{.ir_version = 10, .opsets = {{"", 21}}, .graph = std::move(graph)},
          {{"x", Datum::of(Tensor::of<float>({8, 8}, x))}}};
}

// The CPU target, with another operator in the place of each Softmax that `is_hit`.
Engines with_fault(const char* op_type, bool (*is_hit)(const Graph&, const Node&)) {
  const Engine sound = ringlet_engine({.threads = 1});
  const auto faulty = [=](onnx::Model model) {
    onnx::for_each_graph(model.graph, [&](Graph& graph) {
      for (Node& each : graph.nodes) {
        if (each.op_type == "Softmax" && is_hit(graph, each)) each.op_type = op_type;
      }
    });
    return sound(std::move(model));
  };
  return {faulty, ringlet_engine({.target = "reference", .threads = 1})};
}

bool always(const Graph& /*graph*/, const Node& /*softmax*/) { return true; }

// As if only attention's kernel were wrong.
bool is_between_matmuls(const Graph& graph, const Node& softmax) {
  return std::ranges::count_if(graph.nodes, [&](const Node& other) {
           return other.op_type == "MatMul" &&
                  (other.outputs[0] == softmax.inputs[0] || other.inputs[0] == softmax.outputs[0]);
         }) == 2;
}

Texts operators_of(const Example& example) {
  Texts names;
  for (const Node& each : example.model.graph.nodes) names.push_back(each.op_type);
  return names;
}

// Softmax first runs in iteration 2 of the outer loop, three bodies deep.
Example deep_example() {
  const Node inner = node(
      "b", "Loop", {"3", "", "mixed"},
      {loop_body("j", "on", "p",
                 {node("shifted", "Add", {"p", "side"}), node("shares", "Softmax", {"shifted"}),
                  node("q", "Sub", {"shares", "start"})})});
  const Node chosen = node("chosen", "If", {"early"},
                           {body("then_branch", graph_of({}, {node("a", "Relu", {"mixed"})})),
                            body("else_branch", graph_of({}, {inner}))});
  const Node outer =
      node("looped", "Loop", {"4", "", "start"},
           {loop_body("i", "go", "v",
                      {node("early", "Less", {"i", "2"}), node("mixed", "Mul", {"v", "side"}),
                       chosen, node("w", "Add", {"chosen", "x"})})});
  return example_of(
      graph_of({port("x")}, {node("side", "Sigmoid", {"x"}), node("start", "Tanh", {"x"}), outer,
                             node("y", "Neg", {"looped"})}));
}

TEST_CASE("a fault three bodies deep is located, and shrinks to one node and one element") {
  Silence console;
  Subject sound(deep_example());
  CHECK_FALSE(locate(sound, with_fault("Softmax", always), {}, console));

  Subject subject(deep_example());
  const Engines engines = with_fault("LogSoftmax", always);
  const std::optional<Culprit> culprit = locate(subject, engines, {}, console);
  REQUIRE(culprit);
  CHECK(culprit->node->name == "shares");
  CHECK(culprit->needs == Culprit::Needs::nothing);
  CHECK(describe_path(culprit->path) == Texts{R"(in iteration 0 of Loop "b")",
                                              R"(in the else_branch of If "chosen")",
                                              R"(in iteration 2 of Loop "looped")"});

  const Example small = shrink(*culprit, engines, console);
  CHECK(operators_of(small) == Texts{"Softmax"});
  REQUIRE(small.inputs.size() == 1);
  CHECK(small.inputs.begin()->second.tensor().size() == 1);
}

TEST_CASE("a fault that needs a fusion keeps the nodes that are fused") {
  Silence console;
  Subject subject(example_of(graph_of(
      {port("x")}, {node("q", "Tanh", {"x"}), node("v", "Sigmoid", {"x"}),
                    node("k", "Transpose", {"v"}), node("scores", "MatMul", {"q", "k"}),
                    node("shares", "Softmax", {"scores"}), node("mixed", "MatMul", {"shares", "v"}),
                    node("bent", "Neg", {"mixed"}), node("y", "Add", {"bent", "x"})})));
  const Engines engines = with_fault("LogSoftmax", is_between_matmuls);
  const std::optional<Culprit> culprit = locate(subject, engines, {}, console);
  REQUIRE(culprit);
  CHECK(culprit->node->name == "mixed");
  CHECK(culprit->needs == Culprit::Needs::earlier_nodes);
  CHECK(operators_of(shrink(*culprit, engines, console)) == Texts{"MatMul", "Softmax", "MatMul"});
}

// Every other element of x is halfway between two steps. The target's step is one place smaller.
Diagnosis diagnose_rounding(const Engines& engines, float step = 0.12499999F,
                            bool in_loop = false) {
  const std::vector<Node> nodes{node("fine", "Div", {in_loop ? "v" : "x", "step"}),
                                node("far", "Add", {"fine", "offset"}),
                                node("q", "Round", {"fine"}),
                                node("shares", "Softmax", {"far"}),
                                node("sum", "Add", {"q", "shares"}),
                                node("y", "Add", {"sum", "base"})};
  Graph graph =
      graph_of({port("x")}, in_loop ? std::vector{node("last", "Loop", {"2", "", "x"},
                                                       {loop_body("i", "go", "v", nodes)})}
                                    : nodes);
  for (const auto& [name, value] : {std::pair("step", 0.125F), {"offset", 1.0F}, {"base", 99.0F}}) {
    graph.initializers.push_back({name, Tensor::of<float>({}, {value})});
  }
  const auto target = [&](onnx::Model model) {
    for (auto& [name, value] : model.graph.initializers) {
      if (name == "step") value = Tensor::of<float>({}, {step});
    }
    return engines.target(std::move(model));
  };
  static std::optional<Subject> subject;  // The result points into it.
  Silence console;
  return diagnose(subject.emplace(example_of(graph)), {target, engines.oracle}, {}, console);
}

TEST_CASE("a difference that starts at a tie is rounding, in a body too") {
  for (const bool in_loop : {false, true}) {
    const Diagnosis found = diagnose_rounding(with_fault("Softmax", always), 0.12499999F, in_loop);
    CHECK(!found.culprit);
    REQUIRE(!found.ties.empty());
    CHECK(found.ties[0].value == "q");
    CHECK(found.ties[0].tipped == 16);
    CHECK(found.ties[0].path.size() == (in_loop ? 1 : 0));
    CHECK(found.is_rounding);
  }
}

TEST_CASE("a tie hides no fault that comes after it") {
  const Diagnosis found = diagnose_rounding(with_fault("Sigmoid", always));
  CHECK(!found.is_rounding);
  REQUIRE(found.culprit);
  CHECK(found.culprit->node->name == "shares");
}

TEST_CASE("one step off is no tie if the value is far from one") {
  const Diagnosis found = diagnose_rounding(with_fault("Softmax", always), 0.11F);
  CHECK(!found.is_rounding);
  REQUIRE(found.culprit);
  CHECK(found.culprit->node->name == "fine");
}

}  // namespace
}  // namespace ringlet::tools
