// Where a walk over a model's nested bodies has got to. It costs nothing until a message needs it.
#pragma once

#include <string>
#include <string_view>

#include "onnx/model.hpp"
#include "support/error.hpp"

namespace ringlet::onnx {

// A node, or one of its bodies. The default is the main graph. It points at the place that it was
// made from, which must outlive it.
class Place {
 public:
  Place at(const Node& node) const;
  Place inside(const Attribute& body) const;  // Of this node. Throws beyond the limit.

  Traceback traceback() const;
  [[noreturn]] void raise(Error error) const;
  [[noreturn]] void refuse(std::string message) const;  // The model is invalid.

 private:
  const Place* outer_ = nullptr;
  const Node* node_ = nullptr;
  std::string_view body_;
  int depth_ = 0;
};

// The node's name, or else that of its first output.
const std::string& label_of(const Node& node);

}  // namespace ringlet::onnx
