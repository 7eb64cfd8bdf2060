// Signal processing: Fourier transforms, windows and mel filters.
#include <numbers>

#include "onnx/ops/array/array.hpp"
#include "onnx/ops/operands.hpp"

namespace ringlet::onnx {
namespace {

// Transforms. Signals are [..., samples, 2]: the real and imaginary parts. ------------------------

// Cuts an axis short, or pads it with zeros.
Expr with_length(const Expr& x, int64_t axis, const Extent& length) {
  Shape shape = x.shape();
  shape[x.axis(axis)] = length;
  Extents after(x.rank());
  after[x.axis(axis)] = length - x.extent(axis);
  return reshape(pad(x, Extents(x.rank()), after), shape);
}

Expr as_complex(const Expr& x) {
  const Extent& parts = x.extent(-1);
  x.builder().require(either(equal(parts, 1), equal(parts, 2)), "the last axis of ", x.shape(),
                      " must be 1 for a real signal, or 2 for a complex one");
  return with_length(widen(x), -1, 2);
}

Expr spectrum_of(const Expr& signal, bool onesided) {
  const Expr spectrum = make(ir::Fourier{}, {signal});
  return onesided ? slice(spectrum, -2, 0, floor_div(signal.extent(-2), 2) + 1) : spectrum;
}

// The whole spectrum of a real signal, whose upper half is the conjugate of its lower.
Expr mirrored(const Expr& lower_half, const Extent& length) {
  const Expr lower = with_length(lower_half, -2, floor_div(length, 2) + 1);
  const Expr upper = reverse(slice(lower, -2, 1, length - lower.extent(-2)), -2);
  const Expr conjugate = cast(1 - iota(lower.builder(), 2) * 2, lower.dtype());
  return ir::concat({lower, upper * conjugate}, -2);
}

int64_t transform_axis(const Op& op) {
  const Dims given = op.has_input(2) ? op.constant_integers(2)
                                     : Dims{op.opset() < 20 ? op.integer("axis", 1) : -2};
  const Expr x = op.input(0);
  if (given.size() != 1 || x.axis(given[0]) == x.rank() - 1) {
    ir::fail_shape("{} is not a signal axis of rank {}", to_string(given), x.rank());
  }
  return x.axis(given[0]);
}

Expr fourier_transform(Op& op) {
  const int64_t axis = transform_axis(op);
  const Expr x = move_axis(as_complex(real_input(op, 0)), axis, -2);
  const bool inverse = op.flag("inverse");
  const bool onesided = op.flag("onesided");
  const Extent implied = inverse && onesided ? (x.extent(-2) - 1) * 2 : x.extent(-2);
  const Extent length = op.has_input(1) ? op.extent(1) : implied;
  op.builder().require(less(0, length), "cannot transform ", length, " samples");

  Expr result;
  if (!inverse) {
    result = spectrum_of(with_length(x, -2, length), onesided);
  } else if (!onesided) {
    result = make(ir::Fourier{true}, {with_length(x, -2, length)}) / length;
  } else {
    result = slice(make(ir::Fourier{true}, {mirrored(x, length)}), -1, 0, 1) / length;
  }
  return cast(move_axis(result, -2, axis), op.input(0).dtype());
}

Expr batched_signal(const Op& op) {
  const Expr signal = real_input(op, 0);
  if (signal.rank() != 2) {
    require_rank(signal, 3, "the signal");
    return signal;
  }
  op.note_repair(Repair::signal_without_last_axis,
                 "the signal of an STFT lacks its last axis of 1");
  return unsqueeze(signal, {2});
}

Expr short_time_transform(Op& op) {
  ir::Builder& builder = op.builder();
  const Expr signal = as_complex(batched_signal(op));
  const Extent& samples = signal.extent(1);
  const Extent step = op.extent(1);
  const Expr window = op.optional_input(2);
  const Extent implied = window ? window.size() : samples;
  const Extent length = op.has_input(3) ? op.extent(3) : implied;
  builder.require(less(0, step), "the frame step must be positive, not ", step);
  builder.require(both(less(0, length), less_equal(length, samples)), "a frame of ", length,
                  " does not fit a signal of ", samples);

  const Expr starts = iota(builder, floor_div(samples - length, step) + 1, 0, 2) * step;
  Expr frames = gather(signal, 1, {starts + iota(builder, length, 1, 2)});
  if (window)
    frames = frames * unsqueeze(widen(require_shape(window, {length}, "the window")), {1});
  return cast(spectrum_of(frames, op.flag("onesided", true)), op.input(0).dtype());
}

// Windows ---------------------------------------------------------------------------------------

// The sum over k of weights[k] * cos(k * angle), where the angle makes one turn over the window.
Expr cosine_window(const Op& op, const std::vector<double>& weights) {
  const Extent size = op.extent(0);
  require_length(op.builder(), size, "the size");
  const Extent period = op.flag("periodic", true) ? size : size - 1;
  const Expr angle = cast(iota(op.builder(), size), DType::f64) * (2 * std::numbers::pi) / period;
  Expr window = scalar(op.builder(), DType::f64, weights[0]);
  for (size_t k = 1; k < weights.size(); ++k) {
    window = window + ir::apply(ScalarOp::cos, {angle * k}) * weights[k];
  }
  return cast(window, op.dtype("output_datatype", DType::f32));
}

Expr blackman_window(Op& op) { return cosine_window(op, {0.42, -0.5, 0.08}); }

Expr hann_window(Op& op) { return cosine_window(op, {0.5, -0.5}); }

Expr hamming_window(Op& op) {
  if (op.opset() < 29) return cosine_window(op, {25.0 / 46, -21.0 / 46});
  return cosine_window(op, {op.real("alpha", 0.54), -op.real("beta", 0.46)});
}

// Triangular filters, whose corners are evenly spaced on the mel scale: log(1 + hertz / 700).
Expr mel_weights(Op& op) {
  ir::Builder& builder = op.builder();
  const Extent filters = op.extent(0);
  const Extent length = op.extent(1);
  require_length(builder, filters, "num_mel_bins");
  require_length(builder, length, "dft_length");
  const auto number = [&](size_t input) { return cast(as_scalar(op.input(input)), DType::f64); };
  const Expr low = log(number(3) / 700 + 1);
  const Expr step = (log(number(4) / 700 + 1) - low) / (filters + 2);
  const Expr hertz = (exp(cast(iota(builder, filters + 2), DType::f64) * step + low) - 1) * 700;
  const Expr corners = floor(hertz * (length + 1) / number(2));

  const Expr left = slice(corners, 0, 0, filters);
  const Expr peak = slice(corners, 0, 1, filters);
  const Expr right = slice(corners, 0, 2, filters);
  const Expr bin = cast(iota(builder, floor_div(length, 2) + 1, 0, 2), DType::f64);
  const Expr slope =
      select(bin < peak, (bin - left) / (peak - left), (right - bin) / (right - peak));
  const Expr weights = select(equal(bin, peak), 1, maximum(slope, 0));
  return cast(weights, op.dtype("output_datatype", DType::f32));
}

}  // namespace

std::span<const Operator> signal_operators() {
  static constexpr Operator table[] = {
      {"BlackmanWindow", 17, blackman_window}, {"DFT", 17, fourier_transform},
      {"HammingWindow", 17, hamming_window},   {"HannWindow", 17, hann_window},
      {"MelWeightMatrix", 17, mel_weights},    {"STFT", 17, short_time_transform},
  };
  return table;
}

}  // namespace ringlet::onnx
