// Unpacks codes in registers, for any number of lanes.
#include <algorithm>

#include "cpu/quantised_weights/code_panels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/quantised_weights/code_kernels.cpp"
#include <hwy/foreach_target.h>

#include "cpu/products/sums-inl.hpp"

// NOLINTBEGIN(*-avoid-c-arrays): registers.
HWY_BEFORE_NAMESPACE();
namespace ringlet::cpu::HWY_NAMESPACE::products {
namespace {

using Words = hn::RebindToSigned<Floats>;
using WordVector = hn::Vec<Words>;
constexpr Words words;

// In words: about what memory delivers to a core within its latency.
constexpr int64_t streaming_words = 512;

// Each reader turns the code in the lowest bits of each word into its level.

template <int Bits>
struct LinearCodes {
  static constexpr int bits = Bits;

  explicit HWY_INLINE LinearCodes(const float* /*levels*/) {}
  HWY_INLINE Vector read(WordVector codes) const {
    return hn::ConvertTo(floats, hn::And(codes, hn::Set(words, (1 << Bits) - 1)));
  }
};

struct TableCodes {
  static constexpr int bits = 4;

  explicit HWY_INLINE TableCodes(const float* from) : levels(from), low(hn::LoadU(floats, from)) {}
  HWY_INLINE Vector read(WordVector codes) const {
#if HWY_ARCH_X86 && HWY_MAX_BYTES == 64  // This instruction looks at only four bits of an index.
    return Vector{_mm512_maskz_permutexvar_ps(0xffff, codes.raw, low.raw)};
#elif HWY_MAX_BYTES == 32
    const auto indices = hn::IndicesFromVec(floats, hn::And(codes, hn::Set(words, 15)));
    return hn::TwoTablesLookupLanes(floats, low, hn::LoadU(floats, levels + lanes), indices);
#else
    return hn::GatherIndex(floats, levels, hn::And(codes, hn::Set(words, 15)));
#endif
  }

  const float* levels;
  Vector low;
};

// Walks down one panel.
template <class Codes, bool Subtracts>
class PanelReader {
 public:
  static constexpr int per_word = 32 / Codes::bits;

  HWY_INLINE PanelReader(const std::byte* packed, const CodePanels& format, int64_t panel)
      : format_(format),
        levels_(reinterpret_cast<const float*>(packed)),
        codes_(levels_),
        start_(levels_ + format.panel_start(panel)) {}

  // Calls `visit(first row of a word, code in it, vector, level - zero)` where the block meets
  // `rows`.
  template <class Visit>
  HWY_INLINE void read(int64_t block, Interval rows, const Visit& visit) const {
    const int64_t top = block * format_.block;
    const int64_t begin = std::max(top, rows.begin);
    const int64_t end = std::min(top + format_.block, rows.end);
    const float* header = start_ + block * format_.block_words();
    Vector zeros[panel_vectors];
    RINGLET_UNROLLED for (int v = 0; v < panel_vectors; ++v) {
      zeros[v] = format_.has_zeros ? hn::LoadU(floats, header + panel_width + v * lanes)
                                   : hn::Set(floats, -levels_[0]);
    }
    const auto* next = reinterpret_cast<const int32_t*>(header) + format_.header_words() +
                       (begin - top) / per_word * panel_width;
    RINGLET_ROLLED for (int64_t row = begin; row < end; row += per_word, next += panel_width) {
      WordVector word[panel_vectors];
      RINGLET_UNROLLED for (int v = 0; v < panel_vectors; ++v) {
        word[v] = hn::LoadU(words, next + v * lanes);
        if (v * lanes % 16 == 0) __builtin_prefetch(next + v * lanes + streaming_words);
      }
      RINGLET_UNROLLED for (int i = 0; i < per_word; ++i) {
        RINGLET_UNROLLED for (int v = 0; v < panel_vectors; ++v) {
          const Vector level = codes_.read(word[v]);
          visit(row, i, v, Subtracts ? hn::Sub(level, zeros[v]) : level);
          word[v] = hn::ShiftRight<Codes::bits>(word[v]);
        }
      }
    }
  }

  HWY_INLINE Vector scale(int64_t block, int vector) const {
    return hn::LoadU(floats, start_ + block * format_.block_words() + vector * lanes);
  }

 private:
  const CodePanels format_;  // A copy, which stores cannot alias.
  const float* levels_;
  Codes codes_;
  const float* start_;
};

// Out of line, since it runs once a panel and would otherwise be most of the code.
HWY_NOINLINE void store_totals(const Tile& tile, int row, const float* totals) {
  RINGLET_ROLLED for (int64_t column = 0; column < tile.columns; column += lanes) {
    const Partial access{static_cast<size_t>(std::min(lanes, tile.columns - column))};
    Sums<1, 1>{{{hn::Load(floats, totals + column)}}}.store(tile, row, column, access);
  }
}

// Each block is summed on its own and scaled once, which saves a multiplication for each weight.
template <int Rows, class Reader>
HWY_NOINLINE void multiply_rows(const Tile& tile, const CodePanels& format, int64_t panel) {
  if constexpr (Rows > 1) {
    if (tile.rows < Rows) return multiply_rows<Rows - 1, Reader>(tile, format, panel);
  }
  // A lone row has two sets of sums, since four chains cannot keep the multipliers busy.
  constexpr int chains = Rows == 1 ? 2 : 1;
  const Reader reader(tile.b, format, panel);
  const float* a = tile.a;
  const int64_t depth = format.depth;
  Sums<Rows, panel_vectors> totals;
  totals.clear();
  for (int64_t block = 0, count = format.blocks(); block < count; ++block) {
    Sums<Rows * chains, panel_vectors> sums;
    sums.clear();
    reader.read(block, {0, depth}, [&](int64_t k, int i, int v, Vector weight) HWY_ATTR {
      RINGLET_UNROLLED for (int row = 0; row < Rows; ++row) {
        Vector& sum = sums.at[row * chains + i % chains][v];
        sum = accumulate(hn::Set(floats, (a + row * depth + k)[i]), weight, sum);
      }
    });
    sums.each([&](Vector& sum, int row, int64_t column) HWY_ATTR {
      Vector& total = totals.at[row / chains][column / lanes];
      total = hn::MulAdd(sum, reader.scale(block, static_cast<int>(column / lanes)), total);
    });
  }
  HWY_ALIGN float spilled[Rows][panel_width];
  totals.each([&](Vector& total, int row, int64_t column)
                  HWY_ATTR { hn::Store(total, floats, spilled[row] + column); });
  for (int row = 0; row < Rows; ++row) store_totals(tile, row, spilled[row]);
}

template <class Reader>
HWY_NOINLINE void unpack_rows(const Reader& given, int64_t block_rows, Interval rows, float* to) {
  const Reader reader = given;
  for (int64_t block = rows.begin / block_rows; block * block_rows < rows.end; ++block) {
    Vector scales[panel_vectors];
    RINGLET_UNROLLED for (int v = 0; v < panel_vectors; ++v) scales[v] = reader.scale(block, v);
    reader.read(block, rows, [&](int64_t k, int i, int v, Vector weight) HWY_ATTR {
      float* row = to + (k - rows.begin + i) * panel_width;
      hn::StoreU(hn::Mul(weight, scales[v]), floats, row + v * lanes);
    });
  }
}

// Calls `action` with a null pointer to the quickest reader of the format.
template <class Action>
HWY_INLINE void with_reader(const CodePanels& format, const Action& action) {
  if (format.bits == 8) return action(static_cast<PanelReader<LinearCodes<8>, true>*>(nullptr));
  if constexpr (lanes < CodePanels::level_count) {
    if (format.is_linear) return action(static_cast<PanelReader<LinearCodes<4>, true>*>(nullptr));
  }
  if (format.has_zeros) return action(static_cast<PanelReader<TableCodes, true>*>(nullptr));
  action(static_cast<PanelReader<TableCodes, false>*>(nullptr));
}

void multiply_codes(const Tile& tile, const CodePanels& format, int64_t panel) {
  with_reader(format, [&]<class Reader>(Reader*) HWY_ATTR {
    multiply_rows<most_direct_rows, Reader>(tile, format, panel);
  });
}

void unpack_codes(const std::byte* packed, const CodePanels& format, int64_t panel, Interval rows,
                  float* to) {
  with_reader(format, [&]<class Reader>(Reader*) HWY_ATTR {
    unpack_rows(Reader(packed, format, panel), format.block, rows, to);
  });
}

}  // namespace
}  // namespace ringlet::cpu::HWY_NAMESPACE::products

namespace ringlet::cpu::HWY_NAMESPACE {

const CodeKernels* code_kernel_table() {
  static constexpr CodeKernels table{products::multiply_codes, products::unpack_codes};
  return &table;
}

}  // namespace ringlet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
// NOLINTEND(*-avoid-c-arrays)

#if HWY_ONCE
namespace ringlet::cpu {

HWY_EXPORT(code_kernel_table);

const CodeKernels& code_kernels() { return *HWY_DYNAMIC_DISPATCH(code_kernel_table)(); }

}  // namespace ringlet::cpu
#endif
