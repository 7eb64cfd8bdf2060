// The values of symbols during a run, and so of every extent.
#pragma once

#include <cstdint>
#include <unordered_map>

#include "ir/primitives.hpp"

namespace ringlet::reference {

class Symbols {
 public:
  // Throws if the value is outside the symbol's range.
  void bind(const ir::Extent& symbol, int64_t value);
  // Binds each symbol that has no value and stands alone in `shape`, to the extent beside it.
  void learn(const ir::Shape& shape, DimsView actual);
  // A binder calls this first, since it may have run before.
  void forget(const ir::Extents& symbols);
  bool is_free(const ir::Extent& extent) const;  // A lone symbol that has no value.

  int64_t evaluate(const ir::Extent& extent);
  // Whether the extents agree, other than those that vary.
  bool matches(const ir::Shape& shape, DimsView actual);
  // The primitive with a constant for each extent.
  ir::Op resolve(ir::Op op);

 private:
  int64_t evaluate(const ir::Term& term);

  std::unordered_map<const ir::Term*, int64_t> values_;
  // Terms share their arguments, so evaluating them as trees could take exponential time. A
  // remembered value holds until a symbol is forgotten, which starts a new epoch.
  struct Remembered {
    int64_t value = 0;
    uint64_t epoch = 0;
  };
  std::unordered_map<const ir::Term*, Remembered> terms_;
  uint64_t epoch_ = 1;
};

}  // namespace ringlet::reference
