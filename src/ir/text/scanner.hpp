// The smallest parts of the IR's text: words, punctuation, strings and numbers.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "support/dtype.hpp"

namespace ringlet::ir {

bool is_word_character(char c);
// In double quotes, with each byte that is not printable ASCII as \xNN.
std::string spell_string(std::string_view text);
std::string spell_number(DType dtype, const void* element);

template <class Enum>
std::string spell_enum(Enum value) {
  return std::string(names(value)[static_cast<size_t>(value)]);
}

// Reads text from left to right, past white space and `//` comments. What it must read and cannot
// is an error that gives the line and column.
class Scanner {
 public:
  explicit Scanner(std::string_view text) : text_(text) {}

  int line() const { return line_; }
  [[noreturn]] void fail(std::string_view problem) const;

  char peek();  // Zero at the end.
  bool at_end();
  bool accept(std::string_view token);  // A word, or punctuation.
  void expect(std::string_view token);
  // Whether a word comes next, and then this punctuation. Reads nothing.
  bool at_word_before(char punctuation);
  bool at_number();

  std::string_view word();  // Letters, digits and underscores.
  std::string string();
  std::string_view numeral();
  int64_t integer();
  // Stores the number that a numeral spells, which must suit the type.
  void convert(std::string_view numeral, DType dtype, void* element) const;

  // Reads a word if it is one of the choices, and gives its position among them.
  std::optional<size_t> accept_one_of(std::span<const std::string_view> choices);
  DType dtype();

  // Reads items that are separated by commas, and then `close`.
  template <class ReadItem>
  void list_until(std::string_view close, const ReadItem& read_item) {
    if (accept(close)) return;
    do {
      read_item();
    } while (accept(","));
    expect(close);
  }

  // Recursion goes through this, so that deep nesting is an error and not a stack overflow.
  template <class Read>
  auto nested(const Read& read) {
    if (++depth_ > deepest) fail("the text is nested too deeply");
    auto result = read();
    --depth_;
    return result;
  }

 private:
  static constexpr int deepest = 1000;

  std::string_view rest() const { return text_.substr(position_); }
  std::string_view peek_word();
  char escaped_character();

  std::string_view text_;
  size_t position_ = 0;
  size_t line_start_ = 0;
  int line_ = 1;
  int depth_ = 0;
};

}  // namespace ringlet::ir
