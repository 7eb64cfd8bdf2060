// The fourier kernel. A length with only small factors takes one of Stockham's passes for each, and
// any other becomes a convolution with a chirp, by Bluestein's method.
//
// Every transform is a forward one: read backwards from its second sample, that is the inverse.
// All are computed in f64, so that a quiet frequency keeps its digits beside a loud one.
#include <algorithm>
#include <bit>
#include <numbers>

#include "cpu/fourier/butterflies.hpp"
#include "cpu/kernels.hpp"
#include "cpu/parallel.hpp"

namespace ringlet::cpu {
namespace {

bool has_small_factors(int64_t length) {
  for (const int64_t radix : fourier_radices) {
    while (length % radix == 0) length /= radix;
  }
  return length == 1;
}

// exp(-2 pi i * part / whole), which is exact at each quarter turn.
std::complex<double> root_of_unity(int64_t part, int64_t whole) {
  const double rest = static_cast<double>(4 * part % whole) / static_cast<double>(whole);
  std::complex<double> root = std::polar(1.0, -std::numbers::pi / 2 * rest);
  for (int64_t i = 4 * part / whole; i > 0; --i) root = {root.imag(), -root.real()};
  return root;
}

class FourierKernel {
  using Complex = Butterflies::Complex;

 public:
  explicit FourierKernel(bool inverse) : inverse_(inverse) {}

  void prepare(const Call& call) {
    const View& x = call.operands[0];
    if (const int64_t length = x.shape[x.rank() - 2]; length != length_) make_tables(length);
    signals_ = x.size() / (2 * length_);
    // Whole vectors of signals, and enough to repay a call, unless they would not stay in L2.
    constexpr int64_t least_samples = 1024;
    constexpr int64_t most_bytes = int64_t{512} * 1024;
    const int64_t vectors = std::max<int64_t>(least_samples / (padded_ * spill), 1);
    group_ = padded_ * 64 > most_bytes ? 1 : std::min(vectors * spill, signals_);
  }

  void run(Call& call) const {
    const int64_t groups = (signals_ + group_ - 1) / group_;
    const int64_t work = signals_ * padded_ * 2 * std::bit_width(static_cast<uint64_t>(padded_));
    const int64_t tasks = std::min(groups, task_count(*call.threads, work));
    const int64_t room = buffer_size(group_);
    call.threads->run(tasks, [&](int64_t task, int worker) {
      auto* scratch = reinterpret_cast<Complex*>(worker_scratch(call, worker, 2 * room * size));
      for (int64_t i = groups * task / tasks; i < groups * (task + 1) / tasks; ++i) {
        const int64_t run = std::min(group_, signals_ - i * group_);
        const Buffers buffers{scratch, scratch + room};
        call.results[0].dtype == DType::f32
            ? transform_group<float>(call, i * group_, run, buffers)
            : transform_group<double>(call, i * group_, run, buffers);
      }
    });
  }

 private:
  static constexpr int64_t size = sizeof(Complex);
  static constexpr int64_t spill = 64 / size;  // The widest vector.

  struct Buffers {
    Complex* samples;
    Complex* spare;

    void swap() { std::swap(samples, spare); }
  };

  // With room for the first sample again after the last.
  int64_t buffer_size(int64_t run) const { return ((padded_ + 1) * run / spill + 2) * spill; }

  void make_tables(int64_t length) {
    length_ = 0;
    const bool is_direct = has_small_factors(length);
    padded_ = is_direct ? length : std::bit_ceil(static_cast<uint64_t>(2 * length - 1));
    roots_ = table(padded_);
    for (int64_t i = 0; i < padded_; ++i) roots_.as<Complex>()[i] = root_of_unity(i, padded_);
    chirp_ = filter_ = {};
    if (!is_direct) make_chirp(length);
    length_ = length;
  }

  void make_chirp(int64_t length) {
    chirp_ = table(length);
    filter_ = table(buffer_size(1));
    Tensor other = table(buffer_size(1));
    Buffers filter{filter_.as<Complex>(), other.as<Complex>()};
    for (int64_t i = 0; i < length; ++i) {
      const Complex chirp(root_of_unity(i * i % (2 * length), 2 * length));
      chirp_.as<Complex>()[i] = chirp;
      filter.samples[i] = filter.samples[(padded_ - i) % padded_] =
          std::conj(chirp) / static_cast<double>(padded_);
    }
    run_passes(filter, 1);
    if (filter.samples == other.as<Complex>()) filter_ = std::move(other);
  }

  static Tensor table(int64_t count) { return Tensor::zeros(DType::f64, {count, 2}); }

  void run_passes(Buffers& buffers, int64_t run) const {
    int64_t rest = padded_;
    int64_t done = 1;
    for (size_t i = 0; i < fourier_radices.size(); ++i) {
      for (const int64_t radix = fourier_radices[i]; rest % radix == 0; done *= radix) {
        rest /= radix;
        routines_->passes[i](buffers.samples, rest, done * run, roots_.as<Complex>(), done,
                             buffers.spare);
        buffers.swap();
      }
    }
  }

  // Where to start reading backwards.
  static const Complex* reversed(Complex* samples, int64_t count, int64_t run) {
    std::copy_n(samples, run, samples + count * run);
    return samples + count * run;
  }

  void convolve_with_chirp(Buffers& buffers, int64_t run) const {
    const auto scale = [&](const Complex* x, int64_t step, int64_t count, const Tensor& factors) {
      routines_->scale(x, step, count, run, factors.as<Complex>(), buffers.spare);
      buffers.swap();
    };
    scale(buffers.samples, run, length_, chirp_);
    std::fill(buffers.samples + length_ * run, buffers.samples + padded_ * run, Complex());
    run_passes(buffers, run);
    scale(buffers.samples, run, padded_, filter_);
    run_passes(buffers, run);
    scale(reversed(buffers.samples, padded_, run), -run, length_, chirp_);
  }

  template <class T>
  void transform_group(const Call& call, int64_t first, int64_t run, Buffers buffers) const {
    const auto* x = call.operands[0].as<std::complex<T>>() + first * length_;
    for (int64_t i = 0; i < length_; ++i) {
      for (int64_t j = 0; j < run; ++j) buffers.samples[i * run + j] = x[j * length_ + i];
    }
    padded_ == length_ ? run_passes(buffers, run) : convolve_with_chirp(buffers, run);
    const Complex* y = inverse_ ? reversed(buffers.samples, length_, run) : buffers.samples;
    auto* out = call.results[0].as<std::complex<T>>() + first * length_;
    for (int64_t i = 0; i < length_; ++i, y += inverse_ ? -run : run) {
      for (int64_t j = 0; j < run; ++j) out[j * length_ + i] = std::complex<T>(y[j]);
    }
  }

  const Butterflies* routines_ = &butterflies();
  bool inverse_;
  int64_t length_ = 0;
  int64_t padded_ = 0;  // The length that the passes transform.
  int64_t signals_ = 0;
  int64_t group_ = 0;  // The signals that are interleaved.
  Tensor roots_, chirp_, filter_;
};

}  // namespace

std::optional<Kernel> tuned_kernel(const ir::Fourier& op, const ir::Node& node) {
  const DType dtype = node.operand(0)->dtype();
  if (dtype != DType::f32 && dtype != DType::f64) return {};
  return in_place(make_kernel("fourier", FourierKernel(op.inverse), {Needs::dense}));
}

}  // namespace ringlet::cpu
