// Random products on the CPU, against the reference.
#include <doctest/doctest.h>

#include <algorithm>
#include <limits>
#include <numeric>

#include "testing/cpu_kit.hpp"

namespace ringlet {
namespace {

using ir::ScalarOp;

struct Product {
  ir::Op op;
  std::vector<Tensor> operands;
  bool has_constant_weights = true;
};

// Constant weights are packed, and the other kind meet every operand as a strided view.
void check(const Product& product, testing::Tolerance tolerance = {}) {
  CAPTURE(to_string(product.operands[0].shape));
  CAPTURE(to_string(product.operands[1].shape));
  if (!product.has_constant_weights) {
    testing::Random random(product.operands[0].size());
    CHECK(testing::kernel_difference(product.op, product.operands, random, tolerance) == "");
    return;
  }
  const auto body = [&](ir::Exprs operands) {
    operands[1] = constant(operands[0].builder(), product.operands[1]);
    return ir::Exprs{make(product.op, operands)};
  };
  CHECK(testing::cpu_difference(body, {product.operands}, tolerance) == "");
}

class Generator {
 public:
  explicit Generator(uint32_t seed) : random_(seed) {}

  int64_t between(int64_t low, int64_t high) { return random_.integer(low, high); }
  bool one_in(int64_t count) { return between(1, count) == 1; }
  int64_t pick(const Dims& choices) { return choices[between(0, std::ssize(choices) - 1)]; }

  // Sums of products of these are exact in any order, so results must match to the last bit.
  Tensor dense(Dims shape) {
    Tensor tensor = Tensor::empty(DType::f32, std::move(shape));
    std::generate_n(tensor.as<float>(), tensor.size(),
                    [&] { return static_cast<float>(between(-16, 16)) / 16; });
    return tensor;
  }

  // Dense, transposed, or a window on something larger that may run backwards.
  Tensor strided(const Dims& shape) {
    if (one_in(2)) return dense(shape);
    Dims order(shape.size());
    std::iota(order.begin(), order.end(), 0);
    for (int64_t axis = std::ssize(order) - 1; axis > 0; --axis) {
      if (one_in(2)) std::swap(order[axis], order[between(0, axis)]);
    }
    Dims larger(shape.size());
    Dims starts;
    Dims steps;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      steps.push_back(pick({1, 1, 1, 1, 1, 2, -1}));
      larger[order[axis]] = shape[axis] * std::abs(steps.back()) + between(0, 1);
      starts.push_back(steps.back() < 0 ? shape[axis] - 1 : 0);
    }
    return dense(larger).transposed(order).sliced(starts, steps, shape);
  }

  // Gives the product a chain of steps, of which the kernel can do some in registers.
  void add_epilogue(Product& product, const Dims& shape) {
    if (one_in(4)) return;
    ir::Formula formula;
    const auto apply = [&](ScalarOp op, int32_t a, int32_t b = 0) {
      return formula.append({op, DType::f32, {a, b}});
    };
    const auto number = [&](double value) { return formula.constant(DType::f32, value); };
    const auto operand = [&](const Tensor& tensor) {
      product.operands.push_back(tensor);
      return formula.operand(std::ssize(product.operands) - 2, DType::f32);
    };
    int32_t x = formula.operand(0, DType::f32);
    for (int64_t steps = between(1, 5); steps > 0; --steps) {
      switch (between(0, 9)) {
        case 0: x = apply(ScalarOp::add, x, operand(dense({shape.back()}))); break;
        case 1: x = apply(ScalarOp::add, operand(dense(shape)), x); break;
        case 2: x = apply(ScalarOp::add, x, operand(dense(broadcastable(shape)))); break;
        case 3: x = apply(ScalarOp::mul, x, operand(dense(broadcastable(shape)))); break;
        case 4: x = apply(ScalarOp::mul, x, number(-0.5)); break;
        case 5: x = apply(ScalarOp::max, x, number(0)); break;
        case 6: x = apply(ScalarOp::min, number(6), x); break;
        case 7: x = apply(ScalarOp::max, x, apply(ScalarOp::mul, x, number(0.125))); break;
        case 8: x = apply(ScalarOp::sub, apply(ScalarOp::max, x, number(1)), x); break;
        default:
          const int32_t is_negative =
              formula.append({ScalarOp::less, DType::boolean, {x, number(0)}});
          x = formula.append(
              {ScalarOp::select, DType::f32, {is_negative, apply(ScalarOp::mul, x, number(2)), x}});
      }
    }
    if (one_in(10)) x = formula.append({ScalarOp::cast, DType::f64, {x}});
    *ir::epilogue_of(product.op) = formula.ending_at(x);
  }

  Dims broadcastable(Dims shape) {
    for (int64_t& extent : shape) extent = one_in(3) ? 1 : extent;
    return shape;
  }

  Product matmul(const Dims& batch, int64_t rows, int64_t depth, int64_t columns) {
    Dims a = batch;
    Dims b = one_in(2) ? Dims{} : broadcastable(batch);
    if (!b.empty() && one_in(3)) std::swap(a, b);
    Dims result = batch;
    a.insert(a.end(), {rows, depth});
    b.insert(b.end(), {depth, columns});
    result.insert(result.end(), {rows, columns});
    Product product{ir::MatMul{}, {dense(a), strided(b)}, one_in(2)};
    add_epilogue(product, result);
    return product;
  }

  struct Convolution {
    Dims image;  // Its spatial extents.
    Dims taps;
    int64_t groups = 1;
    int64_t inputs = 1;  // Of each group.
    int64_t outputs = 1;
    int64_t max_stride = 1;  // And dilation.
    bool is_transposed = false;
    bool has_long_weights = false;  // Winograd's method takes no others.
  };

  Product convolution(const Convolution& sizes) {
    Dims image{between(1, 2)};
    Dims result = image;
    Dims weights{sizes.groups * (sizes.is_transposed ? sizes.inputs : sizes.outputs)};
    ir::Window window;
    for (size_t axis = 0; axis < sizes.image.size(); ++axis) {
      const int64_t stride = between(1, sizes.max_stride);
      const int64_t dilation = one_in(2) ? 1 : between(1, sizes.max_stride);
      const int64_t span = (sizes.taps[axis] - 1) * dilation + 1;
      const int64_t before = one_in(2) ? span / 2 : between(-1, span);
      const int64_t padding = before + (one_in(2) ? span / 2 : between(-1, span));
      const int64_t extent = sizes.image[axis];
      const int64_t output = sizes.is_transposed ? (extent - 1) * stride + span - padding
                                                 : (extent + padding - span) / stride + 1;
      image.push_back(extent);
      result.push_back(std::max<int64_t>(output, 1));
      weights.push_back(sizes.taps[axis]);
      window.strides.push_back(stride);
      window.dilations.push_back(dilation);
      window.before.emplace_back(before);
      window.output.emplace_back(result.back());
    }
    image.push_back(sizes.groups * sizes.inputs);
    result.push_back(sizes.groups * sizes.outputs);
    weights.push_back(sizes.is_transposed ? sizes.outputs : sizes.inputs);
    Product product{ir::Conv{window, sizes.groups}, {dense(image), strided(weights)}, one_in(2)};
    if (sizes.has_long_weights) product.operands[1] = random_.tensor(DType::f32, weights);
    if (sizes.is_transposed) product.op = ir::ConvTranspose{window, sizes.groups};
    add_epilogue(product, result);
    return product;
  }

  Convolution small_convolution() {
    Convolution sizes{.groups = pick({1, 1, 1, 2, 3}),
                      .inputs = pick({1, 2, 3, 8, 9, 15}),
                      .outputs = pick({1, 2, 3, 8, 19, 70}),
                      .max_stride = between(1, 3)};
    const int64_t rank = between(1, 3);
    for (int64_t axis = 0; axis < rank; ++axis) {
      sizes.image.push_back(one_in(40) ? 0 : between(1, 15 / rank));
      sizes.taps.push_back(between(1, 6 - rank));
    }
    return sizes;
  }

 private:
  testing::Random random_;
};

// Runs `body` with a generator for each of a number of seeds.
template <class Body>
void for_seeds(uint32_t count, const Body& body) {
  for (uint32_t seed = 0; seed < count; ++seed) {
    CAPTURE(seed);
    Generator random(seed);
    body(random);
  }
}

TEST_CASE("matmul takes any shape, strides and epilogue") {
  for_seeds(300, [](Generator& random) {
    Dims batch(random.between(0, 2));
    for (int64_t& extent : batch) extent = random.between(1, 3);
    const int64_t rows = random.pick({1, 1, 2, 3, 4, 5, 6, 7, 12, 13, 20});
    const int64_t depth = random.pick({0, 1, 2, 3, 4, 7, 16, 21});
    const int64_t columns = random.pick({1, 2, 3, 4, 8, 15, 16, 17, 33, 48, 64, 65, 150});
    check(random.matmul(batch, rows, depth, columns));
  });
}

TEST_CASE("matmul is cut into blocks and shared among threads") {
  const std::vector<Dims> sizes{{1, 1, 700, 421}, {1, 3, 600, 530}, {1, 14, 1100, 300},
                                {1, 1600, 9, 20}, {7, 30, 40, 33},  {1, 900, 300, 1},
                                {1, 7, 9000, 17}};
  for_seeds(28, [&](Generator& random) {
    const Dims& size = sizes[random.between(0, std::ssize(sizes) - 1)];
    check(random.matmul({size[0]}, size[1], size[2], size[3]));
  });
}

TEST_CASE("a product finishes with HardSwish, and with what follows it") {
  for_seeds(40, [](Generator& random) {
    Product product = random.one_in(2) ? random.matmul({}, random.between(1, 13), 40, 21)
                                       : random.convolution(random.small_convolution());
    ir::Formula formula;
    const auto apply = [&](ScalarOp op, int32_t a, int32_t b) {
      return formula.append({op, DType::f32, {a, b}});
    };
    const auto number = [&](double value) { return formula.constant(DType::f32, value); };
    const int32_t x = apply(ScalarOp::mul, formula.operand(0, DType::f32), number(4));
    const int32_t raised = apply(ScalarOp::max, apply(ScalarOp::add, x, number(3)), number(0));
    const int32_t gate = apply(ScalarOp::min, raised, number(6));
    int32_t y = apply(ScalarOp::div, apply(ScalarOp::mul, x, gate), number(6));
    if (random.one_in(2)) y = apply(ScalarOp::min, y, number(1));
    product.operands.resize(2);
    *ir::epilogue_of(product.op) = formula.ending_at(y);
    check(product, {1e-6, 1e-6});
  });
}

TEST_CASE("matmul takes many short rows") {
  for_seeds(30, [](Generator& random) {
    check(random.matmul({}, random.pick({50, 900}), random.between(1, 5), random.between(2, 8)));
  });
}

TEST_CASE("matmul takes many small matrices") {
  for_seeds(40, [](Generator& random) {
    const Dims batch{random.between(1, 2), random.pick({2, 7, 700})};
    const int64_t depth = random.pick({1, 3, 4, 37});
    check(
        random.matmul(batch, random.between(1, 3), depth, depth < 5 ? random.pick({1, 3, 18}) : 1));
  });
}

TEST_CASE("matmul is exact whether or not its weights fit a narrower type") {
  // These need bfloat16's range, float16's precision, and float32.
  for (const float awkward : {0x1p-40F, 1 + 0x1p-10F, 1 + 0x1p-20F}) {
    for (const int64_t rows : {1, 7}) {
      Generator random(1);
      const Tensor weights = random.dense({260, 261});
      weights.as<float>()[weights.size() - 1] = awkward;
      const Tensor selector = Tensor::zeros(DType::f32, {rows, 260});
      for (int64_t row = 0; row < rows; ++row) selector.as<float>()[row * 260 + 259 - row] = 1;
      check({ir::MatMul{}, {selector, weights}});
    }
  }
}

TEST_CASE("products read weights that are cast from 16 bits") {
  for_seeds(24, [](Generator& random) {
    Generator::Convolution sizes = random.small_convolution();
    if (random.one_in(2)) {  // Large enough to stay narrow.
      sizes = {.image = {random.pick({1, 8}), random.pick({1, 8})},
               .taps = {3, 3},
               .inputs = 90,
               .outputs = 83,
               .max_stride = random.between(1, 2),
               .is_transposed = random.one_in(4),
               .has_long_weights = true};
    }
    const Product product = random.one_in(3)
                                ? random.matmul({}, random.pick({1, 8}), 300, random.pick({2, 270}))
                                : random.convolution(sizes);
    const Tensor& wide = product.operands[1];
    const Tensor narrow =
        Tensor::of_reals(random.one_in(2) ? DType::f16 : DType::bf16, wide.shape, wide.reals());
    const auto body = [&](ir::Exprs operands) {
      operands[1] = cast(constant(operands[0].builder(), narrow), DType::f32);
      return ir::Exprs{make(product.op, operands)};
    };
    CHECK(testing::cpu_difference(body, {product.operands}, {.absolute = 3e-4}) == "");
  });
}

TEST_CASE("one compiled product follows its operands' sizes") {
  Generator random(1);
  const Tensor weights = random.dense({40, 70});
  const auto body = [&](const ir::Exprs& x) {
    return ir::Exprs{maximum(matmul(x[0], constant(x[0].builder(), weights)) + x[1], 0)};
  };
  // The addend is now a matrix, now a row and now a column.
  CHECK(testing::cpu_difference(body, {{random.dense({9, 40}), random.dense({9, 70})},
                                       {random.dense({1, 40}), random.dense({1, 70})},
                                       {random.dense({0, 40}), random.dense({1, 70})},
                                       {random.dense({200, 40}), random.dense({200, 1})}}) == "");
}

TEST_CASE("a clamp in registers keeps NaN") {
  ir::Formula relu;
  const int32_t x = relu.operand(0, DType::f32);
  relu.append({ScalarOp::max, DType::f32, {x, relu.constant(DType::f32, 0)}});
  Generator random(1);
  const Tensor a = random.dense({7, 5});
  a.as<float>()[6] = std::numeric_limits<float>::quiet_NaN();
  check({ir::MatMul{relu}, {a, random.dense({5, 67})}});
}

TEST_CASE("conv takes any window") {
  for_seeds(200, [](Generator& random) { check(random.convolution(random.small_convolution())); });
}

TEST_CASE("conv_transpose takes any window") {
  for_seeds(120, [](Generator& random) {
    Generator::Convolution sizes = random.small_convolution();
    sizes.is_transposed = true;
    check(random.convolution(sizes));
  });
}

TEST_CASE("conv_transpose spends nothing on phases that have no outputs") {
  Generator random(1);
  constexpr int64_t stride = 1'000'000'000;
  const ir::Window window{{stride, stride}, {1, 1}, {1, 0}, {3, 2}};
  check({ir::ConvTranspose{window}, {random.dense({1, 1, 1, 5}), random.dense({5, 3, 3, 4})}});
}

TEST_CASE("a deep conv is cut between taps and within them") {
  for_seeds(6, [](Generator& random) {
    check(random.convolution(
        {.image = {9}, .taps = {3}, .inputs = random.pick({200, 1100}), .outputs = 260}));
  });
}

TEST_CASE("depthwise conv takes any number of channels") {
  for_seeds(60, [](Generator& random) {
    Generator::Convolution sizes = random.small_convolution();
    sizes.groups = random.pick({3, 8, 16, 21, 64, 100, 700});
    sizes.inputs = sizes.outputs = 1;
    check(random.convolution(sizes));
  });
}

TEST_CASE("conv takes groups that share a vector") {
  for_seeds(50, [](Generator& random) {
    Generator::Convolution sizes = random.small_convolution();
    sizes.groups = random.pick({2, 5, 16, 37});
    sizes.is_transposed = random.one_in(4);
    sizes.outputs = sizes.is_transposed ? 1 : random.pick({2, 4, 8, 16});
    sizes.inputs = random.between(1, sizes.outputs);
    if (random.one_in(2)) sizes.taps.back() = 3;
    check(random.convolution(sizes));
  });
}

// Runs the node on an image that arrives and leaves with its channels first.
void check_channels_first(const Product& product) {
  CAPTURE(to_string(product.operands[0].shape));
  Dims to_first(product.operands[0].rank());
  std::iota(to_first.begin(), to_first.end(), 0);
  std::rotate(to_first.begin() + 1, to_first.end() - 1, to_first.end());
  testing::Inputs inputs = product.operands;
  inputs[0] = inputs[0].transposed(to_first).clone();
  const auto body = [&](ir::Exprs operands) {
    operands[0] = move_axis(operands[0], 1, -1);
    if (product.has_constant_weights) operands[1] = constant(operands[0].builder(), inputs[1]);
    return ir::Exprs{move_axis(make(product.op, operands), -1, 1)};
  };
  CHECK(testing::cpu_difference(body, {inputs}) == "");
}

// Some are cut into several tiles.
Dims large_plane(Generator& random) {
  const std::vector<Dims> planes{{150}, {150}, {4000}, {13, 21}, {13, 21}, {70, 90}, {6, 7, 9}};
  return planes[random.between(0, std::ssize(planes) - 1)];
}

TEST_CASE("conv takes planes of a few channels, or of narrow groups") {
  for_seeds(60, [](Generator& random) {
    Generator::Convolution sizes{.image = large_plane(random),
                                 .groups = random.pick({1, 1, 2, 5}),
                                 .inputs = random.between(1, 2),
                                 .outputs = random.pick({1, 1, 2, 3, 4}),
                                 .max_stride = random.pick({1, 2, 3}),
                                 .is_transposed = random.one_in(3)};
    if (element_count(sizes.image) > 1000) sizes.groups = 1;
    for (size_t axis = 0; axis < sizes.image.size(); ++axis) {
      sizes.taps.push_back(random.between(1, 3));
    }
    const Product product = random.convolution(sizes);
    random.one_in(3) ? check(product) : check_channels_first(product);
  });
}

TEST_CASE("pool takes planes, and long windows an axis at a time") {
  for_seeds(50, [](Generator& random) {
    Dims shape = large_plane(random);
    const bool is_small = element_count(shape) < 1000;
    ir::Pool op{random.one_in(2) ? ir::Combine::add : ir::Combine::max};
    for (const int64_t extent : shape) {
      const int64_t stride = random.pick({1, 1, 1, 2, 3, 9});
      op.kernel.push_back(random.between(1, is_small && shape.size() < 3 ? 9 : 3));
      op.window.strides.push_back(stride);
      op.window.dilations.push_back(random.between(1, 2));
      op.window.before.emplace_back(random.between(-1, 3));
      op.window.output.emplace_back(extent / stride + random.between(1, 2));
    }
    shape.insert(shape.begin(), random.between(1, 2));
    shape.push_back(random.pick({1, 3, is_small ? 6 : 2}));
    testing::Random noise(shape[1]);
    const Tensor image = random.dense(shape);
    const Product pool{
        op, {random.one_in(3) ? testing::with_special_values(image, noise) : image}, false};
    if (random.one_in(2)) return check_channels_first(pool);
    const auto body = [&](const ir::Exprs& x) { return ir::Exprs{make(op, x) * 0.5 + 1}; };
    CHECK(testing::cpu_difference(body, {pool.operands}) == "");
  });
}

TEST_CASE("conv_transpose joins the phases of a long stride") {
  for_seeds(20, [](Generator& random) {
    check(random.convolution({.image = {random.between(1, 9)},
                              .taps = {random.between(8, 20)},
                              .inputs = 6,
                              .outputs = random.pick({1, 3, 5}),
                              .max_stride = 8,
                              .is_transposed = true}));
  });
}

TEST_CASE("3x3 conv stays accurate where Winograd's method takes it") {
  for_seeds(16, [](Generator& random) {
    const bool is_wide = random.one_in(4);
    const Generator::Convolution sizes{
        .image = {random.between(7, 13), is_wide ? 90 : random.between(7, 13)},
        .taps = {3, 3},
        .inputs = is_wide ? 16 : random.pick({16, 27, 70}),
        .outputs = is_wide ? 32 : random.pick({32, 61}),
        .has_long_weights = true};
    // The sums reach about 30.
    check(random.convolution(sizes), {.absolute = 3e-4});
  });
}

// Squares, lines along each axis, dilated lines, and the phases of a transposed convolution.
Generator::Convolution winograd_convolution(Generator& random) {
  Generator::Convolution sizes{.image = {random.between(9, 12), random.between(9, 12)},
                               .taps = {3, 3},
                               .inputs = random.pick({32, 35}),
                               .outputs = random.pick({32, 61}),
                               .has_long_weights = true};
  if (random.one_in(2)) return sizes;
  sizes.taps = {random.pick({1, 5}), random.pick({3, 4, 7})};
  if (random.one_in(2)) std::swap(sizes.taps[0], sizes.taps[1]);
  if (random.one_in(2)) sizes.image = {150}, sizes.taps = {random.pick({3, 7, 11})};
  sizes.max_stride = random.between(1, 2);
  sizes.is_transposed = random.one_in(3);
  return sizes;
}

TEST_CASE("NaN and infinities stay in the windows that hold them") {
  for_seeds(16, [](Generator& random) {
    const Product product = random.convolution(winograd_convolution(random));
    const Tensor& image = product.operands[0];
    constexpr float infinity = std::numeric_limits<float>::infinity();
    for (const float value : {infinity, -infinity, std::numeric_limits<float>::quiet_NaN()}) {
      image.as<float>()[random.between(0, image.size() - 1)] = value;
    }
    check(product, {.absolute = 3e-4});
  });
}

TEST_CASE("a conv of short values is exact, though Winograd's method would be quicker") {
  for_seeds(6, [](Generator& random) {
    Generator::Convolution sizes = winograd_convolution(random);
    sizes.has_long_weights = false;
    check(random.convolution(sizes));
  });
}

}  // namespace
}  // namespace ringlet
