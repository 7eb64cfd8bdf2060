// The contract between the GPU target and its kernels.
//
// A GPU kernel is a runtime::Kernel whose run half enqueues work. Every view's `data` is a device
// address: the host may add to it, in OpenCL too, but must not read through it. It is aligned to an
// element. Results and scratch memory start at multiples of 64 bytes, unless the result is written
// into part of another value.
#pragma once

#include <array>
#include <span>
#include <string>

#include "gpu/hardware.hpp"
#include "runtime/kernel.hpp"

namespace ringlet::gpu {

// A whole translation unit, with no #include, that defines one kernel (`extern "C"` in CUDA and
// HIP). Its parameters are pointers and then 64-bit integers. In OpenCL each pointer is two
// parameters: a `__global char*` and a `long` count of bytes to add to it.
//
// It is compiled as OpenCL C 1.2 or C++17, with IEEE division and square roots and with subnormals.
// Products and sums are contracted only where it says `fma`.
struct Source {
  std::string name;  // Of the kernel's function.
  std::string text;
  int threads = 256;         // In each group, all along the first axis.
  bool takes_table = false;  // It has one more parameter: see kernels/codegen/table.hpp.
};

// A source, which is compiled once however many steps and models have it.
class KernelSource;
const Source& source_of(const KernelSource* kernel);

// The sources of one model.
class KernelRegistry {
 public:
  KernelRegistry() = default;
  KernelRegistry(const KernelRegistry&) = delete;
  KernelRegistry& operator=(const KernelRegistry&) = delete;
  virtual ~KernelRegistry() = default;

  virtual const Hardware& hardware() const = 0;
  // A kernel adds its variants when it is made, so that no shape compiles anything. One that is
  // seldom needed may be added in prepare(), on any thread. The registry outlives the kernels.
  virtual const KernelSource* add(Source source) = 0;
};

// Counts of groups: up to 2^31 - 1 on the first axis, and 65535 on the others.
using Grid = std::array<int64_t, 3>;
using Pointers = std::span<const std::byte* const>;

// All that follows is for a kernel's run half. Work runs in the order in which it is enqueued.

// Does nothing if the grid is empty. A pointer that the kernel does not follow may be null.
void launch(const runtime::Call& call, const KernelSource* kernel, const Grid& grid,
            Pointers pointers, DimsView numbers);

// Uninitialised device memory, for the work enqueued until run() returns or asks again.
std::byte* device_scratch(const runtime::Call& call, int64_t bytes);

// Device integers with which a launch's groups count their arrivals. It finds and leaves them zero.
constexpr int64_t counter_count = 4096;
std::byte* counters_address(const runtime::Call& call);

// Copies device memory to the host, and so waits for the device. Only for a node that binds
// symbols, which does it once, and then calls Call::shape_result().
void read_back(const runtime::Call& call, void* to, const std::byte* from, int64_t bytes);

// How a kernel reports an index that is out of range. The run fails when it next waits for the
// device. Until then kernels go on running, so this one must skip the access and write zero.
//
//   if (atomic_cmpxchg(&fault->site, 0, site) == 0) fault->index = index, fault->extent = extent;
struct Fault {
  int32_t site;
  int32_t origin;  // Which of the step's origins is at fault.
  int64_t index, extent;
};
std::byte* fault_address(const runtime::Call& call);
int64_t fault_site(const runtime::Call& call);  // Positive.

}  // namespace ringlet::gpu
