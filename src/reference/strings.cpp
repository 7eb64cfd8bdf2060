// The primitives on strings.
#include <algorithm>

#include "reference/definitions.hpp"
#include "reference/spelling.hpp"
#include "reference/text.hpp"
#include "support/budget.hpp"

namespace ringlet::reference {
namespace {

// The views alone: dense() would copy the characters of a broadcast string each time.
Texts views_of(const Tensor& strings) {
  Texts views;
  for (const int64_t offset : offsets_of(strings.shape, strings.strides)) {
    views.push_back(strings.as<std::string_view>()[offset]);
  }
  return views;
}

Tensor spell_numbers(const Tensor& dense) {
  Budget::require_room(dense.size(), sizeof(std::string));
  std::vector<std::string> spellings;
  Spelling room;
  for (int64_t i = 0, count = dense.size(); i < count; ++i) {
    spellings.emplace_back(spell_number(dense.dtype, dense.data + i * size_of(dense.dtype), room));
  }
  return Tensor::of_strings(dense.shape, std::move(spellings));
}

}  // namespace

Tensor evaluate(const ir::Strings& op, Operands operands) {
  using enum ir::StringFunction;
  const Dims& shape = operands[0].shape;
  expect(operands.back().shape == shape, "the operands' shapes differ");
  if (op.function == spell) return spell_numbers(operands[0].dense());
  const Texts texts = views_of(operands[0]);
  if (op.function == rank) {
    Tensor ranks = Tensor::empty(DType::i64, shape);
    rank_texts(texts, ranks.as<int64_t>());
    return ranks;
  }
  if (op.function == match) {
    const Regex pattern(op.pattern);
    Tensor matches = Tensor::empty(DType::boolean, shape);
    for (size_t i = 0; i < texts.size(); ++i) matches.as<bool>()[i] = pattern.matches(texts[i]);
    return matches;
  }
  std::vector<std::string> results(texts.begin(), texts.end());
  if (op.function == join) {
    const Texts endings = views_of(operands[1]);
    for (size_t i = 0; i < results.size(); ++i) results[i] += endings[i];
  } else if (op.ascii_only) {
    for (std::string& text : results) {
      for (char& letter : text) letter = change_ascii_case(letter, op.function == upper);
    }
  } else {
    for (std::string& text : results) text = change_case(text, op.function == upper);
  }
  return Tensor::of_strings(shape, std::move(results));
}

std::vector<Tensor> evaluate(const ir::Tokenise& op, Operands operands) {
  const Tokeniser tokeniser(op);
  Texts tokens;
  Dims counts;
  for (const std::string_view text : views_of(operands[0])) {
    const int64_t before = std::ssize(tokens);
    tokeniser.append_tokens(text, tokens);
    counts.push_back(std::ssize(tokens) - before);
    Budget::require_room(std::ssize(tokens), sizeof(std::string_view));
  }
  const int64_t most = counts.empty() ? 0 : std::ranges::max(counts);
  Dims shape = operands[0].shape;
  shape.push_back(most);
  const Tensor padded = Tensor::empty(DType::string, shape);
  auto* out = padded.as<std::string_view>();
  auto next = tokens.begin();
  for (const int64_t count : counts) {
    out = std::fill_n(std::copy_n(next, count, out), most - count, op.padding);
    next += count;
  }
  return {padded.clone(), Tensor::of(operands[0].shape, counts)};
}

}  // namespace ringlet::reference
