#include "gpu/kernels/codegen/helpers.hpp"

#include <bit>
#include <limits>
#include <map>
#include <vector>

#include "gpu/kernels/codegen/types.hpp"
#include "support/element.hpp"
#include "support/error.hpp"

namespace ringlet::gpu::kernels {
namespace {

// Each paragraph defines one name. Where a text serves several types, $T is each in turn.

constexpr std::string_view general_helpers = R"(
typedef struct { u64 low, high; } c128;

typedef struct { Index value; u32 magic, shift; } Divisor;

DEVICE Divisor divisor_of(i64 value, i64 magic) {
  const Divisor divisor = {(Index)value, (u32)magic, (u32)(magic >> 32)};
  return divisor;
}

// Of a number that is not negative.
DEVICE Index quotient(Index number, Divisor divisor) {
#ifdef WIDE_INDICES
  return number / divisor.value;
#else
  return (Index)((high_product((u32)number, divisor.magic) + (u32)number) >> divisor.shift);
#endif
}

// Takes the innermost coordinate off a row-major position.
DEVICE Index peel(Index* position, Divisor extent) {
  const Index outer = quotient(*position, extent);
  const Index inner = *position - outer * extent.value;
  *position = outer;
  return inner;
}

DEVICE Index lesser(Index a, Index b) { return b < a ? b : a; }

// An element of a tensor, or a zero from outside it.
typedef struct { Index offset; bool is_inside; } Location;

DEVICE Location location_of(Index offset, bool is_inside) {
  const Location location = {offset, is_inside};
  return location;
}

DEVICE Location inside_if(Location at, bool holds) { return location_of(at.offset, at.is_inside & holds); }

// A load behind a branch of its own is waited for at once. So what is outside is read from here.
DEVICE Index offset_or_first(Location at) { return at.is_inside ? at.offset : 0; }

#ifdef WAVE
// The value of the lane whose number differs in this bit.
template <class Value> DEVICE Value exchanged(Value value, int bit) {
  union { Value whole; u32 words[sizeof(Value) / 4]; } own = {value};
  UNROLL for (int i = 0; i < (int)sizeof(Value) / 4; ++i) own.words[i] = shuffle_xor(own.words[i], bit);
  return own.whole;
}
#endif

#ifdef WAVE
// For HOLD. AMD's compiler loads arguments sixteen registers at a time, and keeps all sixteen while
// one is needed. A kernel with many has room only for copies.
template <class Value> DEVICE Value in_own_registers(Value value) {
  union { Value whole; u32 words[sizeof(Value) / 4]; } copy = {value};
#ifdef __AMDGCN__
  UNROLL for (u32& word : copy.words) __asm__("s_mov_b32 %0, %1" : "=s"(word) : "s"(word));
#endif
  return copy.whole;
}
#endif

#ifdef WAVE
// True in just one of `count` groups, which then sees all that the others wrote before they came.
DEVICE bool is_last_to_arrive(int* counter, Index count) {
  SHARED int is_last;
  sync_shared();
  if (THREAD == 0) {
    __threadfence();
    is_last = atomicAdd(counter, 1) == count - 1;
    if (is_last) *counter = 0;
    __threadfence();
  }
  sync_shared();
  return is_last;
}
#endif

// The arithmetic of extents.
DEVICE i64 floor_quotient(i64 a, i64 b) {
  return div_i64(a, b) - (rem_i64(a, b) != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

DEVICE i64 unless_one(i64 a, i64 b) { return a == 1 ? b : a; }

// The coordinate that each mode of padding repeats.
DEVICE Index pad_by_wrap(Index at, Index extent) { return (at % extent + extent) % extent; }

DEVICE Index pad_by_edge(Index at, Index extent) { return at < 0 ? 0 : lesser(at, extent - 1); }

DEVICE Index pad_by_reflect(Index at, Index extent) {
  if (extent == 1) return 0;
  const Index phase = (at < 0 ? -at : at) % (2 * (extent - 1));
  return phase < extent ? phase : 2 * (extent - 1) - phase;
}

// An index as a coordinate. The first that is out of range is reported in a gpu::Fault.
DEVICE Index checked_index(GLOBAL i64* fault, int site, int origin, i64 index, i64 extent, bool* in_range) {
  if (index >= -extent && index < extent) return (Index)(index < 0 ? index + extent : index);
  if (*in_range && compare_and_swap((GLOBAL int*)fault, 0, site) == 0) {
    ((GLOBAL int*)fault)[1] = origin;
    fault[1] = index;
    fault[2] = extent;
  }
  *in_range = false;
  return 0;
}

// The threads that share a row in a fused kernel: `size` of them, `step` apart from the `first`.
typedef struct { int size, own, row, first, step; } Team;

// As large as leaves no row waiting, or as coalesces reads, while combining costs less than reading.
DEVICE Team team_for(Index rows, Index length, int is_contiguous) {
  int size = 1;
  UNROLL for (int half_size = 1; half_size < THREADS; half_size *= 2) {
    const bool is_wanted = rows * half_size <= THREADS / 2 || (is_contiguous && half_size < 8);
    if (is_wanted && 2 * half_size * half_size < length) size = 2 * half_size;
  }
  const int step = is_contiguous ? 1 : THREADS / size;
  const int own = THREAD / step % size;
  const Team team = {size, own, is_contiguous ? THREAD / size : THREAD % step, THREAD - own * step, step};
  return team;
}

// What is ranked. The kernel says what a Key is.
typedef struct { Key key; Index position; } Entry;

DEVICE Entry entry_of(Key key, Index position) {
  const Entry entry = {key, position};
  return entry;
}

DEVICE bool precedes(Entry a, Entry b) {
  return a.key < b.key || (a.key == b.key && a.position < b.position);
}

DEVICE Entry first_of(Entry a, Entry b) { return precedes(b, a) ? b : a; }

DEVICE f32 decode_f16(u16 code) {
  f32 value;
  WIDEN_HALF(value, code);
  return value;
}

DEVICE u16 encode_f16(f32 value) {
  u16 code;
  NARROW_HALF(code, value);
  return code;
}

DEVICE f32 decode_bf16(u16 code) { return f32_of_bits((u32)code << 16); }

DEVICE u16 encode_bf16(f32 value) {
  const u32 bits = bits_of_f32(value);
  if (value != value) return (u16)((bits >> 16 & 0x8000) | 0x7fc0);
  return (u16)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

// These three round to an odd significand, after which rounding to a smaller float is as if direct.
DEVICE f32 odd_of_f64(f64 value) {
  const f32 nearest = (f32)value;
  if (value != value || (f64)nearest == value) return nearest;
  const u32 toward_zero = bits_of_f32(nearest) - (fabs((f64)nearest) > fabs(value) ? 1 : 0);
  return f32_of_bits(toward_zero | 1);
}

DEVICE f32 odd_of_u64(u64 value) {
  f32 scale = 1;
  for (; value >> 24 != 0; scale *= 2) value = value >> 1 | (value & 1);
  return (f32)(u32)value * scale;
}

DEVICE f32 odd_of_i64(i64 value) {
  return value < 0 ? -odd_of_u64(0 - (u64)value) : odd_of_u64((u64)value);
}
)";

// $U is the unsigned type of the same width, and $BITS that width.
constexpr std::string_view float_helpers = R"(
DEVICE $T smaller_$T($T a, $T b) { return b < a || b != b ? b : a; }

DEVICE $T larger_$T($T a, $T b) { return b > a || b != b ? b : a; }

DEVICE $T sign_$T($T a) { return a != a ? a : ($T)((a > 0) - (a < 0)); }

DEVICE $T sigmoid_$T($T a) {
  const $T small = exp(-fabs(a));  // Unlike exp(-a), it cannot overflow while the result is above 0.
  return (a < 0 ? small : 1) / (1 + small);
}

DEVICE $T softplus_$T($T a) { return larger_$T(a, 0) + log1p(exp(-fabs(a))); }

DEVICE $T mod_$T($T a, $T b) {
  const $T rest = fmod(a, b);
  return copysign(rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest, b);
}

// Keys rise with their numbers. The two zeros have one key, and NaN has the highest.
DEVICE $U key_$T($T a) {
  const $U top = ($U)1 << ($BITS - 1);
  if (a != a) return ~($U)0;
  return a < 0 ? ~bits_of_$T(a) : bits_of_$T(a) | top;
}

DEVICE i32 i32_of_$T($T a) {
  if (a != a) return 0;
  return a >= 2147483648.0f ? 0x7fffffff : a <= -2147483648.0f ? -0x7fffffff - 1 : (i32)a;
}

DEVICE i64 i64_of_$T($T a) {
  const i64 most = 0x7fffffffffffffffL;
  if (a != a) return 0;
  return a >= 9223372036854775808.0f ? most : a <= -9223372036854775808.0f ? -most - 1 : (i64)a;
}

DEVICE u32 u32_of_$T($T a) { return a >= 4294967296.0f ? ~(u32)0 : a > 0 ? (u32)a : 0; }

DEVICE u64 u64_of_$T($T a) { return a >= 18446744073709551616.0f ? ~(u64)0 : a > 0 ? (u64)a : 0; }
)";

constexpr std::string_view integer_helpers = R"(
DEVICE $T smaller_$T($T a, $T b) { return b < a ? b : a; }

DEVICE $T larger_$T($T a, $T b) { return b > a ? b : a; }

DEVICE $T shift_left_$T($T a, $T b) { return ($U)b < $BITS ? ($T)(($U)a << b) : 0; }

DEVICE $U raised_$T($U base, $U exponent) {
  $U result = 1;
  for (; exponent != 0; exponent >>= 1, base *= base) {
    if (exponent & 1) result *= base;
  }
  return result;
}
)";

constexpr std::string_view signed_helpers = R"(
DEVICE $T abs_$T($T a) { return a < 0 ? ($T)(0 - ($U)a) : a; }

DEVICE $T sign_$T($T a) { return (a > 0) - (a < 0); }

DEVICE $T div_$T($T a, $T b) { return b == 0 ? 0 : b == -1 ? ($T)(0 - ($U)a) : a / b; }

DEVICE $T rem_$T($T a, $T b) { return b == 0 || b == -1 ? 0 : a % b; }

DEVICE $T mod_$T($T a, $T b) {
  const $T rest = rem_$T(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

DEVICE $T pow_$T($T a, $T b) { return b < 0 && a != 1 && a != -1 ? 0 : ($T)raised_$T(a, b); }

DEVICE $T shift_right_$T($T a, $T b) { return a >> (($U)b < $BITS ? b : $BITS - 1); }

DEVICE $U key_$T($T a) { return ($U)a ^ (($U)1 << ($BITS - 1)); }
)";

constexpr std::string_view unsigned_helpers = R"(
DEVICE $T abs_$T($T a) { return a; }

DEVICE $T sign_$T($T a) { return a != 0; }

DEVICE $T div_$T($T a, $T b) { return b == 0 ? 0 : a / b; }

DEVICE $T rem_$T($T a, $T b) { return b == 0 ? 0 : a % b; }

DEVICE $T mod_$T($T a, $T b) { return rem_$T(a, b); }

DEVICE $T pow_$T($T a, $T b) { return raised_$T(a, b); }

DEVICE $T shift_right_$T($T a, $T b) { return b < $BITS ? a >> b : 0; }

DEVICE $T key_$T($T a) { return a; }
)";

// $V is the type that it computes in. $SIGN is its sign bit, or 0.
constexpr std::string_view small_integer_helpers = R"(
DEVICE $V decode_$T(u8 code) { return ((code & ((1 << $BITS) - 1)) ^ $SIGN) - $SIGN; }

DEVICE u8 encode_$T($V value) { return (u8)(value & ((1 << $BITS) - 1)); }
)";

// A float of 8 bits or fewer. The capitals are codes, but for the mantissa's width, the exponent's
// bias and the least exponent. A code that the type lacks is 256.
constexpr std::string_view small_float_helpers = R"(
DEVICE f32 decode_$T(int code) {
  const int magnitude = code & $MAGNITUDE;
  const int exponent = larger_i32((magnitude >> $MANTISSA) - $BIAS, $LEAST);
  const int significand = magnitude - (exponent + $BIAS - 1) * (1 << $MANTISSA);
  f32 size = ldexp((f32)significand, exponent - $MANTISSA);
  if (magnitude > $LARGEST || code == $NAN) size = f32_of_bits(0x7fc00000u);
  if (magnitude == $INFINITY) size = f32_of_bits(0x7f800000u);
  return (code & $SIGN) != 0 ? -size : size;
}

DEVICE u8 encode_$T(f32 value) {
  const u32 bits = bits_of_f32(value);
  const int sign = bits >> 31 != 0 ? $SIGN : 0;
#if $SIGN == 0
  if (value <= 0) return $NAN;
#endif
  if (value != value) return (u8)($NAN > 0xff ? 0 : sign | $NAN);
  const int exponent = larger_i32((int)(bits >> 23 & 0xff) - 127, $LEAST);
  if (exponent == 128) return (u8)(sign | $OVERFLOW);
  // A significand that rounds up to the next power of two carries into the exponent.
  const int significand = (int)rint(ldexp(fabs(value), $MANTISSA - exponent));
  const int magnitude = larger_i32((exponent + $BIAS - 1) * (1 << $MANTISSA) + significand, 0);
  if (magnitude > $LARGEST) return (u8)(sign | $OVERFLOW);
  return (u8)((sign | magnitude) == $NAN ? 0 : sign | magnitude);
}
)";

using Holes = std::vector<std::pair<std::string_view, std::string>>;

std::string filled(std::string_view pattern, const Holes& holes) {
  std::string text(pattern);
  for (const auto& [hole, filling] : holes) {
    for (size_t at = text.find(hole); at != std::string::npos; at = text.find(hole, at)) {
      text.replace(at, hole.size(), filling);
    }
  }
  return text;
}

Holes holes_of(DType dtype) {
  const bool has_sign = is_signed(dtype) || lowest(dtype) < 0;
  return {{"$T", std::string(names(dtype)[static_cast<size_t>(dtype)])},
          {"$U", std::string(c_name(bits_type(dtype)))},
          {"$V", std::string(c_name(value_type(dtype)))},
          {"$BITS", std::to_string(bit_width(dtype))},
          {"$SIGN", std::to_string(has_sign ? uint64_t{1} << (bit_width(dtype) - 1) : 0)}};
}

// The format is read off the codes that the host gives a few numbers.
Holes holes_of_small_float(DType dtype) {
  using Limits = std::numeric_limits<double>;
  constexpr int64_t lacking = 256;
  const int64_t one = bits_of(dtype, 1);
  const int mantissa = std::countr_zero(static_cast<uint64_t>(bits_of(dtype, 2) - one));
  const int64_t bias = one >> mantissa;
  const int64_t overflow = bits_of(dtype, Limits::infinity());
  const int64_t not_a_number = bits_of(dtype, Limits::quiet_NaN());
  const bool has_infinity = load_real(dtype, &overflow) == Limits::infinity();
  const bool is_scale = mantissa == 0;  // It has no sign and no subnormals.
  Holes holes = holes_of(dtype);
  const auto add = [&](std::string_view hole, int64_t number) {
    holes.emplace_back(hole, std::to_string(number));
  };
  add("$MAGNITUDE", (1 << (bit_width(dtype) - (is_scale ? 0 : 1))) - 1);
  add("$MANTISSA", mantissa);
  add("$BIAS", bias);
  add("$LEAST", is_scale ? -bias : 1 - bias);
  add("$LARGEST", bits_of(dtype, highest(dtype)));
  add("$NAN", not_a_number != 0 ? not_a_number : lacking);
  add("$OVERFLOW", overflow);
  add("$INFINITY", has_infinity ? overflow : lacking);
  return holes;
}

// The word before a function's parameters, or before a type's last semicolon.
std::string_view defined_name(std::string_view paragraph) {
  const size_t function = paragraph.find("DEVICE ");
  const size_t end =
      function != paragraph.npos ? paragraph.find('(', function) : paragraph.rfind(';');
  const size_t start = paragraph.rfind(' ', end) + 1;
  return paragraph.substr(start, end - start);
}

using HelperTable = std::map<std::string, std::string, std::less<>>;

void add_paragraphs(HelperTable& table, std::string_view text) {
  while (!text.empty()) {
    const size_t end = std::min(text.find("\n\n"), text.size() - 1) + 1;
    table.emplace(defined_name(text.substr(0, end)), text.substr(0, end));
    text.remove_prefix(end);
  }
}

HelperTable make_helpers() {
  using enum DType;
  HelperTable table;
  const auto add = [&](std::string_view text, std::initializer_list<DType> dtypes,
                       Holes (*holes)(DType) = holes_of) {
    for (const DType dtype : dtypes) add_paragraphs(table, filled(text, holes(dtype)));
  };
  add_paragraphs(table, general_helpers);
  add(float_helpers, {f32, f64});
  add(integer_helpers, {i32, i64, u32, u64});
  add(signed_helpers, {i32, i64});
  add(unsigned_helpers, {u32, u64});
  add(small_integer_helpers, {i4, u4, i2, u2});
  add(small_float_helpers,
      {f8e4m3fn, f8e4m3fnuz, f8e5m2, f8e5m2fnuz, f8e8m0, f6e2m3, f6e3m2, f4e2m1},
      holes_of_small_float);
  return table;
}

}  // namespace

const std::string* find_helper(std::string_view name) {
  static const HelperTable& table = *new HelperTable(make_helpers());
  const auto found = table.find(name);
  return found != table.end() ? &found->second : nullptr;
}

}  // namespace ringlet::gpu::kernels
