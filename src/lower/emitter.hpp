// The bookkeeping of lowering: where each value lies, and how steps get at it.
#pragma once

#include <unordered_map>

#include "lower/columns.hpp"
#include "lower/kv_caches.hpp"
#include "lower/layout.hpp"
#include "lower/scalar_code.hpp"
#include "lower/unlinked_program.hpp"
#include "support/flat_map.hpp"

namespace ringlet::lower {

inline bool is_on_device(const ir::Value* value) {
  return value->type.memory == ir::Memory::device;
}

class Emitter {
 public:
  Emitter(const Target& target, KvCaches caches);

  // Steps ----------------------------------------------------------------------------------------

  ir::Origins origins;  // Given to each new step.

  void emit(Action action, std::vector<Access> reads = {}, std::vector<Access> writes = {});
  void launch(Kernel kernel, std::vector<Access> reads, std::vector<Access> writes,
              std::string_view primitive = {});

  int32_t new_label() { return unlinked_.label_count++; }
  // Steps go to the new scope until it is left, which places its `end` label.
  void enter_scope(const ir::Region& region, Scope scope);
  void leave_scope();
  // The copies that a loop's body needs of outer values go before the next step.
  void mark_loop_entry();

  // Registers ------------------------------------------------------------------------------------

  ScalarCode& scalars() { return scalars_; }
  Registers new_registers(size_t count);
  // The symbols have their values in these registers from here on, as do the row strides that
  // `writes` set.
  void bind(const ir::Extents& symbols, const Registers& homes,
            std::span<const Access> writes = {});

  // Values ---------------------------------------------------------------------------------------

  void define_constant(const ir::Value* value, const Tensor& tensor);
  void define_view(const ir::Node& view);
  int32_t add_storage(Storage storage);  // In the current scope.
  // Moves a storage to the current scope, as one that each entry to the scope fills anew.
  void adopt(int32_t storage) { unlinked_.storages[storage].scope = open_.back().number; }
  // Puts the value, dense, in the storage. Where an extent is one of the `bound` symbols, the step
  // that writes the value sets the matching register in `homes`.
  Access define(const ir::Value* value, int32_t storage, const ir::Extents& bound = {},
                const Registers& homes = {});
  // The same, but a KV cache gets a row stride, which the writing step sets.
  Access receive(const ir::Value* value, int32_t storage, const ir::Extents& bound = {},
                 const Registers& homes = {});
  // Puts the value in the storage, in rows as `write` left them.
  void define_rows(const ir::Value* value, int32_t storage, const Access& write);
  // As define(), in new storage that a step fills.
  Access compute(const ir::Value* value, const ir::Extents& bound = {},
                 const Registers& homes = {});
  // Puts the value in columns of a wider one. The first to be put there reserves the memory.
  Access compute_in(const ir::Value* value, const Columns& place);
  // Copies the value to such columns, and leaves it where it is too.
  void copy_to(const ir::Value* value, const Columns& place);
  // Copies the value first if it does not lie as needed.
  Access read(const ir::Value* value, Needs needs = Needs::dense);
  // Dense from `axis` on. Only a KV cache's rows may have gaps between them.
  Access read_rows(const ir::Value* value, int32_t axis);

  std::optional<int32_t> cache_axis(const ir::Value* value) const;
  bool is_in_loop() const;

  UnlinkedProgram finish(std::vector<Access> inputs, std::vector<Access> outputs);

 private:
  struct Location {
    int32_t storage;
    Layout layout;
  };
  using Position = std::list<Step>::iterator;
  struct OpenScope {
    const ir::Region* region;
    int32_t number;
    std::optional<Position> entry;  // Of a loop.
    std::unordered_map<const ir::Value*, Location> dense_copies;
  };

  Access access(const ir::Value* value, const Location& location);
  Location locate(const ir::Value* value, Needs needs);
  Location locate(const Columns& place);
  Location dense_copy(const ir::Value* value);
  Location add_constant(const Tensor& tensor, const ir::Value* value);
  void align(int32_t storage);

  const Target& target_;
  KvCaches caches_;
  std::unordered_map<Register, ir::Extent> row_strides_;  // The latest symbol for each.
  UnlinkedProgram unlinked_;
  ScalarCode scalars_;
  std::vector<OpenScope> open_;
  std::optional<Position> before_loop_;
  FlatMap<const ir::Value*, Location> locations_;
};

}  // namespace ringlet::lower
