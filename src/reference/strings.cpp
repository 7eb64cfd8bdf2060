// Functions of UTF-8 strings.
#include <clocale>
#include <cwctype>

#include "reference/definitions.hpp"

namespace ringlet::reference {
namespace {

using Pieces = std::vector<std::string_view>;

Pieces split(std::string_view text, const ir::Strings& op) {
  constexpr std::string_view spaces = " \t\n\v\f\r";
  const bool at_spaces = op.delimiter.empty();
  Pieces pieces;
  while (true) {
    if (at_spaces) text.remove_prefix(std::min(text.find_first_not_of(spaces), text.size()));
    if (at_spaces && text.empty()) return pieces;
    size_t end = at_spaces ? text.find_first_of(spaces) : text.find(op.delimiter);
    if (std::ssize(pieces) == op.most_splits) end = std::string_view::npos;
    pieces.push_back(text.substr(0, end));
    if (end == std::string_view::npos) return pieces;
    text.remove_prefix(end + op.delimiter.size());
  }
}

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

// Neighbours are usually pieces of one string, which is then split once.
std::vector<std::string> pick_pieces(std::span<const std::string_view> texts, const Dims& positions,
                                     const ir::Strings& op) {
  std::vector<std::string> picked;
  Pieces pieces;
  for (size_t i = 0; i < texts.size(); ++i) {
    const bool is_same =
        i > 0 && texts[i].data() == texts[i - 1].data() && texts[i].size() == texts[i - 1].size();
    if (!is_same) pieces = split(texts[i], op);
    const bool exists = positions[i] >= 0 && positions[i] < std::ssize(pieces);
    picked.emplace_back(exists ? pieces[positions[i]] : std::string_view());
  }
  return picked;
}

// The views alone: dense() would copy the characters of a broadcast string each time.
std::vector<std::string_view> views_of(const Tensor& strings) {
  std::vector<std::string_view> views;
  for (const int64_t offset : offsets_of(strings.shape, strings.strides)) {
    views.push_back(strings.as<std::string_view>()[offset]);
  }
  return views;
}

}  // namespace

Tensor evaluate(const ir::Strings& op, Operands operands) {
  using enum ir::StringFunction;
  const Dims& shape = operands[0].shape;
  expect(operands.back().shape == shape, "the operands' shapes differ");
  const std::vector<std::string_view> texts = views_of(operands[0]);
  if (op.function == piece) {
    return Tensor::of_strings(shape, pick_pieces(texts, operands[1].integers(), op));
  }
  if (op.function == count_pieces) {
    Dims counts;
    for (const std::string_view text : texts) counts.push_back(std::ssize(split(text, op)));
    return Tensor::of(shape, counts);
  }
  std::vector<std::string> results(texts.begin(), texts.end());
  if (op.function == join) {
    const std::vector<std::string_view> endings = views_of(operands[1]);
    for (size_t i = 0; i < results.size(); ++i) results[i] += endings[i];
  } else {
    for (std::string& text : results) text = change_case(text, op.function == upper);
  }
  return Tensor::of_strings(shape, std::move(results));
}

}  // namespace ringlet::reference
