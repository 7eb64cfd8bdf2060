// The discrete Fourier transform, in O(n log n) for any length.
#include <bit>
#include <complex>
#include <numbers>

#include "reference/definitions.hpp"
#include "reference/wide.hpp"

namespace ringlet::reference {
namespace {

using Complex = std::complex<double>;
using Signal = std::vector<Complex>;

// The forward transform of signals whose length is a power of two, by Stockham's method.
class Butterflies {
 public:
  explicit Butterflies(size_t length) : twiddles_(length / 2), scratch_(length) {
    const double turn = -2 * std::numbers::pi / static_cast<double>(length);
    for (size_t i = 0; i < twiddles_.size(); ++i) {
      twiddles_[i] = std::polar(1.0, turn * static_cast<double>(i));
    }
  }

  void operator()(Signal& signal) {
    const size_t half = twiddles_.size();
    for (size_t run = 1; run <= half; run *= 2) {
      for (size_t i = 0; i < half; ++i) {
        const size_t run_start = i & ~(run - 1);
        scratch_[i + run_start] = signal[i] + signal[i + half];
        scratch_[i + run_start + run] = (signal[i] - signal[i + half]) * twiddles_[run_start];
      }
      signal.swap(scratch_);
    }
  }

 private:
  Signal twiddles_;
  Signal scratch_;
};

// The forward transform at any length, as a convolution with a chirp: Bluestein's method.
class ChirpTransform {
 public:
  explicit ChirpTransform(size_t length)
      : chirp_(length), filter_(std::bit_ceil(2 * length - 1)), butterflies_(filter_.size()) {
    const double half_turn = -std::numbers::pi / static_cast<double>(length);
    for (size_t i = 0; i < length; ++i) {
      chirp_[i] = std::polar(1.0, half_turn * static_cast<double>(i * i % (2 * length)));
      filter_[i] = filter_[(filter_.size() - i) % filter_.size()] = std::conj(chirp_[i]);
    }
    butterflies_(filter_);
    for (Complex& tap : filter_) tap /= static_cast<double>(filter_.size());
  }

  void operator()(Signal& signal) {
    for (size_t i = 0; i < chirp_.size(); ++i) signal[i] *= chirp_[i];
    signal.resize(filter_.size());
    butterflies_(signal);
    for (size_t i = 0; i < signal.size(); ++i) signal[i] = std::conj(signal[i] * filter_[i]);
    butterflies_(signal);
    signal.resize(chirp_.size());
    for (size_t i = 0; i < chirp_.size(); ++i) signal[i] = std::conj(signal[i]) * chirp_[i];
  }

 private:
  Signal chirp_;
  Signal filter_;
  Butterflies butterflies_;
};

// The inverse is the conjugate of the forward transform of the conjugate.
template <class Transform>
void transform_rows(std::span<double> parts, size_t length, bool inverse) {
  Transform transform(length);
  const double sign = inverse ? -1 : 1;
  Signal signal(length);
  for (; !parts.empty(); parts = parts.subspan(2 * length)) {
    for (size_t i = 0; i < length; ++i) signal[i] = {parts[2 * i], sign * parts[2 * i + 1]};
    transform(signal);
    for (size_t i = 0; i < length; ++i) {
      parts[2 * i] = signal[i].real();
      parts[2 * i + 1] = sign * signal[i].imag();
    }
  }
}

}  // namespace

Tensor evaluate(const ir::Fourier& op, Operands operands) {
  const Tensor& x = operands[0];
  expect(x.shape.back() == 2, "a signal is not complex");
  if (x.size() == 0) return x;
  const Tensor result = converted(x, DType::f64).clone();
  const std::span parts(result.as<double>(), result.size());
  const size_t length = x.shape[x.rank() - 2];
  if (std::has_single_bit(length)) {
    transform_rows<Butterflies>(parts, length, op.inverse);
  } else {
    transform_rows<ChirpTransform>(parts, length, op.inverse);
  }
  return converted(result, x.dtype);
}

}  // namespace ringlet::reference
