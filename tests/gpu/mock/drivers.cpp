// The CUDA driver, NVRTC, HIP and hiprtc, as their manuals describe them, on the pretend GPU.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <set>
#include <utility>

#include "gpu/drivers/hip_api.hpp"
#include "machine.hpp"

using mock::Event;
using mock::Graph;
using mock::Program;
using mock::Stream;
using ringlet::gpu::hip::Properties;

namespace {

constexpr int invalid_context = 201;
constexpr int not_ready = 600;
constexpr int compilation_failure = 6;
constexpr std::array known_architectures{70, 80, 90};

bool is_initialised = false;
int primary_context = 0;
thread_local int context_depth = 0;
thread_local int last_hip_error = 0;

int setting(const char* name, int otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoi(text) : otherwise;
}

int chip() { return setting("MOCK_GPU_CHIP", 80); }

std::string amd_chip() {
  const char* name = std::getenv("MOCK_GPU_AMD_CHIP");
  return name != nullptr ? name : "gfx90a:sramecc+:xnack-";
}

// As from ROCm 7, where a later success does not clear it.
int keep_hip_error(int status) {
  if (status != 0 && std::exchange(last_hip_error, status) == 0)
    static_cast<void>(mock::Call("hip_error_kept"));
  return status;
}

int take_hip_error() {
  if (last_hip_error != 0) static_cast<void>(mock::Call("hip_error_taken"));
  return std::exchange(last_hip_error, 0);
}

// Machine code must be for this very chip, and PTX for no later one.
bool nvrtc_accepts(Program& program, const std::string& option) {
  return std::ranges::any_of(known_architectures, [&](int known) {
    program.is_virtual = option == "--gpu-architecture=compute_" + std::to_string(known);
    if (program.is_virtual) return known <= chip();
    return known == chip() && option == "--gpu-architecture=sm_" + std::to_string(known);
  });
}

// As where only the runtime is installed, so that hiprtc cannot ask for the chip.
bool hiprtc_accepts(Program& program, const std::string& option) {
  const std::string chip = amd_chip();
  program.flags = "-D__GFX" + chip.substr(3, chip[3] == '1' ? 2 : 1) + "__";
  return option == "--offload-arch=" + chip;
}

std::string machine_code(const Program* program) {
  return program->is_virtual ? "" : program->binary;
}

std::set<void*>& pinned() {
  static auto& blocks = *new std::set<void*>;
  return blocks;
}

int launch(void* kernel, std::array<unsigned, 3> grid, std::array<unsigned, 3> block, void* stream,
           void** arguments, void** extra) {
  if (block[1] != 1 || block[2] != 1 || extra != nullptr || stream == nullptr)
    return mock::invalid_value;
  mock::Work work = mock::bind(static_cast<mock::Kernel*>(kernel), grid, block[0], arguments);
  if (!work) return mock::invalid_value;
  if (Stream::of(stream)->capture != nullptr) static_cast<void>(mock::Call("captured_launch"));
  Stream::of(stream)->add(std::move(work));
  return 0;
}

// The event may be recorded again, or destroyed, before the stream gets that far.
int wait_in(void* stream, const Event* event) {
  Stream::of(stream)->add([copy = *event] { copy.wait(); });
  return 0;
}

mock::Work whole(const Graph& graph) {
  return [graph] {
    for (const mock::Work& work : graph.nodes) work();
  };
}

template <class T, class U>
int give(T* place, U value) {
  *place = static_cast<T>(value);
  return 0;
}

template <class T>
int destroy(T* object) {
  delete object;
  return 0;
}

int give_text(char* place, const std::string& text) {
  std::memcpy(place, text.c_str(), text.size() + 1);
  return 0;
}

int allocate(uint64_t* address, size_t bytes) {
  if (bytes == 0) return mock::invalid_value;
  *address = mock::allocate(bytes);
  return *address == 0 ? mock::out_of_memory : 0;
}

int allocate_pinned(void** pointer, size_t bytes) {
  return give(pointer, *pinned().insert(std::malloc(bytes)).first);
}

int free_pinned(void* pointer) {
  if (pinned().erase(pointer) == 0) std::abort();
  std::free(pointer);
  return 0;
}

int synchronise(Stream* stream) {
  if (stream->capture != nullptr) return mock::invalid_value;
  stream->synchronise();
  return 0;
}

int begin_capture(Stream* stream) {
  if (stream->capture != nullptr || stream->follows_default) return mock::invalid_value;
  return give(&stream->capture, new Graph);
}

int destroy_stream(Stream* stream) {
  if (!stream->pending.empty()) std::abort();
  return destroy(stream);
}

int find_function(void** function, void* module, const char* name) {
  *function = mock::find_kernel(module, name);
  return *function == nullptr ? mock::invalid_value : 0;
}

}  // namespace

// Defines a function that counts its calls. One of the driver's needs a current context.
#define PLAIN(name, parameters, ...) \
  extern "C" int name parameters {   \
    const mock::Call call(#name);    \
    return __VA_ARGS__;              \
  }
#define IN_CONTEXT(name, parameters, ...) \
  PLAIN(name, parameters, context_depth == 0 ? invalid_context : (__VA_ARGS__))
#define HIP(name, parameters, ...) PLAIN(name, parameters, keep_hip_error((__VA_ARGS__)))

// clang-format off
PLAIN(cuInit, (unsigned flags), give(&is_initialised, flags == 0))
PLAIN(cuGetExportTable, (const void**, const void*), mock::invalid_value)  // The real NVRTC asks.
PLAIN(cuDriverGetVersion, (int* version), give(version, 13000))
PLAIN(cuGetErrorString, (int, const char** text), give(text, "an error of the mock"))
PLAIN(cuDeviceGetCount, (int* count), is_initialised ? give(count, 1) : mock::invalid_value)
PLAIN(cuDeviceGet, (int* device, int ordinal), ordinal == 0 ? give(device, 0) : mock::invalid_value)
PLAIN(cuDeviceGetName, (char* name, int, int), give_text(name, "Mock GPU"))
PLAIN(cuDeviceGetAttribute, (int* value, int what, int), give(value, what == 75 ? chip() / 10 : what == 76 ? chip() % 10 : 4))
PLAIN(cuDeviceTotalMem_v2, (size_t* bytes, int), give(bytes, 1ULL << 32))
PLAIN(cuDevicePrimaryCtxRetain, (void** context, int), give(context, &primary_context))
PLAIN(cuCtxPushCurrent_v2, (void* context),
      context == &primary_context ? give(&context_depth, context_depth + 1) : invalid_context)
IN_CONTEXT(cuCtxPopCurrent_v2, (void** context), --context_depth, give(context, &primary_context))

IN_CONTEXT(cuModuleLoadData, (void** module, const void* image),
           (*module = mock::load_module(image)) == nullptr ? mock::invalid_value : 0)
IN_CONTEXT(cuModuleGetFunction, (void** function, void* module, const char* name), find_function(function, module, name))
IN_CONTEXT(cuMemAlloc_v2, (uint64_t* address, size_t bytes), allocate(address, bytes))
IN_CONTEXT(cuMemFree_v2, (uint64_t address), mock::release(address))
IN_CONTEXT(cuMemAllocHost_v2, (void** pointer, size_t bytes), allocate_pinned(pointer, bytes))
IN_CONTEXT(cuMemFreeHost, (void* pointer), free_pinned(pointer))

IN_CONTEXT(cuStreamCreate, (Stream** stream, unsigned flags), give(stream, new Stream{flags == 0}))
IN_CONTEXT(cuStreamDestroy_v2, (Stream* stream), destroy_stream(stream))
IN_CONTEXT(cuStreamSynchronize, (Stream* stream), synchronise(stream))
IN_CONTEXT(cuMemcpyHtoDAsync_v2, (uint64_t to, void* from, size_t bytes, void* stream),
           mock::enqueue_copy(stream, to, from, bytes, true))
IN_CONTEXT(cuMemcpyDtoHAsync_v2, (void* to, uint64_t from, size_t bytes, void* stream),
           mock::enqueue_copy(stream, from, to, bytes, false))
IN_CONTEXT(cuLaunchKernel, (void* kernel, unsigned x, unsigned y, unsigned z, unsigned block_x, unsigned block_y,
                            unsigned block_z, unsigned, void* stream, void** arguments, void** extra),
           launch(kernel, {x, y, z}, {block_x, block_y, block_z}, stream, arguments, extra))

// The two drivers differ here only in their names.
#define GRAPHS(DEFINE, prefix, begin)                                                                       \
  DEFINE(begin, (Stream* stream, int), begin_capture(stream))                                              \
  DEFINE(prefix##StreamEndCapture, (Stream* stream, Graph** graph), give(graph, std::exchange(stream->capture, nullptr))) \
  DEFINE(prefix##GraphDestroy, (Graph* graph), destroy(graph))                                             \
  DEFINE(prefix##GraphInstantiateWithFlags, (Graph** made, Graph* graph, uint64_t), give(made, new Graph(*graph))) \
  DEFINE(prefix##GraphLaunch, (Graph* executable, Stream* stream), stream->add(whole(*executable)), 0)     \
  DEFINE(prefix##GraphExecDestroy, (Graph* executable), destroy(executable))
#define EVENTS(DEFINE, prefix, create, release)                                                             \
  DEFINE(create, (Event** event, unsigned), give(event, new Event))                                        \
  DEFINE(release, (Event* event), destroy(event))                                                          \
  DEFINE(prefix##EventRecord, (Event* event, void* stream), give(event, Event::recorded_in(Stream::of(stream)))) \
  DEFINE(prefix##EventQuery, (Event* event), *event->has_passed ? 0 : not_ready)                           \
  DEFINE(prefix##EventSynchronize, (Event* event), event->wait(), 0)                                       \
  DEFINE(prefix##StreamWaitEvent, (void* stream, Event* event, unsigned), wait_in(stream, event))
GRAPHS(IN_CONTEXT, cu, cuStreamBeginCapture_v2)
GRAPHS(HIP, hip, hipStreamBeginCapture)
EVENTS(IN_CONTEXT, cu, cuEventCreate, cuEventDestroy_v2)
EVENTS(HIP, hip, hipEventCreateWithFlags, hipEventDestroy)

#define COMPILER(prefix, binary_name)                                                                       \
  extern "C" const char* prefix##GetErrorString(int) { return "an error of the mock"; }                    \
  PLAIN(prefix##CreateProgram, (Program** program, const char* text, const char*, int, void*, void*),      \
        give(program, new Program{text}))                                                                  \
  PLAIN(prefix##GetProgramLogSize, (Program* program, size_t* size), give(size, program->log.size() + 1))  \
  PLAIN(prefix##GetProgramLog, (Program* program, char* log), give_text(log, program->log))                \
  PLAIN(prefix##Get##binary_name##Size, (Program* program, size_t* size), give(size, machine_code(program).size() + 1)) \
  PLAIN(prefix##Get##binary_name, (Program* program, char* binary), give_text(binary, machine_code(program))) \
  PLAIN(prefix##DestroyProgram, (Program** program), destroy(std::exchange(*program, nullptr)))            \
  extern "C" int prefix##CompileProgram(Program* program, int count, const char** options) {               \
    static_cast<void>(mock::Call(#prefix "CompileProgram"));                                               \
    const auto is_good = [&](const char* option) { return prefix##_accepts(*program, option); };           \
    if (std::none_of(options, options + count, is_good)) return compilation_failure;                       \
    return mock::compile_unit(*program) ? 0 : compilation_failure;                                              \
  }
COMPILER(nvrtc, CUBIN)
COMPILER(hiprtc, Code)
PLAIN(nvrtcVersion, (int* major, int* minor), give(major, 0), give(minor, 1))
PLAIN(nvrtcGetNumSupportedArchs, (int* count), give(count, known_architectures.size()))
PLAIN(nvrtcGetSupportedArchs, (int* architectures), std::ranges::copy(known_architectures, architectures), 0)
PLAIN(nvrtcGetPTXSize, (Program* program, size_t* size), give(size, program->binary.size() + 1))
PLAIN(nvrtcGetPTX, (Program* program, char* text), give_text(text, program->binary))

extern "C" const char* hipGetErrorString(int) { return "an error of the mock"; }
PLAIN(hipGetLastError, (), take_hip_error())
HIP(hipRuntimeGetVersion, (int* version), give(version, setting("MOCK_GPU_ROCM", 7) * 10000000 + 100001))
HIP(hipGetDeviceCount, (int* count), give(count, 1))
HIP(hipGetDevice, (int* ordinal), give(ordinal, 0))
HIP(hipSetDevice, (int ordinal), ordinal == 0 ? 0 : mock::invalid_value)
HIP(hipDeviceGetName, (char* name, int, int), give_text(name, "Mock GPU"))
HIP(hipDeviceGetAttribute, (int* value, int, int), give(value, 4))
HIP(hipGetDevicePropertiesR0600, (Properties* properties, int), give_text(properties->gcnArchName.data(), amd_chip()))
HIP(hipDeviceTotalMem, (size_t* bytes, int), give(bytes, 1ULL << 32))
HIP(hipModuleLoadData, (void** module, const void* image),
    (*module = mock::load_module(image)) == nullptr ? mock::invalid_value : 0)
HIP(hipModuleGetFunction, (void** function, void* module, const char* name), find_function(function, module, name))
HIP(hipMalloc, (uint64_t* address, size_t bytes), allocate(address, bytes))
HIP(hipFree, (uint64_t address), mock::release(address))
HIP(hipHostMalloc, (void** pointer, size_t bytes, unsigned), allocate_pinned(pointer, bytes))
HIP(hipHostFree, (void* pointer), free_pinned(pointer))
HIP(hipStreamCreateWithFlags, (Stream** stream, unsigned flags), give(stream, new Stream{flags == 0}))
HIP(hipModuleUnload, (std::string* module), destroy(module))
HIP(hipStreamDestroy, (Stream* stream), destroy_stream(stream))
HIP(hipStreamSynchronize, (Stream* stream), synchronise(stream))
HIP(hipMemcpyHtoDAsync, (uint64_t to, void* from, size_t bytes, void* stream),
    mock::enqueue_copy(stream, to, from, bytes, true))
HIP(hipMemcpyDtoHAsync, (void* to, uint64_t from, size_t bytes, void* stream),
    mock::enqueue_copy(stream, from, to, bytes, false))
HIP(hipModuleLaunchKernel, (void* kernel, unsigned x, unsigned y, unsigned z, unsigned block_x, unsigned block_y,
                            unsigned block_z, unsigned, void* stream, void** arguments, void** extra),
    launch(kernel, {x, y, z}, {block_x, block_y, block_z}, stream, arguments, extra))
// clang-format on
