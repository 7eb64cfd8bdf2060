// What an ONNX operator's definition sees: one node, with its inputs as IR values.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "ir/builder/expr.hpp"
#include "onnx/model.hpp"
#include "onnx/resolve/repairs.hpp"

namespace ringlet::onnx {

using ir::Combine;
using ir::Expr;
using ir::Exprs;
using ir::Extent;
using ir::Extents;
using ir::ScalarOp;
using ir::Shape;

class Importer;

// Thrown when a node cannot be imported until more is known about an input. The importer then
// defers the rest of the graph to run time. Op's accessors throw it; definitions need not.
struct MustDefer {
  size_t input;
  ir::DeferredOn on;
};

class Op {
 public:
  Op(Importer& importer, const Node& node, Exprs inputs);

  const Node& node() const { return node_; }
  int64_t opset() const { return node_.opset; }
  Importer& importer() const { return importer_; }
  ir::Builder& builder() const;

  // Inputs ---------------------------------------------------------------------------------------

  size_t input_count() const { return inputs_.size(); }
  bool has_input(size_t index) const { return index < inputs_.size() && inputs_[index]; }
  Expr input(size_t index) const;           // A tensor of known rank.
  Expr optional_input(size_t index) const;  // The same, or false if it is omitted.
  Exprs inputs(size_t first = 0) const;
  Expr any_input(size_t index) const;  // Of any type: a sequence, an optional, an unknown rank.

  // An input's integer elements as extents. They may arrive as data; only their number is static.
  Extents extents(size_t index) const;
  Shape shape(size_t index) const;    // The same, with one for each axis of a tensor.
  Extent extent(size_t index) const;  // The input has one element.
  // An input that acts as an attribute, such as axes. Prefer extents(), which never defers.
  Tensor constant(size_t index) const;
  Dims constant_integers(size_t index) const;
  // An input whose extents are all needed as numbers.
  Dims static_shape(size_t index) const;
  // The axes of an input whose extent is 1.
  Dims unit_axes(size_t index) const;

  // Attributes. Those without a default are required. An attribute that the definition never asks
  // for makes the node unsupported, so nothing is silently ignored. ------------------------------

  bool has(std::string_view name) const;
  int64_t integer(std::string_view name, std::optional<int64_t> fallback = {}) const;
  bool flag(std::string_view name, bool fallback = false) const;
  double real(std::string_view name, std::optional<double> fallback = {}) const;
  std::string string(std::string_view name, std::optional<std::string> fallback = {}) const;
  Dims integers(std::string_view name, std::optional<Dims> fallback = {}) const;
  std::vector<double> reals(std::string_view name,
                            std::optional<std::vector<double>> fallback = {}) const;
  std::vector<std::string> strings(std::string_view name,
                                   std::optional<std::vector<std::string>> fallback = {}) const;
  DType dtype(std::string_view name, std::optional<DType> fallback = {}) const;
  const Tensor& tensor(std::string_view name) const;
  const Graph& graph(std::string_view name) const;
  const DeclaredType& type(std::string_view name) const;
  // The position of a string attribute among the choices. The first is the default.
  size_t choice(std::string_view name, std::initializer_list<std::string_view> choices) const;
  void ignore(std::string_view name) const;  // It has no bearing on the result.
  void refuse_unread_attributes() const;

  // Outputs --------------------------------------------------------------------------------------

  size_t output_count() const { return node_.outputs.size(); }
  // Whether anything reads it. A definition may leave out, or give false for, one that is not.
  bool wants_output(size_t index) const;

  void note_repair(Repair kind, const std::string& what) const;

 private:
  const Attribute* find(std::string_view name, Attribute::Kind kind, bool required) const;

  Importer& importer_;
  const Node& node_;
  Exprs inputs_;
  mutable std::vector<bool> was_read_;
};

// One row of the operator table.
struct Operator {
  // Either form of definition: one result, or several.
  struct Definition {
    // NOLINTBEGIN(*-explicit-*)
    constexpr Definition(Expr (*function)(Op&)) : one(function) {}
    constexpr Definition(Exprs (*function)(Op&)) : many(function) {}
    // NOLINTEND(*-explicit-*)
    Exprs operator()(Op& op) const { return one != nullptr ? Exprs{one(op)} : many(op); }

    Expr (*one)(Op&) = nullptr;
    Exprs (*many)(Op&) = nullptr;
  };

  std::string_view name;
  int64_t since;  // The first opset that the definition covers. It covers all up to the next row's.
  Definition definition;
  std::string_view domain = {};
};

constexpr int64_t newest_opset = 29;

// Every row of the families in ops/, in order of domain, name and opset.
std::span<const Operator> operators();
// The row that covers the opset, or else the operator's first.
const Operator* find_operator(std::string_view domain, std::string_view name,
                              int64_t opset = newest_opset);

}  // namespace ringlet::onnx
