#include "reference/text.hpp"

#include <algorithm>
#include <clocale>
#include <cwctype>
#include <unordered_map>

#include "support/error.hpp"

namespace ringlet::reference {
namespace {

bool starts_character(char byte) { return (static_cast<uint8_t>(byte) & 0xc0) != 0x80; }
bool is_space(char byte) { return byte == ' ' || (byte >= '\t' && byte <= '\r'); }

size_t after_character(std::string_view text, size_t start) {
  size_t end = start + 1;
  while (end < text.size() && !starts_character(text[end])) ++end;
  return end;
}

}  // namespace

std::string change_case(std::string_view text, bool upper) {
  static const locale_t unicode = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  if (unicode == nullptr) fail(ErrorKind::unsupported, "the system has no C.UTF-8 locale");
  const std::string source(text);
  std::wstring characters(source.size(), 0);
  std::string result(4 * source.size(), 0);

  const locale_t previous = uselocale(unicode);
  const size_t count = std::mbstowcs(characters.data(), source.c_str(), characters.size());
  const bool is_valid = count <= characters.size() && source.find('\0') == std::string::npos;
  for (wchar_t& character : characters) {
    character = static_cast<wchar_t>(upper ? std::towupper(character) : std::towlower(character));
  }
  const size_t size =
      is_valid ? std::wcstombs(result.data(), characters.c_str(), result.size()) : 0;
  uselocale(previous);

  if (!is_valid) fail(ErrorKind::run_error, "{} is not UTF-8 text", quote(text));
  return result.substr(0, size);
}

// Only the distinct texts are sorted.
void rank_texts(std::span<const std::string_view> texts, int64_t* ranks) {
  std::unordered_map<std::string_view, int64_t> arrivals;
  for (size_t i = 0; i < texts.size(); ++i) {
    ranks[i] = arrivals.try_emplace(texts[i], std::ssize(arrivals)).first->second;
  }
  std::vector<std::pair<std::string_view, int64_t>> sorted(arrivals.begin(), arrivals.end());
  std::ranges::sort(sorted);
  Dims by_arrival(sorted.size());
  for (int64_t rank = 0; rank < std::ssize(sorted); ++rank) by_arrival[sorted[rank].second] = rank;
  for (int64_t& rank : std::span(ranks, texts.size())) rank = by_arrival[rank];
}

Tokeniser::Tokeniser(ir::Tokenise op) : op_(std::move(op)) {
  if (op_.rule != ir::TokenRule::separators && op_.rule != ir::TokenRule::matches) return;
  for (const std::string& pattern : op_.patterns) patterns_.emplace_back(pattern);
}

void Tokeniser::append_tokens(std::string_view text, Texts& tokens) const {
  switch (op_.rule) {
    case ir::TokenRule::spaces: return cut_at_spaces(text, tokens);
    case ir::TokenRule::delimiter: return cut_at_delimiter(text, tokens);
    case ir::TokenRule::separators: return cut_at_separators(text, tokens);
    case ir::TokenRule::matches: return find_matches(text, tokens);
    case ir::TokenRule::characters:
      for (size_t start = 0; start < text.size(); start += tokens.back().size()) {
        tokens.push_back(text.substr(start, after_character(text, start) - start));
      }
  }
}

void Tokeniser::cut_at_delimiter(std::string_view text, Texts& tokens) const {
  const std::string& delimiter = op_.patterns[0];
  for (int64_t cuts = 0; cuts != op_.max_cuts; ++cuts) {
    const size_t end = text.find(delimiter);
    if (end == std::string_view::npos) break;
    tokens.push_back(text.substr(0, end));
    text.remove_prefix(end + delimiter.size());
  }
  tokens.push_back(text);
}

void Tokeniser::cut_at_spaces(std::string_view text, Texts& tokens) const {
  const auto* end = text.begin();
  for (int64_t cuts = 0;; ++cuts) {
    const auto* start = std::find_if_not(end, text.end(), is_space);
    if (start == text.end()) return;
    end = cuts == op_.max_cuts ? text.end() : std::find_if(start, text.end(), is_space);
    tokens.emplace_back(start, end);
  }
}

// Each separator cuts the tokens that those before it left. An empty match drops a character.
void Tokeniser::cut_at_separators(std::string_view text, Texts& tokens) const {
  const auto first = std::ssize(tokens);
  tokens.push_back(text);
  for (const Regex& separator : patterns_) {
    const auto last = std::ssize(tokens);
    for (auto index = first; index < last; ++index) {
      const std::string_view whole = tokens[index];
      for (size_t start = 0; start < whole.size();) {
        const std::optional<std::string_view> cut = separator.find(whole, start);
        const size_t end = cut ? cut->data() - whole.data() : whole.size();
        const std::string_view token = whole.substr(start, end - start);
        if (is_long_enough(token)) tokens.push_back(token);
        start = cut && !cut->empty() ? end + cut->size() : after_character(whole, end);
      }
    }
    tokens.erase(tokens.begin() + first, tokens.begin() + last);
  }
}

void Tokeniser::find_matches(std::string_view text, Texts& tokens) const {
  for (size_t start = 0; start < text.size();) {
    const std::optional<std::string_view> match = patterns_[0].find(text, start);
    if (!match) return;
    start = match->data() - text.data();
    const bool is_token = is_long_enough(*match);
    if (is_token) tokens.push_back(*match);
    start = is_token ? start + match->size() : after_character(text, start);
  }
}

bool Tokeniser::is_long_enough(std::string_view token) const {
  if (op_.shortest <= 1) return !token.empty();
  return std::ranges::count_if(token, starts_character) >= op_.shortest;
}

}  // namespace ringlet::reference
