// The HIP driver, for AMD's GPUs.
#include "gpu/devices.hpp"
#include "gpu/drivers/hip_api.hpp"
#include "support/error.hpp"

namespace ringlet::gpu {
namespace hip {
namespace {

// With no architecture named, hiprtc compiles for the current device.
constexpr std::array compile_options{"-std=c++17", "-O3", "-ffp-contract=off"};

const Api& api() {
  static const Api& loaded = *new Api;
  return loaded;
}

const CompilerApi& hiprtc() {
  static const CompilerApi& loaded = *new CompilerApi;
  return loaded;
}

void check(Status status, std::string_view call) {
  if (status == 0) return;
  fail(ErrorKind::run_error, "{} failed with HIP error {}: {}", call, status,
       api().hipGetErrorString(status));
}

// Makes a device current, and then leaves the thread's own as it was.
class Current {
 public:
  explicit Current(int ordinal) : ordinal_(ordinal), previous_(ordinal) {
    api().hipGetDevice(&previous_);
    if (previous_ != ordinal_) api().hipSetDevice(ordinal_);
  }
  Current(const Current&) = delete;
  Current& operator=(const Current&) = delete;
  ~Current() {
    if (previous_ != ordinal_) api().hipSetDevice(previous_);
  }

 private:
  int ordinal_, previous_;
};

std::shared_ptr<std::byte> own(void* resource, Status (*release)(void*)) {
  return {static_cast<std::byte*>(resource), [release](std::byte* owned) {
            if (!is_forked_child()) release(owned);
          }};
}

struct Kernel : Function {
  Handle handle = nullptr;
  std::string image;  // HIP may read it for as long as the module is loaded.
};

// It is ordered with the default stream, which is where DLPack's producers and consumers meet.
class Stream final : public CommandStream {
 public:
  explicit Stream(int ordinal) : ordinal_(ordinal) {
    const Current current(ordinal);
    Handle made = nullptr;
    check(api().hipStreamCreate(&made), "hipStreamCreate");
    stream_ = own(made, api().hipStreamDestroy);
  }

  void launch(const Command& command) override {
    const Current current(ordinal_);
    const auto& kernel = static_cast<const Kernel&>(*command.function);
    const auto [x, y, z] = command.grid;
    check(api().hipModuleLaunchKernel(kernel.handle, x, y, z, kernel.threads, 1, 1, 0,
                                      stream_.get(), command.list_words(parameters_), nullptr),
          kernel.name);
  }

  void upload(std::byte* to, const std::byte* from, int64_t bytes) override {
    const Current current(ordinal_);
    check(api().hipMemcpyHtoDAsync(to, const_cast<std::byte*>(from), bytes, stream_.get()),
          "hipMemcpyHtoDAsync");
  }

  void download(std::byte* to, const std::byte* from, int64_t bytes) override {
    const Current current(ordinal_);
    check(api().hipMemcpyDtoHAsync(to, const_cast<std::byte*>(from), bytes, stream_.get()),
          "hipMemcpyDtoHAsync");
  }

  void synchronise() override {
    const Current current(ordinal_);
    check(api().hipStreamSynchronize(stream_.get()), "hipStreamSynchronize");
  }

 private:
  int ordinal_;
  std::shared_ptr<std::byte> stream_;
  std::vector<void*> parameters_;
};

class HipDevice final : public Device {
 public:
  explicit HipDevice(int number) {
    std::array<char, 256> text{};
    check(api().hipDeviceGetName(text.data(), text.size() - 1, number), "hipDeviceGetName");
    name = text.data();
    size_t bytes = 0;
    check(api().hipDeviceTotalMem(&bytes, number), "hipDeviceTotalMem");
    memory_bytes = static_cast<int64_t>(bytes);
    hardware.dialect = Dialect::hip;
    check(api().hipDeviceGetAttribute(&hardware.compute_units, multiprocessor_count, number),
          "hipDeviceGetAttribute");

    hiprtc();
    int version = 0;
    int major = 0;
    int minor = 0;
    check(api().hipRuntimeGetVersion(&version), "hipRuntimeGetVersion");
    check(api().hipDeviceComputeCapability(&major, &minor, number), "hipDeviceComputeCapability");
    // Chips that all this does not tell apart refuse each other's binaries, which are then remade.
    compiler = fmt::format("HIP {}; generation {}.{};", version, major, minor);
    for (const char* option : compile_options) compiler += fmt::format(" {}", option);
  }

  std::string compile(const Source& source) override {
    const Current current(ordinal);
    const auto require = [&](Status status, std::string_view log = "") {
      if (status != 0) fail_to_compile(*this, source, hiprtc().hiprtcGetErrorString(status), log);
    };
    Handle made = nullptr;
    require(hiprtc().hiprtcCreateProgram(&made, source.text.c_str(), "kernel.cpp", 0, nullptr,
                                         nullptr));
    const auto program =
        own(made, [](Handle owned) { return hiprtc().hiprtcDestroyProgram(&owned); });
    const auto read = [&](auto get_size, auto get_bytes) {
      size_t size = 0;
      require(get_size(program.get(), &size));
      std::string bytes(size, '\0');
      if (size > 0) require(get_bytes(program.get(), bytes.data()));
      return bytes;
    };
    auto options = compile_options;
    const Status status =
        hiprtc().hiprtcCompileProgram(program.get(), options.size(), options.data());
    if (status != 0)
      require(status, read(hiprtc().hiprtcGetProgramLogSize, hiprtc().hiprtcGetProgramLog));
    return read(hiprtc().hiprtcGetCodeSize, hiprtc().hiprtcGetCode);
  }

  std::shared_ptr<const Function> load(const Source& source, std::string_view binary) override {
    const Current current(ordinal);
    auto kernel = std::make_shared<Kernel>(
        Kernel{{source.name, source.threads}, nullptr, std::string(binary)});
    Handle module = nullptr;
    check(api().hipModuleLoadData(&module, kernel->image.data()), "hipModuleLoadData");
    check(api().hipModuleGetFunction(&kernel->handle, module, source.name.c_str()),
          "hipModuleGetFunction");
    return kernel;
  }

  std::shared_ptr<std::byte> allocate(int64_t bytes) override {
    const Current current(ordinal);
    void* pointer = nullptr;
    const Status status = api().hipMalloc(&pointer, bytes);
    if (status == out_of_memory) return nullptr;
    check(status, "hipMalloc");
    return own(pointer, api().hipFree);
  }

  std::shared_ptr<std::byte> allocate_staging(int64_t bytes) override {
    const Current current(ordinal);
    void* pointer = nullptr;
    check(api().hipHostMalloc(&pointer, bytes, 0), "hipHostMalloc");
    return own(pointer, api().hipHostFree);
  }

  std::unique_ptr<CommandStream> make_stream() override {
    return std::make_unique<Stream>(ordinal);
  }
};

int count_hip_devices() {
  int count = 0;
  check(api().hipGetDeviceCount(&count), "hipGetDeviceCount");
  return count;
}

}  // namespace
}  // namespace hip

Driver hip_driver() {
  return {hip::count_hip_devices, [](int ordinal) -> std::unique_ptr<Device> {
            return std::make_unique<hip::HipDevice>(ordinal);
          }};
}

}  // namespace ringlet::gpu
