#include "support/regex.hpp"

#include <re2/re2.h>

#include "support/error.hpp"

namespace ringlet {
namespace {

using re2::RE2;

// A bracketed class, an escaped class or mark, or a plain character, and then perhaps a plus.
constexpr const char* class_or_run =
    R"((?:\[\^?(?:[^\]\[\\^]|\\[^Q])+\]|\\[wWdDsStnr[:punct:]]|[^\\^$*+?(){}\[\]|])(\+?))";

}  // namespace

Regex::Regex(std::string_view pattern) {
  RE2::Options options;
  options.set_longest_match(true);
  options.set_log_errors(false);
  compiled_ = std::make_shared<RE2>(std::string(pattern), options);
  if (!compiled_->ok()) {
    fail(ErrorKind::invalid_model, "the regular expression {} is malformed: {}", quote(pattern),
         quote(compiled_->error()));
  }
  std::string plus;
  if (!RE2::FullMatch(compiled_->pattern(), RE2(class_or_run), &plus)) return;
  form_ = plus.empty() ? Form::character : Form::run;
  for (int code = 0; code < 128; ++code) {
    bytes_[code] = matches(std::string(1, static_cast<char>(code))) ? Byte::inside : Byte::outside;
  }
}

bool Regex::matches(std::string_view whole) const {
  return compiled_->Match({whole.data(), whole.size()}, 0, whole.size(), RE2::ANCHOR_BOTH, nullptr,
                          0);
}

std::optional<std::string_view> Regex::find(std::string_view text, size_t start) const {
  if (form_ == Form::other) return search(text, start);
  const auto is = [&](size_t position, Byte kind) {
    return position < text.size() && bytes_[static_cast<uint8_t>(text[position])] == kind;
  };
  while (is(start, Byte::outside)) ++start;
  if (start >= text.size()) return {};
  if (is(start, Byte::beyond_ascii)) return search(text, start);
  size_t end = start + 1;
  if (form_ == Form::run) {
    while (is(end, Byte::inside)) ++end;
    if (is(end, Byte::beyond_ascii)) return search(text, start);
  }
  return text.substr(start, end - start);
}

std::optional<std::string_view> Regex::search(std::string_view text, size_t start) const {
  re2::StringPiece found;
  if (start > text.size() || !compiled_->Match({text.data(), text.size()}, start, text.size(),
                                               RE2::UNANCHORED, &found, 1)) {
    return {};
  }
  return std::string_view(found.data(), found.size());
}

}  // namespace ringlet
