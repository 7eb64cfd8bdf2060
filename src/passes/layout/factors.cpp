#include "passes/layout/factors.hpp"

#include <algorithm>

namespace ringlet::passes {

using namespace ir;

namespace {

std::optional<Extent> cofactor(const Extent& whole, const Extent& part) {
  if (whole == part) return 1;
  if (whole == 0 || part == 0) return std::nullopt;
  const std::optional<Extent> quotient = exact_quotient(whole, part);
  return quotient && quotient->range().low >= 0 ? quotient : std::nullopt;
}

}  // namespace

Piece Factors::add(const Extent& extent) {
  factors_.push_back({extent, {}});
  return {std::ssize(factors_) - 1, extent};
}

std::optional<FactoredAxes> Factors::reshaped(const FactoredAxes& axes, const Shape& shape) {
  std::optional<Pieces> pieces = finest(axes);
  if (!pieces) return std::nullopt;
  auto next = pieces->begin();
  FactoredAxes result;
  for (Extent wanted : shape) {
    Pieces& axis = result.emplace_back();
    while (wanted != 1) {
      if (next == pieces->end()) return std::nullopt;
      if (const std::optional<Extent> rest = cofactor(wanted, next->extent)) {
        axis.push_back(*next++);
        wanted = *rest;
        continue;
      }
      const std::optional<Extent> inner = cofactor(next->extent, wanted);
      if (!inner || next->extent != factors_[next->factor].extent) return std::nullopt;
      const Pieces parts{add(wanted), add(*inner)};
      factors_[next->factor].parts = parts;
      axis.push_back(parts[0]);
      *next = parts[1];
      wanted = 1;
    }
  }
  return next == pieces->end() ? std::optional(result) : std::nullopt;
}

FactoredAxes Factors::unwidened(FactoredAxes axes) const {
  for (Pieces& axis : axes) {
    for (Piece& piece : axis) piece.extent = factors_[piece.factor].extent;
  }
  return axes;
}

std::optional<Pieces> Factors::finest(const FactoredAxes& axes) const {
  Pieces pieces;
  for (const Pieces& axis : axes) {
    for (const Piece& piece : axis) {
      if (!append_finest(piece, pieces)) return std::nullopt;
    }
  }
  return pieces;
}

bool Factors::append_finest(const Piece& piece, Pieces& pieces) const {
  const Factor& factor = factors_[piece.factor];
  if (piece.extent == 1) return true;
  if (factor.parts.empty()) {
    pieces.push_back(piece);
    return true;
  }
  return piece.extent == factor.extent && append_finest(factor.parts[0], pieces) &&
         append_finest(factor.parts[1], pieces);
}

std::optional<FactoredAxes> axes_beside(const FactoredAxes& axes, const Shape& shape) {
  FactoredAxes result(shape.size());
  for (size_t back = 1; back <= shape.size(); ++back) {
    const Extent& extent = shape[shape.size() - back];
    if (extent == 1) continue;
    if (back > axes.size()) return std::nullopt;
    Pieces& pieces = result[shape.size() - back] = axes[axes.size() - back];
    Extent whole = 1;
    for (const Piece& piece : pieces) whole = whole * piece.extent;
    if (whole == extent) continue;
    if (pieces.size() != 1) return std::nullopt;
    pieces[0].extent = extent;
  }
  return result;
}

Value* arrange(Builder& builder, Value* value, const Pieces& pieces, const Dims& order) {
  Shape own;
  for (const Piece& piece : pieces) own.push_back(piece.extent);
  Dims permutation;
  Shape shape;
  for (const int64_t factor : order) {
    const auto piece = std::ranges::find(pieces, factor, &Piece::factor);
    if (piece != pieces.end()) permutation.push_back(piece - pieces.begin());
    shape.push_back(piece != pieces.end() ? piece->extent : 1);
  }
  if (!std::ranges::is_sorted(permutation)) {
    value = builder.add(Transpose{permutation}, {builder.add(Reshape{own}, {value})});
  }
  return builder.add(Reshape{shape}, {value});
}

}  // namespace ringlet::passes
