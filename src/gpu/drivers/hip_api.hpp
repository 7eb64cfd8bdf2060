// The parts of HIP (5.0 and later) and of hiprtc that Ringlet calls. A comment gives the name of
// each thing in <hip/hip_runtime_api.h>, and a test holds the two together.
#pragma once

#include <cstddef>

#include "gpu/drivers/shared_library.hpp"

namespace ringlet::gpu::hip {

using Status = int;
using Handle = void*;

constexpr Status out_of_memory = 2;       // hipErrorOutOfMemory
constexpr int multiprocessor_count = 63;  // hipDeviceAttributeMultiprocessorCount

struct Api {
  SharedLibrary library{
      "ROCm's HIP runtime",
      {"libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5", "/opt/rocm/lib/libamdhip64.so"}};

  const char* (*hipGetErrorString)(Status status) = library["hipGetErrorString"];
  Status (*hipRuntimeGetVersion)(int* version) = library["hipRuntimeGetVersion"];
  Status (*hipGetDeviceCount)(int* count) = library["hipGetDeviceCount"];
  Status (*hipGetDevice)(int* ordinal) = library["hipGetDevice"];
  Status (*hipSetDevice)(int ordinal) = library["hipSetDevice"];
  Status (*hipDeviceGetName)(char* name, int room, int device) = library["hipDeviceGetName"];
  Status (*hipDeviceGetAttribute)(int* value, int what,
                                  int device) = library["hipDeviceGetAttribute"];
  Status (*hipDeviceComputeCapability)(int* major, int* minor,
                                       int device) = library["hipDeviceComputeCapability"];
  Status (*hipDeviceTotalMem)(size_t* bytes, int device) = library["hipDeviceTotalMem"];

  Status (*hipModuleLoadData)(Handle* module, const void* image) = library["hipModuleLoadData"];
  Status (*hipModuleGetFunction)(Handle* function, Handle module,
                                 const char* name) = library["hipModuleGetFunction"];

  Status (*hipMalloc)(void** pointer, size_t bytes) = library["hipMalloc"];
  Status (*hipFree)(void* pointer) = library["hipFree"];
  Status (*hipHostMalloc)(void** pointer, size_t bytes, unsigned flags) = library["hipHostMalloc"];
  Status (*hipHostFree)(void* pointer) = library["hipHostFree"];

  Status (*hipStreamCreate)(Handle* stream) = library["hipStreamCreate"];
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
};

struct CompilerApi {
  // Early releases of ROCm 5 have it in the runtime.
  SharedLibrary library{"hiprtc, ROCm's compiler,",
                        {"libhiprtc.so.7", "libhiprtc.so.6", "libhiprtc.so.5",
                         "/opt/rocm/lib/libhiprtc.so", "libamdhip64.so.5"}};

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
