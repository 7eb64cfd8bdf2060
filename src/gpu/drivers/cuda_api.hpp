// The parts of the CUDA driver API (12.0 and later) and of NVRTC that Ringlet calls. A comment
// gives the name of each thing in <cuda.h>, and a test holds the two together.
#pragma once

#include <cstddef>
#include <cstdint>

#include "gpu/drivers/shared_library.hpp"

namespace ringlet::gpu::cuda {

using Status = int;
using Handle = void*;
using DevicePointer = uint64_t;

constexpr Status out_of_memory = 2;       // CUDA_ERROR_OUT_OF_MEMORY
constexpr Status not_ready = 600;         // CUDA_ERROR_NOT_READY
constexpr int multiprocessor_count = 16;  // CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT
constexpr int capability_major = 75;      // CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
constexpr int capability_minor = 76;      // CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR
constexpr unsigned follows_default = 0;   // CU_STREAM_DEFAULT
constexpr unsigned ignores_default = 1;   // CU_STREAM_NON_BLOCKING
constexpr int relaxed_capture = 2;        // CU_STREAM_CAPTURE_MODE_RELAXED
constexpr unsigned untimed = 2;           // CU_EVENT_DISABLE_TIMING

struct Api {
  SharedLibrary library{"the NVIDIA driver", {"libcuda.so.1"}};

  Status (*cuInit)(unsigned flags) = library["cuInit"];
  Status (*cuDriverGetVersion)(int* version) = library["cuDriverGetVersion"];
  Status (*cuGetErrorString)(Status status, const char** text) = library["cuGetErrorString"];
  Status (*cuDeviceGetCount)(int* count) = library["cuDeviceGetCount"];
  Status (*cuDeviceGet)(int* device, int ordinal) = library["cuDeviceGet"];
  Status (*cuDeviceGetName)(char* name, int room, int device) = library["cuDeviceGetName"];
  Status (*cuDeviceGetAttribute)(int* value, int what,
                                 int device) = library["cuDeviceGetAttribute"];
  Status (*cuDeviceTotalMem_v2)(size_t* bytes, int device) = library["cuDeviceTotalMem_v2"];
  Status (*cuDevicePrimaryCtxRetain)(Handle* context,
                                     int device) = library["cuDevicePrimaryCtxRetain"];
  Status (*cuCtxPushCurrent_v2)(Handle context) = library["cuCtxPushCurrent_v2"];
  Status (*cuCtxPopCurrent_v2)(Handle* context) = library["cuCtxPopCurrent_v2"];

  Status (*cuModuleLoadData)(Handle* module, const void* image) = library["cuModuleLoadData"];
  Status (*cuModuleGetFunction)(Handle* function, Handle module,
                                const char* name) = library["cuModuleGetFunction"];

  Status (*cuMemAlloc_v2)(DevicePointer* pointer, size_t bytes) = library["cuMemAlloc_v2"];
  Status (*cuMemFree_v2)(DevicePointer pointer) = library["cuMemFree_v2"];
  Status (*cuMemAllocHost_v2)(void** pointer, size_t bytes) = library["cuMemAllocHost_v2"];
  Status (*cuMemFreeHost)(void* pointer) = library["cuMemFreeHost"];

  Status (*cuStreamCreate)(Handle* stream, unsigned flags) = library["cuStreamCreate"];
  Status (*cuStreamDestroy_v2)(Handle stream) = library["cuStreamDestroy_v2"];
  Status (*cuStreamSynchronize)(Handle stream) = library["cuStreamSynchronize"];
  Status (*cuMemcpyHtoDAsync_v2)(DevicePointer to, const void* from, size_t bytes,
                                 Handle stream) = library["cuMemcpyHtoDAsync_v2"];
  Status (*cuMemcpyDtoHAsync_v2)(void* to, DevicePointer from, size_t bytes,
                                 Handle stream) = library["cuMemcpyDtoHAsync_v2"];
  Status (*cuLaunchKernel)(Handle function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                           unsigned block_x, unsigned block_y, unsigned block_z,
                           unsigned shared_bytes, Handle stream, void** parameters,
                           void** extra) = library["cuLaunchKernel"];

  Status (*cuEventCreate)(Handle* event, unsigned flags) = library["cuEventCreate"];
  Status (*cuEventDestroy_v2)(Handle event) = library["cuEventDestroy_v2"];
  Status (*cuEventRecord)(Handle event, Handle stream) = library["cuEventRecord"];
  Status (*cuEventQuery)(Handle event) = library["cuEventQuery"];
  Status (*cuEventSynchronize)(Handle event) = library["cuEventSynchronize"];
  Status (*cuStreamWaitEvent)(Handle stream, Handle event,
                              unsigned flags) = library["cuStreamWaitEvent"];

  Status (*cuStreamBeginCapture_v2)(Handle stream, int mode) = library["cuStreamBeginCapture_v2"];
  Status (*cuStreamEndCapture)(Handle stream, Handle* graph) = library["cuStreamEndCapture"];
  Status (*cuGraphDestroy)(Handle graph) = library["cuGraphDestroy"];
  Status (*cuGraphInstantiateWithFlags)(Handle* executable, Handle graph,
                                        uint64_t flags) = library["cuGraphInstantiateWithFlags"];
  Status (*cuGraphLaunch)(Handle executable, Handle stream) = library["cuGraphLaunch"];
  Status (*cuGraphExecDestroy)(Handle executable) = library["cuGraphExecDestroy"];
};

// Where to look for one of NVIDIA's libraries: the system's path, its Python wheel, and the
// toolkit.
std::vector<std::string> places_of(std::string_view file, std::string_view wheel);
// Those of one release of a library of the toolkit.
std::vector<std::string> toolkit_files(std::string_view stem, std::string_view wheel, int release);
// Those of each release, the newest that the driver can run first.
std::vector<std::string> toolkit_files(std::string_view stem, std::string_view wheel);

struct CompilerApi {
  int release;
  SharedLibrary library{"NVRTC, the CUDA toolkit's compiler,",
                        toolkit_files("libnvrtc", "cuda_nvrtc", release)};

  Status (*nvrtcVersion)(int* major, int* minor) = library["nvrtcVersion"];
  Status (*nvrtcGetNumSupportedArchs)(int* count) = library["nvrtcGetNumSupportedArchs"];
  Status (*nvrtcGetSupportedArchs)(int* architectures) = library["nvrtcGetSupportedArchs"];
  const char* (*nvrtcGetErrorString)(Status status) = library["nvrtcGetErrorString"];
  Status (*nvrtcCreateProgram)(Handle* program, const char* text, const char* name,
                               int header_count, const char* const* headers,
                               const char* const* names) = library["nvrtcCreateProgram"];
  Status (*nvrtcCompileProgram)(Handle program, int count,
                                const char* const* options) = library["nvrtcCompileProgram"];
  Status (*nvrtcGetProgramLogSize)(Handle program,
                                   size_t* size) = library["nvrtcGetProgramLogSize"];
  Status (*nvrtcGetProgramLog)(Handle program, char* log) = library["nvrtcGetProgramLog"];
  Status (*nvrtcGetCUBINSize)(Handle program, size_t* size) = library["nvrtcGetCUBINSize"];
  Status (*nvrtcGetCUBIN)(Handle program, char* binary) = library["nvrtcGetCUBIN"];
  Status (*nvrtcGetPTXSize)(Handle program, size_t* size) = library["nvrtcGetPTXSize"];
  Status (*nvrtcGetPTX)(Handle program, char* text) = library["nvrtcGetPTX"];
  Status (*nvrtcDestroyProgram)(Handle* program) = library["nvrtcDestroyProgram"];
};

}  // namespace ringlet::gpu::cuda
