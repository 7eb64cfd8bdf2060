// RNN, GRU and LSTM, as loops. The input's share of every gate is one product before the loop.
#include <algorithm>
#include <cctype>

#include "onnx/ops/network/network.hpp"

namespace ringlet::onnx {
namespace {

// Activations ------------------------------------------------------------------------------------

struct GateFunction {
  std::string_view name;  // In lower case.
  Expr (*function)(const Expr& x, double alpha, double beta);
  std::optional<double> alpha, beta;  // Present if the function takes it.

  Expr operator()(const Expr& x) const { return function(x, alpha.value_or(0), beta.value_or(0)); }
};

constexpr GateFunction known_activations[] = {
    {"sigmoid", [](const Expr& x, double, double) { return sigmoid(x); }},
    {"tanh", [](const Expr& x, double, double) { return tanh(x); }},
    {"relu", [](const Expr& x, double, double) { return maximum(x, 0); }},
    {"softsign", [](const Expr& x, double, double) { return x / (abs(x) + 1); }},
    {"softplus", [](const Expr& x, double, double) { return softplus(x); }},
    {"affine", [](const Expr& x, double a, double b) { return x * a + b; }, 1, 0},
    {"scaledtanh", [](const Expr& x, double a, double b) { return tanh(x * b) * a; }, 1, 1},
    {"hardsigmoid", [](const Expr& x, double a, double b) { return clamp(x * a + b, 0, 1); }, 0.2,
     0.5},
    {"leakyrelu", [](const Expr& x, double a, double) { return select(x < 0, x * a, x); }, 0.01},
    {"thresholdedrelu", [](const Expr& x, double a, double) { return select(x > a, x, 0); }, 1},
    {"elu", [](const Expr& x, double a, double) { return select(x < 0, (exp(x) - 1) * a, x); }, 1},
};

GateFunction activation_named(std::string_view name) {
  const auto is_same = [](uint8_t given, uint8_t lower) { return std::tolower(given) == lower; };
  for (const GateFunction& known : known_activations) {
    if (std::ranges::equal(name, known.name, is_same)) return known;
  }
  fail(ErrorKind::unsupported, "the activation {} is not supported", quote(name));
}

// Those of every direction. Each that takes an alpha or a beta uses up the next one.
std::vector<GateFunction> activations_of(const Op& op, const std::vector<std::string>& defaults,
                                         int64_t directions) {
  std::vector<std::string> names = op.strings("activations", std::vector<std::string>());
  if (names.empty()) {
    for (int64_t i = 0; i < directions; ++i) {
      names.insert(names.end(), defaults.begin(), defaults.end());
    }
  }
  if (names.size() < defaults.size() * directions) {
    fail(ErrorKind::invalid_model, "there are {} activations, but {} are needed", names.size(),
         defaults.size() * directions);
  }
  const std::vector<double> alphas = op.reals("activation_alpha", std::vector<double>());
  const std::vector<double> betas = op.reals("activation_beta", std::vector<double>());
  auto alpha = alphas.begin();
  auto beta = betas.begin();
  std::vector<GateFunction> activations;
  for (const std::string& name : names) {
    GateFunction& activation = activations.emplace_back(activation_named(name));
    if (activation.alpha && alpha != alphas.end()) activation.alpha = *alpha++;
    if (activation.beta && beta != betas.end()) activation.beta = *beta++;
  }
  return activations;
}

// Cells ------------------------------------------------------------------------------------------

// Weights [features, gates * hidden]. If they are quantised, so is whatever they multiply.
struct Projection {
  const Op* op;
  Expr weights, scale, zero_point;

  Expr operator()(const Expr& x) const {
    if (!scale) return matmul(x, weights);
    const Exprs codes = call_operator(*op, "DynamicQuantizeLinear", {x});
    const Expr sums =
        call_operator(*op, "MatMulInteger", {codes[0], weights, codes[2], zero_point})[0];
    return cast(sums, DType::f32) * (codes[1] * scale);
  }
};

// The parameters of one direction.
struct Cell {
  Extent hidden;
  Projection recurrence;
  Expr late_bias;  // If present, the recurrent bias, which the step's input then lacks.
  Expr peepholes;  // [3 * hidden], if present.
  std::span<const GateFunction> activations;
  std::optional<double> clip;
  bool couples_gates = false;

  Expr gate(const Expr& gates, int64_t first, int64_t count = 1) const {
    return slice(gates, -1, first * hidden, count * hidden);
  }
  Expr activate(size_t which, const Expr& x) const {
    return activations[which](clip ? clamp(x, -*clip, *clip) : x);
  }
};

// Some exporters write a clip of 0 for none.
std::optional<double> clip_of(const Op& op) {
  const double clip = op.real("clip", 0);
  if (!(clip >= 0)) fail(ErrorKind::invalid_model, "the clip is {}, but cannot be negative", clip);
  return clip > 0 ? std::optional(clip) : std::nullopt;
}

// A step takes the input's share of the gates and the states, of which the first is the output.
using TimeStep = Exprs (*)(const Cell& cell, const Expr& input, const Exprs& states);

Exprs rnn_step(const Cell& cell, const Expr& input, const Exprs& states) {
  return {cell.activate(0, cell.recurrence(states[0]) + input)};
}

Exprs gru_step(const Cell& cell, const Expr& input, const Exprs& states) {
  const Expr& h = states[0];
  const bool resets_last = static_cast<bool>(cell.late_bias);
  const Expr recurrent = resets_last ? cell.recurrence(h) + cell.late_bias
                                     : matmul(h, cell.gate(cell.recurrence.weights, 0, 2));
  const Expr update = cell.activate(0, cell.gate(recurrent, 0) + cell.gate(input, 0));
  const Expr reset = cell.activate(0, cell.gate(recurrent, 1) + cell.gate(input, 1));
  const Expr recalled = resets_last ? reset * cell.gate(recurrent, 2)
                                    : matmul(reset * h, cell.gate(cell.recurrence.weights, 2));
  const Expr candidate = cell.activate(1, recalled + cell.gate(input, 2));
  return {(1 - update) * candidate + update * h};
}

Exprs lstm_step(const Cell& cell, const Expr& input, const Exprs& states) {
  const Expr gates = cell.recurrence(states[0]) + input;
  const auto open = [&](int64_t which, const Expr& memory) {
    const Expr sum = cell.gate(gates, which);
    return cell.activate(0, cell.peepholes ? sum + cell.gate(cell.peepholes, which) * memory : sum);
  };
  const Expr admit = open(0, states[1]);
  const Expr keep = cell.couples_gates ? 1 - admit : open(2, states[1]);
  const Expr memory = keep * states[1] + admit * cell.activate(1, cell.gate(gates, 3));
  return {open(1, memory) * cell.activations[2](memory), memory};
}

// Layers -----------------------------------------------------------------------------------------

struct CellKind {
  TimeStep step;
  int64_t gates;
  size_t states;
  std::vector<std::string> default_activations;
  bool has_late_bias = false;
  bool couples_gates = false;
  bool is_quantised = false;  // Then W and R are stored transposed.
};

// One node's inputs, checked, widened and with time first.
class Layer {
 public:
  Layer(const Op& op, CellKind kind)
      : op_(op),
        kind_(std::move(kind)),
        direction_(op.choice("direction", {"forward", "reverse", "bidirectional"})),
        directions_(direction_ == 2 ? 2 : 1),
        is_batch_first_(op.flag("layout")),
        activations_(activations_of(op, kind_.default_activations, directions_)),
        hidden_(op.has("hidden_size") ? count_attribute(op, "hidden_size") : features_of(2)) {
    const Expr x = time_first(widen(ranked_input(op, 0, 3, "the input")));
    x_ = require_shape(x, {x.extent(0), x.extent(1), features_of(1)}, "the input");
    padded_steps_ = steps();
    if (op.has_input(4)) {
      const Expr lengths = require_shape(op.input(4), {batch()}, "sequence_lens");
      lengths_ = unsqueeze(cast(lengths, DType::i64), {1});
      require_all((lengths_ >= 0) & (lengths_ <= steps()), "a sequence length is out of range");
      const Extent longest = as_extent(reduce(lengths_, Combine::max, {0}));
      x_ = slice(x_, 0, 0, clamp(longest, 0, padded_steps_));
    }
  }

  Exprs run() const {
    std::vector<Exprs> parts(1 + kind_.states);
    for (int64_t direction = 0; direction < directions_; ++direction) {
      const Exprs results = run(direction);
      for (size_t i = 0; i < parts.size(); ++i) parts[i].push_back(results[i]);
    }
    Exprs outputs(parts.size());
    for (size_t i = 0; i < parts.size(); ++i) {
      if (!parts[i][0]) continue;
      Expr all = cast(stack(parts[i], -3), op_.input(0).dtype());
      if (i == 0 && lengths_) all = pad(all, Extents(4, 0), {padded_steps_ - steps(), 0, 0, 0});
      outputs[i] = is_batch_first_ ? move_axis(all, -2, 0) : all;
    }
    return outputs;
  }

 private:
  const Extent& steps() const { return x_.extent(0); }
  const Extent& batch() const { return x_.extent(1); }
  Extent features_of(size_t weights) const {
    return op_.input(weights).extent(kind_.is_quantised ? -2 : -1);
  }
  Expr time_first(const Expr& x) const { return is_batch_first_ ? move_axis(x, 1, 0) : x; }

  // One direction's part of an input, or false if that is omitted.
  Expr parameter(size_t input, int64_t direction, const Shape& shape, std::string_view what) const {
    if (!op_.has_input(input) && input > 2) return {};
    const Expr all = require_shape(op_.input(input), joined({directions_}, shape), what);
    return widen(index(all, 0, direction));
  }

  // Input 1 is W, and input 2 is R.
  Projection projection(size_t input, int64_t direction, const Extent& features) const {
    const Extent width = kind_.gates * hidden_;
    const std::string_view name = input == 1 ? "W" : "R";
    if (!kind_.is_quantised) {
      return {&op_, transpose(parameter(input, direction, {width, features}, name), {1, 0})};
    }
    const size_t scale = 6 + 2 * input;
    const Shape each = op_.input(scale).rank() == 1 ? Shape() : Shape{width};
    return {&op_, parameter(input, direction, {features, width}, name),
            parameter(scale, direction, each, "a scale"),
            parameter(scale + 1, direction, each, "a zero point")};
  }

  Exprs initial_states(int64_t direction) const {
    Exprs states(kind_.states, full(op_.builder(), x_.dtype(), {batch(), hidden_}, 0));
    for (size_t i = 0; i < states.size(); ++i) {
      if (!op_.has_input(5 + i)) continue;
      const Expr all = time_first(widen(ranked_input(op_, 5 + i, 3, "an initial state")));
      states[i] = index(require_shape(all, {directions_, batch(), hidden_}, "an initial state"), 0,
                        direction);
    }
    return states;
  }

  // Gives the output at every step, if it is wanted, and then the last states.
  Exprs run(int64_t direction) const {
    const Extent width = kind_.gates * hidden_;
    const size_t count = kind_.default_activations.size();
    Cell cell{.hidden = hidden_,
              .recurrence = projection(2, direction, hidden_),
              .peepholes = parameter(7, direction, {3 * hidden_}, "P"),
              .activations = std::span(activations_).subspan(direction * count, count),
              .clip = clip_of(op_),
              .couples_gates = kind_.couples_gates};
    Expr inputs = projection(1, direction, x_.extent(2))(x_);
    if (kind_.has_late_bias) cell.late_bias = scalar(op_.builder(), x_.dtype(), 0);
    if (const Expr biases = parameter(3, direction, {2 * width}, "B")) {
      const Expr early = slice(biases, 0, 0, width);
      const Expr late = slice(biases, 0, width, width);
      inputs = inputs + (kind_.has_late_bias ? early : early + late);
      if (kind_.has_late_bias) cell.late_bias = late;
    }
    return unroll(cell, inputs, initial_states(direction), direction == 1 || direction_ == 1);
  }

  Exprs unroll(const Cell& cell, const Expr& inputs, const Exprs& initial, bool backwards) const {
    const bool wants_rows = op_.wants_output(0);
    const auto step = [&](const Extent& iteration, const Exprs& states) {
      const Extent time = backwards ? steps() - 1 - iteration : iteration;
      Exprs next = kind_.step(cell, index(inputs, 0, time), states);
      // Beyond its length a sequence holds still, so in reverse it starts from its own end.
      for (size_t i = 0; lengths_ && i < next.size(); ++i) {
        next[i] = select(time < lengths_, next[i], states[i]);
      }
      if (wants_rows) next.push_back(next[0]);
      return next;
    };
    Exprs results = repeat(op_.builder(), steps(), initial, step);
    Expr rows;
    if (wants_rows) {
      rows = backwards ? reverse(results.back(), 0) : results.back();
      if (lengths_) rows = select(iota(op_.builder(), steps(), 0, 3) < lengths_, rows, 0);
      results.pop_back();
    }
    // As in ONNX Runtime, a sequence of no length ends in zeros.
    for (Expr& state : results) state = lengths_ ? select(lengths_ > 0, state, 0) : state;
    results.insert(results.begin(), rows);
    return results;
  }

  const Op& op_;
  CellKind kind_;
  size_t direction_;  // Forward, reverse or both.
  int64_t directions_;
  bool is_batch_first_;
  std::vector<GateFunction> activations_;
  Extent hidden_;
  Extent padded_steps_;
  Expr x_;        // [steps, batch, features], with no step beyond the longest sequence.
  Expr lengths_;  // i64 [batch, 1], if present.
};

Exprs rnn(Op& op) { return Layer(op, {rnn_step, 1, 1, {"Tanh"}}).run(); }

Exprs gru(Op& op) {
  return Layer(op, {gru_step, 3, 1, {"Sigmoid", "Tanh"}, op.flag("linear_before_reset")}).run();
}

template <bool is_quantised>
Exprs lstm(Op& op) {
  const bool couples = op.flag("input_forget");
  return Layer(op, {lstm_step, 4, 2, {"Sigmoid", "Tanh", "Tanh"}, false, couples, is_quantised})
      .run();
}

}  // namespace

std::span<const Operator> recurrent_operators() {
  static constexpr Operator table[] = {
      {"DynamicQuantizeLSTM", 1, lstm<true>, "com.microsoft"},
      {"GRU", 7, gru},
      {"LSTM", 7, lstm<false>},
      {"RNN", 7, rnn},
  };
  return table;
}

}  // namespace ringlet::onnx
