// The discrete Fourier transform: one Stockham pass for each factor of the length. A length with a
// large prime factor becomes a convolution with a chirp, by Bluestein's method.
//
// It computes in f64 where the device has that, since a spectrum's small terms are differences of
// large ones. The inverse is the conjugate of the forward transform of the conjugate.
#include <bit>

#include "gpu/kernels/codegen/plan.hpp"
#include "gpu/kernels/codegen/types.hpp"
#include "gpu/kernels/families.hpp"

namespace ringlet::gpu::kernels {
namespace {

// A pass costs its radix in multiply-adds for each element, and one trip through memory.
constexpr int64_t max_merged_radix = 16;
constexpr int64_t max_prime_radix = 127;

constexpr std::string_view complex_text = R"(
PARAMETER Index count;

typedef struct { Real re, im; } Complex;

DEVICE Complex complex_of(Real re, Real im) {
  const Complex number = {re, im};
  return number;
}

DEVICE Complex times(Complex a, Complex b) {
  return complex_of(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re);
}

// exp(-pi i numerator / denominator), which is exact at right angles.
DEVICE Complex turned(i64 numerator, i64 denominator) {
  const Real half_turns = (Real)numerator / (Real)denominator;
  return complex_of(cospi(half_turns), -sinpi(half_turns));
}

DEVICE Complex chirp_at(i64 i, i64 length) { return turned(i * i % (2 * length), length); }

#define LOAD(signals, at) complex_of(signals[2 * (at)], signals[2 * (at) + 1])
#define STORE(signals, at, number) signals[2 * (at)] = (number).re, signals[2 * (at) + 1] = (number).im
)";

// When the signals are padded, one more follows them: the filter of the convolution.
constexpr std::string_view load_signals_text = R"(
PARAMETER Real* to;
PARAMETER Index rows, length, x_step, part_step;
PARAMETER Divisor padded;
PARAMETER int direction;

KERNEL {
  if (ITEM >= p.count) return;
  Index row = ITEM;
  const Index i = peel(&row, p.padded), distance = lesser(i, p.padded.value - i);
  Complex number = complex_of(0, 0);
  if (row < p.rows && i < p.length) {
    const Index at = locate_Rows(p, row).x + i * p.x_step;
    number = complex_of(read_x(at), p.direction * read_x(at + p.part_step));
    if (p.padded.value != p.length) number = times(number, chirp_at(i, p.length));
  } else if (row == p.rows && distance < p.length) {
    number = chirp_at(distance, p.length);
    number = complex_of(number.re / p.padded.value, -number.im / p.padded.value);
  }
  STORE(p.to, ITEM, number);
}
)";

// From transforms of length `done` to ones `radix` times as long. A thread sums one element's terms
// by Horner's rule.
constexpr std::string_view fourier_pass_text = R"(
PARAMETER const Real* from;
PARAMETER Real* to;
PARAMETER Index radix, term_step;
PARAMETER Divisor padded, done, joined;

KERNEL {
  if (ITEM >= p.count) return;
  Index row = ITEM;
  Index transform = peel(&row, p.padded);
  Index phase = peel(&transform, p.joined);
  const Complex twiddle = turned(2 * (i64)phase, p.joined.value);
  const Index first = row * p.padded.value + transform * p.done.value + peel(&phase, p.done);
  Complex sum = LOAD(p.from, first + (p.radix - 1) * p.term_step);
  for (Index term = p.radix - 2; term >= 0; --term) {
    const Complex next = LOAD(p.from, first + term * p.term_step);
    sum = times(sum, twiddle);
    sum = complex_of(sum.re + next.re, sum.im + next.im);
  }
  STORE(p.to, ITEM, sum);
}
)";

constexpr std::string_view filter_signals_text = R"(
PARAMETER Real* signals;
PARAMETER Divisor padded;

KERNEL {
  if (ITEM >= p.count) return;
  Index row = ITEM;
  const Index tap = p.count + peel(&row, p.padded);
  Complex number = times(LOAD(p.signals, ITEM), LOAD(p.signals, tap));
  number.im = -number.im;
  STORE(p.signals, ITEM, number);
}
)";

constexpr std::string_view store_signals_text = R"(
PARAMETER const Real* from;
PARAMETER Index padded;
PARAMETER Divisor length;
PARAMETER int direction;

KERNEL {
  if (ITEM >= p.count) return;
  Index row = ITEM;
  const Index i = peel(&row, p.length);
  Complex number = LOAD(p.from, row * p.padded + i);
  if (p.padded != p.length.value) {
    number = times(complex_of(number.re, -number.im), chirp_at(i, p.length.value));
  }
  write_y(2 * ITEM, (Number)number.re);
  write_y(2 * ITEM + 1, (Number)(p.direction * number.im));
}
)";

// Nothing if the length has a prime factor that is too large.
std::optional<Dims> radices_of(int64_t length) {
  Dims radices;
  for (int64_t factor = 2; length > 1; ++factor) {
    if (factor > max_prime_radix) return {};
    for (; length % factor == 0; length /= factor) {
      if (radices.empty() || radices.back() * factor > max_merged_radix) radices.push_back(1);
      radices.back() *= factor;
    }
  }
  return radices;
}

class FourierPlanner {
 public:
  FourierPlanner(const ir::Fourier& op, const ir::Node& node, KernelRegistry& registry)
      : real_(registry.hardware().has_f64 ? DType::f64 : DType::f32),
        direction_(op.inverse ? -1 : 1) {
    const DType dtype = node.result()->dtype();
    const std::span<const ir::Extent> shape = node.result()->shape();
    const ir::Extent& length = shape[shape.size() - 2];
    Printer printer;
    printer.define("Real", real_).define("Number", value_type(dtype)).add(complex_text);
    pass_ = printer.print(registry, "fourier_pass", fourier_pass_text);
    if (!length.is_constant() || !radices_of(length.offset())) {
      filter_ = printer.print(registry, "fourier_filter", filter_signals_text);
    }
    store_ =
        Printer(printer).output("y", dtype).print(registry, "fourier_store", store_signals_text);
    printer.input("x", dtype).walk("Rows", max_axes(shape.first(shape.size() - 2)), {"x"});
    load_ = printer.print(registry, "fourier_load", load_signals_text);
  }

  void operator()(LaunchPlan& plan, const Call& call) const {
    const View& x = call.operands[0];
    const int64_t last = x.rank() - 1;
    const Space space{{x.shape.begin(), x.shape.end()}, {broadcast_strides(x, x.rank())}};
    const int64_t length = x.shape[last - 1];
    const int64_t rows = x.size() / (2 * length);
    const bool convolves = !radices_of(length);
    const int64_t padded =
        convolves ? static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(2 * length - 1)))
                  : length;
    const int64_t count = (rows + (convolves ? 1 : 0)) * padded;
    Buffers buffers{plan.scratch(2 * count, size_of(real_)),
                    plan.scratch(2 * count, size_of(real_))};

    add(plan, load_, count, padded)
        .point("x", Place::operand(0))
        .point("to", buffers.current)
        .walk("Rows", space.without(Dims{last - 1, last}))
        .set("rows", rows)
        .set("length", length)
        .set("x_step", space.strides[0][last - 1])
        .set("part_step", space.strides[0][last])
        .set("direction", direction_);
    plan_passes(plan, buffers, count, padded);
    if (convolves) {
      add(plan, filter_, rows * padded, padded).point("signals", buffers.current);
      plan_passes(plan, buffers, rows * padded, padded);
    }
    add(plan, store_, rows * length, padded)
        .point("from", buffers.current)
        .point("y", Place::result())
        .set("length", length)
        .set("direction", direction_);
  }

 private:
  struct Buffers {
    Place current;
    Place spare;
  };

  static Launch& add(LaunchPlan& plan, const Routine& routine, int64_t count, int64_t padded) {
    return plan.add(routine, groups_for(count)).set("count", count).set("padded", padded);
  }

  void plan_passes(LaunchPlan& plan, Buffers& buffers, int64_t count, int64_t padded) const {
    const Dims radices = *radices_of(padded);
    int64_t done = 1;
    for (const int64_t radix : radices) {
      add(plan, pass_, count, padded)
          .point("from", buffers.current)
          .point("to", buffers.spare)
          .set("radix", radix)
          .set("term_step", padded / radix)
          .set("done", done)
          .set("joined", done * radix);
      done *= radix;
      std::swap(buffers.current, buffers.spare);
    }
  }

  DType real_;
  int64_t direction_;
  Routine load_;
  Routine pass_;
  Routine filter_;
  Routine store_;
};

}  // namespace

Kernel kernel_of(const ir::Fourier& op, const ir::Node& node, KernelRegistry& registry) {
  return planned("fourier", FourierPlanner(op, node, registry));
}

}  // namespace ringlet::gpu::kernels
