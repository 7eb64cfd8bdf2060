// Only this file includes the JSON library, which is slow to compile.
#include "tools/json.hpp"

#include <cmath>
#include <nlohmann/json.hpp>
#include <stdexcept>

namespace ringlet::tools {

using Tree = nlohmann::ordered_json;

struct Json::Value {
  Tree tree;
};

Json::Json() : value_(std::make_unique<Value>()) {}
Json::Json(bool value) : Json() { value_->tree = value; }
Json::Json(int64_t value) : Json() { value_->tree = value; }
Json::Json(std::string_view text) : Json() { value_->tree = text; }
Json::Json(const Json& other) : value_(std::make_unique<Value>(*other.value_)) {}
Json::Json(Json&&) noexcept = default;
Json::~Json() = default;

Json::Json(const std::map<std::string, std::string>& members) : Json(object()) {
  for (const auto& [key, text] : members) set(key, text);
}

Json::Json(double value) : Json() {
  if (std::isfinite(value)) {
    value_->tree = value;
  } else if (std::isnan(value)) {
    value_->tree = "NaN";
  } else {
    value_->tree = value > 0 ? "Infinity" : "-Infinity";
  }
}

Json& Json::operator=(Json other) noexcept {
  value_.swap(other.value_);
  return *this;
}

Json Json::array() {
  Json json;
  json.value_->tree = Tree::array();
  return json;
}

Json Json::object(std::initializer_list<std::pair<const char*, Json>> members) {
  Json json;
  json.value_->tree = Tree::object();
  for (const auto& [key, member] : members) json.set(key, member);
  return json;
}

void Json::push(Json item) { value_->tree.push_back(std::move(item.value_->tree)); }

void Json::set(const std::string& key, Json member) {
  value_->tree[key] = std::move(member.value_->tree);
}

std::string Json::dump() const {
  return value_->tree.dump(2, ' ', /*ensure_ascii=*/true, Tree::error_handler_t::replace);
}

Json Json::parse(std::string_view text) {
  Json json;
  try {
    json.value_->tree = Tree::parse(text);
  } catch (const Tree::exception& error) {
    const std::string_view message = error.what();  // "[json.exception.NAME] CAUSE"
    throw std::invalid_argument(std::string(message.substr(message.find(' ') + 1)));
  }
  return json;
}

std::optional<double> Json::number(const std::string& key) const {
  const Tree& tree = value_->tree;
  if (!tree.is_object()) throw std::invalid_argument("expected an object");
  const auto member = tree.find(key);
  if (member == tree.end() || member->is_null()) return std::nullopt;
  if (!member->is_number()) {
    throw std::invalid_argument(key + " must be a number, not " + member->dump());
  }
  return member->get<double>();
}

std::map<std::string, std::string> Json::texts(const std::string& key) const {
  std::map<std::string, std::string> members;
  if (!value_->tree.contains(key)) return members;
  for (const auto& member : value_->tree.at(key).items()) {
    if (!member.value().is_string()) throw std::invalid_argument(key + " must hold strings");
    members[member.key()] = member.value().get<std::string>();
  }
  return members;
}

}  // namespace ringlet::tools
