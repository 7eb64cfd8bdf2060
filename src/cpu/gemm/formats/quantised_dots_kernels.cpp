// A lane keeps to one column. It sums a block's products in integers, and then adds that, times the
// scales of both sides, to a float.
#include "cpu/gemm/formats/quantised_dots_kernels.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "cpu/simd/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/gemm/formats/quantised_dots_kernels.cpp"
#include <hwy/foreach_target.h>

#include "cpu/gemm/formats/quantised-inl.hpp"
#include "cpu/simd/dots-inl.hpp"

// NOLINTBEGIN(*-avoid-c-arrays): registers.
HWY_BEFORE_NAMESPACE();
namespace ringlet::cpu::HWY_NAMESPACE::gemm {
namespace {

using dots::Dot;
using dots::words;
using WordVector = dots::Vector;
constexpr hn::Repartition<int8_t, Floats> signed_bytes;

// A narrow panel lets many rows share its unpacking, and shares small matrices evenly.
constexpr int vectors = 2;
constexpr int64_t width = vectors * lanes;
constexpr int64_t step = QuantisedPanels::max_values_per_word;  // The depth of an iteration.

// Their sums take half of the registers, or with 16-bit sums beside them perhaps all.
template <Dot Kind>
constexpr int pass_rows = Kind == Dot::fused && HWY_REGISTERS >= 32 ? 8 : 4;

// Whether the values are centred on zero as they are read.
template <Dot Kind, int Bits>
constexpr bool centres = Bits == 8 && (Kind == Dot::paired || left_bytes_are_signed);

// Rounding --------------------------------------------------------------------------------------

// Writes whole vectors of codes for a block, of whose elements there are `count`.
HWY_INLINE BlockTerms round_block(const float* from, int64_t count, int64_t block, uint8_t* codes) {
  const auto load = [&](int64_t k) HWY_ATTR {
    if (k + lanes <= count) [[likely]]
      return hn::LoadU(floats, from + k);
    return k < count ? hn::LoadN(floats, from + k, count - k) : hn::Zero(floats);
  };
  auto peak_bits = hn::Zero(words);  // As integers, NaN is the largest.
  for (int64_t k = 0; k < block; k += lanes) {
    peak_bits = hn::Max(peak_bits, hn::BitCast(words, hn::Abs(load(k))));
  }
  const auto peak = hwy::BitCastScalar<float>(hn::ReduceMax(words, peak_bits));
  constexpr float highest_code = 127;
  constexpr float least_peak = 0x1p-120F;  // Below this, the gain could overflow.
  const Vector gain = hn::Set(floats, highest_code / std::max(peak, least_peak));

  // Adding this rounds to a whole number, which is then in the lowest bits.
  const Vector shift = hn::Set(floats, 0x1.8p23F);
  const hn::RebindToUnsigned<Floats> unsigned_words;
  const hn::Rebind<uint8_t, Floats> code_bytes;
  auto sums = hn::Zero(unsigned_words);
  for (int64_t k = 0; k < block; k += lanes) {
    const auto rounded = hn::BitCast(unsigned_words, hn::Add(hn::Mul(load(k), gain), shift));
    hn::StoreU(hn::TruncateTo(code_bytes, rounded), code_bytes, codes + k);
    sums = hn::Add(sums, rounded);
  }
  const auto sum = static_cast<int16_t>(hn::ReduceSum(unsigned_words, sums));
  const float nan_unless_finite = peak * 0;
  return {peak / highest_code + nan_unless_finite, static_cast<float>(sum), sum};
}

// The low nibbles of a word's bytes are its even values, so the even codes must come first.
void order_for_nibbles(int8_t* codes, int64_t count) {
  const auto order =
      hn::Dup128VecFromValues(signed_bytes, 0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15);
  for (int64_t k = 0; k < count; k += 4 * lanes) {
    hn::StoreU(hn::TableLookupBytes(hn::LoadU(signed_bytes, codes + k), order), signed_bytes,
               codes + k);
  }
}

void round_row(const float* row, const QuantisedPanels& layout, int32_t centre, std::byte* to) {
  const int64_t block = layout.block;
  const int64_t depth = layout.rows;
  const auto zero_point = static_cast<int32_t>(layout.shared_zero_point);
  auto* terms = reinterpret_cast<BlockTerms*>(to + RoundedRow(layout).terms_offset);
  int64_t first = 0;
  for (; first < depth; first += block, ++terms) {
    *terms = round_block(row + first, std::min(block, depth - first), block,
                         reinterpret_cast<uint8_t*>(to) + first);
    terms->start *= centre - zero_point;
  }
  if (layout.bits == 4) order_for_nibbles(reinterpret_cast<int8_t*>(to), first);
}

// Multiplying -----------------------------------------------------------------------------------

// Some rounded rows and a panel.
struct Pass {
  const std::byte* codes;
  int64_t terms_offset;
  int64_t row_bytes;

  const std::byte* panel;
  int64_t blocks;
  int64_t block;
  int64_t header_bytes;
  DType scale_type;
  bool has_zero_points;

  int64_t upcoming;       // What to fetch, in bytes from the start of the panel.
  int64_t upcoming_step;  // For each block.
};

// Four values of each column, one to a byte. They are the first or the second half of a step's.
template <Dot Kind, int Bits>
HWY_INLINE WordVector load_values(const std::byte* values, int half, int vector) {
  const int64_t place = (Bits == 8 ? half * vectors : 0) + vector;
  const WordVector loaded = dots::load_bytes(values + place * lanes * 4);
  if constexpr (Bits == 4) {
    return hn::And(half == 0 ? loaded : hn::ShiftRight<4>(loaded), hn::Set(words, 0x0f0f0f0f));
  } else if constexpr (centres<Kind, Bits>) {
    return hn::Xor(loaded, hn::BitCast(words, hn::Set(signed_bytes, INT8_MIN)));
  } else {
    return loaded;
  }
}

template <Dot Kind, int Bits, class Sum>
HWY_INLINE Sum add_products(WordVector values, WordVector codes, Sum sum) {
  if constexpr (std::is_same_v<Sum, dots::PairSums>) {
    return hn::Add(sum, dots::pair_sums(values, codes));
  } else if constexpr (centres<Kind, Bits> && !left_bytes_are_signed) {
    // The codes take the values' signs. Two products of 128 and 127 still fit 16 bits.
    const auto centred = hn::BitCast(signed_bytes, values);
    const auto flipped =
        hn::IfNegativeThenNegOrUndefIfZero(centred, hn::BitCast(signed_bytes, codes));
    return dots::add_dots<Kind>(hn::BitCast(words, hn::Abs(centred)), hn::BitCast(words, flipped),
                                sum);
  } else {
    return dots::add_dots<Kind>(values, codes, sum);
  }
}

// Adds the products of so great a depth, and moves on past it.
template <Dot Kind, int Bits, int Rows, class Sum>
HWY_INLINE void add_depth(Sum (&sums)[Rows][vectors], int64_t depth, const std::byte*& values,
                          const std::byte*& codes, int64_t row_bytes) {
  const std::byte* const end = codes + depth;
  RINGLET_ROLLED do {
    RINGLET_UNROLLED for (int half = 0; half < 2; ++half) {
      const WordVector loaded[vectors]{load_values<Kind, Bits>(values, half, 0),
                                       load_values<Kind, Bits>(values, half, 1)};
      RINGLET_UNROLLED for (int row = 0; row < Rows; ++row) {
        const WordVector four = dots::broadcast_word(codes + row * row_bytes + half * 4);
        RINGLET_UNROLLED for (int v = 0; v < vectors; ++v) {
          sums[row][v] = add_products<Kind, Bits>(loaded[v], four, sums[row][v]);
        }
      }
    }
    values += width * step * Bits / 8;
    codes += step;
  }
  while (codes != end);
}

template <Dot Kind, int Bits, int Rows>
HWY_INLINE void add_block(WordVector (&sums)[Rows][vectors], int64_t block,
                          const std::byte*& values, const std::byte*& codes, int64_t row_bytes) {
  if constexpr (Kind == Dot::fused || Bits == 8) {
    add_depth<Kind, Bits>(sums, block, values, codes, row_bytes);
  } else {
    constexpr int64_t longest = 32;  // Half of these products of 15 and 127 still fit 16 bits.
    RINGLET_ROLLED for (int64_t rest = block; rest > 0; rest -= longest) {
      dots::PairSums pairs[Rows][vectors];
      RINGLET_UNROLLED for (int i = 0; i < Rows * vectors; ++i) {
        pairs[i / vectors][i % vectors] = hn::Zero(dots::halves);
      }
      add_depth<Kind, Bits>(pairs, std::min(rest, longest), values, codes, row_bytes);
      RINGLET_UNROLLED for (int i = 0; i < Rows * vectors; ++i) {
        WordVector& sum = sums[i / vectors][i % vectors];
        sum = dots::add_pair_sums(pairs[i / vectors][i % vectors], sum);
      }
    }
  }
}

// Writes a row of `width` totals for each row.
template <Dot Kind, int Bits, int Rows>
void multiply_pass(const Pass& given, float* totals) {
  const Pass pass = given;  // A copy, which stores cannot alias.
  RINGLET_UNROLLED for (int i = 0; i < Rows * vectors; ++i) {
    hn::Store(hn::Zero(floats), floats, totals + i * lanes);
  }
  const std::byte* values = pass.panel;
  const std::byte* codes = pass.codes;
  const std::byte* terms = pass.codes + pass.terms_offset;
  const auto terms_of = [&](int row) -> const BlockTerms& {
    return *reinterpret_cast<const BlockTerms*>(terms + row * pass.row_bytes);
  };
  for (int64_t block = 0; block < pass.blocks; ++block, terms += sizeof(BlockTerms)) {
    prefetch_bytes(pass.panel, pass.upcoming + block * pass.upcoming_step, pass.upcoming_step);
    const std::byte* header = std::exchange(values, values + pass.header_bytes);
    WordVector whole[Rows][vectors];
    RINGLET_UNROLLED for (int i = 0; i < Rows * vectors; ++i) {
      whole[i / vectors][i % vectors] = dots::broadcast_word(&terms_of(i / vectors).start);
    }
    add_block<Kind, Bits>(whole, pass.block, values, codes, pass.row_bytes);

    Sums<Rows, vectors> sums;
    sums.each([&](Vector& sum, int row, int64_t column)
                  HWY_ATTR { sum = hn::ConvertTo(floats, whole[row][column / lanes]); });
    if (pass.has_zero_points) {
      const Vector zero_points[vectors]{load_header(header, pass.scale_type, width),
                                        load_header(header, pass.scale_type, width + lanes)};
      sums.each([&](Vector& sum, int row, int64_t column) HWY_ATTR {
        sum = hn::NegMulAdd(zero_points[column / lanes], hn::Set(floats, terms_of(row).sum), sum);
      });
    }
    const Vector scales[vectors]{load_header(header, pass.scale_type, 0),
                                 load_header(header, pass.scale_type, lanes)};
    RINGLET_UNROLLED for (int row = 0; row < Rows; ++row) {
      const Vector row_scale = hn::Set(floats, terms_of(row).scale);
      RINGLET_UNROLLED for (int v = 0; v < vectors; ++v) {
        float* total = totals + row * width + v * lanes;
        const Vector scale = hn::Mul(scales[v], row_scale);
        hn::Store(hn::MulAdd(sums.at[row][v], scale, hn::Load(floats, total)), floats, total);
      }
    }
  }
}

using MultiplyPass = void (*)(const Pass& pass, float* totals);

// Each panel meets all the rows before the next does, and they share the fetching of that one.
void multiply_in_passes(const Tile& tile, std::span<const MultiplyPass> by_rows) {
  const QuantisedPanels layout{*tile.b_layout};
  const RoundedRow rounded(layout);
  const int64_t panel_bytes = layout.panel_step * float_bytes;
  const int64_t passes = divide_up(tile.rows, std::ssize(by_rows));
  const int64_t height = tile.rows / passes;
  const int64_t taller = tile.rows % passes;
  const int64_t lead = std::max(QuantisedPanels::streaming_lead, passes > 1 ? panel_bytes : 0);
  Pass pass{.terms_offset = rounded.terms_offset,
            .row_bytes = rounded.bytes,
            .panel = tile.b,
            .blocks = layout.blocks(),
            .block = layout.block,
            .header_bytes = layout.header_words() * float_bytes,
            .scale_type = layout.scale_type,
            .has_zero_points = layout.has_zero_points,
            .upcoming_step = divide_up(layout.block_words() * float_bytes, passes)};
  HWY_ALIGN float totals[pass_rows<Dot::fused> * width];
  for (int64_t left = 0; left < tile.columns; left += width, pass.panel += panel_bytes) {
    Interval rows;
    for (int64_t index = 0; index < passes; ++index) {
      rows = {rows.end, rows.end + height + (index < taller ? 1 : 0)};
      pass.codes = reinterpret_cast<const std::byte*>(tile.a) + rows.begin * rounded.bytes;
      pass.upcoming = lead + index * pass.blocks * pass.upcoming_step;
      by_rows[rows.size() - 1](pass, totals);
      store_totals<vectors>(tile, rows, left, totals);
    }
  }
}

template <Dot Kind, int Bits>
void multiply(const Tile& tile) {
  static constexpr auto by_rows = []<int... Rows>(std::integer_sequence<int, Rows...>) {
    return std::array<MultiplyPass, sizeof...(Rows)>{multiply_pass<Kind, Bits, Rows + 1>...};
  }(std::make_integer_sequence<int, pass_rows<Kind>>());
  multiply_in_passes(tile, by_rows);
}

template <Dot Kind, int Bits>
void round_row_for(const float* row, const Panels& layout, std::byte* to) {
  round_row(row, {layout}, centres<Kind, Bits> ? 128 : 0, to);
}

template <Dot Kind, int Bits>
constexpr QuantisedDotsKernels table{width, pass_rows<Kind>, round_row_for<Kind, Bits>,
                                     multiply<Kind, Bits>};

template <int Bits>
const QuantisedDotsKernels* table_for() {
  return has_fused_dots() ? &table<dots::best_dot, Bits> : &table<dots::plain_dot, Bits>;
}

}  // namespace
}  // namespace ringlet::cpu::HWY_NAMESPACE::gemm

namespace ringlet::cpu::HWY_NAMESPACE {

const QuantisedDotsKernels* quantised_dots_table(int64_t bits) {
  return bits == 4 ? gemm::table_for<4>() : gemm::table_for<8>();
}

}  // namespace ringlet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
// NOLINTEND(*-avoid-c-arrays)

#if HWY_ONCE
namespace ringlet::cpu {

const QuantisedDotsKernels& quantised_dots_kernels(int64_t bits) {
  return *RINGLET_DISPATCH(quantised_dots_table)(bits);
}

}  // namespace ringlet::cpu
#endif
