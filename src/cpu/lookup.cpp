// The lookup kernel: a hash table of constant keys with linear probing, or a table of their range.
#include <algorithm>
#include <bit>

#include "cpu/kernels.hpp"
#include "cpu/parallel.hpp"
#include "support/noise.hpp"

namespace ringlet::cpu {
namespace {

uint64_t hash_key(int64_t key) { return scramble(static_cast<uint64_t>(key)); }
uint64_t hash_key(std::string_view key) { return std::hash<std::string_view>()(key); }

template <class Key>
class KeyTable {
 public:
  explicit KeyTable(const Tensor& keys)
      : keys_(keys.dense()), slots_(std::bit_ceil(slots_per_key * keys.size() + 1)) {
    for (int32_t position = 0; position < keys_.shape[0]; ++position) {
      const Key key = keys_.as<Key>()[position];
      const uint64_t hash = hash_key(key);
      Slot& slot = slots_[slot_of(key, hash)];
      if (slot.position < 0) slot = {tag_of(hash), position};
    }
  }

  int64_t find(Key key) const { return slots_[slot_of(key, hash_key(key))].position; }

 private:
  // Few searches then go past their first slot, which would be a mispredicted branch.
  static constexpr size_t slots_per_key = 3;

  struct Slot {
    uint32_t tag = 0;  // Spares reading a key that differs.
    int32_t position = -1;
  };

  static uint32_t tag_of(uint64_t hash) { return hash >> 32; }

  // The slot that has the key, or else the empty one where it belongs.
  size_t slot_of(Key key, uint64_t hash) const {
    for (size_t index = hash;; ++index) {
      index &= slots_.size() - 1;
      const auto [tag, position] = slots_[index];
      if (position < 0 || (tag == tag_of(hash) && keys_.as<Key>()[position] == key)) return index;
    }
  }

  Tensor keys_;
  std::vector<Slot> slots_;
};

// For integers that lie close together, as categories do.
class RangeTable {
 public:
  static constexpr uint64_t max_span = 4096;

  RangeTable(const Dims& keys, int64_t lowest) : lowest_(lowest) {
    for (auto position = std::ssize(keys); position-- > 0;) {
      const size_t index = keys[position] - lowest;
      positions_.resize(std::max(positions_.size(), index + 2), -1);
      positions_[index] = static_cast<int32_t>(position);
    }
  }

  int64_t find(int64_t key) const {
    return positions_[std::min<uint64_t>(static_cast<uint64_t>(key) - lowest_,
                                         positions_.size() - 1)];
  }

 private:
  uint64_t lowest_;
  std::vector<int32_t> positions_;  // The last is for all that are out of range.
};

template <class Key, class Table = KeyTable<Key>>
struct LookupKernel {
  std::shared_ptr<const Table> table;

  void prepare(const Call& /*call*/) {}

  void run(Call& call) const {
    constexpr int64_t work_each = 4 * sizeof(Key);  // About 5 ns for a number, and 10 for a word.
    const Key* x = call.operands[0].as<Key>();
    auto* positions = call.results[0].as<int64_t>();
    for_ranges(*call.threads, call.results[0].size(), work_each, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        // Padding repeats one element.
        const bool repeats = std::same_as<Table, KeyTable<Key>> && i > begin &&
                             std::memcmp(x + i, x + i - 1, sizeof(Key)) == 0;
        positions[i] = repeats ? positions[i - 1] : table->find(x[i]);
      }
    });
  }
};

template <class Key>
Kernel lookup_kernel(const Tensor& keys) {
  return make_kernel("lookup", LookupKernel<Key>{std::make_shared<KeyTable<Key>>(keys)},
                     {Needs::dense});
}

}  // namespace

Kernel tuned_kernel(const ir::Lookup& op, const ir::Node& /*node*/) {
  if (op.keys.dtype == DType::string) return lookup_kernel<std::string_view>(op.keys);
  const Dims keys = op.keys.integers();
  const auto [lowest, highest] = std::ranges::minmax_element(keys);
  if (keys.empty() || static_cast<uint64_t>(*highest) - *lowest >= RangeTable::max_span) {
    return lookup_kernel<int64_t>(op.keys);
  }
  return make_kernel("lookup",
                     LookupKernel<int64_t, RangeTable>{std::make_shared<RangeTable>(keys, *lowest)},
                     {Needs::dense});
}

}  // namespace ringlet::cpu
