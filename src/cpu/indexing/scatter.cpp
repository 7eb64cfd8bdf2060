// The scatter kernel. One thread applies the updates, since their order shows.
#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "cpu/indexing/picks.hpp"
#include "cpu/loop_nest.hpp"
#include "reference/wide.hpp"

namespace ringlet::cpu {
namespace {

using ir::Combine;

void write_picks(const Picks& picks, std::byte* table, std::byte* packed) {
  with_known_bytes(picks.bytes, [picks, table, packed](auto bytes) {
    const std::byte* update = packed;
    for (const int64_t row : picks.rows) {
      for (const int64_t column : picks.columns) {
        std::memcpy(table + row + column, update, bytes);
        update += bytes;
      }
    }
  });
}

// Only a NaN takes a branch, since which of two numbers is larger cannot be predicted.
template <Combine How, class T>
T merged(T old, T update) {
  if constexpr (How == Combine::add) return reference::add(old, update);
  if constexpr (How == Combine::mul) return reference::multiply(old, update);
  if (reference::is_nan(update)) [[unlikely]] {
    return update;
  }
  return How == Combine::min ? std::min(old, update) : std::max(old, update);
}

// Groups of a fixed size, held apart from both tensors, are what the compiler vectorises.
template <Combine How, class T>
void merge_chunk(T* to, const T* updates, int64_t count) {
  std::array<T, 16 / sizeof(T)> group;
  int64_t at = 0;
  for (; at + std::ssize(group) <= count; at += std::ssize(group)) {
    for (size_t i = 0; i < group.size(); ++i) group[i] = merged<How>(to[at + i], updates[at + i]);
    std::memcpy(to + at, group.data(), sizeof group);
  }
  for (; at < count; ++at) to[at] = merged<How>(to[at], updates[at]);
}

template <Combine How, class T>
void merge_picks(const Picks& picks, std::byte* table, std::byte* packed) {
  const int64_t count = picks.bytes / int64_t{sizeof(T)};
  const T* updates = reinterpret_cast<const T*>(packed);
  for (const int64_t row : picks.rows) {
    const auto at = [from = table + row](int64_t column) {
      return reinterpret_cast<T*>(from + column);
    };
    if (count == 1) {
      for (const int64_t column : picks.columns) *at(column) = merged<How>(*at(column), *updates++);
      continue;
    }
    for (const int64_t column : picks.columns) {
      merge_chunk<How>(at(column), std::exchange(updates, updates + count), count);
    }
  }
}

template <class T>
PickAction merge_action(Combine how) {
  if (how == Combine::add) return merge_picks<Combine::add, T>;
  if (how == Combine::mul) return merge_picks<Combine::mul, T>;
  return how == Combine::min ? merge_picks<Combine::min, T> : merge_picks<Combine::max, T>;
}

// Null if there is none.
PickAction scatter_action(Combine how, DType dtype) {
  if (how == Combine::replace) return write_picks;
  switch (dtype) {
    case DType::f32: return merge_action<float>(how);
    case DType::f64: return merge_action<double>(how);
    case DType::i32: return merge_action<int32_t>(how);
    case DType::i64: return merge_action<int64_t>(how);
    case DType::i8: return merge_action<int8_t>(how);
    case DType::u8: return merge_action<uint8_t>(how);
    case DType::boolean:
      return how == Combine::min || how == Combine::max ? merge_action<uint8_t>(how) : nullptr;
    default: return nullptr;
  }
}

struct ScatterKernel {
  int64_t axis;
  PickAction action;
  StridedCopy copy;
  PickPlan picks;

  void prepare(const Call& call) {
    const View& x = call.operands[0];
    copy.plan(size_of(x.dtype), x.shape, x.strides, call.results[0].strides, call.threads);
    picks.plan(call.results[0], axis, call.operands.subspan(2));
  }

  void run(Call& call) const {
    std::byte* result = call.results[0].data;
    if (call.operands[0].data != result) copy.run(call.operands[0].data, result, *call.threads);
    picks.walk(call.operands.subspan(2), 0, picks.count(), action, result, call.operands[1].data);
  }
};

}  // namespace

std::optional<Kernel> tuned_kernel(const ir::Scatter& op, const ir::Node& node) {
  const PickAction action = scatter_action(op.combine, node.operand(0)->dtype());
  if (action == nullptr) return {};
  return in_place(
      make_kernel("scatter", ScatterKernel{op.axis, action}, {Needs::any_strides, Needs::dense}));
}

}  // namespace ringlet::cpu
