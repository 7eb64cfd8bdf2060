#include "ir/text/scanner.hpp"

#include <algorithm>
#include <charconv>

#include "support/element.hpp"
#include "support/error.hpp"

namespace ringlet::ir {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }

template <class T, class... Base>
bool read_whole(std::string_view text, T& value, Base... base) {
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value, base...);
  return error == std::errc() && stop == end;
}

template <class Real>
bool read_real(std::string_view text, DType dtype, void* element) {
  Real value = 0;
  if (!read_whole(text, value)) return false;
  store_real(dtype, element, value);
  return true;
}

template <class Integer>
bool read_integer(std::string_view text, DType dtype, void* element) {
  Integer value = 0;
  if (!read_whole(text, value)) return false;
  store_integer(dtype, element, static_cast<int64_t>(value));
  return load_integer(dtype, element) == static_cast<int64_t>(value);
}

bool read_number(std::string_view text, DType dtype, void* element) {
  if (dtype == DType::f64) return read_real<double>(text, dtype, element);
  if (is_float(dtype)) return read_real<float>(text, dtype, element);
  if (dtype == DType::u64) return read_integer<uint64_t>(text, dtype, element);
  if (dtype == DType::boolean && text == "true") text = "1";
  if (dtype == DType::boolean && text == "false") text = "0";
  return (is_integer(dtype) || dtype == DType::boolean) &&
         read_integer<int64_t>(text, dtype, element);
}

}  // namespace

bool is_word_character(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || is_digit(c) || c == '_';
}

std::string spell_string(std::string_view text) {
  std::string spelt = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') spelt += '\\';
    if (c >= ' ' && c <= '~') {
      spelt += c;
    } else {
      spelt += fmt::format("\\x{:02x}", static_cast<uint8_t>(c));
    }
  }
  return spelt + '"';
}

std::string spell_number(DType dtype, const void* element) {
  if (dtype == DType::f64) return fmt::format("{}", load_real(dtype, element));
  if (is_float(dtype)) return fmt::format("{}", static_cast<float>(load_real(dtype, element)));
  const int64_t value = load_integer(dtype, element);
  if (dtype == DType::boolean) return value != 0 ? "true" : "false";
  return dtype == DType::u64 ? std::to_string(static_cast<uint64_t>(value)) : std::to_string(value);
}

void Scanner::fail(std::string_view problem) const {
  ringlet::fail(ErrorKind::invalid_model, "line {}, column {}: {}", line_,
                position_ - line_start_ + 1, problem);
}

char Scanner::peek() {
  while (position_ < text_.size()) {
    const char c = text_[position_];
    if (c == '\n') {
      line_start_ = ++position_;
      ++line_;
    } else if (c == ' ' || c == '\t' || c == '\r') {
      ++position_;
    } else if (rest().starts_with("//")) {
      position_ = std::min(text_.find('\n', position_), text_.size());
    } else {
      return c;
    }
  }
  return 0;
}

bool Scanner::at_end() { return peek() == 0 && position_ == text_.size(); }

std::string_view Scanner::peek_word() {
  peek();
  const std::string_view text = rest();
  return {text.begin(), std::ranges::find_if_not(text, is_word_character)};
}

bool Scanner::accept(std::string_view token) {
  if (peek() != token.front()) return false;
  if (is_word_character(token.front()) ? peek_word() != token : !rest().starts_with(token)) {
    return false;
  }
  position_ += token.size();
  return true;
}

void Scanner::expect(std::string_view token) {
  if (!accept(token)) fail(fmt::format("expected `{}`", token));
}

bool Scanner::at_word_before(char punctuation) {
  if (peek_word().empty()) return false;
  Scanner ahead = *this;
  ahead.word();
  return ahead.peek() == punctuation;
}

bool Scanner::at_number() {
  const std::string_view next = peek_word();
  return is_digit(peek()) || peek() == '-' || next == "inf" || next == "nan" || next == "true" ||
         next == "false";
}

std::string_view Scanner::word() {
  const std::string_view next = peek_word();
  if (next.empty()) fail("expected a word");
  position_ += next.size();
  return next;
}

std::string Scanner::string() {
  expect("\"");
  std::string text;
  while (position_ < text_.size() && text_[position_] != '\n') {
    const char c = text_[position_++];
    if (c == '"') return text;
    text += c == '\\' ? escaped_character() : c;
  }
  fail("the string does not end");
}

char Scanner::escaped_character() {
  if (rest().starts_with('"') || rest().starts_with('\\')) return text_[position_++];
  uint8_t byte = 0;
  if (rest().size() < 3 || rest()[0] != 'x' || !read_whole(rest().substr(1, 2), byte, 16)) {
    fail(R"(expected \", \\ or \x and two hexadecimal digits)");
  }
  position_ += 3;
  return static_cast<char>(byte);
}

std::string_view Scanner::numeral() {
  if (!at_number()) fail("expected a number");
  const size_t start = position_++;
  for (; position_ < text_.size(); ++position_) {
    const char c = text_[position_];
    const bool is_point = c == '.' && !rest().starts_with("..");
    const bool signs_exponent =
        (c == '-' || c == '+') && text_[position_ - 1] == 'e' && is_digit(text_[position_ - 2]);
    if (!is_word_character(c) && !is_point && !signs_exponent) break;
  }
  return text_.substr(start, position_ - start);
}

int64_t Scanner::integer() {
  int64_t value = 0;
  convert(numeral(), DType::i64, &value);
  return value;
}

void Scanner::convert(std::string_view numeral, DType dtype, void* element) const {
  if (!read_number(numeral, dtype, element)) {
    fail(fmt::format("`{}` is not a number of type {}", numeral, spell_enum(dtype)));
  }
}

std::optional<size_t> Scanner::accept_one_of(std::span<const std::string_view> choices) {
  const auto found = std::ranges::find(choices, peek_word());
  if (found == choices.end()) return std::nullopt;
  position_ += found->size();
  return found - choices.begin();
}

DType Scanner::dtype() {
  const std::optional<size_t> index = accept_one_of(names(DType{}));
  if (!index) fail("expected an element type");
  return static_cast<DType>(*index);
}

}  // namespace ringlet::ir
