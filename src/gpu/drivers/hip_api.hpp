// The parts of HIP (6.0 and later) and of hiprtc that Ringlet calls. A comment gives the name of
// each thing in <hip/hip_runtime_api.h>, and a test holds the two together.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "gpu/drivers/shared_library.hpp"

namespace ringlet::gpu::hip {

using Status = int;
using Handle = void*;

constexpr Status out_of_memory = 2;       // hipErrorOutOfMemory
constexpr Status not_ready = 600;         // hipErrorNotReady
constexpr unsigned follows_default = 0;   // hipStreamDefault
constexpr unsigned ignores_default = 1;   // hipStreamNonBlocking
constexpr int relaxed_capture = 2;        // hipStreamCaptureModeRelaxed
constexpr unsigned untimed = 2;           // hipEventDisableTiming
constexpr int multiprocessor_count = 63;  // hipDeviceAttributeMultiprocessorCount

struct Properties {  // hipDeviceProp_tR0600
  std::array<char, 1160> unread_before;
  std::array<char, 256> gcnArchName;
  std::array<uint64_t, 7> unread_after;
};

// Where to look for each, in order.
std::vector<std::string> runtime_files();
std::vector<std::string> compiler_files();

struct Api {
  SharedLibrary library{"ROCm's HIP runtime", runtime_files()};

  const char* (*hipGetErrorString)(Status status) = library["hipGetErrorString"];
  Status (*hipGetLastError)() = library["hipGetLastError"];
  Status (*hipRuntimeGetVersion)(int* version) = library["hipRuntimeGetVersion"];
  Status (*hipGetDeviceCount)(int* count) = library["hipGetDeviceCount"];
  Status (*hipGetDevice)(int* ordinal) = library["hipGetDevice"];
  Status (*hipSetDevice)(int ordinal) = library["hipSetDevice"];
  Status (*hipDeviceGetName)(char* name, int room, int device) = library["hipDeviceGetName"];
  Status (*hipDeviceGetAttribute)(int* value, int what,
                                  int device) = library["hipDeviceGetAttribute"];
  Status (*hipGetDevicePropertiesR0600)(Properties* properties,
                                        int device) = library["hipGetDevicePropertiesR0600"];
  Status (*hipDeviceTotalMem)(size_t* bytes, int device) = library["hipDeviceTotalMem"];

  Status (*hipModuleLoadData)(Handle* module, const void* image) = library["hipModuleLoadData"];
  Status (*hipModuleUnload)(Handle module) = library["hipModuleUnload"];
  Status (*hipModuleGetFunction)(Handle* function, Handle module,
                                 const char* name) = library["hipModuleGetFunction"];

  Status (*hipMalloc)(void** pointer, size_t bytes) = library["hipMalloc"];
  Status (*hipFree)(void* pointer) = library["hipFree"];
  Status (*hipHostMalloc)(void** pointer, size_t bytes, unsigned flags) = library["hipHostMalloc"];
  Status (*hipHostFree)(void* pointer) = library["hipHostFree"];

  Status (*hipStreamCreateWithFlags)(Handle* stream,
                                     unsigned flags) = library["hipStreamCreateWithFlags"];
  Status (*hipStreamDestroy)(Handle stream) = library["hipStreamDestroy"];
  Status (*hipStreamSynchronize)(Handle stream) = library["hipStreamSynchronize"];
  Status (*hipMemcpyHtoDAsync)(void* to, void* from, size_t bytes,
                               Handle stream) = library["hipMemcpyHtoDAsync"];
  Status (*hipMemcpyDtoHAsync)(void* to, void* from, size_t bytes,
                               Handle stream) = library["hipMemcpyDtoHAsync"];
  Status (*hipModuleLaunchKernel)(Handle function, unsigned grid_x, unsigned grid_y,
                                  unsigned grid_z, unsigned block_x, unsigned block_y,
                                  unsigned block_z, unsigned shared_bytes, Handle stream,
                                  void** parameters,
                                  void** extra) = library["hipModuleLaunchKernel"];

  Status (*hipEventCreateWithFlags)(Handle* event,
                                    unsigned flags) = library["hipEventCreateWithFlags"];
  Status (*hipEventDestroy)(Handle event) = library["hipEventDestroy"];
  Status (*hipEventRecord)(Handle event, Handle stream) = library["hipEventRecord"];
  Status (*hipEventQuery)(Handle event) = library["hipEventQuery"];
  Status (*hipEventSynchronize)(Handle event) = library["hipEventSynchronize"];
  Status (*hipStreamWaitEvent)(Handle stream, Handle event,
                               unsigned flags) = library["hipStreamWaitEvent"];

  Status (*hipStreamBeginCapture)(Handle stream, int mode) = library["hipStreamBeginCapture"];
  Status (*hipStreamEndCapture)(Handle stream, Handle* graph) = library["hipStreamEndCapture"];
  Status (*hipGraphDestroy)(Handle graph) = library["hipGraphDestroy"];
  Status (*hipGraphInstantiateWithFlags)(Handle* executable, Handle graph,
                                         uint64_t flags) = library["hipGraphInstantiateWithFlags"];
  Status (*hipGraphLaunch)(Handle executable, Handle stream) = library["hipGraphLaunch"];
  Status (*hipGraphExecDestroy)(Handle executable) = library["hipGraphExecDestroy"];
};

struct CompilerApi {
  SharedLibrary library{"hiprtc, ROCm's compiler,", compiler_files()};

  const char* (*hiprtcGetErrorString)(Status status) = library["hiprtcGetErrorString"];
  Status (*hiprtcCreateProgram)(Handle* program, const char* text, const char* name,
                                int header_count, const char** headers,
                                const char** names) = library["hiprtcCreateProgram"];
  Status (*hiprtcCompileProgram)(Handle program, int count,
                                 const char** options) = library["hiprtcCompileProgram"];
  Status (*hiprtcGetProgramLogSize)(Handle program,
                                    size_t* size) = library["hiprtcGetProgramLogSize"];
  Status (*hiprtcGetProgramLog)(Handle program, char* log) = library["hiprtcGetProgramLog"];
  Status (*hiprtcGetCodeSize)(Handle program, size_t* size) = library["hiprtcGetCodeSize"];
  Status (*hiprtcGetCode)(Handle program, char* binary) = library["hiprtcGetCode"];
  Status (*hiprtcDestroyProgram)(Handle* program) = library["hiprtcDestroyProgram"];
};

}  // namespace ringlet::gpu::hip
