// Replaces constant weights with the layouts of weights.hpp, once for all their equal uses.
//
//   %w = dequantise %codes, %scales, %zeros, %levels       %w = packed "gpu_codes" f32[512, 2048]
//   %y = matmul %x, transpose(%w)                    =>    %y = matmul %x, %w
//
//   %w = map cast<f32>(const f16[512, 2048])         =>    %w = packed "gpu_strided" f32[512, 2048]
#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "cpu/parallel.hpp"
#include "cpu/quantised_weights/source.hpp"
#include "gpu/kernels/weights.hpp"
#include "ir/builder.hpp"
#include "passes/rewriting.hpp"
#include "support/element.hpp"
#include "support/files.hpp"

namespace ringlet::gpu::kernels {
namespace {

using cpu::QuantisedSource;

// Columns that are packed together, so that each line of the result is written once.
constexpr int64_t packed_columns = 16;

// Finds whether the levels are consecutive integers, perhaps once the sign bit is flipped.
void find_linear_levels(const std::vector<float>& levels, Codes& codes) {
  for (const size_t flip : {size_t{0}, levels.size() / 2}) {
    const float lowest = levels[flip];
    bool rises = std::abs(lowest) <= 256 && std::rint(lowest) == lowest;
    for (size_t code = 0; code < levels.size() && rises; ++code) {
      rises = levels[code ^ flip] == lowest + static_cast<float>(code);
    }
    if (!rises) continue;
    codes.is_linear = true;
    codes.flip = static_cast<int64_t>(flip);
    codes.lowest = static_cast<int64_t>(lowest);
  }
}

// The word that starts at depth `top`.
uint32_t word_at(const QuantisedSource& source, const Codes& codes, int64_t top, int64_t column) {
  const int64_t step = source.codes.strides[1];
  const auto* bytes = source.codes.as<const uint8_t>() + column * source.codes.strides[0];
  const int64_t count = std::min(codes.codes_in_word(), codes.depth - top);
  const int64_t bits = source.op.bits;
  uint32_t word = 0;
  for (int64_t place = 0, bit = top * bits; place < count; ++place, bit += bits) {
    const int64_t shift = source.op.high_first ? 8 - bits - bit % 8 : bit % 8;
    const uint32_t code = (bytes[bit / 8 * step] >> shift) & ((1U << codes.bits) - 1);
    word |= code << (place * codes.bits);
  }
  return word;
}

// A source with no scales is a matrix of integers.
std::pair<Codes, Tensor> pack_codes(const QuantisedSource& source, ThreadPool& threads) {
  Codes codes{.depth = source.op.columns,
              .columns = source.codes.shape[0],
              .bits = std::countr_zero(source.levels.size()),
              .block = source.op.block,
              .has_scales = source.scales.dtype != DType::undefined};
  find_linear_levels(source.levels, codes);
  std::vector<float> reals;
  if (codes.has_scales) {
    reals = cpu::floats_of(source.scales.transposed(Dims{1, 0}));
    const std::vector<float> zeros = cpu::floats_of(source.zeros.transposed(Dims{1, 0}));
    codes.has_zeros = std::ranges::adjacent_find(zeros, std::not_equal_to()) != zeros.end();
    codes.zero = std::bit_cast<int32_t>(zeros[0]);
    if (codes.has_zeros) reals.insert(reals.end(), zeros.begin(), zeros.end());
  }
  if (!codes.is_linear) reals.insert(reals.end(), source.levels.begin(), source.levels.end());

  const Tensor data = Tensor::empty(DType::u32, {codes.scales_start() + std::ssize(reals)});
  std::ranges::copy(reals, data.as<float>() + codes.scales_start());
  const auto pack_panels = [&](int64_t begin, int64_t end) {
    for (int64_t left = begin * packed_columns; left < end * packed_columns;
         left += packed_columns) {
      const int64_t right = std::min(left + packed_columns, codes.columns);
      auto* line = data.as<uint32_t>();
      for (int64_t top = 0; top < codes.depth;
           top += codes.codes_in_word(), line += codes.columns) {
        for (int64_t column = left; column < right; ++column) {
          line[column] = word_at(source, codes, top, column);
        }
      }
    }
  };
  cpu::for_ranges(threads, divide_up(codes.columns, packed_columns), packed_columns * codes.depth,
                  pack_panels);
  release_pages(source.codes);
  return {codes, data};
}

void replace_with_packed(ir::Node& node, size_t operand, ir::Packed form) {
  ir::Node& packed = ir::Builder(node).insert(std::move(form));
  ir::Values operands = node.operands();
  operands[operand] = packed.add_result(operands[operand]->type);
  passes::replace_operands(node, std::move(operands));
}

std::optional<QuantisedSource> source_along(ir::Node& user, ir::Value* matrix, int64_t depth_axis) {
  if (matrix->rank() != 2) return {};
  if (depth_axis == 0) return cpu::find_quantised_source(matrix);
  ir::Node& transpose = ir::Builder(user).insert(ir::Transpose{{1, 0}}, {matrix});
  std::optional<QuantisedSource> source = cpu::find_quantised_source(transpose.result());
  transpose.erase();
  return source;
}

std::optional<QuantisedSource> source_of_integers(const Tensor& matrix) {
  if (matrix.rank() != 2 || ir::product_dtype(matrix.dtype) == matrix.dtype) return {};
  const int64_t depth = matrix.shape[0];
  QuantisedSource source{.op = {.bits = 8, .block = depth, .columns = depth},
                         .codes = matrix.transposed(Dims{1, 0})};
  for (int code = 0; code < 256; ++code) {
    const auto byte = static_cast<uint8_t>(code);
    source.levels.push_back(static_cast<float>(load_real(matrix.dtype, &byte)));
  }
  return source;
}

// The 16-bit constant that a value widens.
const Tensor* narrow_constant_of(const ir::Value* value) {
  const auto* map = value->made_by<ir::Map>();
  if (map == nullptr || value->dtype() != DType::f32) return nullptr;
  const auto& code = map->formula.code;
  if (code.size() != 2 || code[0].op != ir::ScalarOp::operand || code[1].op != ir::ScalarOp::cast ||
      (code[0].dtype != DType::f16 && code[0].dtype != DType::bf16)) {
    return nullptr;
  }
  const ir::Value* narrow = value->producer()->operand(code[0].integer);
  return narrow->shape() == value->shape() ? ir::constant_of(narrow) : nullptr;
}

// The order of the axes in memory, outermost first. A matrix keeps its own, so is seldom copied.
Dims order_for(const ir::Node& product, const Tensor& weights) {
  Dims order(weights.rank());
  std::iota(order.begin(), order.end(), 0);
  const auto* conv = product.as<ir::Conv>();
  if (product.is<ir::MatMul>()) {
    std::ranges::stable_sort(order, std::greater(),
                             [&](int64_t axis) { return weights.strides[axis]; });
  } else if (conv != nullptr && has_narrow_groups(*conv, product.operand(1)->shape())) {
    std::ranges::rotate(order,
                        order.begin() + 1);  // Neighbouring threads read neighbouring filters.
  }
  return order;
}

class Packer {
 public:
  explicit Packer(ThreadPool& threads) : threads_(threads) {}

  bool pack_dequantised(ir::Node& node, size_t operand, int64_t depth_axis) {
    std::optional<QuantisedSource> source = source_along(node, node.operand(operand), depth_axis);
    if (!source) return false;
    auto& known = quantised_[source->codes.data];
    auto found = std::ranges::find(known, *source, &KnownCodes::source);
    if (found == known.end()) found = known.insert(found, {*source, pack_codes(*source, threads_)});
    auto [codes, data] = found->packed;
    codes.depth_axis = depth_axis;
    replace_with_packed(node, operand, {std::string(Codes::format), codes.parameters(), data});
    return true;
  }

  void pack_constant(ir::Node& product) {
    const Tensor* narrow = narrow_constant_of(product.operand(1));
    const Tensor* weights = narrow != nullptr ? narrow : ir::constant_of(product.operand(1));
    if (weights == nullptr || weights->size() == 0) return;
    const auto* conv = product.as<ir::Conv>();
    const std::optional<QuantisedSource> integers =
        product.is<ir::MatMul>() ? source_of_integers(*weights) : std::nullopt;
    if (!integers && narrow == nullptr &&
        (conv == nullptr || !has_narrow_groups(*conv, product.operand(1)->shape()))) {
      return;
    }
    const Dims order = integers ? Dims{} : order_for(product, *weights);
    const auto [entry, is_new] = constants_.try_emplace(
        {weights->data, weights->dtype, weights->shape, weights->strides, order}, *weights,
        ir::Packed{});
    ir::Packed& form = entry->second.second;
    if (is_new) form = integers ? pack_integers(*integers) : pack_strided(*weights, order);
    replace_with_packed(product, 1, form);
  }

 private:
  ir::Packed pack_integers(const QuantisedSource& source) const {
    const auto [codes, data] = pack_codes(source, threads_);
    return {std::string(Codes::format), codes.parameters(), data};
  }

  static ir::Packed pack_strided(const Tensor& weights, const Dims& order) {
    const Tensor data = weights.transposed(order).dense();
    Dims strides(order.size());
    for (size_t i = 0; i < order.size(); ++i) strides[order[i]] = data.strides[i];
    return {std::string(Weights::format), strides, data};
  }

  struct KnownCodes {
    QuantisedSource source;
    std::pair<Codes, Tensor> packed;
  };
  using ConstantKey = std::tuple<const std::byte*, DType, Dims, Dims, Dims>;

  ThreadPool& threads_;
  // Each keeps its source alive, so that no address in a key is used again.
  std::map<const std::byte*, std::vector<KnownCodes>> quantised_;
  std::map<ConstantKey, std::pair<Tensor, ir::Packed>> constants_;
};

}  // namespace

void pack_quantised_weights(ir::Function& function, ThreadPool& threads) {
  Packer packer(threads);
  ir::walk(function, [&](ir::Node& node) {
    if (node.is<ir::MatMul>()) packer.pack_dequantised(node, 1, 0);
    if (node.is<ir::Gather>() && !packer.pack_dequantised(node, 0, 1)) {
      packer.pack_dequantised(node, 0, 0);
    }
  });
}

void pack_weights(ir::Function& function, ThreadPool& threads) {
  Packer packer(threads);
  ir::walk(function, [&](ir::Node& node) {
    if (epilogue_of(node.op) != nullptr) packer.pack_constant(node);
  });
}

}  // namespace ringlet::gpu::kernels
