#include "onnx/ops/legacy/upgrade.hpp"

namespace ringlet::onnx {

Upgrade::Upgrade(const Op& op) : importer_(op.importer()), node_(op.node()) {
  for (size_t index = 0; index < op.input_count(); ++index) {
    inputs.push_back(op.has_input(index) ? op.any_input(index) : Expr());
  }
  for (const Attribute& attribute : node_.attributes) op.ignore(attribute.name);
  drop("consumed_inputs");  // A hint about reusing memory, which most operators once took.
}

Upgrade& Upgrade::drop(std::string_view attribute) {
  std::erase_if(node_.attributes, [&](const Attribute& each) { return each.name == attribute; });
  return *this;
}

Upgrade& Upgrade::set(Attribute attribute) {
  drop(attribute.name);
  node_.attributes.push_back(std::move(attribute));
  return *this;
}

Upgrade& Upgrade::set_integers(const std::string& attribute, Dims values) {
  return set({.name = attribute, .kind = Attribute::Kind::integer, .integers = std::move(values)});
}

Upgrade& Upgrade::set_reals(const std::string& attribute, std::vector<float> values) {
  return set({.name = attribute, .kind = Attribute::Kind::real, .reals = std::move(values)});
}

Upgrade& Upgrade::set_string(const std::string& attribute, const std::string& value) {
  return set({.name = attribute, .kind = Attribute::Kind::string, .strings = {value}});
}

Exprs Upgrade::as(std::string_view op_type, int64_t opset) {
  const int64_t written = std::exchange(node_.opset, opset);
  Op op(importer_, node_, inputs);
  Exprs results = find_operator("", op_type, opset)->definition(op);
  node_.opset = written;  // For the message.
  op.refuse_unread_attributes();
  return results;
}

Exprs Upgrade::as_next_form() { return as(node_.op_type, find_operator("", node_.op_type)->since); }

}  // namespace ringlet::onnx
