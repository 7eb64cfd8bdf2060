// Unpacks codes in registers, for any number of lanes.
#include <algorithm>
#include <cmath>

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

// Each reader calls `visit(i, x)` for each code i of the words, whose level is x * unit(i).

// A code is masked where it lies in its half of the word, which saves shifting it down.
template <int Bits>
struct LinearCodes {
  static constexpr int per_word = 32 / Bits;
  static constexpr int per_half = per_word / 2;
  static constexpr float unit(int i) { return 1.0F / (1 << (i % per_half * Bits)); }

  explicit HWY_INLINE LinearCodes(const float* /*levels*/) {}

  template <class Visit>
  HWY_INLINE void each(WordVector codes, const Visit& visit) const {
    RINGLET_UNROLLED for (int i = 0; i < per_word; ++i) {
      if (i == per_half) codes = hn::ShiftRight<16>(codes);
      const WordVector mask = hn::Set(words, ((1 << Bits) - 1) << (i % per_half * Bits));
      visit(i, hn::ConvertTo(floats, hn::And(codes, mask)));
    }
  }
};

#if HWY_MAX_BYTES < 64 && HWY_TARGET != HWY_SSE2

// Looks up each byte of the levels apart, and interleaves the four. That takes three shuffles
// within 128-bit blocks for a vector, which on Zen 3 is three times as fast as two across them.
struct TableCodes {
  static constexpr int per_word = 8;
  static constexpr float unit(int /*i*/) { return 1; }
  using Bytes = hn::Repartition<uint8_t, Floats>;
  static constexpr Bytes bytes{};

  explicit HWY_INLINE TableCodes(const float* levels) {
    const auto* from = reinterpret_cast<const uint8_t*>(levels);
    HWY_ALIGN uint8_t apart[4][CodePanels::level_count];
    const hn::Full128<uint8_t> block;
    hn::Vec<decltype(block)> plane[4];
    hn::LoadInterleaved4(block, from, plane[0], plane[1], plane[2], plane[3]);
    RINGLET_UNROLLED for (int i = 0; i < 4; ++i) {
      hn::Store(plane[i], block, apart[i]);
      planes[i] = hn::LoadDup128(bytes, apart[i]);
    }
  }

  template <class Visit>
  HWY_INLINE void each(WordVector codes, const Visit& visit) const {
    const hn::Repartition<uint16_t, Floats> halves;
    // Interleaving transposes each square of four words by four bytes, so this does too.
    const auto square =
        hn::Dup128VecFromValues(bytes, 0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    const auto pairs = hn::BitCast(halves, hn::TableLookupBytes(hn::BitCast(bytes, codes), square));
    RINGLET_UNROLLED for (int odd = 0; odd < 2; ++odd) {
      const auto nibbles = hn::BitCast(bytes, odd == 1 ? hn::ShiftRight<4>(pairs) : pairs);
      const auto indices = hn::And(nibbles, hn::Set(bytes, 15));
      hn::Vec<Bytes> found[4];
      RINGLET_UNROLLED for (int i = 0; i < 4; ++i) {
        found[i] = hn::TableLookupBytes(planes[i], indices);
      }
      const auto visit_two = [&](int i, auto low, auto high) HWY_ATTR {
        visit(i, hn::BitCast(floats, hn::InterleaveLower(halves, low, high)));
        visit(i + 2, hn::BitCast(floats, hn::InterleaveUpper(halves, low, high)));
      };
      visit_two(odd, hn::ZipLower(halves, found[0], found[1]),
                hn::ZipLower(halves, found[2], found[3]));
      visit_two(odd + 4, hn::ZipUpper(halves, found[0], found[1]),
                hn::ZipUpper(halves, found[2], found[3]));
    }
  }

  hn::Vec<Bytes> planes[4];
};

#else

struct TableCodes {
  static constexpr int per_word = 8;
  static constexpr float unit(int /*i*/) { return 1; }

  explicit HWY_INLINE TableCodes(const float* from) : levels(from) {}

  template <class Visit>
  HWY_INLINE void each(WordVector codes, const Visit& visit) const {
    RINGLET_UNROLLED for (int i = 0; i < per_word; ++i, codes = hn::ShiftRight<4>(codes)) {
#if HWY_ARCH_X86 && HWY_MAX_BYTES == 64  // This instruction looks at only four bits of an index.
      const Vector table = hn::LoadU(floats, levels);
      visit(i, Vector{_mm512_maskz_permutexvar_ps(0xffff, codes.raw, table.raw)});
#else
      visit(i, hn::GatherIndex(floats, levels, hn::And(codes, hn::Set(words, 15))));
#endif
    }
  }

  const float* levels;
};

#endif

template <class Codes>
class PanelReader {
 public:
  HWY_INLINE PanelReader(const std::byte* packed, const CodePanels& format)
      : levels_(reinterpret_cast<const float*>(packed)),
        codes_(levels_),
        has_zeros_(format.has_zeros),
        // A table has the shared zero in it already.
        shared_zero_(format.is_linear ? -levels_[0] : 0),
        header_words_(format.header_words()),
        block_words_(format.block_words()),
        panel_words_(format.blocks() * block_words_) {}

  HWY_INLINE const float* block_at(int64_t panel, int64_t block) const {
    return levels_ + CodePanels::level_count + panel * panel_words_ + block * block_words_;
  }
  HWY_INLINE Vector scales(const float* block, int64_t column) const {
    return hn::LoadU(floats, block + column);
  }
  HWY_INLINE Vector zeros(const float* block, int64_t column) const {
    return has_zeros_ ? hn::LoadU(floats, block + panel_width + column)
                      : hn::Set(floats, shared_zero_);
  }

  // Calls `visit(first row of a word, code in it, vector, x)` for these rows of a block.
  template <class Visit>
  HWY_INLINE void read(const float* block, Interval rows, const Visit& visit) const {
    const auto* next = reinterpret_cast<const int32_t*>(block) + header_words_ +
                       rows.begin * (panel_width / Codes::per_word);
    RINGLET_ROLLED for (int64_t row = rows.begin; row < rows.end; row += Codes::per_word) {
      RINGLET_UNROLLED for (int v = 0; v < panel_vectors; ++v, next += lanes) {
        codes_.each(hn::LoadU(words, next), [&](int i, Vector x) HWY_ATTR { visit(row, i, v, x); });
      }
    }
  }

 private:
  const float* levels_;
  Codes codes_;
  bool has_zeros_;
  float shared_zero_;
  int64_t header_words_;
  int64_t block_words_;
  int64_t panel_words_;
};

// Each element is multiplied by the unit of the code that it will meet.
template <class Codes>
bool stage_row(const float* row, const CodePanels& format, float* to) {
  const hn::Full128<float> four;
  const auto units =
      hn::Dup128VecFromValues(four, Codes::unit(0), Codes::unit(1), Codes::unit(2), Codes::unit(3));
  const int64_t depth = format.depth;
  const int64_t padded = format.blocks() * format.block;
  const int64_t stretch = format.stretch();
  float* sums = to + padded;
  bool is_finite = true;
  for (int64_t k = 0, block_end = format.block; k < padded; ++sums) {
    if (k == block_end) block_end += format.block;
    auto sum = hn::Zero(four);
    for (const int64_t end = std::min(k + stretch, block_end); k < end; k += 4) {
      const auto x = k + 4 <= depth ? hn::LoadU(four, row + k)
                     : k < depth    ? hn::LoadN(four, row + k, depth - k)
                                    : hn::Zero(four);
      hn::StoreU(hn::Mul(x, units), four, to + k);
      sum = hn::Add(sum, x);
    }
    *sums = hn::ReduceSum(four, sum);
    is_finite &= std::isfinite(*sums);
  }
  return is_finite;
}

// Out of line, since it runs once a panel and would otherwise be most of the code.
HWY_NOINLINE void store_totals(const Tile& tile, int64_t left, const float* totals) {
  const int64_t count = std::min(panel_width, tile.columns - left);
  RINGLET_ROLLED for (int row = 0; row < tile.rows; ++row, totals += panel_width) {
    RINGLET_ROLLED for (int64_t column = 0; column < count; column += lanes) {
      const Partial access{static_cast<size_t>(std::min(lanes, count - column))};
      Sums<1, 1>{{{hn::Load(floats, totals + column)}}}.store(tile, row, left + column, access);
    }
  }
}

// The staged rows, at one stretch of a block.
struct Stretch {
  Interval rows;      // Within the block.
  const float* a;     // At the top of the block.
  const float* sums;  // Of `a` over `rows`.
  int64_t row_step;
};

// Adds scale * (sum(a * level) - zero * sum(a)), so that a weight takes no arithmetic of its own.
template <int Rows, class Codes>
HWY_INLINE void add_stretch(const PanelReader<Codes>& reader, const float* block,
                            const Stretch& stretch, float* totals) {
  // A lone row has two sets of sums, since few chains cannot keep the multipliers busy.
  constexpr int chains = Rows == 1 ? 2 : 1;
  Sums<Rows * chains, panel_vectors> sums;
  sums.clear();
  reader.read(block, stretch.rows, [&](int64_t k, int i, int v, Vector x) HWY_ATTR {
    RINGLET_UNROLLED for (int row = 0; row < Rows; ++row) {
      Vector& sum = sums.at[row * chains + (i + i / 2) % chains][v];
      sum = accumulate(hn::Set(floats, (stretch.a + row * stretch.row_step + k)[i]), x, sum);
    }
  });
  RINGLET_UNROLLED for (int row = 0; row < Rows; ++row) {
    const Vector a_sum = hn::Set(floats, stretch.sums[row * stretch.row_step]);
    RINGLET_UNROLLED for (int v = 0; v < panel_vectors; ++v, totals += lanes) {
      Vector sum = sums.at[row * chains][v];
      if constexpr (chains == 2) sum = hn::Add(sum, sums.at[1][v]);
      sum = hn::NegMulAdd(reader.zeros(block, v * lanes), a_sum, sum);
      const Vector total = hn::Load(floats, totals);
      hn::Store(hn::MulAdd(sum, reader.scales(block, v * lanes), total), floats, totals);
    }
  }
}

// The panels are cut into runs, which take turns a stretch at a time.
template <int Rows, class Codes>
HWY_NOINLINE void multiply_rows(const Tile& tile, const CodePanels& given, Interval panels) {
  if constexpr (Rows > 1) {
    if (tile.rows < Rows) return multiply_rows<Rows - 1, Codes>(tile, given, panels);
  }
  const CodePanels format = given;  // A copy, which stores cannot alias.
  const PanelReader<Codes> reader(tile.b, format);
  const int64_t blocks = format.blocks();
  const int64_t longest = format.stretch();
  const int64_t run = divide_up(panels.size(), memory_streams);
  for (int64_t first = panels.begin; first < panels.begin + run; ++first) {
    const int64_t streams = divide_up(panels.end - first, run);
    HWY_ALIGN float totals[memory_streams][Rows * panel_width] = {};
    Stretch stretch{{}, tile.a, tile.a + blocks * format.block, format.staged_size()};
    for (int64_t block = 0; block < blocks; ++block, stretch.a += format.block) {
      for (int64_t top = 0; top < format.block; top += longest, ++stretch.sums) {
        stretch.rows = {top, std::min(top + longest, format.block)};
        RINGLET_ROLLED for (int64_t stream = 0; stream < streams; ++stream) {
          const float* codes = reader.block_at(first + stream * run, block);
          add_stretch<Rows>(reader, codes, stretch, totals[stream]);
        }
      }
    }
    for (int64_t stream = 0; stream < streams; ++stream) {
      store_totals(tile, (first - panels.begin + stream * run) * panel_width, totals[stream]);
    }
  }
}

template <class Codes>
HWY_NOINLINE void unpack_rows(const std::byte* packed, const CodePanels& format, int64_t panel,
                              Interval rows, float* to) {
  const PanelReader<Codes> reader(packed, format);
  const int64_t height = format.block;
  for (int64_t index = rows.begin / height; index * height < rows.end; ++index) {
    const int64_t top = index * height;
    const float* block = reader.block_at(panel, index);
    Vector scales[panel_vectors];
    Vector zeros[panel_vectors];
    RINGLET_UNROLLED for (int v = 0; v < panel_vectors; ++v) {
      scales[v] = reader.scales(block, v * lanes);
      zeros[v] = reader.zeros(block, v * lanes);
    }
    const Interval own{std::max<int64_t>(rows.begin - top, 0), std::min(rows.end - top, height)};
    reader.read(block, own, [&](int64_t k, int i, int v, Vector x) HWY_ATTR {
      const Vector centred = hn::MulSub(x, hn::Set(floats, Codes::unit(i)), zeros[v]);
      float* row = to + (top + k - rows.begin + i) * panel_width;
      hn::StoreU(hn::Mul(centred, scales[v]), floats, row + v * lanes);
    });
  }
}

// Calls `action` with a null pointer to the format's kind of codes.
template <class Action>
HWY_INLINE auto with_codes(const CodePanels& format, const Action& action) {
  if (format.bits == 8) return action(static_cast<LinearCodes<8>*>(nullptr));
  if (format.is_linear) return action(static_cast<LinearCodes<4>*>(nullptr));
  return action(static_cast<TableCodes*>(nullptr));
}

bool stage_for_codes(const float* row, const CodePanels& format, float* to) {
  return with_codes(
      format, [&]<class Codes>(Codes*) HWY_ATTR { return stage_row<Codes>(row, format, to); });
}

void multiply_codes(const Tile& tile, const CodePanels& format, Interval panels) {
  with_codes(format, [&]<class Codes>(Codes*) HWY_ATTR {
    multiply_rows<most_direct_rows, Codes>(tile, format, panels);
  });
}

void unpack_codes(const std::byte* packed, const CodePanels& format, int64_t panel, Interval rows,
                  float* to) {
  with_codes(format, [&]<class Codes>(Codes*)
                         HWY_ATTR { unpack_rows<Codes>(packed, format, panel, rows, to); });
}

}  // namespace
}  // namespace ringlet::cpu::HWY_NAMESPACE::products

namespace ringlet::cpu::HWY_NAMESPACE {

const CodeKernels* code_kernel_table() {
  static constexpr CodeKernels table{products::stage_for_codes, products::multiply_codes,
                                     products::unpack_codes};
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
