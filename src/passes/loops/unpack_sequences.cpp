// Turns a sequence whose length is known into plain values, even where a loop carries it.
//
//   %s = loop n (%list = [%a, %b]) {             %x, %y = loop n (%p = %a, %q = %b) {
//     %h = tanh(%list[1])                          yield tanh(%q), %p
//     yield insert(erase(%list, 1), 0, %h)  =>   }
//   }                                            %z = concat %x, %y
//   %z = join %s
#include <algorithm>

#include "ir/builder/containers.hpp"
#include "passes/loops/loops.hpp"
#include "passes/passes.hpp"
#include "passes/rewriting.hpp"
#include "passes/substitution.hpp"

namespace ringlet::passes {

using namespace ir;

namespace {

// Each insertion lists all the elements again, which must not become quadratic.
constexpr size_t max_unpacked_elements = 256;

bool edits_sequence(const Node* node) {
  return node != nullptr && (node->is<SequenceInsert>() || node->is<SequenceErase>());
}

Value* sequence_of_type(Builder& builder, const Values& elements, const Type& type) {
  const DType dtype = elements.empty() ? type.dtype : elements[0]->dtype();
  Value* sequence = builder.add(SequenceMake{dtype}, elements);
  return sequence->type == type ? sequence : builder.insert(Retype{}, {sequence}).add_result(type);
}

// Whether every use of these sequences will be folded once their lengths are known.
bool are_read_at_known_places(const Values& sequences, const Node& yield) {
  Symbols lengths;
  Extents positions;
  for (const Value* sequence : sequences) {
    for (const Use& use : sequence->uses()) {
      const Node& user = *use.node;
      if (user.is<Length>()) {
        lengths.insert(user.binds[0]);
      } else if (edits_sequence(&user) || user.is<SequenceAt>()) {
        positions.push_back(*std::get<Extent*>(fields_of(user.op)[0].value));
      } else if (&user != &yield && !user.is<SequenceJoin>() && !user.is<Retype>()) {
        return false;
      }
    }
  }
  return std::ranges::all_of(positions, [&](const Extent& position) {
    return std::ranges::all_of(symbols_in(position),
                               [&](const Extent& symbol) { return lengths.contains(symbol); });
  });
}

// Whether a carried sequence that enters an iteration with this length leaves with it too.
bool keeps_length(const Region& body, size_t index, int64_t length) {
  Values versions{body.yield().operand(index)};
  int64_t growth = 0;
  while (versions.back() != body.argument(index) && !known_elements(versions.back())) {
    const Node* node = versions.back()->producer();
    if (node == nullptr || &node->parent() != &body || node->operands().empty()) return false;
    if (edits_sequence(node)) {
      growth += node->is<SequenceInsert>() ? 1 : -1;
    } else if (!node->is<Retype>() || node->operand(0)->type.is_optional) {
      return false;
    }
    versions.push_back(node->operand(0));
  }
  const std::optional<Values> fresh = known_elements(versions.back());
  if (fresh) versions.push_back(body.argument(index));
  return (fresh ? std::ssize(*fresh) : length) + growth == length &&
         are_read_at_known_places(versions, body.yield());
}

// Carries the elements instead. The sequence is made of them again on both sides of the boundary.
bool carry_elements(Node& loop, size_t index) {
  Region& body = loop.region();
  const Type type = body.argument(index)->type;
  const std::optional<Values> initial = known_elements(loop.operand(index));
  if (!initial || initial->size() > max_unpacked_elements) return false;
  if (type.kind != Type::Kind::sequence || type.rank != Type::Rank::known) return false;
  if (body.yield().operand(index)->type != type) return false;
  if (!keeps_length(body, index, std::ssize(*initial))) return false;

  Builder end = builder_before(body.yield());
  Values arguments;
  Values results;
  for (Value* element : *initial) {
    const size_t added = add_carried(loop, element, Type::tensor(type.dtype, type.shape));
    const Expr next = element_of({end, body.yield().operand(index)}, std::ssize(arguments));
    body.yield().set_operand(added, next.value());
    arguments.push_back(body.argument(added));
    results.push_back(loop.result(added));
  }
  Builder start = builder_before(*body.begin());
  Builder after = builder_before(*loop.next());
  start.origins = after.origins = loop.origins;
  body.argument(index)->replace_uses_with(sequence_of_type(start, arguments, type));
  loop.result(index)->replace_uses_with(sequence_of_type(after, results, type));
  return true;
}

bool can_be_joined(const Values& elements, const SequenceJoin& op) {
  return !elements.empty() && std::ranges::all_of(elements, [&](const Value* element) {
    const Shape& first = elements[0]->shape();
    bool fits = element->shape().size() == first.size();
    for (int64_t axis = 0; fits && axis < std::ssize(first); ++axis) {
      fits = (axis == op.axis && !op.stack) || element->shape()[axis] == first[axis];
    }
    return fits;
  });
}

class SequenceUnpacker {
 public:
  bool changed = false;

  void unpack_in(Region& region) {
    substitution_.visit(region, [this](Node& node) {
      if (node.regions().empty()) return fold(node);
      const size_t carried = node.operands().size();
      if (carried > 0) {
        // The body has yet to be visited, but the types that it yields are about to be compared.
        for (Value* next : node.region().yield().operands()) substitution_.apply(next->type);
      }
      for (size_t index = 0; index < carried; ++index) changed |= carry_elements(node, index);
      for (const auto& inner : node.regions()) unpack_in(*inner);
    });
  }

 private:
  void fold(Node& node) {
    const bool reads = node.is<Length>() || node.is<SequenceAt>() || node.is<SequenceJoin>();
    if (!reads && !edits_sequence(&node)) return;
    std::optional<Values> elements = known_elements(node.operand(0));
    if (!elements || elements->size() > max_unpacked_elements) return;
    if (node.is<Length>()) {
      substitution_.add(node.binds[0], std::ssize(*elements));
      erase_node(node);
      changed = true;
      return;
    }
    Builder builder = builder_before(node);
    Value* value = reads ? read(builder, node, *elements) : edit(builder, node, *elements);
    if (value == nullptr) return;
    substitution_.match(node.result()->shape(), value->shape(), node.binds);
    replace_node(node, value);
    changed = true;
  }

  static std::optional<int64_t> place_among(const Extent& position, size_t count) {
    const int64_t place = position.constant().value_or(-1);
    return place >= 0 && place < count ? std::optional(place) : std::nullopt;
  }

  static Value* read(Builder& builder, const Node& node, const Values& elements) {
    if (!node.result()->type.is_plain()) return nullptr;
    if (const auto* at = node.as<SequenceAt>()) {
      const std::optional<int64_t> place = place_among(at->position, elements.size());
      return place ? elements[*place] : nullptr;
    }
    const auto& op = *node.as<SequenceJoin>();
    if (!can_be_joined(elements, op)) return nullptr;
    Exprs parts;
    for (Value* element : elements) parts.emplace_back(builder, element);
    return (op.stack ? stack(parts, op.axis) : concat(parts, op.axis)).value();
  }

  static Value* edit(Builder& builder, const Node& node, Values& elements) {
    if (const auto* insert = node.as<SequenceInsert>()) {
      const std::optional<int64_t> place = place_among(insert->position, elements.size() + 1);
      if (!place || !node.operand(1)->type.is_plain()) return nullptr;
      elements.insert(elements.begin() + *place, node.operand(1));
    } else {
      const auto place = place_among(node.as<SequenceErase>()->position, elements.size());
      if (!place) return nullptr;
      elements.erase(elements.begin() + *place);
    }
    return sequence_of_type(builder, elements, node.result()->type);
  }

  Substitution substitution_;
};

}  // namespace

void unpack_sequences(Function& function) {
  SequenceUnpacker unpacker;
  unpacker.unpack_in(function);
  if (unpacker.changed) tidy(function);
}

}  // namespace ringlet::passes
