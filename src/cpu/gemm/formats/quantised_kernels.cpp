// Unpacks quantised values in registers, for any number of lanes.
#include <algorithm>
#include <cmath>

#include "cpu/gemm/formats/quantised_kernels.hpp"

#include "cpu/simd/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/gemm/formats/quantised_kernels.cpp"
#include <hwy/foreach_target.h>

#include "cpu/gemm/formats/quantised-inl.hpp"

// NOLINTBEGIN(*-avoid-c-arrays): registers.
HWY_BEFORE_NAMESPACE();
namespace ringlet::cpu::HWY_NAMESPACE::gemm {
namespace {

using Words = hn::RebindToSigned<Floats>;
using WordVector = hn::Vec<Words>;
constexpr Words words;

// Each reader calls `visit(i, x)` for each value i of the words, which stands for x * unit(i).

// A value is masked where it lies in its half of the word, which saves shifting it down.
template <int Bits>
struct LinearValues {
  static constexpr int per_word = 32 / Bits;
  static constexpr int per_half = per_word / 2;
  static constexpr float unit(int i) { return 1.0F / (1 << (i % per_half * Bits)); }

  explicit HWY_INLINE LinearValues(const float* /*codebook*/) {}

  template <class Visit>
  HWY_INLINE void each(WordVector values, const Visit& visit) const {
    RINGLET_UNROLLED for (int i = 0; i < per_word; ++i) {
      if (i == per_half) values = hn::ShiftRight<16>(values);
      const WordVector mask = hn::Set(words, ((1 << Bits) - 1) << (i % per_half * Bits));
      visit(i, hn::ConvertTo(floats, hn::And(values, mask)));
    }
  }
};

#if HWY_MAX_BYTES < 64 && HWY_TARGET != HWY_SSE2

// Looks up each byte of the codebook apart, and interleaves the four. That takes three shuffles
// within 128-bit blocks for a vector, which on Zen 3 is three times as fast as two across them.
struct CodebookValues {
  static constexpr int per_word = 8;
  static constexpr float unit(int /*i*/) { return 1; }
  using Bytes = hn::Repartition<uint8_t, Floats>;
  static constexpr Bytes bytes{};

  explicit HWY_INLINE CodebookValues(const float* codebook) {
    const auto* from = reinterpret_cast<const uint8_t*>(codebook);
    HWY_ALIGN uint8_t apart[4][QuantisedPanels::codebook_size];
    const hn::Full128<uint8_t> block;
    hn::Vec<decltype(block)> plane[4];
    hn::LoadInterleaved4(block, from, plane[0], plane[1], plane[2], plane[3]);
    RINGLET_UNROLLED for (int i = 0; i < 4; ++i) {
      hn::Store(plane[i], block, apart[i]);
      planes[i] = hn::LoadDup128(bytes, apart[i]);
    }
  }

  template <class Visit>
  HWY_INLINE void each(WordVector values, const Visit& visit) const {
    const hn::Repartition<uint16_t, Floats> halves;
    // Interleaving transposes each square of four words by four bytes, so this does too.
    const auto square =
        hn::Dup128VecFromValues(bytes, 0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    const auto pairs =
        hn::BitCast(halves, hn::TableLookupBytes(hn::BitCast(bytes, values), square));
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

struct CodebookValues {
  static constexpr int per_word = 8;
  static constexpr float unit(int /*i*/) { return 1; }

  explicit HWY_INLINE CodebookValues(const float* from) : codebook(from) {}

  template <class Visit>
  HWY_INLINE void each(WordVector values, const Visit& visit) const {
    RINGLET_UNROLLED for (int i = 0; i < per_word; ++i, values = hn::ShiftRight<4>(values)) {
#if HWY_ARCH_X86 && HWY_MAX_BYTES == 64  // This instruction looks at only four bits of an index.
      const Vector table = hn::LoadU(floats, codebook);
      visit(i, Vector{_mm512_maskz_permutexvar_ps(0xffff, values.raw, table.raw)});
#else
      visit(i, hn::GatherIndex(floats, codebook, hn::And(values, hn::Set(words, 15))));
#endif
    }
  }

  const float* codebook;
};

#endif

template <class Values>
class PanelReader {
 public:
  HWY_INLINE PanelReader(const Tile& tile, const QuantisedPanels& layout)
      : panels_(reinterpret_cast<const float*>(tile.b)),
        values_(reinterpret_cast<const float*>(tile.b_header)),
        scale_type_(layout.scale_type),
        has_zero_points_(layout.has_zero_points),
        shared_zero_point_(static_cast<float>(layout.shared_zero_point)),
        header_words_(layout.header_words()),
        block_words_(layout.block_words()),
        panel_words_(layout.panel_step) {}

  HWY_INLINE const float* block_at(int64_t panel, int64_t block) const {
    return panels_ + panel * panel_words_ + block * block_words_;
  }
  HWY_INLINE Vector scales(const float* block, int64_t column) const {
    return load_header(block, scale_type_, column);
  }
  HWY_INLINE Vector zero_points(const float* block, int64_t column) const {
    return has_zero_points_ ? load_header(block, scale_type_, panel_width + column)
                            : hn::Set(floats, shared_zero_point_);
  }

  // Fetches as much as these rows of a block take up, some way ahead of them.
  HWY_INLINE void prefetch(const float* block, Interval rows) const {
    constexpr int64_t row_bytes = panel_width * float_bytes / Values::per_word;
    prefetch_bytes(block, QuantisedPanels::streaming_lead + rows.begin * row_bytes,
                   header_words_ * float_bytes + rows.size() * row_bytes);
  }

  // Calls `visit(first row of a word, value in it, vector, x)` for these rows of a block.
  template <class Visit>
  HWY_INLINE void read(const float* block, Interval rows, const Visit& visit) const {
    const auto* next = reinterpret_cast<const int32_t*>(block) + header_words_ +
                       rows.begin * (panel_width / Values::per_word);
    RINGLET_ROLLED for (int64_t row = rows.begin; row < rows.end; row += Values::per_word) {
      RINGLET_UNROLLED for (int v = 0; v < panel_vectors; ++v, next += lanes) {
        values_.each(hn::LoadU(words, next),
                     [&](int i, Vector x) HWY_ATTR { visit(row, i, v, x); });
      }
    }
  }

 private:
  const float* panels_;
  Values values_;
  DType scale_type_;
  bool has_zero_points_;
  float shared_zero_point_;
  int64_t header_words_;
  int64_t block_words_;
  int64_t panel_words_;
};

// Each element is multiplied by the unit of the value that it will meet.
template <class Values>
bool prepare_row(const float* row, const QuantisedPanels& layout, float* to) {
  const hn::Full128<float> four;
  const auto units = hn::Dup128VecFromValues(four, Values::unit(0), Values::unit(1),
                                             Values::unit(2), Values::unit(3));
  const int64_t depth = layout.rows;
  const int64_t padded = layout.blocks() * layout.block;
  const int64_t stretch = PreparedFloats(layout).stretch;
  float* sums = to + padded;
  bool is_finite = true;
  for (int64_t k = 0, block_end = layout.block; k < padded; ++sums) {
    if (k == block_end) block_end += layout.block;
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

// The prepared rows, at one stretch of a block.
struct Stretch {
  Interval rows;      // Within the block.
  const float* a;     // At the top of the block.
  const float* sums;  // Of `a` over `rows`.
  int64_t row_step;
};

// Adds scale * (sum(a * value) - zero * sum(a)), so that a weight takes no arithmetic of its own.
template <int Rows, class Values>
HWY_INLINE void add_stretch(const PanelReader<Values>& reader, const float* block,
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
      sum = hn::NegMulAdd(reader.zero_points(block, v * lanes), a_sum, sum);
      const Vector total = hn::Load(floats, totals);
      hn::Store(hn::MulAdd(sum, reader.scales(block, v * lanes), total), floats, totals);
    }
  }
}

template <int Rows, class Values>
HWY_NOINLINE void multiply_rows(const Tile& tile) {
  if constexpr (Rows > 1) {
    if (tile.rows < Rows) return multiply_rows<Rows - 1, Values>(tile);
  }
  const QuantisedPanels layout{*tile.b_layout};  // A copy, which stores cannot alias.
  const PanelReader<Values> reader(tile, layout);
  const PreparedFloats prepared(layout);
  const int64_t blocks = layout.blocks();
  for (int64_t panel = 0; panel * panel_width < tile.columns; ++panel) {
    HWY_ALIGN float totals[Rows * panel_width] = {};
    Stretch stretch{{}, tile.a, tile.a + blocks * layout.block, prepared.size};
    for (int64_t index = 0; index < blocks; ++index, stretch.a += layout.block) {
      const float* block = reader.block_at(panel, index);
      for (int64_t top = 0; top < layout.block; top += prepared.stretch, ++stretch.sums) {
        stretch.rows = {top, std::min(top + prepared.stretch, layout.block)};
        reader.prefetch(block, stretch.rows);
        add_stretch<Rows>(reader, block, stretch, totals);
      }
    }
    store_totals<panel_vectors>(tile, {0, Rows}, panel * panel_width, totals);
  }
}

template <class Values>
HWY_NOINLINE void unpack_rows(const Tile& tile, Interval rows, float* to) {
  const QuantisedPanels layout{*tile.b_layout};
  const PanelReader<Values> reader(tile, layout);
  const int64_t height = layout.block;
  for (int64_t index = rows.begin / height; index * height < rows.end; ++index) {
    const int64_t top = index * height;
    const float* block = reader.block_at(0, index);
    Vector scales[panel_vectors];
    Vector zero_points[panel_vectors];
    RINGLET_UNROLLED for (int v = 0; v < panel_vectors; ++v) {
      scales[v] = reader.scales(block, v * lanes);
      zero_points[v] = reader.zero_points(block, v * lanes);
    }
    const Interval own{std::max<int64_t>(rows.begin - top, 0), std::min(rows.end - top, height)};
    reader.read(block, own, [&](int64_t k, int i, int v, Vector x) HWY_ATTR {
      const Vector centred = hn::MulSub(x, hn::Set(floats, Values::unit(i)), zero_points[v]);
      float* row = to + (top + k - rows.begin + i) * panel_width;
      hn::StoreU(hn::Mul(centred, scales[v]), floats, row + v * lanes);
    });
  }
}

// Calls `action` with a null pointer to the layout's kind of values.
template <class Action>
HWY_INLINE auto with_values(const Panels& layout, const Action& action) {
  if (layout.bits == 8) return action(static_cast<LinearValues<8>*>(nullptr));
  if (layout.is_linear) return action(static_cast<LinearValues<4>*>(nullptr));
  return action(static_cast<CodebookValues*>(nullptr));
}

bool prepare_quantised_row(const float* row, const Panels& layout, float* to) {
  return with_values(layout, [&]<class Values>(Values*)
                                 HWY_ATTR { return prepare_row<Values>(row, {layout}, to); });
}

void multiply_quantised(const Tile& tile) {
  with_values(*tile.b_layout, [&]<class Values>(Values*)
                                  HWY_ATTR { multiply_rows<max_direct_rows, Values>(tile); });
}

void unpack_quantised(const Tile& tile, int64_t first_row, float* to) {
  const Interval rows{first_row, first_row + tile.depth};
  with_values(*tile.b_layout,
              [&]<class Values>(Values*) HWY_ATTR { unpack_rows<Values>(tile, rows, to); });
}

}  // namespace
}  // namespace ringlet::cpu::HWY_NAMESPACE::gemm

namespace ringlet::cpu::HWY_NAMESPACE {

const QuantisedKernels* quantised_kernel_table() {
  static constexpr QuantisedKernels table{gemm::prepare_quantised_row, gemm::multiply_quantised,
                                          gemm::unpack_quantised};
  return &table;
}

}  // namespace ringlet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
// NOLINTEND(*-avoid-c-arrays)

#if HWY_ONCE
namespace ringlet::cpu {

const QuantisedKernels& quantised_kernels() { return *RINGLET_DISPATCH(quantised_kernel_table)(); }

}  // namespace ringlet::cpu
#endif
