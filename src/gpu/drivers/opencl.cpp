// The OpenCL driver.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <CL/cl_ext.h>

#include <algorithm>
#include <mutex>

#include "gpu/devices.hpp"
#include "gpu/drivers/shared_library.hpp"
#include "support/error.hpp"

namespace ringlet::gpu {
namespace opencl {
namespace {

// The functions are looked up when run, so that Ringlet starts on a machine that has no OpenCL.
struct Api {
  SharedLibrary library{"OpenCL", {"libOpenCL.so.1"}};

// NOLINTNEXTLINE(bugprone-macro-parentheses): the name is declared.
#define RINGLET_IMPORT(name) decltype(&::name) name = library[#name]
  RINGLET_IMPORT(clGetPlatformIDs);
  RINGLET_IMPORT(clGetDeviceIDs);
  RINGLET_IMPORT(clGetDeviceInfo);
  RINGLET_IMPORT(clCreateContext);
  RINGLET_IMPORT(clCreateProgramWithSource);
  RINGLET_IMPORT(clCreateProgramWithBinary);
  RINGLET_IMPORT(clBuildProgram);
  RINGLET_IMPORT(clGetProgramBuildInfo);
  RINGLET_IMPORT(clGetProgramInfo);
  RINGLET_IMPORT(clReleaseProgram);
  RINGLET_IMPORT(clCreateKernel);
  RINGLET_IMPORT(clSetKernelArg);
  RINGLET_IMPORT(clCreateBuffer);
  RINGLET_IMPORT(clReleaseMemObject);
  RINGLET_IMPORT(clCreateCommandQueue);
  RINGLET_IMPORT(clReleaseCommandQueue);
  RINGLET_IMPORT(clEnqueueNDRangeKernel);
  RINGLET_IMPORT(clEnqueueWriteBuffer);
  RINGLET_IMPORT(clEnqueueReadBuffer);
  RINGLET_IMPORT(clFlush);
  RINGLET_IMPORT(clFinish);
#undef RINGLET_IMPORT
};

const Api& api() {
  static const Api& loaded = *new Api;
  return loaded;
}

// Some implementations allocate a buffer only when it is first used, so any call may say this.
bool is_full(cl_int status) {
  return status == CL_MEM_OBJECT_ALLOCATION_FAILURE || status == CL_OUT_OF_HOST_MEMORY ||
         status == CL_INVALID_BUFFER_SIZE;
}

void check(cl_int status, std::string_view call) {
  if (status == CL_SUCCESS) return;
  const char* cause = is_full(status)                 ? ": the device is out of memory"
                      : status == CL_OUT_OF_RESOURCES ? ": the device is out of resources"
                                                      : "";
  fail(ErrorKind::run_error, "{} failed with OpenCL error {}{}", call, status, cause);
}

template <class T>
T ask(cl_device_id device, cl_device_info what) {
  T value{};
  check(api().clGetDeviceInfo(device, what, sizeof(T), static_cast<void*>(&value), nullptr),
        "clGetDeviceInfo");
  return value;
}

// `query` takes a capacity, a destination and where to put the size, as all OpenCL's queries do.
template <class Query>
std::string text_from(const Query& query) {
  size_t size = 0;
  check(query(0, nullptr, &size), "a query");
  std::string text(size + 1, '\0');
  check(query(size, text.data(), nullptr), "a query");
  return text.substr(0, text.find('\0'));
}

std::string ask_text(cl_device_id device, cl_device_info what) {
  return text_from([&](auto... rest) { return api().clGetDeviceInfo(device, what, rest...); });
}

bool is_cpu(cl_device_id device) {
  return (ask<uint64_t>(device, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU) != 0;
}

// Of every platform, with CPUs last.
std::vector<cl_device_id> list_devices() {
  uint32_t count = 0;
  const cl_int status = api().clGetPlatformIDs(0, nullptr, &count);
  if (status == CL_PLATFORM_NOT_FOUND_KHR || (status == CL_SUCCESS && count == 0)) return {};
  check(status, "clGetPlatformIDs");
  std::vector<cl_platform_id> platforms(count);
  check(api().clGetPlatformIDs(count, platforms.data(), nullptr), "clGetPlatformIDs");

  std::vector<cl_device_id> devices;
  for (cl_platform_id platform : platforms) {
    const cl_int found = api().clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 0, nullptr, &count);
    if (found == CL_DEVICE_NOT_FOUND || (found == CL_SUCCESS && count == 0)) continue;
    check(found, "clGetDeviceIDs");
    devices.resize(devices.size() + count);
    check(api().clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, count, &*(devices.end() - count),
                               nullptr),
          "clGetDeviceIDs");
  }
  std::ranges::stable_partition(devices, [](cl_device_id device) { return !is_cpu(device); });
  return devices;
}

// OpenCL has buffers where the runtime wants addresses. So each buffer has a slot, and an address
// is the slot's number above an offset. Offsets start halfway, as an empty view's may be negative.
class AddressSpace {
 public:
  static constexpr int offset_bits = 41;
  static constexpr int64_t origin = int64_t{1} << (offset_bits - 1);
  static constexpr size_t max_slots = size_t{1} << (63 - offset_bits);

  // Null if there is no slot left.
  std::byte* add(cl_mem buffer) {
    const std::scoped_lock lock(mutex_);
    if (free_.empty()) {
      if (buffers_.size() == max_slots) return nullptr;
      free_.push_back(buffers_.size());
      buffers_.emplace_back();
    }
    const size_t slot = free_.back();
    free_.pop_back();
    buffers_[slot] = buffer;
    return start_of(slot);
  }

  void remove(const std::byte* address) {
    const std::scoped_lock lock(mutex_);
    buffers_[free_.emplace_back(slot_of(address))] = nullptr;
  }

  NativeAddress split(const std::byte* address) const {
    const std::scoped_lock lock(mutex_);
    const size_t slot = slot_of(address);
    if (slot >= buffers_.size() || buffers_[slot] == nullptr) return {nullptr, 0};
    return {buffers_[slot], static_cast<uint64_t>(address - start_of(slot))};
  }

  // Null unless the buffer is one of these.
  std::byte* join(NativeAddress address) const {
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find(buffers_, address.handle);
    if (address.handle == nullptr || found == buffers_.end()) return nullptr;
    return start_of(found - buffers_.begin()) + address.offset;
  }

 private:
  static size_t slot_of(const std::byte* address) {
    return std::bit_cast<uint64_t>(address) >> offset_bits;
  }
  static std::byte* start_of(size_t slot) {
    return std::bit_cast<std::byte*>((slot << offset_bits) + origin);
  }

  mutable std::mutex mutex_;
  std::vector<cl_mem> buffers_{nullptr};  // Slot 0 is for null pointers.
  std::vector<size_t> free_;
};

struct Kernel : Function {
  cl_kernel handle = nullptr;
  mutable std::mutex mutex;  // A kernel keeps its arguments between setting and enqueueing.
};

using Program = std::unique_ptr<_cl_program, decltype(&clReleaseProgram)>;

class OpenClModule final : public Module {
 public:
  explicit OpenClModule(Program program) : program_(std::move(program)) {}

  std::shared_ptr<const Function> find(const Source& source, const std::string& symbol) override {
    auto kernel = std::make_shared<Kernel>();
    kernel->name = source.name;
    kernel->threads = source.threads;
    cl_int status = CL_SUCCESS;
    kernel->handle = api().clCreateKernel(program_.get(), symbol.c_str(), &status);
    check(status, "clCreateKernel");
    return kernel;
  }

 private:
  Program program_;
};

class OpenClStream final : public CommandStream {
 public:
  OpenClStream(cl_context context, cl_device_id device, const AddressSpace& addresses)
      : addresses_(addresses) {
    cl_int status = CL_SUCCESS;
    queue_ = api().clCreateCommandQueue(context, device, 0, &status);
    check(status, "clCreateCommandQueue");
  }
  OpenClStream(const OpenClStream&) = delete;
  OpenClStream& operator=(const OpenClStream&) = delete;
  ~OpenClStream() override {
    if (!is_forked_child()) api().clReleaseCommandQueue(queue_);
  }

  void launch(const Command& command) override {
    const auto& kernel = static_cast<const Kernel&>(*command.function);
    const std::scoped_lock lock(kernel.mutex);
    uint32_t index = 0;
    const auto set = [&](const auto& value) {
      check(api().clSetKernelArg(kernel.handle, index++, sizeof(int64_t),
                                 static_cast<const void*>(&value)),
            kernel.name);
    };
    for (int64_t i = 0; i < command.pointer_count; ++i) {
      const NativeAddress address = addresses_.split(command.pointer(i));
      set(address.handle);
      set(address.offset);
    }
    for (const int64_t number : command.words.subspan(command.pointer_count)) set(number);

    const std::array<size_t, 3> local{static_cast<size_t>(kernel.threads), 1, 1};
    std::array<size_t, 3> global{};
    for (size_t axis = 0; axis < 3; ++axis) global[axis] = command.grid[axis] * local[axis];
    check(api().clEnqueueNDRangeKernel(queue_, kernel.handle, 3, nullptr, global.data(),
                                       local.data(), 0, nullptr, nullptr),
          kernel.name);
    // An implementation may hold commands back until it is told to start.
    constexpr int flush_period = 32;
    if (++launches_ % flush_period == 0) check(api().clFlush(queue_), "clFlush");
  }

  void upload(std::byte* to, const std::byte* from, int64_t bytes) override {
    const auto [buffer, offset] = addresses_.split(to);
    check(api().clEnqueueWriteBuffer(queue_, static_cast<cl_mem>(buffer), CL_FALSE, offset, bytes,
                                     from, 0, nullptr, nullptr),
          "clEnqueueWriteBuffer");
  }

  void download(std::byte* to, const std::byte* from, int64_t bytes) override {
    const auto [buffer, offset] = addresses_.split(from);
    check(api().clEnqueueReadBuffer(queue_, static_cast<cl_mem>(buffer), CL_FALSE, offset, bytes,
                                    to, 0, nullptr, nullptr),
          "clEnqueueReadBuffer");
  }

  void synchronise() override { check(api().clFinish(queue_), "clFinish"); }

 private:
  const AddressSpace& addresses_;
  cl_command_queue queue_;
  uint64_t launches_ = 0;
};

class OpenclDevice final : public Device {
 public:
  explicit OpenclDevice(cl_device_id device) : device_(device) {
    name = ask_text(device, CL_DEVICE_NAME);
    memory_bytes = ask<int64_t>(device, CL_DEVICE_GLOBAL_MEM_SIZE);
    if (ask<int64_t>(device, CL_DEVICE_MAX_WORK_GROUP_SIZE) < hardware.max_threads ||
        ask<int64_t>(device, CL_DEVICE_LOCAL_MEM_SIZE) < hardware.shared_bytes ||
        ask<uint32_t>(device, CL_DEVICE_ADDRESS_BITS) != 64) {
      fail(ErrorKind::unsupported,
           "{} lacks groups of {} threads, {} bytes of local memory or 64-bit addresses",
           quote(name), hardware.max_threads, hardware.shared_bytes);
    }
    hardware.dialect = Dialect::opencl;
    hardware.parameter_bytes = ask<int64_t>(device, CL_DEVICE_MAX_PARAMETER_SIZE);
    hardware.has_f64 =
        ask_text(device, CL_DEVICE_EXTENSIONS).find("cl_khr_fp64") != std::string::npos;
    hardware.compute_units = ask<int32_t>(device, CL_DEVICE_MAX_COMPUTE_UNITS);
    hardware.is_cpu = is_cpu(device);
    if ((ask<uint64_t>(device, CL_DEVICE_SINGLE_FP_CONFIG) & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) !=
        0) {
      options_ += " -cl-fp32-correctly-rounded-divide-sqrt";
    }
    compiler = fmt::format("{}; driver {}; {}", ask_text(device, CL_DEVICE_VERSION),
                           ask_text(device, CL_DRIVER_VERSION), options_);

    const std::array<cl_context_properties, 3> properties{
        CL_CONTEXT_PLATFORM, ask<cl_context_properties>(device, CL_DEVICE_PLATFORM), 0};
    cl_int status = CL_SUCCESS;
    context_ = api().clCreateContext(properties.data(), 1, &device_, nullptr, nullptr, &status);
    check(status, "clCreateContext");
  }

  std::string compile(const Source& source) override {
    const char* text = source.text.c_str();
    cl_int status = CL_SUCCESS;
    const Program program(api().clCreateProgramWithSource(context_, 1, &text, nullptr, &status),
                          api().clReleaseProgram);
    check(status, "clCreateProgramWithSource");
    build(program, source);

    size_t size = 0;
    check(api().clGetProgramInfo(program.get(), CL_PROGRAM_BINARY_SIZES, sizeof(size), &size,
                                 nullptr),
          "clGetProgramInfo");
    std::string binary(size, '\0');
    char* start = binary.data();
    check(api().clGetProgramInfo(program.get(), CL_PROGRAM_BINARIES, sizeof(char*),
                                 static_cast<void*>(&start), nullptr),
          "clGetProgramInfo");
    return binary;
  }

  std::shared_ptr<Module> load(std::string_view binary) override {
    const size_t size = binary.size();
    const auto* start = reinterpret_cast<const unsigned char*>(binary.data());
    cl_int status = CL_SUCCESS;
    Program program(
        api().clCreateProgramWithBinary(context_, 1, &device_, &size, &start, nullptr, &status),
        api().clReleaseProgram);
    check(status, "clCreateProgramWithBinary");
    check(api().clBuildProgram(program.get(), 1, &device_, options_.c_str(), nullptr, nullptr),
          "clBuildProgram");
    return std::make_shared<OpenClModule>(std::move(program));
  }

  std::shared_ptr<std::byte> allocate(int64_t bytes) override {
    if (bytes >= AddressSpace::origin) return nullptr;
    cl_int status = CL_SUCCESS;
    cl_mem buffer = api().clCreateBuffer(context_, CL_MEM_READ_WRITE, bytes, nullptr, &status);
    if (is_full(status) || status == CL_OUT_OF_RESOURCES) return nullptr;
    check(status, "clCreateBuffer");
    std::byte* address = addresses_.add(buffer);
    if (address == nullptr) {
      api().clReleaseMemObject(buffer);
      return nullptr;
    }
    return {address, [this, buffer](const std::byte* start) {
              if (is_forked_child()) return;
              addresses_.remove(start);
              api().clReleaseMemObject(buffer);
            }};
  }

  std::shared_ptr<std::byte> allocate_staging(int64_t bytes) override {
    return allocate_bytes(bytes);
  }

  std::unique_ptr<CommandStream> make_stream() override {
    return std::make_unique<OpenClStream>(context_, device_, addresses_);
  }

  NativeAddress to_native(std::byte* address) override { return addresses_.split(address); }

  std::byte* from_native(NativeAddress address) override {
    if (std::byte* known = addresses_.join(address)) return known;
    fail(ErrorKind::invalid_input,
         "an OpenCL tensor must be one that Ringlet made, as no other is in its context");
  }

 private:
  void build(const Program& program, const Source& source) const {
    const cl_int status =
        api().clBuildProgram(program.get(), 1, &device_, options_.c_str(), nullptr, nullptr);
    if (status == CL_SUCCESS) return;
    fail_to_compile(
        *this, source, fmt::format("OpenCL error {}", status), text_from([&](auto... rest) {
          return api().clGetProgramBuildInfo(program.get(), device_, CL_PROGRAM_BUILD_LOG, rest...);
        }));
  }

  cl_device_id device_;
  cl_context context_ = nullptr;
  std::string options_ = "-cl-std=CL1.2 -w";
  AddressSpace addresses_;
};

}  // namespace
}  // namespace opencl

Driver opencl_driver() {
  static const std::vector<cl_device_id>& devices = *new auto(opencl::list_devices());
  return {[] { return static_cast<int>(devices.size()); },
          [](int ordinal) -> std::unique_ptr<Device> {
            return std::make_unique<opencl::OpenclDevice>(devices[ordinal]);
          }};
}

}  // namespace ringlet::gpu
