// Regular expressions with RE2's syntax, on UTF-8. A match takes time linear in the text.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string_view>

namespace re2 {
class RE2;
}

namespace ringlet {

// Any number of threads may use one at once.
class Regex {
 public:
  explicit Regex(std::string_view pattern);  // Throws if it is malformed.

  bool matches(std::string_view whole) const;
  // The leftmost match from `start` on, and the longest of those.
  std::optional<std::string_view> find(std::string_view text, size_t start) const;

 private:
  std::optional<std::string_view> search(std::string_view text, size_t start) const;

  std::shared_ptr<const re2::RE2> compiled_;

  // Most tokenisers' patterns are one character of a class, or a run of them. On ASCII a table
  // finds those several times as fast as an automaton does.
  enum class Form : uint8_t { other, character, run };
  enum class Byte : uint8_t { beyond_ascii, outside, inside };
  Form form_ = Form::other;
  std::array<Byte, 256> bytes_{};
};

}  // namespace ringlet
