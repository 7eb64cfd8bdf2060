// The types of a callback's outputs, in terms of its inputs'. It is written as a signature:
//
//   T[..., n], T[n, m], T[m]? -> T[..., 2 * m], int64[?]
//
// docs/custom-operators.md has the grammar. Being text, it is part of a compiled model's key.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ir/type.hpp"
#include "onnx/model.hpp"

namespace ringlet::onnx {

class ShapeRule {
 public:
  explicit ShapeRule(std::string text);

  const std::string& text() const { return text_; }
  size_t input_count() const { return inputs_.size(); }

  // Serves both at import and in a run, where every extent is a number. Throws if the inputs
  // certainly do not fit. An input that is left out has no element type, and an extent that the
  // rule leaves open is varying().
  std::vector<ir::Type> apply(const Node& node, std::span<const ir::Type> inputs) const;

  struct Pattern {
    DType dtype = DType::undefined;
    std::string variable;  // Stands for the element type, if that is undefined.
    std::optional<ir::Shape> shape;
    std::optional<size_t> ellipsis;  // Its position in the shape.
    bool is_optional = false;
  };

 private:
  std::string text_;
  std::vector<Pattern> inputs_, outputs_;
  ir::Extents symbols_;  // Each has its name.
};

// As a rule would spell it, such as "float32[2, ?]".
std::string spell_in_rule(const ir::Type& type);

}  // namespace ringlet::onnx
