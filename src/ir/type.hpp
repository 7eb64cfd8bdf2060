// The types of IR values.
#pragma once

#include <string>

#include "ir/extent.hpp"
#include "support/dtype.hpp"

namespace ringlet::ir {

enum class Memory : uint8_t { host, device };

struct Type {
  enum class Kind : uint8_t {
    tensor,
    sequence,
    any,  // Nothing is known until run. Only control flow, `retype` and `deferred` take it.
  };
  // What is known about the shape of the tensor, or of a sequence's elements.
  enum class Rank : uint8_t {
    vacant,  // There is no tensor: the sequence is empty, or the optional absent.
    known,
    unknown,
  };

  Kind kind = Kind::tensor;
  DType dtype = DType::undefined;
  Shape shape;  // In a sequence or an optional, an extent may be Extent::varying().
  Rank rank = Rank::known;
  bool is_optional = false;
  Memory memory = Memory::host;
  // If defined, this is a dictionary: a sequence of two tensors, the keys [n], of this type, and
  // the values [..., n], which `dtype` and `shape` describe.
  DType key = DType::undefined;

  static Type tensor(DType dtype, Shape shape) { return {Kind::tensor, dtype, std::move(shape)}; }
  static Type any() { return {Kind::any, DType::undefined, {}, Rank::unknown}; }

  // A tensor that is present and has a known rank: what every computing primitive takes.
  bool is_plain() const { return kind == Kind::tensor && rank == Rank::known && !is_optional; }
  bool operator==(const Type&) const = default;
};

// The narrowest type that holds the values of both. Extents that differ become varying().
Type common_type(const Type& a, const Type& b);

// Replaces each varying() extent of a plain type with a new symbol, and appends those to `binds`.
Type bind_varying(Type type, Extents& binds);

// For example "f32[n, 4]", "seq<f32[?, 2]>", "opt<i64[*]>", "seq<f32[none]>", "any",
// "dict<i64, f32[?]>".
std::string to_string(const Type& type, const SymbolNamer& namer = {});

}  // namespace ringlet::ir
