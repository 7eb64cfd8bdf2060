// The contract between the runtime and a target's kernels.
//
// A kernel is a copyable struct with two halves:
//
//   struct Negate {
//     void prepare(const Call& call);  // A shape, a stride or a scalar changed. May allocate.
//     void run(Call& call);            // The hot half. Allocates nothing.
//   };
//
// Each frame has its own copy, so members are that frame's private state. The IR is gone by then:
// a kernel copies what it needs from its node. Neither half is called if every result is empty,
// but an operand may be.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "ir/extent.hpp"
#include "support/tensor.hpp"
#include "support/thread_pool.hpp"

namespace ringlet::runtime {

struct Buffer;
class Frame;

// A tensor as a kernel sees it. A device addresses it as buffer and offset, and the host as `data`.
// Those three are valid only in run(), and may differ each time.
struct View {
  std::byte* data = nullptr;
  const Buffer* buffer = nullptr;
  int64_t offset = 0;  // In bytes.
  DType dtype = DType::undefined;
  DimsView shape;
  DimsView strides;  // In elements; may be zero or negative. On an axis of extent 1, anything.

  int rank() const { return static_cast<int>(shape.size()); }
  int64_t size() const { return element_count(shape); }
  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(data);
  }
};

struct Call {
  std::span<View> operands;
  std::span<View> results;  // Dense. They share no memory with operands, but see `may_overwrite`.
  DimsView scalars;         // The values of Kernel::scalars.
  ThreadPool* threads = nullptr;
  Frame* frame = nullptr;
  int worker = -1;  // Set where one kernel calls another, which then has that thread's scratch.

  // Uninitialised memory, aligned to a cache line, that lasts until run() returns or asks again.
  std::byte* scratch(int64_t bytes) const;
  // For a node that binds symbols: gives a result its shape and its memory. run() must call this
  // once for each result.
  View& shape_result(size_t index, DimsView shape);
  // Keeps the characters of a new string element alive until the run ends.
  std::string_view keep(std::string_view text) const;
};

// What a kernel needs of an operand. The runtime copies one that falls short, a constant only once.
enum class Needs : uint8_t {
  any_strides,
  unit_last_stride,
  dense,
  dense_bytes,  // Dense, but at any alignment, which lets a mapped weight stay where it is.
};

class Kernel {
 public:
  template <class State>
  static Kernel of(State state) {
    Kernel kernel;
    kernel.prototype = std::make_shared<State>(std::move(state));
    kernel.copy = [](const void* self) -> std::shared_ptr<void> {
      return std::make_shared<State>(*static_cast<const State*>(self));
    };
    kernel.prepare = [](void* self, const Call& call) { static_cast<State*>(self)->prepare(call); };
    kernel.run = [](void* self, Call& call) { static_cast<State*>(self)->run(call); };
    return kernel;
  }

  std::string_view name;     // For listings and profiles.
  std::vector<Needs> needs;  // For each operand. Those past the end take any strides.
  ir::Extents scalars;       // Attributes that are extents, and which the kernel reads.
  // Operands that the first result may be written over. The runtime does so only if the operand
  // dies here, is dense, and has the result's shape and element size: then the `data` are equal.
  std::vector<int> may_overwrite;
  // Whether its one result may be some of the columns of a wider dense tensor, and so have that
  // tensor's strides. There are then several columns.
  bool writes_columns = false;
  // For profiles, where the primitive does not say.
  int64_t (*multiply_adds)(const void* state, const Call& call) = nullptr;

  std::shared_ptr<const void> prototype;
  std::shared_ptr<void> (*copy)(const void* state) = nullptr;
  void (*prepare)(void* state, const Call& call) = nullptr;
  void (*run)(void* state, Call& call) = nullptr;
};

}  // namespace ringlet::runtime
