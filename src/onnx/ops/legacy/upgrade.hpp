// Defines an old form of an operator by the later form that it became.
#pragma once

#include "onnx/import/op.hpp"

namespace ringlet::onnx {

// A copy of a node, to be edited and then imported. Its own definition reads or refuses whichever
// attributes are left.
class Upgrade {
 public:
  explicit Upgrade(const Op& op);

  Exprs inputs;

  Upgrade& drop(std::string_view attribute);
  // Each replaces any attribute of that name.
  Upgrade& set_integers(const std::string& attribute, Dims values);
  Upgrade& set_reals(const std::string& attribute, std::vector<float> values);
  Upgrade& set_string(const std::string& attribute, const std::string& value);

  Exprs as(std::string_view op_type, int64_t opset);
  Exprs as_next_form();  // By the operator's newest row, at that row's first opset.

 private:
  Upgrade& set(Attribute attribute);

  Importer& importer_;
  Node node_;
};

}  // namespace ringlet::onnx
