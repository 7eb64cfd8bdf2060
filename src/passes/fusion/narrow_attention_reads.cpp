// Has attention read 16-bit keys and values as they lie, so that a KV cache is never converted.
//
//   %wide = map cast<f32>(%cache)
//   %k = transpose %wide              =>     %k = transpose %cache
//   %y = attention %q, %k, %v                %y = attention %q, %k, %v
#include "passes/operation.hpp"
#include "passes/passes.hpp"
#include "passes/rewriting.hpp"

namespace ringlet::passes {

using namespace ir;

namespace {

// The same views of the 16-bit value that was widened. Null if there is none.
Value* before_widening(Builder& builder, Value* value) {
  std::vector<const Node*> views;
  while (value->producer() != nullptr && value->producer()->traits().has(Traits::view)) {
    views.push_back(value->producer());
    value = value->producer()->operand(0);
  }
  value = match_widening(value);
  for (; value != nullptr && !views.empty(); views.pop_back()) {
    value = builder.add(views.back()->op, {value});
  }
  return value;
}

}  // namespace

void narrow_attention_reads(Function& function) {
  walk(function, [](Node& node) {
    if (!node.is<Attention>()) return;
    Builder builder = builder_before(node);
    Values operands = node.operands();
    for (const size_t i : {1, 2}) {
      if (Value* narrow = before_widening(builder, operands[i])) operands[i] = narrow;
    }
    replace_operands(node, std::move(operands));
  });
}

}  // namespace ringlet::passes
