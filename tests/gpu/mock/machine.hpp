// A pretend GPU, behind which the host's compiler and processor do the work. It is stricter than a
// real one: nothing runs until its stream is synchronised, and the host faults if it reads through
// a device address, as a kernel does if it uses freed memory.
//
// The libraries' ReLU turns NaN into zero if MOCK_GPU_LOSES_NAN is set.
// MOCK_GPU_LOG names a file for the count of each call, MOCK_GPU_BYTES limits the memory,
// MOCK_GPU_REFUSES makes every compilation fail, MOCK_GPU_CANNOT_CAPTURE keeps the libraries out of
// graphs, and MOCK_GPU_NO_HANDLES keeps them from starting. MOCK_GPU_CHIP is NVIDIA's architecture,
// MOCK_GPU_AMD_CHIP is AMD's, and MOCK_GPU_ROCM is ROCm's release.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

namespace mock {

constexpr int invalid_value = 1;
constexpr int out_of_memory = 2;

// Counts a call, and lets only one thread in at a time.
class Call {
 public:
  explicit Call(const char* name);

 private:
  std::scoped_lock<std::recursive_mutex> lock_;
};

using Work = std::function<void()>;

struct Graph {
  std::vector<Work> nodes;
};

struct Stream {
  bool follows_default = false;
  std::deque<Work> pending;
  Graph* capture = nullptr;

  static Stream* of(void* handle);  // 0 and 1 are the default stream.
  void add(Work work);
  void run_next();
  void synchronise();
};

// Waiting for one runs its stream that far, and no further.
struct Event {
  Stream* stream = nullptr;
  std::shared_ptr<bool> has_passed;

  static Event recorded_in(Stream* stream);
  void wait() const;
};

uint64_t allocate(size_t bytes);  // Zero if the device is full.
int release(uint64_t address);
// Where the bytes really are, or null unless they lie within one allocation.
char* resolve(uint64_t address, size_t bytes);
int enqueue_copy(void* stream, uint64_t device, void* host, size_t bytes, bool to_device);

struct Program {
  std::string text, log, binary, flags;
  bool is_virtual = false;  // It has PTX alone.
};
bool compile(Program& program);

// Its binary is its text, and each kernel is compiled when it is first launched.
bool compile_unit(Program& unit);

struct Kernel;
// An image that a real compiler made can be loaded, but its kernels cannot be run.
void* load_module(const void* image);
Kernel* find_kernel(void* module, const char* name);
// Empty if the launch is not valid. The arguments are copied now.
Work bind(Kernel* kernel, std::array<unsigned, 3> grid, unsigned threads, void** arguments);

}  // namespace mock
