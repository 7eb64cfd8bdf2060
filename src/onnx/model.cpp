#include "onnx/model.hpp"

namespace ringlet::onnx {

const Attribute* Node::attribute(std::string_view attribute_name) const {
  for (const Attribute& candidate : attributes) {
    if (candidate.name == attribute_name) return &candidate;
  }
  return nullptr;
}

}  // namespace ringlet::onnx
