// Lets a gather read a table from the panels that a product packed it into, as when a decoder's
// embedding is also its last layer. The table itself then need not be kept.
#pragma once

#include <map>
#include <memory>
#include <string_view>

#include "ir/graph.hpp"

namespace ringlet::cpu {

constexpr std::string_view panel_rows_format = "panel_rows";

// Where a table's rows lie in packed data, in elements of that data. Each row is a column of a
// panel. Floats may have been narrowed, and the bytes of codes are held four to a u32.
struct PanelRows {
  int64_t width = 0;       // Of a panel.
  int64_t start = 0;       // Of the first panel.
  int64_t panel_step = 0;  // From panel to panel.
  int64_t run = 0;         // A row comes in runs of this many elements,
  int64_t gap = 0;         // each after a gap that is no part of the table.
  int64_t flips = 0;       // What each u32 has been xored with.

  Dims parameters() const { return {width, start, panel_step, run, gap, flips}; }
  static PanelRows of(const Dims& p) { return {p[0], p[1], p[2], p[3], p[4], p[5]}; }

  // Writes a row of `bytes` bytes, in the table's own type.
  void read(const std::byte* packed, DType storage, int64_t row, DType dtype, int64_t bytes,
            std::byte* to) const;
};

class TiedTables {
 public:
  // Notes that `packed` holds every element of this matrix.
  void offer(const Tensor& table, const Tensor& packed, const PanelRows& rows);
  // A pass, which must come last: no other knows that a gather's operand may be packed.
  void redirect_gathers(ir::Function& function);

 private:
  struct Offer {
    std::weak_ptr<const void> owner;  // Tells the table from a later one at the same address.
    DType dtype;
    Dims shape;
    ir::Packed packed;
  };

  std::map<const std::byte*, Offer> offers_;
};

// Whether the two share their ownership, or did.
bool is_same_owner(const std::weak_ptr<const void>& a, const std::shared_ptr<const void>& b);

}  // namespace ringlet::cpu
