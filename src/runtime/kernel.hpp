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
#include "support/threads/thread_pool.hpp"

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
  // Borrows the elements, which must be on the host.
  Tensor tensor() const {
    return {dtype, {shape.begin(), shape.end()}, {strides.begin(), strides.end()}, data};
  }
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
  // Room for the characters of new strings, which lasts until the model's run ends.
  char* characters(int64_t count) const;
  std::string_view keep(std::string_view text) const;  // A copy there.
};

// What a kernel needs of an operand. The runtime copies one that falls short, a constant only once.
enum class Needs : uint8_t {
  any_strides,
  unit_last_stride,
  dense,
  dense_bytes,  // Dense, but at any alignment, which lets a mapped weight stay where it is.
};

// A kernel's struct with its type erased. It is a value: a copy shares nothing with the original.
// So a kernel that calls others simply has their states as members.
class KernelState {
 public:
  KernelState() = default;
  KernelState(const KernelState& other) : self_(other ? other.self_->copy() : nullptr) {}
  KernelState(KernelState&&) = default;
  KernelState& operator=(KernelState other) noexcept {
    self_ = std::move(other.self_);
    return *this;
  }
  ~KernelState() = default;

  template <class State>
  static KernelState of(State state) {
    KernelState erased;
    erased.self_ = std::make_unique<Holder<State>>(std::move(state));
    return erased;
  }

  explicit operator bool() const { return self_ != nullptr; }
  void prepare(const Call& call) { self_->prepare(call); }
  void run(Call& call) { self_->run(call); }
  // For profiles. A struct has this method only where its primitive does not give the number.
  int64_t multiply_adds(const Call& call) const { return self_->multiply_adds(call); }
  int64_t iterations() const { return self_->iterations(); }  // Of a kernel that is a whole loop.

 private:
  struct Interface {
    virtual ~Interface() = default;
    virtual std::unique_ptr<Interface> copy() const = 0;
    virtual void prepare(const Call& call) = 0;
    virtual void run(Call& call) = 0;
    virtual int64_t multiply_adds(const Call& call) const = 0;
    virtual int64_t iterations() const = 0;
  };

  template <class State>
  struct Holder final : Interface {
    explicit Holder(State initial) : state(std::move(initial)) {}
    std::unique_ptr<Interface> copy() const override { return std::make_unique<Holder>(state); }
    void prepare(const Call& call) override { state.prepare(call); }
    void run(Call& call) override { state.run(call); }
    int64_t multiply_adds([[maybe_unused]] const Call& call) const override {
      if constexpr (requires { state.multiply_adds(call); }) return state.multiply_adds(call);
      return 0;
    }
    int64_t iterations() const override {
      if constexpr (requires { state.iterations(); }) return state.iterations();
      return 0;
    }
    State state;
  };

  std::unique_ptr<Interface> self_;
};

struct Kernel {
  template <class State>
  static Kernel of(State initial) {
    return {.state = KernelState::of(std::move(initial))};
  }

  KernelState state;         // Never prepared: each frame works on a copy.
  std::string_view name;     // For listings and profiles.
  std::vector<Needs> needs;  // For each operand. Those past the end take any strides.
  ir::Extents scalars;       // Attributes that are extents, and which the kernel reads.
  // Operands that the first result may be written over. The runtime does so only if the operand
  // dies here, is dense, and has the result's shape and element size: then the `data` are equal.
  std::vector<int> may_overwrite;
  // Whether its one result may be some of the columns of a wider dense tensor, and so have that
  // tensor's strides. There are then several columns.
  bool writes_columns = false;
  bool runs_when_empty = false;  // It has checks of its own, so it runs even with empty results.
};

}  // namespace ringlet::runtime
