#include "onnx/resolve/resolve.hpp"

#include <doctest/doctest.h>

#include "support/error.hpp"

namespace ringlet::onnx {
namespace {

using doctest::Contains;
using Names = std::vector<std::string>;

Node node(std::string op_type, Names inputs, Names outputs,
          std::vector<Attribute> attributes = {}) {
  return {.op_type = std::move(op_type),
          .inputs = std::move(inputs),
          .outputs = std::move(outputs),
          .attributes = std::move(attributes)};
}

Graph graph(const Names& inputs, std::vector<Node> nodes, const Names& outputs) {
  Graph result{.nodes = std::move(nodes)};
  for (const std::string& name : inputs) result.inputs.push_back({name});
  for (const std::string& name : outputs) result.outputs.push_back({name});
  return result;
}

Node loop(Graph body, Names outputs) {
  return node("Loop", {}, std::move(outputs),
              {{.name = "body", .kind = Attribute::Kind::graph, .graphs = {std::move(body)}}});
}

const Graph& body_of(const Node& holder) { return holder.attributes.at(0).graphs.at(0); }

struct Resolved {
  Graph graph;
  Names warnings;
};

Resolved resolved(Graph main, std::vector<Function> functions = {}, bool strict = false) {
  Model model{.opsets = {{"", 18}}, .functions = std::move(functions), .graph = std::move(main)};
  Repairs repairs(strict);
  resolve(model, repairs);
  return {std::move(model.graph), repairs.warnings()};
}

// Checks that the graph needs just the one repair, and returns it repaired.
Graph repaired(const Graph& main, const char* warning) {
  CHECK_THROWS_WITH(resolved(main, {}, true), Contains(warning));
  const Resolved result = resolved(main);
  REQUIRE(result.warnings.size() == 1);
  CHECK(result.warnings[0].find(warning) != std::string::npos);
  return result.graph;
}

TEST_CASE("each node between a read and its definition captures it once") {
  const Graph inner =
      graph({}, {node("Add", {"x", "i"}, {"a"}), node("Add", {"x", "a"}, {"b"})}, {"b"});
  const Graph outer = graph({"i"}, {loop(inner, {"p"}), loop(inner, {"q"})}, {"q"});
  const Graph main = resolved(graph({"x"}, {loop(outer, {"y"})}, {"y"}), {}, true).graph;
  CHECK(main.nodes[0].captures == Names{"x"});
  CHECK(main.nodes[0].opset == 18);
  const Graph& body = body_of(main.nodes[0]);
  for (const Node& each : body.nodes) CHECK(each.captures == Names{"x", "i"});
  CHECK(body_of(body.nodes[0]).outputs[0].name != body_of(body.nodes[1]).outputs[0].name);
  CHECK(body_of(body.nodes[1]).nodes[1].name == "b");
}

TEST_CASE("a body may reuse the names of its enclosing nodes' outputs, and of later values") {
  const Graph inner = graph({}, {node("Neg", {"x"}, {"z"}), node("Neg", {"z"}, {"y"})}, {"y"});
  const Graph outer = graph({}, {loop(inner, {"y"})}, {"y"});
  const Graph main =
      resolved(graph({"x"}, {loop(outer, {"y"}), node("Abs", {"y"}, {"z"})}, {"z"}), {}, true)
          .graph;
  CHECK(main.nodes[0].outputs == Names{"y"});
  CHECK(main.nodes[0].captures == Names{"x"});
  CHECK(main.outputs[0].name == "z");
}

TEST_CASE("a hidden name means the outer value until the body defines it") {
  const Graph body = graph({}, {node("Neg", {"x"}, {"x"})}, {"x"});
  const Graph main = repaired(graph({"x"}, {loop(body, {"y"})}, {"y"}), "hides an outer value");
  const Graph& result = body_of(main.nodes[0]);
  CHECK(result.nodes[0].inputs == Names{"x"});
  CHECK(result.nodes[0].outputs[0] != "x");
  CHECK(result.nodes[0].outputs[0] == result.outputs[0].name);
}

TEST_CASE("captures order the nodes") {
  const Graph body = graph({}, {node("Neg", {"late"}, {"a"})}, {"a"});
  const Graph main = repaired(
      graph({"x"}, {loop(body, {"y"}), node("Abs", {"x"}, {"late"})}, {"y"}), "not sorted");
  CHECK(main.nodes[0].op_type == "Abs");
}

TEST_CASE("a long chain in reverse is sorted") {
  constexpr int length = 30'000;
  Graph main = graph({"0"}, {}, {std::to_string(length)});
  for (int i = length; i > 0; --i) {
    main.nodes.push_back(node("Neg", {std::to_string(i - 1)}, {std::to_string(i)}));
  }
  CHECK(resolved(std::move(main)).graph.nodes[0].name == "1");
}

TEST_CASE("an outer value that a body returns is captured") {
  const Graph main =
      repaired(graph({"x"}, {loop(graph({}, {}, {"x"}), {"y"})}, {"y"}), "outer value");
  CHECK(main.nodes[0].captures == Names{"x"});
}

TEST_CASE("an initializer that is also an input is one value") {
  Graph body = graph({"w"}, {}, {"w"});
  body.initializers.push_back({"w"});
  const Graph main = resolved(graph({}, {loop(body, {"w"})}, {"w"}), {}, true).graph;
  CHECK(body_of(main.nodes[0]).initializers[0].name == body_of(main.nodes[0]).inputs[0].name);
}

TEST_CASE("names that cannot be resolved are refused, with their place") {
  const Graph body = graph({}, {node("Neg", {"y"}, {"a"})}, {"a"});
  CHECK_THROWS_WITH(resolved(graph({}, {loop(body, {"z"})}, {"z"})),
                    "\"y\" is not defined\n  in Neg \"a\"\n  in the body of Loop \"z\"");
  CHECK_THROWS_WITH(resolved(graph({}, {loop(body, {"y"})}, {"y"})), Contains("cycle"));
  CHECK_THROWS_WITH(resolved(graph({"y"}, {loop(body, {"z"})}, {"a"})), Contains("not defined"));
  CHECK_THROWS_WITH(resolved(graph({"x"}, {node("Neg", {}, {"x"})}, {})), Contains("twice"));
  const Node stray = node("Elu", {}, {"x"}, {{.name = "alpha", .reference = "k"}});
  CHECK_THROWS_WITH(resolved(graph({}, {stray}, {})), Contains("outside any function"));
}

TEST_CASE("a call is replaced by its function's nodes") {
  const auto real = [](std::string name, std::vector<float> value, std::string reference = {}) {
    return Attribute{std::move(name), Attribute::Kind::real, false, std::move(reference),
                     std::move(value)};
  };
  const Node inner =
      node("Selu", {"a", "b"}, {"x"}, {real("alpha", {}, "k"), real("gamma", {}, "g")});
  const Function function{"F", "", "", {"a", "b"}, {"x"}, {real("k", {3})}, {inner}, {{"", 6}}};
  const Graph main =
      graph({"x"}, {node("F", {"x"}, {"y"}, {real("k", {5})}), node("F", {"", "y"}, {"z"})}, {"z"});
  const std::vector<Node> nodes = resolved(main, {function}, true).graph.nodes;
  REQUIRE(nodes.size() == 4);
  CHECK(nodes[0].name == "y/x");
  CHECK(nodes[0].opset == 6);
  CHECK(nodes[0].inputs == Names{"x", ""});
  CHECK(nodes[0].attribute("alpha")->reals[0] == 5);
  CHECK(nodes[0].attribute("gamma") == nullptr);
  CHECK(nodes[2].inputs == Names{"", "y"});
  CHECK(nodes[2].attribute("alpha")->reals[0] == 3);
  CHECK(nodes[3].inputs == nodes[2].outputs);
}

TEST_CASE("a function's body cannot hide its caller's names") {
  const Graph body = graph({"x"}, {node("Add", {"x", "a"}, {"sum"})}, {"sum"});
  const Function function{"F", "", "", {"a"}, {"b"}, {}, {loop(body, {"b"})}};
  const Graph main = graph({"x"}, {node("F", {"x"}, {"y"})}, {"y"});
  CHECK(resolved(main, {function}, true).graph.nodes[0].captures == Names{"x"});
}

TEST_CASE("overloads are different functions, and none may recurse") {
  Node call = node("F", {"a"}, {"b"});
  call.overload = "plain";
  const Function outer{"F", "", "", {"a"}, {"b"}, {}, {call}};
  Function plain{"F", "", "plain", {"a"}, {"b"}, {}, {node("Neg", {"a"}, {"b"})}};
  const Graph main = graph({"x"}, {node("F", {"x"}, {"y"})}, {"y"});
  CHECK(resolved(main, {outer, plain}).graph.nodes[0].op_type == "Neg");
  plain.nodes[0].op_type = "F";
  CHECK_THROWS_WITH(resolved(main, {outer, plain}), Contains("recursive"));
}

}  // namespace
}  // namespace ringlet::onnx
