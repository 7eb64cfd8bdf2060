#include "onnx/place.hpp"

#include "ir/origin.hpp"
#include "support/limits.hpp"

namespace ringlet::onnx {

Place Place::at(const Node& node) const {
  Place place;
  place.outer_ = this;
  place.node_ = &node;
  place.depth_ = depth_;
  return place;
}

Place Place::inside(const Attribute& body) const {
  if (depth_ == limits::nesting) {
    fail(ErrorKind::unsupported, "the model nests bodies more than {} deep", limits::nesting);
  }
  Place place = *this;
  place.body_ = body.name;
  ++place.depth_;
  return place;
}

std::string Place::describe() const {
  if (node_ == nullptr) return {};
  ir::Origin innermost{node_->op_type, label_of(*node_)};
  ir::Origin* origin = &innermost;
  for (const Place* place = outer_; place->node_ != nullptr; place = place->outer_) {
    const auto parent = std::make_shared<ir::Origin>();
    parent->op_type = place->node_->op_type;
    parent->name = label_of(*place->node_);
    origin->parent = parent;
    origin->body = place->body_;
    origin = parent.get();
  }
  return ir::describe_place(innermost);
}

void Place::raise(Error error) const {
  if (node_ != nullptr) error.locate(describe());
  throw Error(std::move(error));
}

void Place::refuse(std::string message) const {
  raise(Error(ErrorKind::invalid_model, std::move(message)));
}

const std::string& label_of(const Node& node) {
  if (!node.name.empty()) return node.name;
  for (const std::string& output : node.outputs) {
    if (!output.empty()) return output;
  }
  return node.name;
}

}  // namespace ringlet::onnx
