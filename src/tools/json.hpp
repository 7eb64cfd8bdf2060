// A JSON value, behind a header that is quick to compile.
#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace ringlet::tools {

class Json {
 public:
  Json();  // null
  // NOLINTBEGIN(*-explicit-*)
  Json(bool value);
  Json(int64_t value);
  Json(std::integral auto value) : Json(static_cast<int64_t>(value)) {}
  Json(double value);  // NaN and infinity, which JSON lacks, become strings.
  Json(std::string_view text);
  Json(const std::string& text) : Json(std::string_view(text)) {}
  Json(const char* text) : Json(std::string_view(text)) {}
  template <class T>
  Json(const std::vector<T>& items) : Json(array()) {
    for (const T& item : items) push(item);
  }
  Json(const std::map<std::string, std::string>& members);
  // NOLINTEND(*-explicit-*)
  Json(const Json& other);
  Json(Json&&) noexcept;
  Json& operator=(Json other) noexcept;
  ~Json();

  static Json array();
  static Json object(std::initializer_list<std::pair<const char*, Json>> members = {});
  void push(Json item);
  void set(const std::string& key, Json member);
  std::string dump() const;

  // These throw std::invalid_argument, which says what is wrong with the text.
  static Json parse(std::string_view text);
  std::optional<double> number(const std::string& key) const;
  // A member that is an object of strings. Empty if there is none.
  std::map<std::string, std::string> texts(const std::string& key) const;

 private:
  struct Value;
  std::unique_ptr<Value> value_;
};

}  // namespace ringlet::tools
