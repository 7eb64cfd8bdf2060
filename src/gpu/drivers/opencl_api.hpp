// The part of OpenCL 1.2 that Ringlet calls. A comment gives the name of each thing in <CL/cl.h>,
// and a test holds the two together.
#pragma once

#include <cstddef>
#include <cstdint>

#include "gpu/drivers/shared_library.hpp"

namespace ringlet::gpu::opencl {

using Status = int32_t;
using Handle = void*;

constexpr Status device_not_found = -1;          // CL_DEVICE_NOT_FOUND
constexpr Status allocation_failure = -4;        // CL_MEM_OBJECT_ALLOCATION_FAILURE
constexpr Status out_of_resources = -5;          // CL_OUT_OF_RESOURCES
constexpr Status out_of_host_memory = -6;        // CL_OUT_OF_HOST_MEMORY
constexpr Status invalid_buffer_size = -61;      // CL_INVALID_BUFFER_SIZE
constexpr Status no_platform = -1001;            // CL_PLATFORM_NOT_FOUND_KHR
constexpr uint64_t cpu_type = 2;                 // CL_DEVICE_TYPE_CPU
constexpr uint64_t any_type = 0xFFFFFFFF;        // CL_DEVICE_TYPE_ALL
constexpr uint64_t read_write = 1;               // CL_MEM_READ_WRITE
constexpr uint64_t exact_division = 128;         // CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT
constexpr uint32_t device_type = 0x1000;         // CL_DEVICE_TYPE
constexpr uint32_t compute_units = 0x1002;       // CL_DEVICE_MAX_COMPUTE_UNITS
constexpr uint32_t largest_group = 0x1004;       // CL_DEVICE_MAX_WORK_GROUP_SIZE
constexpr uint32_t address_bits = 0x100D;        // CL_DEVICE_ADDRESS_BITS
constexpr uint32_t parameter_size = 0x1017;      // CL_DEVICE_MAX_PARAMETER_SIZE
constexpr uint32_t single_config = 0x101B;       // CL_DEVICE_SINGLE_FP_CONFIG
constexpr uint32_t global_memory_size = 0x101F;  // CL_DEVICE_GLOBAL_MEM_SIZE
constexpr uint32_t local_memory_size = 0x1023;   // CL_DEVICE_LOCAL_MEM_SIZE
constexpr uint32_t device_name = 0x102B;         // CL_DEVICE_NAME
constexpr uint32_t driver_version = 0x102D;      // CL_DRIVER_VERSION
constexpr uint32_t device_version = 0x102F;      // CL_DEVICE_VERSION
constexpr uint32_t extensions = 0x1030;          // CL_DEVICE_EXTENSIONS
constexpr uint32_t device_platform = 0x1031;     // CL_DEVICE_PLATFORM
constexpr intptr_t context_platform = 0x1084;    // CL_CONTEXT_PLATFORM
constexpr uint32_t binary_sizes = 0x1165;        // CL_PROGRAM_BINARY_SIZES
constexpr uint32_t binaries = 0x1166;            // CL_PROGRAM_BINARIES
constexpr uint32_t build_log = 0x1183;           // CL_PROGRAM_BUILD_LOG

struct Api {
  SharedLibrary library{"OpenCL", {"libOpenCL.so.1"}};

  Status (*clGetPlatformIDs)(uint32_t room, Handle* platforms,
                             uint32_t* count) = library["clGetPlatformIDs"];
  Status (*clGetDeviceIDs)(Handle platform, uint64_t type, uint32_t room, Handle* devices,
                           uint32_t* count) = library["clGetDeviceIDs"];
  Status (*clGetDeviceInfo)(Handle device, uint32_t what, size_t room, void* value,
                            size_t* size) = library["clGetDeviceInfo"];
  Handle (*clCreateContext)(const intptr_t* properties, uint32_t count, const Handle* devices,
                            void* callback, void* data,
                            Status* status) = library["clCreateContext"];

  Handle (*clCreateProgramWithSource)(Handle context, uint32_t count, const char** texts,
                                      const size_t* lengths,
                                      Status* status) = library["clCreateProgramWithSource"];
  Handle (*clCreateProgramWithBinary)(Handle context, uint32_t count, const Handle* devices,
                                      const size_t* lengths, const unsigned char** contents,
                                      Status* statuses,
                                      Status* status) = library["clCreateProgramWithBinary"];
  Status (*clBuildProgram)(Handle program, uint32_t count, const Handle* devices,
                           const char* options, void* callback,
                           void* data) = library["clBuildProgram"];
  Status (*clGetProgramBuildInfo)(Handle program, Handle device, uint32_t what, size_t room,
                                  void* value, size_t* size) = library["clGetProgramBuildInfo"];
  Status (*clGetProgramInfo)(Handle program, uint32_t what, size_t room, void* value,
                             size_t* size) = library["clGetProgramInfo"];
  Status (*clReleaseProgram)(Handle program) = library["clReleaseProgram"];
  Handle (*clCreateKernel)(Handle program, const char* name,
                           Status* status) = library["clCreateKernel"];
  Status (*clSetKernelArg)(Handle kernel, uint32_t index, size_t size,
                           const void* value) = library["clSetKernelArg"];

  Handle (*clCreateBuffer)(Handle context, uint64_t flags, size_t size, void* host,
                           Status* status) = library["clCreateBuffer"];
  Status (*clReleaseMemObject)(Handle buffer) = library["clReleaseMemObject"];

  Handle (*clCreateCommandQueue)(Handle context, Handle device, uint64_t properties,
                                 Status* status) = library["clCreateCommandQueue"];
  Status (*clReleaseCommandQueue)(Handle queue) = library["clReleaseCommandQueue"];
  Status (*clEnqueueNDRangeKernel)(Handle queue, Handle kernel, uint32_t rank, const size_t* offset,
                                   const size_t* global, const size_t* local, uint32_t event_count,
                                   const Handle* events,
                                   Handle* event) = library["clEnqueueNDRangeKernel"];
  Status (*clEnqueueWriteBuffer)(Handle queue, Handle buffer, uint32_t blocks, size_t offset,
                                 size_t size, const void* host, uint32_t event_count,
                                 const Handle* events,
                                 Handle* event) = library["clEnqueueWriteBuffer"];
  Status (*clEnqueueReadBuffer)(Handle queue, Handle buffer, uint32_t blocks, size_t offset,
                                size_t size, void* host, uint32_t event_count, const Handle* events,
                                Handle* event) = library["clEnqueueReadBuffer"];
  Status (*clFlush)(Handle queue) = library["clFlush"];
  Status (*clFinish)(Handle queue) = library["clFinish"];
};

}  // namespace ringlet::gpu::opencl
