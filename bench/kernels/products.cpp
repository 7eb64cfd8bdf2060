// Times products of the shapes that real networks have: `bench_products [THREADS [NAME]]`.
//
// Each case cycles through copies of its weights, so that large ones come from memory as they do
// in a model. A convolution's rate counts the operations of the direct sum.
#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <limits>
#include <random>

#include "cpu/gemm/pack_weights.hpp"
#include "cpu/target.hpp"
#include "ir/builder/expr.hpp"
#include "lower/compile.hpp"
#include "runtime/program.hpp"

namespace ringlet {
namespace {

constexpr int64_t bytes_beyond_cache = 96 << 20;
constexpr int64_t max_copies = 16;
constexpr int runs = 3;

struct Case {
  std::string name;
  ir::Op op;
  Tensor x;
  Tensor weights;
  int64_t depth;
  bool is_constant = true;
};

Tensor noise(Dims shape, bool fits_16_bits = false) {
  static std::minstd_rand engine;
  Tensor tensor = Tensor::empty(DType::f32, std::move(shape));
  std::generate_n(tensor.as<float>(), tensor.size(), [&] {
    return static_cast<float>(engine() % 2000) / (fits_16_bits ? 1024.0F : 1000.0F) - 1;
  });
  return tensor;
}

Case matmul(int64_t rows, int64_t depth, int64_t columns, bool fits_16_bits = false) {
  return {fmt::format("matmul {}x{}x{}{}", rows, depth, columns, fits_16_bits ? " f16" : ""),
          ir::MatMul{}, noise({rows, depth}), noise({depth, columns}, fits_16_bits), depth};
}

// Queries times keys, or scores times values. Keys and values are [length, heads, 64].
Case attention(bool is_scores, int64_t heads, int64_t queries, int64_t length) {
  const int64_t depth = is_scores ? 64 : length;
  return {fmt::format("{} {}x{}x{}", is_scores ? "scores" : "values", heads, queries, length),
          ir::MatMul{},
          noise({heads, queries, depth}),
          noise({length, heads, 64}).transposed(is_scores ? Dims{1, 2, 0} : Dims{1, 0, 2}),
          depth,
          false};
}

Case conv(const Dims& image, int64_t taps, int64_t stride, int64_t inputs, int64_t outputs,
          int64_t groups = 1) {
  ir::Conv op{.groups = groups};
  Dims x{1};
  Dims weights{outputs};
  for (const int64_t extent : image) {
    op.window.strides.push_back(stride);
    op.window.dilations.push_back(1);
    op.window.before.emplace_back(taps / 2);
    op.window.output.emplace_back((extent + stride - 1) / stride);
    x.push_back(extent);
    weights.push_back(taps);
  }
  x.push_back(inputs);
  weights.push_back(inputs / groups);
  return {fmt::format("{} {} k{} s{} {}>{}", groups > 1 ? "depthwise" : "conv", to_string(image),
                      taps, stride, inputs, outputs),
          op, noise(x), noise(weights), element_count(weights) / outputs};
}

std::vector<Case> cases() {
  // clang-format off
  return {
      matmul(1, 16, 16), matmul(1, 128, 512), matmul(1, 768, 3072), matmul(1, 1280, 5120, true),
      matmul(4, 768, 3072), matmul(4, 1280, 5120, true), matmul(16, 768, 3072),
      matmul(128, 384, 1536), matmul(197, 768, 3072), matmul(197, 3072, 768),
      matmul(1500, 512, 512), matmul(1500, 512, 2048, true),
      attention(true, 8, 1, 1500), attention(false, 8, 1, 1500),
      attention(true, 12, 197, 197), attention(false, 12, 197, 197),
      attention(true, 2, 1500, 1500), attention(false, 2, 1500, 1500),
      conv({224, 224}, 7, 2, 3, 64), conv({416, 416}, 3, 1, 3, 32),
      conv({112, 112}, 1, 1, 16, 96), conv({56, 56}, 1, 1, 144, 24), conv({56, 56}, 1, 1, 64, 256),
      conv({14, 14}, 1, 1, 1024, 256), conv({7, 7}, 1, 1, 512, 2048),
      conv({56, 56}, 3, 2, 128, 128), conv({26, 26}, 3, 2, 512, 1024),
      conv({208, 208}, 3, 1, 32, 64), conv({56, 56}, 3, 1, 64, 64), conv({56, 56}, 3, 1, 128, 32),
      conv({52, 52}, 3, 1, 128, 256), conv({14, 14}, 3, 1, 256, 256), conv({14, 14}, 3, 1, 128, 32),
      conv({13, 13}, 3, 1, 512, 1024), conv({7, 7}, 3, 1, 512, 512),
      conv({40000}, 5, 1, 32, 32), conv({1000}, 5, 1, 192, 384), conv({40000}, 7, 1, 32, 1),
      conv({112, 112}, 3, 1, 32, 32, 32), conv({112, 112}, 3, 2, 96, 96, 96),
      conv({14, 14}, 3, 1, 384, 384, 384), conv({31, 31}, 5, 1, 256, 256, 256),
  };
  // clang-format on
}

// A copy of all the memory that a permuted tensor covers, with the same strides.
Tensor duplicate(Tensor tensor) {
  const Tensor copy = Tensor{tensor.dtype, {tensor.size()}, {1}, tensor.data}.clone();
  tensor.data = copy.data;
  tensor.owner = copy.owner;
  return tensor;
}

void measure(const Case& each, const std::shared_ptr<ThreadPool>& threads) {
  const int64_t copies = std::min(bytes_beyond_cache / each.weights.bytes(), max_copies);
  ir::Function function;
  ir::Builder builder(function);
  const ir::Expr x(builder,
                   function.add_argument(ir::Type::tensor(DType::f32, ir::shape_of(each.x.shape))));
  int64_t results = 0;
  for (int64_t copy = 0; copy < copies; ++copy) {
    const ir::Expr y = make(each.op, {x, constant(builder, duplicate(each.weights))});
    results = y.size().offset();
  }
  builder.insert(ir::Yield{});
  if (each.is_constant) cpu::WeightPacker({*threads}).pack_rest(function);
  const runtime::Program program(lower::compile(function, cpu::target()), threads);

  const std::vector inputs{Datum::of(each.x)};
  double seconds = std::numeric_limits<double>::infinity();
  for (int run = 0; run < runs; ++run) {
    const auto start = std::chrono::steady_clock::now();
    program.run(inputs);
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    seconds = std::min(seconds, elapsed.count() / static_cast<double>(copies));
  }
  fmt::print("{:36} {:9.2f} µs {:6.1f} GFLOP/s {:6.1f} GB/s of float32 weights\n", each.name,
             seconds * 1e6, 2e-9 * static_cast<double>(results * each.depth) / seconds,
             1e-9 * static_cast<double>(each.weights.bytes()) / seconds);
}

}  // namespace
}  // namespace ringlet

int main(int argc, char** argv) try {
  using namespace ringlet;
  const auto threads = make_thread_pool(argc > 1 ? std::stoi(argv[1]) : available_cores());
  for (const Case& each : cases()) {
    if (argc <= 2 || each.name.find(argv[2]) != std::string::npos) measure(each, threads);
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
