// Runs IR text on the reference target, and gives the results as text.
#pragma once

#include <string>

#include "ir/builder/composites.hpp"
#include "ir/text/notation.hpp"
#include "ir/text/text.hpp"
#include "reference/reference.hpp"
#include "support/error.hpp"

namespace ringlet::reference {

// Reads a tensor such as "f32[2]{1, 2}".
inline Tensor tensor(const std::string& text) {
  const auto function = ir::parse("function { %c = const value=" + text + " yield }");
  return function->begin()->as<ir::Const>()->value;
}

inline std::string spell(const Datum& datum) {
  std::string text;
  for (const Tensor& item : datum.tensors) {
    const ir::Node constant(ir::Const{item});
    const std::string attribute = ir::Notation(item.size()).attributes(constant).front();
    text += (text.empty() ? "" : " ") + attribute.substr(attribute.find('=') + 1);
  }
  if (datum.kind == Datum::Kind::absent) return "absent";
  return datum.kind == Datum::Kind::sequence ? "<" + text + ">" : text;
}

// The results with semicolons between them, or else the error's message.
inline std::string run_text(const std::string& text, const std::vector<std::string>& inputs = {}) {
  const auto function = ir::parse(text);
  ir::expand_composites(*function);
  std::vector<Datum> data;
  for (const std::string& input : inputs) data.push_back(Datum::of(tensor(input)));
  try {
    std::string results;
    for (const Datum& result : run(*function, data)) {
      results += (results.empty() ? "" : "; ") + spell(result);
    }
    return results;
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace ringlet::reference
