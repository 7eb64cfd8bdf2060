// What a driver provides. All else about the GPU target is the same for every driver.
#pragma once

#include <bit>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "gpu/launch.hpp"

namespace ringlet::gpu {

class Libraries;

// A loaded kernel, or a routine of a vendor's library. Each driver has its own kinds.
struct Function {
  std::string name;
  int threads = 0;  // In each group. Zero for a routine.
  bool takes_table = false;

  bool is_routine() const { return threads == 0; }
};

// One call of a function.
struct Command {
  const Function* function;
  Grid grid;
  int64_t pointer_count;
  DimsView words;                    // The pointers, and then the numbers.
  const std::byte* table = nullptr;  // If it is set, the kernel reads its words there instead.

  std::byte* pointer(size_t index) const { return std::bit_cast<std::byte*>(words[index]); }
  // Lists where each word is, which is how CUDA and HIP take arguments.
  void** list_words(std::vector<void*>& list) const {
    list.clear();
    for (const int64_t& word : words) list.push_back(const_cast<int64_t*>(&word));
    if (function->takes_table) list.push_back(const_cast<void*>(static_cast<const void*>(&table)));
    return list.data();
  }
};

// A list of commands that the device takes in one call.
class Graph {
 public:
  Graph() = default;
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  virtual ~Graph() = default;

  virtual void launch() = 0;
};

// A place in a stream's work. It may outlive the stream, and any thread may use it.
class Marker {
 public:
  Marker() = default;
  Marker(const Marker&) = delete;
  Marker& operator=(const Marker&) = delete;
  virtual ~Marker() = default;

  virtual bool has_passed() = 0;
  virtual void wait() = 0;
  virtual void precede(void* native_stream) = 0;  // What it is given from now on comes after.
};

// One compiled unit of kernels. Its functions last only as long as it does.
class Module {
 public:
  Module() = default;
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  virtual ~Module() = default;

  // `symbol` is the name that the unit gave to the source's kernel.
  virtual std::shared_ptr<const Function> find(const Source& source, const std::string& symbol) = 0;
};

// Work that runs in order, for one thread at a time. Only synchronise() is sure to wait for it.
class CommandStream {
 public:
  CommandStream() = default;
  CommandStream(const CommandStream&) = delete;
  CommandStream& operator=(const CommandStream&) = delete;
  virtual ~CommandStream() = default;

  virtual void launch(const Command& command) = 0;
  // The host's memory must be left alone until synchronise() has returned.
  virtual void upload(std::byte* to, const std::byte* from, int64_t bytes) = 0;
  virtual void download(std::byte* to, const std::byte* from, int64_t bytes) = 0;
  virtual void synchronise() = 0;

  // Only if Device::has_graphs. Runs nothing.
  virtual std::unique_ptr<Graph> record(std::span<const Command> /*commands*/) { return nullptr; }
  virtual Libraries* libraries() { return nullptr; }

  // Only if Device::shares_streams. Later work comes after what the caller's has been given so far.
  virtual void follow(void* /*native_stream*/) {}
  virtual std::unique_ptr<Marker> mark() { return nullptr; }  // After the work so far.
};

// A device address as other libraries know it: in OpenCL a `cl_mem`, and elsewhere a pointer.
struct NativeAddress {
  void* handle;
  uint64_t offset;
};

// Lasts as long as the process. Any number of threads may use it at once.
class Device {
 public:
  Device() = default;
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  virtual ~Device() = default;

  Hardware hardware;
  int ordinal = 0;
  std::string name;
  int64_t memory_bytes = 0;
  // With the name, this tells apart all that would give other binaries: versions and options.
  std::string compiler;
  bool has_graphs = false;
  bool shares_streams = false;  // A caller may have streams of its own there.
  bool compiles_in_parallel = true;

  virtual std::vector<std::string> libraries() { return {}; }  // Those found, with their versions.

  virtual std::string compile(const Source& unit) = 0;  // Gives a binary.
  virtual std::shared_ptr<Module> load(std::string_view binary) = 0;

  // Null if the device is full.
  virtual std::shared_ptr<std::byte> allocate(int64_t bytes) = 0;
  // Host memory that the device copies to and from without making the host wait.
  virtual std::shared_ptr<std::byte> allocate_staging(int64_t bytes) = 0;
  virtual std::unique_ptr<CommandStream> make_stream() = 0;

  virtual NativeAddress to_native(std::byte* address) { return {address, 0}; }
  // Memory that stays alive as long as the address is used.
  virtual std::byte* from_native(NativeAddress address) {
    return static_cast<std::byte*>(address.handle) + address.offset;
  }
};

// Each function throws an error that says why the driver cannot be used, if it cannot.
struct Driver {
  int (*count_devices)();
  std::unique_ptr<Device> (*open)(int ordinal);
};

Driver opencl_driver();
Driver cuda_driver();
Driver hip_driver();

}  // namespace ringlet::gpu
