// Common subexpression elimination (CSE): reuses an earlier node that computes the same thing, in
// this region or one around it.
//
//   to_host %k binds a                   to_host %k binds a
//   %x = iota a                          %x = iota a
//   if c {                          =>   if c {
//     to_host %k binds b                   yield %x
//     yield iota b                       } ...
//   } ...
//
// Constants move to the outermost region first, so that sibling bodies share them too.
#include <algorithm>
#include <bit>
#include <memory_resource>
#include <unordered_set>

#include "passes/passes.hpp"
#include "passes/rewriting.hpp"
#include "passes/substitution.hpp"
#include "support/files/files.hpp"

namespace ringlet::passes {

using namespace ir;

namespace {

// A larger constant is known by its first bytes, so that a mapped weight stays on disk.
constexpr int64_t max_hashed_bytes = 4096;
constexpr int64_t sampled_bytes = 64;

size_t mix(size_t seed, size_t hash) { return std::rotl(seed * 0x9e3779b97f4a7c15, 29) ^ hash; }

std::string_view bytes_of(const Tensor& dense) {
  return {dense.as<const char>(), static_cast<size_t>(dense.bytes())};
}

// Strings are left out: their elements are addresses.
bool is_small(const Tensor& tensor) {
  return tensor.dtype != DType::string && tensor.size() <= max_hashed_bytes / size_of(tensor.dtype);
}

template <class T>
size_t hash_attribute(const T* value) {
  return std::hash<T>()(*value);
}

size_t hash_attribute(Field::Enum field) { return *field.value; }

size_t hash_attribute(const Extent* extent) { return extent->hash(); }

size_t hash_attribute(const Instruction* instruction) {
  return mix(mix(static_cast<size_t>(instruction->op), instruction->integer),
             std::bit_cast<size_t>(instruction->real));
}

template <class T>
size_t hash_attribute(const std::vector<T>* items) {
  size_t hash = items->size();
  for (const T& item : *items) hash = mix(hash, hash_attribute(&item));
  return hash;
}

size_t hash_attribute(const Formula* formula) { return hash_attribute(&formula->code); }

size_t hash_attribute(const Tensor* tensor) {
  const std::hash<std::string_view> hash_bytes;
  const size_t hash = hash_attribute(&tensor->shape);
  if (is_small(*tensor)) return mix(hash, hash_bytes(bytes_of(tensor->dense())));
  if (!tensor->is_dense()) return mix(hash, std::bit_cast<size_t>(tensor->data));
  const Bytes sample{bytes_of(*tensor).substr(0, sampled_bytes), tensor->owner};
  const size_t sample_hash = hash_bytes(sample.view);
  release_pages(sample);
  return mix(hash, sample_hash);
}

template <class T>
bool same_attribute(const T* a, const T* b) {
  return *a == *b;
}

bool same_attribute(Field::Enum a, Field::Enum b) { return *a.value == *b.value; }

// By their bits, since 0.0 is not -0.0.
bool same_attribute(const double* a, const double* b) {
  return std::bit_cast<uint64_t>(*a) == std::bit_cast<uint64_t>(*b);
}

bool same_attribute(const Tensor* a, const Tensor* b) {
  if (a->dtype != b->dtype || a->shape != b->shape) return false;
  if (a->data == b->data && a->strides == b->strides) return true;
  if (is_small(*a)) return bytes_of(a->dense()) == bytes_of(b->dense());
  const bool is_same = a->is_dense() && b->is_dense() && bytes_of(*a) == bytes_of(*b);
  release_pages(*a);
  release_pages(*b);
  return is_same;
}

bool same_attributes(const Op& a, const Op& b) {
  if (a.index() != b.index()) return false;
  return std::ranges::equal(fields_of(a), fields_of(b), [](const Field& x, const Field& y) {
    return std::visit(
        [&](auto value) { return same_attribute(value, std::get<decltype(value)>(y.value)); },
        x.value);
  });
}

// Equal, but for the names of the symbols that the two nodes bind.
bool same_results(const Node& a, const Node& b) {
  if (a.result_count() != b.result_count() || a.binds.size() != b.binds.size()) return false;
  Substitution renaming;
  for (size_t index = 0; index < a.binds.size(); ++index) {
    renaming.add(b.binds[index], a.binds[index]);
  }
  return std::ranges::equal(a.results(), b.results(), [&](const Value* x, const Value* y) {
    Type renamed = y->type;
    renaming.apply(renamed);
    return x->type == renamed;
  });
}

// A node, as a key that equals those of its duplicates.
struct Computation {
  explicit Computation(Node& computed) : node(&computed), hash(computed.op.index()) {
    for (const Value* operand : node->operands()) hash = mix(hash, std::bit_cast<size_t>(operand));
    for (const Field& field : fields_of(node->op)) {
      hash = mix(hash, std::visit([](auto value) { return hash_attribute(value); }, field.value));
    }
  }

  bool operator==(const Computation& other) const {
    if (node == other.node) return true;
    return hash == other.hash && node->operands() == other.node->operands() &&
           same_attributes(node->op, other.node->op) && same_results(*node, *other.node);
  }

  Node* node;
  size_t hash;
};

struct StoredHash {
  size_t operator()(const Computation& computation) const { return computation.hash; }
};

class Merger {
 public:
  // `outermost` is the function's own node that contains the region, or null for the function.
  void merge_in(Region& region, Node* outermost) {
    std::vector<Computation> local;
    substitution_.visit(region, [&](Node& node) {
      for (const auto& inner : node.regions()) {
        merge_in(*inner, outermost != nullptr ? outermost : &node);
      }
      if (!is_plain_computation(node)) return;

      const auto [known, is_new] = available_.emplace(node);
      if (!is_new) {
        merge(node, *known->node);
      } else if (outermost != nullptr && node.is<Const>()) {
        node.move_to(outermost->parent(), outermost);
      } else if (outermost != nullptr) {
        local.push_back(*known);
      }
    });
    for (const Computation& computation : local) available_.erase(computation);
  }

 private:
  void merge(Node& duplicate, Node& original) {
    for (size_t index = 0; index < duplicate.binds.size(); ++index) {
      substitution_.add(duplicate.binds[index], original.binds[index]);
    }
    for (size_t index = 0; index < duplicate.result_count(); ++index) {
      duplicate.result(index)->replace_uses_with(original.result(index));
    }
    // A shared constant would otherwise name half of the model.
    if (!original.is<Const>()) inherit_origins(original, duplicate);
    duplicate.erase();
  }

  std::pmr::monotonic_buffer_resource arena_;  // Keeps the entries close together.
  std::pmr::unordered_set<Computation, StoredHash> available_{&arena_};
  Substitution substitution_;
};

}  // namespace

void cse(Function& function) { Merger().merge_in(function, nullptr); }

}  // namespace ringlet::passes
