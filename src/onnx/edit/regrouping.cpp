#include "onnx/edit/regrouping.hpp"

#include <algorithm>

#include "onnx/edit/editing.hpp"
#include "support/error.hpp"

namespace ringlet::onnx {
namespace {

using ir::Extent;
using ir::Extents;
using Piece = Regroupings::Piece;
using Positions = std::vector<size_t>;

bool divides(const Extent& a, const Extent& b) { return exact_quotient(b, a).has_value(); }

// Factors, and the product of those before each one. That says where in the row it starts.
struct FactorRow {
  explicit FactorRow(Extents lengths) : extents(std::move(lengths)) {
    for (const Extent& extent : extents) starts.push_back(starts.back() * extent);
  }

  Positions units_at(const Extent& start) const {
    Positions units;
    for (size_t i = 0; i < extents.size(); ++i) {
      if (extents[i] == 1 && starts[i] == start) units.push_back(i);
    }
    return units;
  }

  Extents extents;
  Extents starts{1};
};

// Finds the axis of the target that a piece of the input belongs to. Both have their old sizes.
class PieceFinder {
 public:
  PieceFinder(const Regroupings::Site& site, const std::vector<Piece>& pieces, Extents input,
              Extents target, std::optional<size_t> inferred)
      : site_(site),
        pieces_(pieces),
        input_(std::move(input)),
        target_(std::move(target)),
        inferred_(inferred) {}

  std::optional<size_t> axis_of(size_t piece) const {
    const Extent& start = input_.starts[piece];
    const Extent& end = input_.starts[piece + 1];
    Positions spanning;
    for (size_t axis = 0; axis < target_.extents.size(); ++axis) {
      if (divides(target_.starts[axis], start) && divides(end, target_.starts[axis + 1])) {
        spanning.push_back(axis);
      }
    }
    if (start == end && !spanning.empty()) return axis_of_unit(piece, spanning);
    if (!spanning.empty()) return spanning[0];
    // It is split. Only a -1 says which part grows.
    const bool meets_inferred = inferred_ && !divides(end, target_.starts[*inferred_]) &&
                                !divides(target_.starts[*inferred_ + 1], start);
    return meets_inferred ? inferred_ : std::nullopt;
  }

  bool has_new_unit_beside(size_t piece) const {
    return has_new_unit_at(input_.starts[piece]) || has_new_unit_at(input_.starts[piece + 1]);
  }

  // All the factors of an axis, given its changed pieces. Empty unless it spans them.
  std::vector<Piece> factors_of(size_t axis, const Positions& changed) const {
    std::vector<Piece> factors;
    const auto fill = [&](const Extent& from, const Extent& to) {
      const std::optional<Extent> gap = exact_quotient(to, from);
      if (gap && *gap != 1) factors.push_back({*gap, *gap});
      return gap.has_value();
    };
    Extent reached = target_.starts[axis];
    for (const size_t piece : changed) {
      if (!fill(reached, input_.starts[piece])) return {};
      factors.push_back(pieces_[piece]);
      reached = input_.starts[piece + 1];
    }
    return fill(reached, target_.starts[axis + 1]) ? factors : std::vector<Piece>();
  }

 private:
  bool has_new_unit_at(const Extent& start) const {
    return target_.units_at(start).size() > input_.units_at(start).size();
  }

  // An extent of 1 takes no room in the row, so every axis that touches it spans it.
  std::optional<size_t> axis_of_unit(size_t piece, const Positions& touching) const {
    const Positions own = input_.units_at(input_.starts[piece]);
    const Positions units = target_.units_at(input_.starts[piece]);
    if (units.size() == own.size()) return units[std::ranges::find(own, piece) - own.begin()];
    if (units.size() == 1) return units[0];
    if (!units.empty()) {
      // A batch stays first, except in what a recurrent layer reads.
      if (piece == 0 && !is_read_by({"LSTM", "GRU", "RNN"})) return units[0];
      return inferred_among(units);
    }
    if (touching.size() == 1 && touching[0] == inferred_) return inferred_;
    // Exporters write a Transpose that moves only a 1 as a Reshape.
    const auto is_new_unit = [&](const Extent& start) { return has_new_unit_at(start); };
    if (std::ranges::any_of(target_.starts, is_new_unit)) return {};
    return touching.size() == 1 ? touching[0] : choose_side(piece, touching[0], touching[1]);
  }

  // These two readers are those of attention with the sequence first.
  std::optional<size_t> choose_side(size_t piece, size_t before, size_t after) const {
    if (after + 1 == target_.extents.size() && is_read_by({"MatMul", "Gemm"})) return before;
    for (const Node* reader : site_.readers) {
      const Attribute* order = is_op(*reader, "Transpose") ? reader->attribute("perm") : nullptr;
      if (order != nullptr && !order->integers.empty() && order->integers[0] == after) return after;
    }
    if (pieces_[piece].lean != 0) return pieces_[piece].lean < 0 ? before : after;
    return inferred_among({before, after});
  }

  std::optional<size_t> inferred_among(const Positions& axes) const {
    return inferred_ && std::ranges::count(axes, *inferred_) > 0 ? inferred_ : std::nullopt;
  }

  // As the first input.
  bool is_read_by(std::initializer_list<std::string_view> op_types) const {
    return std::ranges::any_of(site_.readers, [&](const Node* reader) {
      const Attribute* transposes = reader->attribute("transA");
      return std::ranges::count(op_types, reader->op_type) > 0 &&
             reader->inputs[0] == site_.node.outputs[0] &&
             (transposes == nullptr || transposes->integers == Dims{0});
    });
  }

  const Regroupings::Site& site_;
  const std::vector<Piece>& pieces_;
  FactorRow input_, target_;
  std::optional<size_t> inferred_;
};

// The entries that are computed from a changed extent of the piece, and so follow it already.
Positions entries_that_follow(const Piece& piece, const ir::Shape& target,
                              const ir::ExtentMap<Extent>& changed) {
  const Extents own = symbols_in(piece.now);
  Positions entries;
  for (size_t axis = 0; axis < target.size(); ++axis) {
    if (std::ranges::any_of(symbols_in(target[axis]), [&](const Extent& symbol) {
          return changed.contains(symbol) && std::ranges::count(own, symbol) > 0;
        })) {
      entries.push_back(axis);
    }
  }
  return entries;
}

}  // namespace

// An extent may have been made in several orders, as both batch * length and length * batch. It is
// then the one that the input came from.
const Regroupings::Merger* Regroupings::find_merger(const Site& site, const Extent& extent) const {
  const auto found = mergers_.find(extent);
  if (found == mergers_.end()) return nullptr;
  const std::vector<Merger>& all = found->second;
  const auto is_visible = [&](const Merger& each) { return !each.body || each.body == site.body; };
  const auto agrees = [&](const Merger& each) {
    return std::ranges::equal(each.pieces, all[0].pieces, {}, &Piece::now, &Piece::now);
  };
  if (std::ranges::all_of(all, agrees)) {
    const auto first = std::ranges::find_if(all, is_visible);
    return first != all.end() ? &*first : nullptr;
  }
  for (const Node* node = &site.node; !node->inputs.empty();) {
    const auto producer = site.producers.find(node->inputs[0]);
    if (producer == site.producers.end()) break;
    node = producer->second;
    const auto merger = std::ranges::find(all, node, &Merger::node);
    if (merger != all.end()) return &*merger;
  }
  return nullptr;
}

std::vector<Piece> Regroupings::pieces_of(const Site& site, const ir::Shape& input) const {
  std::vector<Piece> pieces;
  for (int64_t axis = 0; axis < std::ssize(input); ++axis) {
    const Extent& now = input[axis];
    if (const Merger* merger = find_merger(site, now)) {
      pieces.insert(pieces.end(), merger->pieces.begin(), merger->pieces.end());
    } else {
      pieces.push_back({now, substitute(now, old_sizes_), {site.node.inputs[0], axis}});
    }
  }
  return pieces;
}

void Regroupings::remember(const Site& site, std::vector<Piece> pieces) {
  if (pieces.size() < 2) return;
  Extent whole = 1;
  for (Piece& piece : pieces) {
    whole = whole * piece.now;
    piece.lean = &piece == &pieces.back() ? -1 : 1;
  }
  std::vector<Merger>& all = mergers_[whole];
  if (std::ranges::count(all, &site.node, &Merger::node) > 0) return;
  all.push_back({std::move(pieces), &site.node, site.body});
}

std::vector<NewExtent> Regroupings::follow(const Site& site, const ir::Shape& input,
                                           const ir::Shape& target) {
  const std::vector<Piece> pieces = pieces_of(site, input);
  Extents old_input;
  for (const Piece& piece : pieces) old_input.push_back(piece.was);
  const Extent size = product(old_input);
  if (size == 0 || std::ranges::none_of(pieces, &Piece::has_changed)) return {};

  Extents old_target;
  for (const Extent& extent : target) old_target.push_back(substitute(extent, old_sizes_));
  std::optional<size_t> inferred;
  if (const auto found = std::ranges::find(target, -1); found != target.end()) {
    inferred = found - target.begin();
    const Extent others = -product(old_target);
    old_target[*inferred] = exact_quotient(size, others).value_or(floor_div(size, others));
  } else if (product(old_target) != size) {
    return {};  // It depends on data, and a check will tell.
  }

  const PieceFinder finder(site, pieces, old_input, old_target, inferred);
  // A multiple of a batch that was 1 may hold that batch on either side.
  const auto hides_a_unit = [&](size_t i) {
    const auto was_one = [&](const Extent& symbol) { return substitute(symbol, old_sizes_) == 1; };
    return pieces[i].was != 1 && std::ranges::any_of(symbols_in(pieces[i].now), was_one) &&
           finder.has_new_unit_beside(i);
  };
  std::vector<Positions> members(target.size());
  std::vector<NewExtent> entries;
  for (size_t i = 0; i < pieces.size(); ++i) {
    const Piece& piece = pieces[i];
    if (!piece.has_changed()) continue;
    if (const Positions axes = entries_that_follow(piece, target, old_sizes_); !axes.empty()) {
      if (axes.size() == 1) members[axes[0]].push_back(i);
      continue;
    }
    const std::optional<size_t> axis = hides_a_unit(i) ? std::nullopt : finder.axis_of(i);
    const bool is_number = axis && target[*axis].is_constant() && piece.was.is_constant();
    if (!is_number && (!axis || axis != inferred)) {
      fail(ErrorKind::invalid_model, "there is no one way to reshape {} as {} was to {}",
           to_string(input), to_string(old_input), to_string(old_target));
    }
    members[*axis].push_back(i);
    if (axis == inferred) continue;
    if (entries.empty() || entries.back().position != *axis) {
      entries.push_back({*axis, target[*axis].offset(), {}, 1});
    }
    entries.back().coefficient /= piece.was.offset();
    entries.back().factors.push_back(piece.source);
    entries.back().value = entries.back().value * piece.now;
  }
  for (NewExtent& entry : entries) entry.value = entry.value * entry.coefficient;
  for (size_t axis = 0; axis < target.size(); ++axis) {
    if (!members[axis].empty()) remember(site, finder.factors_of(axis, members[axis]));
  }
  return entries;
}

}  // namespace ringlet::onnx
