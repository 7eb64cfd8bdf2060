// The kernels that make elements from their positions alone: iota and random.
#include "cpu/kernels.hpp"
#include "cpu/parallel.hpp"
#include "cpu/simd/dispatch.hpp"
#include "runtime/frame.hpp"
#include "support/noise.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/generators.cpp"
#include <hwy/foreach_target.h>  // Must come before the other Highway headers.

#include "cpu/simd/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ringlet::cpu::HWY_NAMESPACE {
namespace {

void count_up(int64_t first, int64_t count, int64_t* out) {
  const hn::ScalableTag<int64_t> d;
  constexpr int64_t lanes = hn::MaxLanes(d);
  auto next = hn::Iota(d, first);
  for (; count >= lanes; count -= lanes, out += lanes, next = hn::Add(next, hn::Set(d, lanes))) {
    hn::StoreU(next, d, out);
  }
  hn::StoreN(next, d, out, count);
}

using Counts = hn::ScalableTag<uint64_t>;
using Floats = hn::ScalableTag<float>;

// scramble() of consecutive counts, as pairs of halves.
HWY_INLINE hn::Vec<hn::ScalableTag<uint32_t>> scrambled(uint64_t first) {
  constexpr uint64_t golden_gamma = 0x9e3779b97f4a7c15;
  const Counts d;
  const auto times = [&](auto x, uint64_t factor)
                         HWY_ATTR { return hn::Mul(x, hn::Set(d, factor)); };
  auto bits = hn::Add(hn::Set(d, first * golden_gamma), times(hn::Iota(d, 1), golden_gamma));
  bits = times(hn::Xor(bits, hn::ShiftRight<30>(bits)), 0xbf58476d1ce4e5b9);
  bits = times(hn::Xor(bits, hn::ShiftRight<27>(bits)), 0x94d049bb133111eb);
  return hn::BitCast(hn::ScalableTag<uint32_t>(), hn::Xor(bits, hn::ShiftRight<31>(bits)));
}

// The reference's numbers, but for the rounding of a logarithm and a cosine.
void draw(uint64_t first, int64_t count, bool is_normal, float* out) {
  const Floats d;
  const hn::RebindToUnsigned<Floats> du;
  constexpr int64_t lanes = hn::MaxLanes(d);
  const auto uniform = [&](auto bits) HWY_ATTR {
    const auto whole =
        hn::BitCast(hn::RebindToSigned<Floats>(), hn::And(bits, hn::Set(du, 0xffffff)));
    return hn::Mul(hn::ConvertTo(d, whole), hn::Set(d, 0x1p-24F));
  };
  for (int64_t at = 0; at < count; at += lanes) {
    const auto low = scrambled(first + at);
    const auto high = scrambled(first + at + lanes / 2);
    auto value = uniform(hn::ConcatEven(du, high, low));
    if (is_normal) {
      const auto logarithm = hn::Log(d, hn::Sub(hn::Set(d, 1), value));
      const auto turns = uniform(hn::ConcatOdd(du, high, low));
      value = hn::Mul(hn::Sqrt(hn::Mul(logarithm, hn::Set(d, -2))),
                      hn::Cos(d, hn::Mul(turns, hn::Set(d, 2 * std::numbers::pi_v<float>))));
    }
    at + lanes <= count ? hn::StoreU(value, d, out + at)
                        : hn::StoreN(value, d, out + at, count - at);
  }
}

}  // namespace
}  // namespace ringlet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ringlet::cpu {
namespace {

struct IotaKernel {
  void prepare(const Call& /*call*/) {}

  static void run(Call& call) {
    const View& y = call.results[0];
    for_ranges(*call.threads, y.shape[0], 1, [&](int64_t begin, int64_t end) {
      RINGLET_DISPATCH(count_up)(begin, end - begin, y.as<int64_t>() + begin);
    });
  }
};

struct RandomKernel {
  int64_t seed;
  bool is_normal;

  void prepare(const Call& /*call*/) {}

  void run(Call& call) const {
    const View& y = call.results[0];
    const auto start = static_cast<uint64_t>(call.frame->control().noise->next_start(seed));
    for_ranges(*call.threads, y.size(), is_normal ? 6 : 2, [&](int64_t begin, int64_t end) {
      RINGLET_DISPATCH(draw)(start + begin, end - begin, is_normal, y.as<float>() + begin);
    });
  }
};

}  // namespace

Kernel tuned_kernel(const ir::Iota& /*op*/, const ir::Node& /*node*/) {
  return make_kernel("iota", IotaKernel{});
}

Kernel tuned_kernel(const ir::Random& op, const ir::Node& /*node*/) {
  return make_kernel("random", RandomKernel{op.seed, op.normal});
}

}  // namespace ringlet::cpu
#endif
