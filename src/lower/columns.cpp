#include "lower/columns.hpp"

#include <algorithm>
#include <ranges>

namespace ringlet::lower {
namespace {

// Fewer columns would leave each cache line to be written by several steps.
constexpr int64_t fewest_columns = 16;

int64_t width_of(const ir::Value* value) { return value->shape().back().offset(); }

class ColumnPlacer {
 public:
  ColumnPlacer(const Target& target, const KvCaches& caches) : target_(target), caches_(caches) {}

  // Later concats come first, since they are the wider.
  ColumnPlaces place(const ir::Function& function) && {
    std::vector<const ir::Node*> concats;
    walk(function, [&](const ir::Node& node) {
      if (joins_columns(node)) concats.push_back(&node);
    });
    for (const ir::Node* concat : std::views::reverse(concats)) place_operands(*concat);
    return std::move(places_);
  }

 private:
  // An output's concat is left to write to the caller's memory.
  bool joins_columns(const ir::Node& node) const {
    const auto* concat = node.as<ir::Concat>();
    if (concat == nullptr) return false;
    const ir::Value* result = node.result();
    const auto has_width = [](const ir::Value* part) { return part->shape().back().is_constant(); };
    const auto is_yield = [](const ir::Use& use) { return use.node->is<ir::Yield>(); };
    return concat->axis + 1 == result->rank() && result->type.memory == ir::Memory::host &&
           !caches_.contains(result) && std::ranges::all_of(node.operands(), has_width) &&
           std::ranges::none_of(result->uses(), is_yield);
  }

  // With the whole's own extents, the part cannot be computed before those are known.
  static bool has_same_rows(const ir::Value* part, const ir::Value* whole) {
    return &part->region() == &whole->region() &&
           std::equal(part->shape().begin(), part->shape().end() - 1, whole->shape().begin());
  }

  bool can_move(const ir::Value* part, const ir::Value* whole) const {
    const ir::Node* producer = part->producer();
    if (producer == nullptr || places_.contains(part) || !has_same_rows(part, whole) ||
        width_of(part) < fewest_columns) {
      return false;
    }
    if (producer->is<ir::Concat>()) return joins_columns(*producer);
    return producer->traits().needs_kernel() && target_.kernel_for(*producer).writes_columns;
  }

  // Where the operands already lie side by side, if they do.
  std::optional<Columns> common_place(const ir::Node& concat) const {
    const auto first = places_.find(concat.operand(0));
    if (first == places_.end() || !has_same_rows(concat.result(), first->second.whole)) return {};
    Columns next = first->second;
    for (const ir::Value* part : concat.operands()) {
      const auto found = places_.find(part);
      if (found == places_.end() || found->second != next) return {};
      next.first += width_of(part);
    }
    return first->second;
  }

  void place_operands(const ir::Node& concat) {
    const ir::Value* result = concat.result();
    const auto given = places_.find(result);
    const Columns place =
        given != places_.end() ? given->second : common_place(concat).value_or(Columns{result, 0});
    bool is_useful = place.whole != result;
    Columns next = place;
    for (const ir::Value* part : concat.operands()) {
      if (can_move(part, result)) {
        places_.emplace(part, next);
        is_useful = true;
      }
      next.first += width_of(part);
    }
    if (is_useful) places_.emplace(result, place);
  }

  const Target& target_;
  const KvCaches& caches_;
  ColumnPlaces places_;
};

}  // namespace

ColumnPlaces find_column_places(const ir::Function& function, const Target& target,
                                const KvCaches& caches) {
  return ColumnPlacer(target, caches).place(function);
}

}  // namespace ringlet::lower
