#include "cpu/simd/codes.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "cpu/simd/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/codes.cpp"
#include <hwy/foreach_target.h>  // Must come before the other Highway headers.

#include "cpu/simd/quarters-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ringlet::cpu::HWY_NAMESPACE::dots {
namespace {

using Floats = hn::RebindToFloat<Words>;
using Reals = hn::Vec<Floats>;
constexpr Floats floats;
constexpr int64_t byte_lanes = 4 * lanes;

class Coder {
 public:
  HWY_INLINE explicit Coder(const Coding& coding)
      : zero_(hn::Set(halves, static_cast<int16_t>(coding.zero))),
        low_(hn::Set(bytes, coding.low)),
        high_(hn::Set(bytes, coding.high)),
        flip_(hn::Set(bytes, coding.is_signed ? 0x80 : 0)) {}

  // Of numbers in block order.
  HWY_INLINE ByteVector codes(Reals a, Reals b, Reals c, Reals d) const {
    const Quarters whole{hn::NearestInt(a), hn::NearestInt(b), hn::NearestInt(c),
                         hn::NearestInt(d)};
    return hn::Xor(hn::Clamp(saturate_to_bytes(whole, zero_), low_, high_), flip_);
  }

 private:
  PairSums zero_;
  ByteVector low_, high_, flip_;
};

// Under a target pragma, g++ 12 would fuse a plain product into the sum that follows.
HWY_INLINE Reals rounded_product(Reals a, Reals b) { return hn::MulAdd(a, b, hn::SignBit(floats)); }

// Sums ------------------------------------------------------------------------------------------

HWY_NOINLINE Vector gather_words(const Strided& x, int64_t column, int64_t count) {
  std::array<int32_t, lanes> found{};
  for (int64_t i = 0; i < std::min(count, lanes); ++i) {
    std::memcpy(&found[i], x.data + (column + i) * x.column * sizeof(int32_t), sizeof(int32_t));
  }
  return hn::LoadU(words, found.data());
}

// The parameters of the first `count` columns of one vector.
struct ColumnScaling {
  Vector offset;
  Reals scale, bias;

  static HWY_INLINE ColumnScaling of(const SumScaling& all, int64_t column, int64_t count) {
    const auto load = [&](const Strided& x) HWY_ATTR {
      if (x.column == 0) return broadcast_word(x.data);
      if (x.column != 1) return gather_words(x, column, count);
      const auto* from = reinterpret_cast<const int32_t*>(x.data) + column;
      return count >= lanes ? hn::LoadU(words, from) : hn::LoadN(words, from, count);
    };
    const Vector offset = load(all.offsets);
    return {
        all.adds_offsets ? offset : hn::Neg(offset), hn::BitCast(floats, load(all.scales)),
        all.biases.data != nullptr ? hn::BitCast(floats, load(all.biases)) : hn::SignBit(floats)};
  }

  template <bool HasBias>
  HWY_INLINE Reals of_sums(const int32_t* sums) const {
    const Reals x = hn::ConvertTo(floats, hn::Add(hn::LoadU(words, sums), offset));
    return HasBias ? hn::Add(rounded_product(x, scale), bias) : hn::Mul(x, scale);
  }
};

void scale_to_floats(const OutputTile& given, const SumScaling& scaling) {
  const OutputTile tile = given;
  const int64_t step = scaling.sums.row;
  for (int64_t column = 0; column < tile.columns; column += lanes) {
    const int64_t count = tile.columns - column;
    const ColumnScaling each = ColumnScaling::of(scaling, column, count);
    const auto* sums = reinterpret_cast<const int32_t*>(scaling.sums.data) + column;
    auto* out = reinterpret_cast<float*>(tile.out) + column;
    for (int64_t row = 0; row < tile.rows; ++row) {
      const Reals x = each.of_sums<true>(sums + row * step);
      float* to = out + row * tile.out_row;
      count >= lanes ? hn::StoreU(x, floats, to) : hn::StoreN(x, floats, to, count);
    }
  }
}

// Makes one vector of codes at a time: from four vectors of a row, or else one each of four rows.
template <bool HasBias>
void scale_to_codes(const OutputTile& given, const SumScaling& scaling) {
  const OutputTile tile = given;
  const Coder coder(*scaling.coding);
  const int64_t step = scaling.sums.row;
  const auto* sums = reinterpret_cast<const int32_t*>(scaling.sums.data);
  auto* out = reinterpret_cast<uint8_t*>(tile.out);
  int64_t column = 0;
  for (; column + byte_lanes <= tile.columns; column += byte_lanes) {
    const auto part = [&](int i) HWY_ATTR {
      return ColumnScaling::of(scaling, column + i * lanes, lanes);
    };
    const ColumnScaling a = part(0);
    const ColumnScaling b = part(1);
    const ColumnScaling c = part(2);
    const ColumnScaling d = part(3);
    for (int64_t row = 0; row < tile.rows; ++row) {
      const int32_t* x = sums + row * step + column;
      const ByteVector codes =
          coder.codes(a.of_sums<HasBias>(x), b.of_sums<HasBias>(x + lanes),
                      c.of_sums<HasBias>(x + 2 * lanes), d.of_sums<HasBias>(x + 3 * lanes));
      hn::StoreU(undo_block_order(codes), bytes, out + row * tile.out_row + column);
    }
  }
  for (; column < tile.columns; column += lanes) {
    const int64_t count = tile.columns - column;
    const ColumnScaling each = ColumnScaling::of(scaling, column, count);
    for (int64_t top = 0; top < tile.rows; top += 4) {
      const int64_t rows = std::min<int64_t>(tile.rows - top, 4);
      const auto row = [&](int64_t i) HWY_ATTR {
        return each.of_sums<HasBias>(sums + (top + std::min(i, rows - 1)) * step + column);
      };
      HWY_ALIGN std::array<uint8_t, byte_lanes> codes;
      hn::Store(undo_block_order(coder.codes(row(0), row(1), row(2), row(3))), bytes, codes.data());
      const hn::Rebind<uint8_t, Words> few;
#pragma GCC unroll 4
      for (int64_t i = 0; i < rows; ++i) {
        const auto x = hn::Load(few, codes.data() + i * lanes);
        uint8_t* to = out + (top + i) * tile.out_row + column;
        count >= lanes ? hn::StoreU(x, few, to) : hn::StoreN(x, few, to, count);
      }
    }
  }
}

void scale_sums(const OutputTile& tile, const SumScaling& scaling) {
  if (scaling.coding == nullptr) return scale_to_floats(tile, scaling);
  (scaling.biases.data != nullptr ? scale_to_codes<true> : scale_to_codes<false>)(tile, scaling);
}

// Floats ----------------------------------------------------------------------------------------

bool quantise_rows(const OutputTile& given, const Strided& x, const Strided& scale,
                   const Strided& zero_point, bool is_signed) {
  const OutputTile tile = given;
  if (tile.columns < byte_lanes || x.column != 1 || (scale.column | zero_point.column) != 0) {
    return false;
  }
  const auto row_of = [](const Strided& all, int64_t row) {
    return reinterpret_cast<const float*>(all.data) + row * all.row;
  };
  const float lowest = is_signed ? -128 : 0;
  for (int64_t row = 0; row < tile.rows; ++row) {
    const float zero = *row_of(zero_point, row);
    if (zero != std::floor(zero) || zero < lowest || zero > lowest + 255) return false;
  }
  for (int64_t row = 0; row < tile.rows; ++row) {
    const float zero = *row_of(zero_point, row);
    const Coder coder({is_signed, static_cast<int>(zero - lowest)});
    const Reals divisor = hn::Set(floats, *row_of(scale, row));
    const Reals for_nan = hn::Set(floats, -zero);
    const float* from = row_of(x, row);
    auto* out = reinterpret_cast<uint8_t*>(tile.out) + row * tile.out_row;
    for (int64_t next = 0; next < tile.columns; next += byte_lanes) {
      const int64_t column = std::min(next, tile.columns - byte_lanes);
      const auto part = [&](int i) HWY_ATTR {
        const Reals quotient = hn::Div(hn::LoadU(floats, from + column + i * lanes), divisor);
        return hn::IfThenElse(hn::IsNaN(quotient), for_nan, quotient);
      };
      const ByteVector codes = coder.codes(part(0), part(1), part(2), part(3));
      hn::StoreU(undo_block_order(codes), bytes, out + column);
    }
  }
  return true;
}

// Codes -----------------------------------------------------------------------------------------

template <class Parameters>
const Parameters& parameters_at(const Strided& argument) {
  const Parameters* address = nullptr;
  std::memcpy(static_cast<void*>(&address), argument.data, sizeof(void*));
  return *address;
}

template <class Function>
HWY_INLINE void map_bytes(OutputTile tile, Strided a, Strided b, const Function& function) {
  for (int64_t row = 0; row < tile.rows; ++row) {
    auto* out = reinterpret_cast<uint8_t*>(tile.out) + row * tile.out_row;
    for (int64_t column = 0; column < tile.columns; column += byte_lanes) {
      const int64_t count = tile.columns - column;
      const auto load = [&](const Strided& x) HWY_ATTR {
        const auto* from = reinterpret_cast<const uint8_t*>(x.data) + row * x.row;
        if (HWY_UNLIKELY(x.column == 0)) return hn::Set(bytes, *from);
        return count >= byte_lanes ? hn::LoadU(bytes, from + column)
                                   : hn::LoadN(bytes, from + column, count);
      };
      const ByteVector y = function(load(a), load(b));
      count >= byte_lanes ? hn::StoreU(y, bytes, out + column)
                          : hn::StoreN(y, bytes, out + column, count);
    }
  }
}

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3

// Without VBMI, the longest permutation is of 64 pairs of bytes.
HWY_INLINE ByteVector entries_at(const ByteTable& table, ByteVector x) {
  const auto part = [&](int i) HWY_ATTR {
    return hn::BitCast(halves, hn::Load(bytes, table.paired.data() + i * byte_lanes));
  };
  const auto pairs_at = [&](PairSums low_bytes) HWY_ATTR {
    const auto index = hn::IndicesFromVec(halves, hn::And(low_bytes, hn::Set(halves, 63)));
    return hn::IfThenElse(hn::TestBit(low_bytes, hn::Set(halves, 64)),
                          hn::TwoTablesLookupLanes(halves, part(2), part(3), index),
                          hn::TwoTablesLookupLanes(halves, part(0), part(1), index));
  };
  const PairSums even = pairs_at(hn::BitCast(halves, x));
  const PairSums odd = pairs_at(hn::ShiftRight<8>(hn::BitCast(halves, x)));
  const auto join = [](PairSums high, PairSums low) HWY_ATTR {
    return hn::BitCast(bytes, hn::BitwiseIfThenElse(hn::Set(halves, 255), low, high));
  };
  return hn::IfThenElse(hn::TestBit(x, hn::Set(bytes, 128)), join(odd, hn::ShiftRight<8>(even)),
                        join(hn::ShiftLeft<8>(odd), even));
}

#elif HWY_ARCH_X86 && HWY_TARGET == HWY_AVX2

// Among the 16 << Bits entries from `entries` on. A shuffle takes the lowest four bits.
template <int Bits>
HWY_INLINE ByteVector entries_among(const uint8_t* entries, ByteVector x) {
  if constexpr (Bits == 0) {
    return hn::TableLookupBytes(hn::LoadDup128(bytes, entries), hn::And(x, hn::Set(bytes, 15)));
  } else {
    const hn::RebindToSigned<Bytes> signs;
    const auto is_upper = hn::BitCast(signs, hn::ShiftLeft<4 - Bits>(hn::BitCast(halves, x)));
    const auto lower = hn::BitCast(signs, entries_among<Bits - 1>(entries, x));
    const auto upper = hn::BitCast(signs, entries_among<Bits - 1>(entries + (8 << Bits), x));
    return hn::BitCast(bytes, hn::IfNegativeThenElse(is_upper, upper, lower));
  }
}

HWY_INLINE ByteVector entries_at(const ByteTable& table, ByteVector x) {
  return entries_among<4>(table.entries.data(), x);
}

#elif HWY_ARCH_ARM_A64

// Each instruction looks among 64 entries, and leaves alone the lanes that are beyond them.
HWY_INLINE ByteVector entries_at(const ByteTable& table, ByteVector x) {
  uint8x16_t found = x.raw;
#pragma GCC unroll 4
  for (int first = 0; first < 256; first += 64) {
    found =
        vqtbx4q_u8(found, vld1q_u8_x4(&table.entries[first]), vsubq_u8(x.raw, vdupq_n_u8(first)));
  }
  return ByteVector(found);
}

#else

HWY_INLINE ByteVector entries_at(const ByteTable& table, ByteVector x) {
  HWY_ALIGN std::array<uint8_t, byte_lanes> each;
  hn::Store(x, bytes, each.data());
  for (uint8_t& code : each) code = table.entries[code];
  return hn::Load(bytes, each.data());
}

#endif

void look_up(const OutputTile& tile, const Strided& a, const Strided& b, const Strided& /*c*/) {
  const auto& table = parameters_at<ByteTable>(b);
  map_bytes(tile, a, a,
            [&](ByteVector x, ByteVector /*same*/) HWY_ATTR { return entries_at(table, x); });
}

// A code becomes the lowest byte of the float 2^23, whose last place is worth 1.
class Decoder {
 public:
  HWY_INLINE explicit Decoder(const CodeArithmetic::Operand& operand)
      : flip_(hn::Set(bytes, operand.is_signed ? 0x80 : 0)),
        zero_(hn::Set(floats, 0x1p23F + static_cast<float>(operand.zero))),
        scale_(hn::Set(floats, operand.scale)) {}

  HWY_INLINE Quarters spread(ByteVector codes) const {
    return interleave_bytes(hn::Xor(codes, flip_), hn::Zero(bytes), hn::Zero(bytes),
                            hn::Set(bytes, 0x4B));
  }
  HWY_INLINE Reals number(Vector spread) const {
    return rounded_product(hn::Sub(hn::BitCast(floats, spread), zero_), scale_);
  }

 private:
  ByteVector flip_;
  Reals zero_, scale_;
};

template <bool Multiplies>
void combine_by(const OutputTile& tile, const Strided& a, const Strided& b,
                const CodeArithmetic& how) {
  const Decoder first(how.operands[0]);
  const Decoder second(how.operands[1]);
  const Reals divisor = hn::Set(floats, how.divisor);
  const Coder coder(how.coding);
  map_bytes(tile, a, b, [&](ByteVector a_codes, ByteVector b_codes) HWY_ATTR {
    const Quarters x = first.spread(a_codes);
    const Quarters y = second.spread(b_codes);
    const auto part = [&](int i) HWY_ATTR {
      const Reals p = first.number(x[i]);
      const Reals q = second.number(y[i]);
      return hn::Div(Multiplies ? hn::Mul(p, q) : hn::Add(p, q), divisor);
    };
    return coder.codes(part(0), part(1), part(2), part(3));
  });
}

void combine(const OutputTile& tile, const Strided& a, const Strided& b, const Strided& c) {
  const auto& how = parameters_at<CodeArithmetic>(c);
  (how.multiplies ? combine_by<true> : combine_by<false>)(tile, a, b, how);
}

const CodeRoutines* find_code_routines() {
  static constexpr CodeRoutines routines{scale_sums, quantise_rows, look_up, combine};
  return &routines;
}

}  // namespace
}  // namespace ringlet::cpu::HWY_NAMESPACE::dots
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ringlet::cpu {

const CodeRoutines& code_routines() { return *RINGLET_DISPATCH(dots::find_code_routines)(); }

}  // namespace ringlet::cpu
#endif
