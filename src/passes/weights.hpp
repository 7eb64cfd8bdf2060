// Finds, reads and replaces the constant weights of matmuls and convs, for any target.
#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <tuple>

#include "ir/graph.hpp"
#include "support/threads/thread_pool.hpp"

namespace ringlet::passes {

// The constant that a value is, perhaps by way of a transpose and of widening from f16 or bf16.
std::optional<Tensor> constant_weights(const ir::Value* value);
// The same with no transpose. Null if there is none.
const Tensor* widened_constant(const ir::Value* value);

// The weights of an f32 matmul by one constant matrix, or of an f32 convolution of one group, as
// [outputs, taps..., channels]. Each output has one filter.
std::optional<Tensor> filters_of(const ir::Node& node);

// Gives `visit` each filter as dense f32, on any of the threads.
void for_each_filter(const Tensor& filters, ThreadPool& threads,
                     const std::function<void(int64_t output, std::span<const float>)>& visit);

// Plain weights have only `values`. Quantised ones are the operands of a `dequantise`, which has a
// row for each output. Values that have a byte each may have a codebook of only 4 or 16 entries.
struct ConstantWeights {
  Tensor values;
  ir::Dequantise op;
  Tensor scales, zero_points;
  std::vector<float> codebook;

  bool is_quantised() const { return !codebook.empty(); }
  // The bit to flip in each value so that the codebook rises in steps of 1: none, or the sign's.
  std::optional<uint32_t> linearising_flip() const;

  // A row's values from `first` on, in `bits` each and starting from the lowest bits.
  uint32_t word_at(int64_t row, int64_t first, int64_t bits) const {
    const auto* bytes = values.as<const uint8_t>() + row * values.strides[0];
    const int64_t count = std::min(32 / bits, op.columns - first);
    uint32_t word = 0;
    for (int64_t place = 0, bit = first * op.bits; place < count; ++place, bit += op.bits) {
      const int64_t shift = op.high_first ? 8 - op.bits - bit % 8 : bit % 8;
      const uint32_t byte = bytes[bit / 8 * values.strides[1]];
      word |= (byte >> shift & (codebook.size() - 1)) << (place * bits);
    }
    return word;
  }
};

// If the matrix is an f32 `dequantise` of constants, perhaps transposed, whose blocks run along
// this axis. recognise_dequantise() gives the other spellings that form.
std::optional<ConstantWeights> quantised_weights(const ir::Value* matrix, int64_t depth_axis = 0);
// The number that each of the 256 bytes stands for, in an integer type of 8 bits or fewer.
std::vector<float> codebook_of(DType integers);
std::vector<float> floats_of(const Tensor& tensor);  // In row-major order.

// Whether they have the very same values in memory, and equal scales, zero points and codebooks.
bool are_same_weights(const ConstantWeights& a, const ConstantWeights& b);

// Lets equal uses of the same weights share what is made from them. It keeps no values alive.
template <class Result>
class WeightCache {
 public:
  struct Entry {
    std::weak_ptr<const void> owner;  // Tells the values from later ones at the same address.
    ConstantWeights weights;
    Dims use;
    Result result;
  };

  // `use` has whatever else the result of `make()` depends on.
  Result get(ConstantWeights weights, const Dims& use, const std::function<Result()>& make) {
    for (const Entry* entry : entries_at(weights.values)) {
      if (entry->use == use && are_same_weights(entry->weights, weights)) return entry->result;
    }
    const Result result = make();
    const std::shared_ptr<const void> owner = std::move(weights.values.owner);
    entries_.emplace(weights.values.data, Entry{owner, weights, use, result});
    return result;
  }

  // Those whose values start where this tensor does.
  std::vector<const Entry*> entries_at(const Tensor& tensor) const {
    std::vector<const Entry*> found;
    for (auto [at, end] = entries_.equal_range(tensor.data); at != end; ++at) {
      const auto& owner = at->second.owner;
      if (!owner.owner_before(tensor.owner) && !tensor.owner.owner_before(owner)) {
        found.push_back(&at->second);
      }
    }
    return found;
  }

 private:
  std::multimap<const std::byte*, Entry> entries_;
};

// Also erases what only the old operand needed.
void replace_with_packed(ir::Node& node, size_t operand, ir::Packed packed);

// A target's layout is a struct whose `fields()` ties its members. These carry one through the
// parameters of a `packed` node.
Dims parameters_of(auto layout) {
  const auto list = [](auto... fields) { return Dims{static_cast<int64_t>(fields)...}; };
  return std::apply(list, layout.fields());
}

template <class Layout>
Layout layout_from(const Dims& parameters) {
  Layout layout;
  size_t next = 0;
  const auto read = [&]<class... Fields>(Fields&... fields) {
    ((fields = static_cast<Fields>(parameters.at(next++))), ...);
  };
  std::apply(read, layout.fields());
  return layout;
}

}  // namespace ringlet::passes
