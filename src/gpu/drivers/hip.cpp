// The HIP driver, for AMD's GPUs.
#include <algorithm>
#include <cstdlib>

#include "gpu/devices.hpp"
#include "gpu/drivers/hip_api.hpp"
#include "support/error.hpp"

namespace ringlet::gpu {
namespace hip {
namespace {

constexpr std::array runtime_names{"libamdhip64.so.8", "libamdhip64.so.7", "libamdhip64.so.6",
                                   "libamdhip64.so"};
constexpr int versions_in_release = 10'000'000;

const Api& api() {
  static const Api& loaded = *new Api;
  return loaded;
}

const CompilerApi& hiprtc() {
  static const CompilerApi& loaded = *new CompilerApi;
  return loaded;
}

// Every status passes through this. HIP keeps a thread's last error until it is asked for, and
// PyTorch, which asks after each of its launches, would take ours for its own.
Status claim(Status status) {
  if (status != 0) api().hipGetLastError();
  return status;
}

void check(Status status, std::string_view call) {
  if (claim(status) == 0) return;
  fail(ErrorKind::run_error, "{} failed with HIP error {}: {}", call, status,
       api().hipGetErrorString(status));
}

int runtime_version() {
  int version = 0;
  check(api().hipRuntimeGetVersion(&version), "hipRuntimeGetVersion");
  return version;
}

// CDNA from its second generation, and RDNA 3, 3.5 and 4.
bool has_matrix_cores(std::string_view chip) {
  constexpr std::array families{"gfx90a", "gfx94", "gfx950", "gfx110", "gfx115", "gfx120"};
  return std::ranges::any_of(families,
                             [&](const char* family) { return chip.starts_with(family); });
}

// Makes a device current, and then leaves the thread's own as it was.
class Current {
 public:
  explicit Current(int ordinal) : ordinal_(ordinal), previous_(ordinal) {
    check(api().hipGetDevice(&previous_), "hipGetDevice");
    if (previous_ != ordinal_) check(api().hipSetDevice(ordinal_), "hipSetDevice");
  }
  Current(const Current&) = delete;
  Current& operator=(const Current&) = delete;
  ~Current() {
    if (previous_ != ordinal_) claim(api().hipSetDevice(previous_));
  }

 private:
  int ordinal_, previous_;
};

std::shared_ptr<std::byte> own(void* resource, Status (*release)(void*)) {
  return {static_cast<std::byte*>(resource), [release](std::byte* owned) {
            if (!is_forked_child()) claim(release(owned));
          }};
}

struct Kernel : Function {
  Handle handle = nullptr;
};

class HipModule final : public Module {
 public:
  HipModule(int ordinal, std::string_view binary) : ordinal_(ordinal), image_(binary) {
    const Current current(ordinal);
    Handle made = nullptr;
    check(api().hipModuleLoadData(&made, image_.data()), "hipModuleLoadData");
    module_ = own(made, api().hipModuleUnload);
  }

  std::shared_ptr<const Function> find(const Source& source, const std::string& symbol) override {
    const Current current(ordinal_);
    auto kernel =
        std::make_shared<Kernel>(Kernel{{source.name, source.threads, source.takes_table}});
    check(api().hipModuleGetFunction(&kernel->handle, module_.get(), symbol.c_str()),
          "hipModuleGetFunction");
    return kernel;
  }

 private:
  int ordinal_;
  std::string image_;  // HIP may read it for as long as the module is loaded.
  std::shared_ptr<std::byte> module_;
};

class HipGraph final : public Graph {
 public:
  HipGraph(int ordinal, Handle stream, Handle captured)
      : ordinal_(ordinal), stream_(stream), captured_(own(captured, api().hipGraphDestroy)) {
    Handle made = nullptr;
    check(api().hipGraphInstantiateWithFlags(&made, captured, 0), "hipGraphInstantiate");
    executable_ = own(made, api().hipGraphExecDestroy);
  }

  void launch() override {
    const Current current(ordinal_);
    check(api().hipGraphLaunch(executable_.get(), stream_), "hipGraphLaunch");
  }

 private:
  int ordinal_;
  Handle stream_;
  std::shared_ptr<std::byte> captured_, executable_;
};

class HipMarker final : public Marker {
 public:
  HipMarker(int ordinal, Handle stream) : ordinal_(ordinal) {
    const Current current(ordinal);
    Handle made = nullptr;
    check(api().hipEventCreateWithFlags(&made, untimed), "hipEventCreate");
    event_ = own(made, api().hipEventDestroy);
    check(api().hipEventRecord(made, stream), "hipEventRecord");
  }

  bool has_passed() override {
    return claim(api().hipEventQuery(event_.get())) != not_ready;  // wait() tells of any failure.
  }

  void wait() override { check(api().hipEventSynchronize(event_.get()), "hipEventSynchronize"); }

  void precede(void* native_stream) override {
    const Current current(ordinal_);
    check(api().hipStreamWaitEvent(native_stream, event_.get(), 0), "hipStreamWaitEvent");
  }

 private:
  int ordinal_;
  std::shared_ptr<std::byte> event_;
};

// It is ordered with the default stream, which is where DLPack's producers and consumers meet.
class HipStream final : public CommandStream {
 public:
  explicit HipStream(int ordinal) : ordinal_(ordinal), stream_(create(follows_default)) {}

  void launch(const Command& command) override {
    const Current current(ordinal_);
    launch_on(stream_.get(), command);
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

  // On a stream that ignores the default one, which other threads may then go on using.
  std::unique_ptr<Graph> record(std::span<const Command> commands) override {
    const Current current(ordinal_);
    if (!capturing_) capturing_ = create(ignores_default);
    check(api().hipStreamBeginCapture(capturing_.get(), relaxed_capture), "hipStreamBeginCapture");
    Handle made = nullptr;
    try {
      for (const Command& command : commands) launch_on(capturing_.get(), command);
    } catch (...) {
      if (claim(api().hipStreamEndCapture(capturing_.get(), &made)) == 0) {
        claim(api().hipGraphDestroy(made));
      }
      throw;
    }
    check(api().hipStreamEndCapture(capturing_.get(), &made), "hipStreamEndCapture");
    return std::make_unique<HipGraph>(ordinal_, stream_.get(), made);
  }

  void follow(void* native_stream) override {
    HipMarker(ordinal_, native_stream).precede(stream_.get());
  }
  std::unique_ptr<Marker> mark() override {
    return std::make_unique<HipMarker>(ordinal_, stream_.get());
  }

 private:
  std::shared_ptr<std::byte> create(unsigned flags) const {
    const Current current(ordinal_);
    Handle made = nullptr;
    check(api().hipStreamCreateWithFlags(&made, flags), "hipStreamCreate");
    return own(made, api().hipStreamDestroy);
  }

  void launch_on(Handle stream, const Command& command) {
    const auto& kernel = static_cast<const Kernel&>(*command.function);
    const auto [x, y, z] = command.grid;
    check(api().hipModuleLaunchKernel(kernel.handle, x, y, z, kernel.threads, 1, 1, 0, stream,
                                      command.list_words(parameters_), nullptr),
          kernel.name);
  }

  int ordinal_;
  std::shared_ptr<std::byte> stream_, capturing_;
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
    has_graphs = !is_switched_off("graphs");
    shares_streams = true;
    compiles_in_parallel = false;  // hiprtc holds one lock for the whole of a compilation.
    hardware.dialect = Dialect::hip;
    check(api().hipDeviceGetAttribute(&hardware.compute_units, multiprocessor_count, number),
          "hipDeviceGetAttribute");

    Properties properties{};
    check(api().hipGetDevicePropertiesR0600(&properties, number), "hipGetDeviceProperties");
    architecture_ = fmt::format("--offload-arch={}", properties.gcnArchName.data());
    hardware.has_matrix_cores = has_matrix_cores(properties.gcnArchName.data());
    hiprtc();
    compiler = fmt::format("HIP {};", runtime_version());
    for (const char* option : options()) compiler += fmt::format(" {}", option);
  }

  std::string compile(const Source& source) override {
    const auto require = [&](Status status, std::string_view log = "") {
      if (status != 0) fail_to_compile(*this, source, hiprtc().hiprtcGetErrorString(status), log);
    };
    Handle made = nullptr;
    require(hiprtc().hiprtcCreateProgram(&made, source.text.c_str(), "kernel.cpp", 0, nullptr,
                                         nullptr));
    const std::unique_ptr<void, Status (*)(Handle)> program(
        made, [](Handle owned) { return hiprtc().hiprtcDestroyProgram(&owned); });
    const auto read = [&](auto get_size, auto get_bytes) {
      size_t size = 0;
      require(get_size(program.get(), &size));
      std::string bytes(size, '\0');
      if (size > 0) require(get_bytes(program.get(), bytes.data()));
      return bytes;
    };
    auto list = options();
    const Status status = hiprtc().hiprtcCompileProgram(program.get(), list.size(), list.data());
    if (status != 0)
      require(status, read(hiprtc().hiprtcGetProgramLogSize, hiprtc().hiprtcGetProgramLog));
    return read(hiprtc().hiprtcGetCodeSize, hiprtc().hiprtcGetCode);
  }

  std::shared_ptr<Module> load(std::string_view binary) override {
    return std::make_shared<HipModule>(ordinal, binary);
  }

  std::shared_ptr<std::byte> allocate(int64_t bytes) override {
    const Current current(ordinal);
    void* pointer = nullptr;
    const Status status = api().hipMalloc(&pointer, bytes);
    if (claim(status) == out_of_memory) return nullptr;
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
    return std::make_unique<HipStream>(ordinal);
  }

 private:
  // With no architecture named, hiprtc would ask "libamdhip64.so", a link that only an install for
  // development has.
  std::array<const char*, 4> options() const {
    return {architecture_.c_str(), "-std=c++17", "-O3", "-ffp-contract=off"};
  }

  std::string architecture_;
};

int count_hip_devices() {
  int count = 0;
  check(api().hipGetDeviceCount(&count), "hipGetDeviceCount");
  return count;
}

}  // namespace

// The wheels come first, since PyTorch will load theirs if it is imported later. AMD's have only
// the numbered names, and PyTorch's own only the plain one.
std::vector<std::string> runtime_files() {
  std::vector<std::string> folders{in_site_packages("_rocm_sdk_core/lib/"),
                                   in_site_packages("torch/lib/")};
  if (const char* root = std::getenv("ROCM_PATH"); root != nullptr && *root != 0) {
    folders.insert(folders.end(), {fmt::format("{}/lib/", root), fmt::format("{}/lib64/", root)});
  }
  folders.insert(folders.end(), {"", "/opt/rocm/lib/"});
  std::vector<std::string> files;
  for (const std::string& folder : folders) {
    for (const char* name : runtime_names) files.push_back(folder + name);
  }
  return files;
}

// That of another release may write code objects that this runtime cannot load.
std::vector<std::string> compiler_files() {
  const std::string name = fmt::format("libhiprtc.so.{}", runtime_version() / versions_in_release);
  return {api().library.neighbour(name), api().library.neighbour("libhiprtc.so"), name};
}

}  // namespace hip

Driver hip_driver() {
  return {hip::count_hip_devices, [](int ordinal) -> std::unique_ptr<Device> {
            return std::make_unique<hip::HipDevice>(ordinal);
          }};
}

}  // namespace ringlet::gpu
