// Runs any few nodes of a model as a model of their own. That shows inner values on every engine,
// with no help from it, and is what watching, locating a fault and reducing all rest on.
#pragma once

#include <functional>
#include <map>
#include <unordered_map>

#include "api/model.hpp"
#include "onnx/edit/editing.hpp"
#include "onnx/edit/facts.hpp"

namespace ringlet::tools {

// An engine compiles a model, and gives a function from its inputs to its outputs.
using Runner = std::function<std::vector<Datum>(std::span<const Datum>, const RunControl&)>;
using Engine = std::function<Runner(onnx::Model)>;
Engine ringlet_engine(Options options);

using NamedData = std::unordered_map<std::string, Datum>;

// A model, and inputs for it.
struct Example {
  onnx::Model model;
  NamedData inputs;
};
// Checks the inputs, as Model::run() does.
Example example_of(const Model& model, std::span<const Datum> inputs);

// An example that is being taken apart.
class Subject {
 public:
  enum class Unused : uint8_t { dropped, kept };  // Nodes that no output depends on.
  explicit Subject(Example example, Unused unused = Unused::dropped);
  Subject(const Subject&) = delete;
  Subject& operator=(const Subject&) = delete;

  const onnx::Model& model() const { return model_; }  // Resolved.
  const onnx::Graph& graph() const { return model_.graph; }
  bool is_constant(const std::string& name) const { return constants_.contains(name); }
  // A type for one of `values`, whose extents are fixed only where they are in the whole model.
  onnx::DeclaredType type_of(const std::string& name) const;

  // At first the inputs, and the initializers of every graph. Then the latest of whatever is kept.
  NamedData values;

 private:
  onnx::Model model_;
  onnx::Facts facts_;
  onnx::Names constants_;
};

// Some of the nodes of one graph, in order, and those of their results that are wanted.
class Part {
 public:
  using Nodes = std::vector<const onnx::Node*>;
  Part(Subject& subject, const Engine& engine, Nodes nodes, std::vector<std::string> outputs);

  const std::vector<std::string>& outputs() const { return outputs_; }

  // Each takes its inputs from the subject's values. It is compiled once for each set of types.
  std::vector<Datum> run(const RunControl& control = {});
  void run_and_keep(const RunControl& control = {});  // The outputs join those values.
  Example extract() const;

 private:
  Subject* subject_;
  const Engine* engine_;
  Nodes nodes_;
  std::vector<std::string> outputs_;
  std::vector<std::string> constants_, inputs_;
  std::map<std::string, Runner> runners_;
};

// All of a graph's nodes, and each of its outputs that one of them makes.
Part whole_graph(Subject& subject, const Engine& engine, const onnx::Graph& graph);
// The main graph's outputs.
std::vector<Datum> run_whole(Subject& subject, const Engine& engine, const RunControl& = {});

}  // namespace ringlet::tools
