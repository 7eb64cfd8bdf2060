#include "cpu/tied_tables.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "cpu/products/microkernels.hpp"
#include "ir/builder.hpp"
#include "passes/rewriting.hpp"

namespace ringlet::cpu {
namespace {

// A smaller table is quicker to read by its own rows, and no burden to keep.
constexpr int64_t least_tied_elements = 1 << 16;
// A multiple of every vector's length.
constexpr int64_t cells_at_once = 256;

template <class Cell>
void read_cells(const PanelRows& rows, const std::byte* packed, int64_t row, int64_t first,
                int64_t count, Cell* to) {
  const Cell* column = reinterpret_cast<const Cell*>(packed) + rows.start +
                       row / rows.width * rows.panel_step + row % rows.width;
  for (int64_t cell = first, end = first + count; cell < end;) {
    const int64_t run = cell / rows.run;
    const Cell* from = column + (run + 1) * rows.gap;
    for (const int64_t last = std::min(end, (run + 1) * rows.run); cell < last; ++cell) {
      *to++ = static_cast<Cell>(from[cell * rows.width] ^ rows.flips);
    }
  }
}

}  // namespace

void PanelRows::read(const std::byte* packed, DType storage, int64_t row, DType dtype,
                     int64_t bytes, std::byte* to) const {
  const bool widens = dtype == DType::f32 && storage != DType::f32;
  const int64_t cell_bytes = size_of(widens ? dtype : storage);
  std::array<uint16_t, cells_at_once> halves{};
  std::array<uint32_t, cells_at_once> words;
  std::array<float, cells_at_once> widened;
  for (int64_t done = 0; done < bytes; done += cells_at_once * cell_bytes) {
    const int64_t length = std::min(cells_at_once * cell_bytes, bytes - done);
    const int64_t count = (length + cell_bytes - 1) / cell_bytes;
    const void* cells = words.data();
    if (size_of(storage) == sizeof(uint32_t)) {
      read_cells(*this, packed, row, done / cell_bytes, count, words.data());
    } else {
      read_cells(*this, packed, row, done / cell_bytes, count, halves.data());
      cells = halves.data();
    }
    if (widens) {
      microkernels().widen(static_cast<const std::byte*>(cells), cells_at_once, storage,
                           widened.data());
      cells = widened.data();
    }
    std::memcpy(to + done, cells, length);
  }
}

bool is_same_owner(const std::weak_ptr<const void>& a, const std::shared_ptr<const void>& b) {
  return !a.owner_before(b) && !b.owner_before(a);
}

void TiedTables::offer(const Tensor& table, const Tensor& packed, const PanelRows& rows) {
  if (table.size() < least_tied_elements || !table.is_dense()) return;
  offers_.insert_or_assign(table.data,
                           Offer{table.owner,
                                 table.dtype,
                                 table.shape,
                                 {std::string(panel_rows_format), rows.parameters(), packed}});
}

void TiedTables::redirect_gathers(ir::Function& function) {
  ir::walk(function, [&](ir::Node& node) {
    const auto* gather = node.as<ir::Gather>();
    if (gather == nullptr || gather->axis != 0 || node.operands().size() != 2) return;
    const Tensor* table = constant_of(node.operand(0));
    const auto found = table != nullptr ? offers_.find(table->data) : offers_.end();
    if (found == offers_.end()) return;
    const Offer& offer = found->second;
    if (!is_same_owner(offer.owner, table->owner) || table->dtype != offer.dtype ||
        !table->is_dense() || table->shape[0] != offer.shape[0] ||
        table->size() != element_count(offer.shape)) {
      return;
    }
    ir::Value* packed = ir::Builder(node).insert(offer.packed).add_result(node.operand(0)->type);
    passes::replace_operands(node, {packed, node.operand(1)});
  });
  offers_.clear();
}

}  // namespace ringlet::cpu
