#include "onnx/resolve/place.hpp"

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
  if (depth_ == limits::on_this_stack(limits::nesting)) {
    fail(ErrorKind::unsupported, "the model nests bodies more than {} deep",
         limits::on_this_stack(limits::nesting));
  }
  Place place = *this;
  place.body_ = body.name;
  ++place.depth_;
  return place;
}

Traceback Place::traceback() const {
  Traceback nodes;
  for (const Place* place = this; place->node_ != nullptr; place = place->outer_) {
    nodes.push_back({place->node_->op_type, label_of(*place->node_), std::string(place->body_)});
  }
  return nodes;
}

void Place::raise(Error error) const {
  if (node_ != nullptr) error.locate(traceback());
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
