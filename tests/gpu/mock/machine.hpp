// A pretend GPU, behind which the host's compiler and processor do the work. It is stricter than a
// real one: nothing runs until its stream is synchronised, and the host faults if it reads through
// a device address, as a kernel does if it uses freed memory.
//
// MOCK_GPU_LOG names a file for the count of each call, MOCK_GPU_BYTES limits the memory,
// MOCK_GPU_REFUSES makes every compilation fail, MOCK_GPU_CANNOT_CAPTURE keeps the libraries out of
// graphs, and MOCK_GPU_NO_HANDLES keeps them from starting. MOCK_GPU_CHIP is NVIDIA's architecture,
// MOCK_GPU_AMD_CHIP is AMD's, and MOCK_GPU_ROCM is ROCm's release.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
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
  std::vector<Work> pending;
  Graph* capture = nullptr;

  void add(Work work) {
    (capture != nullptr ? capture->nodes : pending).push_back(std::move(work));
  }
  void synchronise();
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

struct Kernel;
// An image that a real compiler made can be loaded, but its kernel cannot be run.
void* load_module(const void* image);
Kernel* find_kernel(void* module, const char* name);
// Empty if the launch is not valid. The arguments are copied now.
Work bind(const Kernel* kernel, std::array<unsigned, 3> grid, unsigned threads, void** arguments);

}  // namespace mock
