// What the primitives on strings do to each string. The CPU's kernels call these too.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ir/primitives.hpp"
#include "support/regex.hpp"

namespace ringlet::reference {

using Texts = std::vector<std::string_view>;

// By Unicode's simple mappings. Throws if the text is not UTF-8.
std::string change_case(std::string_view text, bool upper);

inline char change_ascii_case(char letter, bool upper) {
  const bool changes = static_cast<uint8_t>(letter - (upper ? 'a' : 'A')) < 26;
  return static_cast<char>(changes ? letter ^ ('a' ^ 'A') : letter);
}

// For each text, how many distinct ones come before it in the order of their bytes.
void rank_texts(std::span<const std::string_view> texts, int64_t* ranks);

class Tokeniser {
 public:
  explicit Tokeniser(ir::Tokenise op);

  // The tokens are views of the text.
  void append_tokens(std::string_view text, Texts& tokens) const;

 private:
  void cut_at_delimiter(std::string_view text, Texts& tokens) const;
  void cut_at_spaces(std::string_view text, Texts& tokens) const;
  void cut_at_separators(std::string_view text, Texts& tokens) const;
  void find_matches(std::string_view text, Texts& tokens) const;
  bool is_long_enough(std::string_view token) const;

  ir::Tokenise op_;
  std::vector<Regex> patterns_;
};

}  // namespace ringlet::reference
