// Mixtures of experts. Each expert is an `if` around ordinary matmuls, on the rows that chose it.
// So its weights are packed like any others, and those of an expert that no row chose are not read.
#include "ir/builder/control_flow.hpp"
#include "onnx/ops/array/array.hpp"
#include "onnx/ops/network/network.hpp"

namespace ringlet::onnx {
namespace {

// Past this, the experts share the body of a loop, and their weights are not packed. Published
// models have up to 512.
constexpr int64_t max_unrolled_experts = 1024;

using Expert = std::function<Expr(const Extent& which, const Expr& rows)>;

// Sends each row of `x` to the experts that its row of `choices` names. Gives [rows, choices,
// width].
Expr dispatch(const Expr& x, const Expr& choices, const Extent& count, const Extent& width,
              const Expert& expert) {
  ir::Builder& builder = x.builder();
  const Expr routes = flattened_from(cast(choices, DType::i64), 0);
  const auto visit = [&](const Extent& which, const Extent& is_chosen, const Expr& results) {
    const ir::Arm compute = [&] {
      const Expr mine = true_positions(equal(routes, which));
      const Expr rows = gather(x, 0, {mine / max(choices.extent(1), 1)});
      return Exprs{scatter(results, 0, {mine}, expert(which, rows))};
    };
    return build_if(builder, is_chosen, compute, [&] { return Exprs{results}; })[0];
  };
  const Expr is_chosen = scatter(full(builder, DType::boolean, {count}, 0), 0, {routes},
                                 scalar(builder, DType::boolean, 1));
  Expr results = full(builder, x.dtype(), {routes.size(), width}, 0);
  if (count.is_constant() && *count.constant() <= max_unrolled_experts) {
    const Extents flags = builder.to_host(is_chosen.value());
    for (int64_t i = 0; i < std::ssize(flags); ++i) results = visit(i, flags[i], results);
  } else {
    results = repeat(builder, count, {results}, [&](const Extent& which, const Exprs& carried) {
      return Exprs{visit(which, as_extent(index(is_chosen, 0, which)), carried[0])};
    })[0];
  }
  return reshape(results, joined(choices.shape(), {width}));
}

Expr grouped_mat_mul(Op& op) {
  const Expr x = ranked_input(op, 0, 2, "the input");
  const Expr given = ranked_input(op, 1, 3, "the weights");
  const Expr weights = op.flag("transB") ? move_axis(given, 1, 2) : given;
  const Extent& count = weights.extent(0);
  const Extent selections = ranked_input(op, 2, 2, "the indices").extent(1);
  const Expr groups = require_shape(index_input(op, 2), {x.extent(0), selections}, "the indices");
  require_all((groups >= 0) & (groups < count), "an index names no group");
  const Expr biases =
      op.has_input(3) ? require_shape(op.input(3), {count, weights.extent(2)}, "the bias") : Expr();
  return dispatch(x, groups, count, weights.extent(2), [&](const Extent& which, const Expr& rows) {
    const Expr y = matmul(rows, index(weights, 0, which));
    return biases ? y + index(biases, 0, which) : y;
  });
}

// MoE and QMoE -----------------------------------------------------------------------------------

// Multiplies rows by an expert's first, second or third matrix, which is numbered from 0.
using ExpertProduct = Expr (*)(const Op& op, size_t matrix, const Extent& which, const Expr& rows);

Expr plus_expert_bias(const Op& op, size_t input, const Extent& which, const Expr& y) {
  if (!op.has_input(input)) return y;
  const Shape shape{op.input(1).extent(1), y.extent(1)};
  return y + widen(index(require_shape(op.input(input), shape, "a bias"), 0, which));
}

// One expert's part of an input that has a part for each.
Expr expert_part(const Op& op, size_t input, const Extent& which) {
  const Expr all = op.input(input);
  require_min_rank(all, 2, "an input of the experts");
  const Shape shape = joined({op.input(1).extent(1)}, extents_between(all, 1, all.rank()));
  return index(require_shape(all, shape, "an input of the experts"), 0, which);
}

Expr float_expert_product(const Op& op, size_t matrix, const Extent& which, const Expr& rows) {
  const Expr stored = expert_part(op, 2 + 2 * matrix, which);
  // Older files declare the transposed shape, though their elements are in the same order.
  const Extent columns =
      equal_part(op.builder(), stored.size(), rows.extent(1), "an expert's size");
  const Expr weights = widen(reshape(stored, {columns, rows.extent(1)}));
  return plus_expert_bias(op, 3 + 2 * matrix, which, matmul(rows, transpose(weights, {1, 0})));
}

int64_t expert_bits(const Op& op, size_t matrix) {
  return op.integer(fmt::format("fc{}_expert_weight_bits", matrix + 1),
                    op.integer("expert_weight_bits", 4));
}

Expr quantised_expert_product(const Op& op, size_t matrix, const Extent& which, const Expr& rows) {
  const size_t first = 2 + 3 * matrix;
  const int64_t bits = expert_bits(op, matrix);
  const int64_t columns = static_extent(op, first + 1, 1);
  const int64_t bytes = static_extent(op, first, 1) * static_extent(op, first, 2);
  const int64_t depth = bytes / std::max<int64_t>(columns, 1) * (8 / bits);
  const bool has_blocks = op.input(first + 1).rank() == 3 && static_extent(op, first + 1, 2) > 1;
  const int64_t block = has_blocks ? depth / static_extent(op, first + 1, 2) : depth;

  Expr zero_points = op.has_input(11 + matrix) ? expert_part(op, 11 + matrix, which) : Expr();
  if (zero_points && zero_points.rank() == 1) {
    // With one for each column, neighbouring columns share a byte. Here each gets its own.
    const Expr bit = iota(op.builder(), columns) * bits;
    const Expr shift = cast(bit & 7, DType::u8);
    zero_points = ir::apply(ScalarOp::shift_right, {gather(zero_points, 0, {bit / 8}), shift});
  }
  const Exprs operands{rows, expert_part(op, first, which), expert_part(op, first + 1, which),
                       zero_points};
  const std::vector attributes{
      integer_attribute("K", depth), integer_attribute("N", columns),
      integer_attribute("bits", bits), integer_attribute("block_size", block),
      integer_attribute("accuracy_level", op.integer("accuracy_level", 0))};
  const Expr y = call_operator(op, "MatMulNBits", operands, attributes, "com.microsoft")[0];
  return plus_expert_bias(op, first + 2, which, y);
}

// An expert's two layers. A third matrix, if there is one, gives what the activation multiplies.
Expert feed_forward(const Op& op, ExpertProduct product, bool has_third) {
  enum Activation : uint8_t { relu, gelu, silu, identity, swiglu };
  const size_t activation =
      op.choice("activation_type", {"relu", "gelu", "silu", "identity", "swiglu"});
  const bool is_interleaved = op.integer("swiglu_fusion", 0) != 2;
  const double alpha = op.real("activation_alpha", 1);
  const double beta = op.real("activation_beta", 0);
  const double limit = op.real("swiglu_limit", infinity);
  return [=, &op](const Extent& which, const Expr& rows) {
    Expr x = product(op, 0, which, rows);
    Expr linear = has_third ? product(op, 2, which, rows) : Expr();
    if (activation == swiglu) {
      if (!has_third) {
        const Extent half = equal_part(op.builder(), x.extent(1), 2, "the width of fc1");
        linear = is_interleaved ? slice(x, 1, 1, half, 2) : slice(x, 1, half, half);
        x = slice(x, 1, 0, half, is_interleaved ? 2 : 1);
      }
      x = minimum(x, limit);
      x = x * sigmoid(x * alpha);
      linear = clamp(linear, -limit, limit) + beta;
    }
    if (activation == relu) x = maximum(x, 0);
    if (activation == gelu) x = call_operator(op, "FastGelu", {x}, {}, "com.microsoft")[0];
    if (activation == silu) x = x * sigmoid(x);
    return product(op, 1, which, linear ? x * linear : x);
  };
}

// Each row goes to the experts with its `k` highest scores, and `weigh` gives their shares.
Expr mix_experts(const Op& op, const Expert& expert,
                 const std::function<Expr(const Expr& scores, const Expr& choices)>& weigh) {
  for (const char* gpu_only : {"use_sparse_mixer", "swiglu_limit_after_activation"}) {
    if (op.flag(gpu_only)) fail(ErrorKind::unsupported, "{} is not supported", gpu_only);
  }
  ir::Builder& builder = op.builder();
  const Expr input = real_input(op, 0);
  require_min_rank(input, 2, "the input");
  const Extent tokens = product(extents_between(input, 0, input.rank() - 1));
  const Expr x = reshape(widen(input), {tokens, input.extent(-1)});
  const Extent count = op.input(2).extent(0);
  const Expr scores = require_shape(widen(op.input(1)), {tokens, count}, "router_probs");
  const int64_t k = count_attribute(op, "k", 1);
  builder.require(less_equal(k, count), "k is ", k, ", but there are ", count, " experts");
  // A tie goes to the later expert, as in ONNX Runtime.
  const Expr choices =
      count - 1 - call_operator(op, "TopK", {reverse(scores, 1), vector_of(builder, {k})})[1];
  const Expr results = dispatch(x, choices, count, x.extent(1), expert);
  const Expr mixed = sum(results * unsqueeze(weigh(scores, choices), {2}), {1});
  return reshape(cast(mixed, input.dtype()), input.shape());
}

Expr chosen(const Expr& scores, const Expr& choices) {
  return gather(scores, 0, {iota(scores.builder(), scores.extent(0), 0, 2), choices});
}

Expr mixture_of_experts(Op& op) {
  const bool normalises = op.flag("normalize_routing_weights");
  const auto weigh = [&](const Expr& scores, const Expr& choices) {
    return normalises ? make(ir::Softmax{1}, {chosen(scores, choices)})
                      : chosen(make(ir::Softmax{1}, {scores}), choices);
  };
  return mix_experts(op, feed_forward(op, float_expert_product, op.has_input(6)), weigh);
}

Expr quantised_mixture_of_experts(Op& op) {
  op.choice("quant_type", {"int"});
  op.ignore("block_size");  // The shape of the scales tells it.
  if (op.integer("weights_prepacked", 0) == 1) {
    fail(ErrorKind::unsupported, "weights that are packed for a GPU are not supported");
  }
  op.ignore("accuracy_level");
  for (size_t matrix = 0; matrix < 3; ++matrix) {
    if (const int64_t bits = expert_bits(op, matrix); bits != 2 && bits != 4 && bits != 8) {
      fail(ErrorKind::unsupported, "codes of {} bits are not supported, but only 2, 4 and 8", bits);
    }
    // Asking for these may defer the node, which cannot be done from inside an expert.
    for (const size_t input : {2 + 3 * matrix, 3 + 3 * matrix}) {
      if (op.has_input(input)) op.static_shape(input);
    }
  }
  const bool normalises = op.flag("normalize_routing_weights");
  const auto weigh = [&](const Expr& scores, const Expr& choices) {
    // ONNX Runtime's CPU kernel normalises these whatever the attribute says.
    if (!op.has_input(14)) return make(ir::Softmax{1}, {chosen(scores, choices)});
    const Expr given = require_shape(widen(op.input(14)), scores.shape(), "router_weights");
    const Expr shares = chosen(given, choices);
    const Expr total = sum(shares, {1});
    return normalises ? select(equal(total, 0), 0, shares / total) : shares;
  };
  return mix_experts(op, feed_forward(op, quantised_expert_product, op.has_input(8)), weigh);
}

}  // namespace

std::span<const Operator> expert_operators() {
  static constexpr Operator table[] = {
      {"GroupedMatMul", 29, grouped_mat_mul},
      {"MoE", 1, mixture_of_experts, "com.microsoft"},
      {"QMoE", 1, quantised_mixture_of_experts, "com.microsoft"},
  };
  return table;
}

}  // namespace ringlet::onnx
