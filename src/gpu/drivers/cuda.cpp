// The CUDA driver. It shares each device's primary context with the rest of the process.
#include <cstdlib>

#include "gpu/devices.hpp"
#include "gpu/drivers/cuda_libraries.hpp"
#include "gpu/units.hpp"

namespace ringlet::gpu {
namespace cuda {
namespace {

constexpr int oldest_release = 12;

const Api& api() {
  static const Api& loaded = *new Api;
  return loaded;
}

void check(Status status, std::string_view call) {
  if (status == 0) return;
  const char* text = nullptr;
  api().cuGetErrorString(status, &text);
  fail(ErrorKind::run_error, "{} failed with CUDA error {}: {}", call, status,
       text != nullptr ? text : "unknown");
}

// Those of the toolkit that the driver can run, the newest first.
std::vector<int> usable_releases() {
  int version = 0;
  check(api().cuDriverGetVersion(&version), "cuDriverGetVersion");
  std::vector<int> releases;
  for (int release = std::max(version / 1000, oldest_release); release >= oldest_release;) {
    releases.push_back(release--);
  }
  return releases;
}

// An NVRTC, and the architecture that it compiles for. 86 stands for a capability of 8.6.
struct Toolchain {
  CompilerApi nvrtc;
  int architecture;
};

// The newest NVRTC that has not dropped the chip. One that is older than the chip gives PTX for the
// nearest architecture that it knows, and the driver compiles that.
Toolchain find_toolchain(int chip) {
  std::string failure;
  for (const int release : usable_releases()) {
    try {
      const CompilerApi nvrtc{release};
      int count = 0;
      nvrtc.nvrtcGetNumSupportedArchs(&count);
      std::vector<int> known(count);
      nvrtc.nvrtcGetSupportedArchs(known.data());
      std::erase_if(known, [chip](int architecture) { return architecture > chip; });
      if (!known.empty()) return {nvrtc, std::ranges::max(known)};
      failure = fmt::format("NVRTC {} does not compile for a chip as old as sm_{}", release, chip);
    } catch (const Error& error) {
      if (failure.empty()) failure = error.what();
    }
  }
  fail(ErrorKind::unsupported, "{}", failure);
}

// Makes a context current, and then leaves the thread's own as it was. If that fails, so will the
// call that needed it.
class Current {
 public:
  explicit Current(Handle context) : is_pushed_(api().cuCtxPushCurrent_v2(context) == 0) {}
  Current(const Current&) = delete;
  Current& operator=(const Current&) = delete;
  ~Current() {
    Handle popped = nullptr;
    if (is_pushed_) api().cuCtxPopCurrent_v2(&popped);
  }

 private:
  bool is_pushed_;
};

// Calls `release` in the context, when the last owner goes.
template <class Release>
std::shared_ptr<std::byte> own(void* resource, Handle context, Release release) {
  return {static_cast<std::byte*>(resource), [context, release](std::byte* owned) {
            if (is_forked_child()) return;
            const Current current(context);
            release(owned);
          }};
}

struct Kernel : Function {
  Handle handle = nullptr;
  Handle from_table = nullptr;
};

class CudaModule final : public Module {
 public:
  CudaModule(Handle context, std::string_view binary) : context_(context) {
    const Current current(context);
    check(api().cuModuleLoadData(&module_, binary.data()), "cuModuleLoadData");
  }

  std::shared_ptr<const Function> find(const Source& source, const std::string& symbol) override {
    const Current current(context_);
    auto kernel = std::make_shared<Kernel>(
        Kernel{{source.name, source.threads, source.takes_table}, handle_of(symbol)});
    if (source.takes_table) kernel->from_table = handle_of(table_symbol(symbol));
    return kernel;
  }

 private:
  Handle handle_of(const std::string& symbol) const {
    Handle found = nullptr;
    check(api().cuModuleGetFunction(&found, module_, symbol.c_str()), "cuModuleGetFunction");
    return found;
  }

  Handle context_, module_ = nullptr;
};

class CudaGraph final : public Graph {
 public:
  CudaGraph(Handle context, Handle stream, Handle captured) : context_(context), stream_(stream) {
    Handle made = nullptr;
    check(api().cuGraphInstantiateWithFlags(&made, captured, 0), "cuGraphInstantiate");
    executable_ = own(made, context, api().cuGraphExecDestroy);
  }

  void launch() override {
    const Current current(context_);
    check(api().cuGraphLaunch(executable_.get(), stream_), "cuGraphLaunch");
  }

 private:
  Handle context_, stream_;
  std::shared_ptr<std::byte> executable_;
};

class CudaMarker final : public Marker {
 public:
  CudaMarker(Handle context, Handle stream) : context_(context) {
    const Current current(context);
    Handle made = nullptr;
    check(api().cuEventCreate(&made, untimed), "cuEventCreate");
    event_ = own(made, context, api().cuEventDestroy_v2);
    check(api().cuEventRecord(made, stream), "cuEventRecord");
  }

  bool has_passed() override {
    const Current current(context_);
    return api().cuEventQuery(event_.get()) != not_ready;  // wait() tells of any failure.
  }

  void wait() override {
    const Current current(context_);
    check(api().cuEventSynchronize(event_.get()), "cuEventSynchronize");
  }

  void precede(void* native_stream) override {
    const Current current(context_);
    check(api().cuStreamWaitEvent(native_stream, event_.get(), 0), "cuStreamWaitEvent");
  }

 private:
  Handle context_;
  std::shared_ptr<std::byte> event_;
};

// It is ordered with the default stream, which is where DLPack's producers and consumers meet.
class CudaStream final : public CommandStream, public Libraries {
 public:
  explicit CudaStream(Handle context) : context_(context), stream_(create(follows_default)) {}

  void launch(const Command& command) override {
    const Current current(context_);
    launch_on(stream_.get(), command);
  }

  void upload(std::byte* to, const std::byte* from, int64_t bytes) override {
    const Current current(context_);
    check(api().cuMemcpyHtoDAsync_v2(std::bit_cast<DevicePointer>(to), from, bytes, stream_.get()),
          "cuMemcpyHtoDAsync");
  }

  void download(std::byte* to, const std::byte* from, int64_t bytes) override {
    const Current current(context_);
    check(api().cuMemcpyDtoHAsync_v2(to, std::bit_cast<DevicePointer>(from), bytes, stream_.get()),
          "cuMemcpyDtoHAsync");
  }

  void synchronise() override {
    const Current current(context_);
    check(api().cuStreamSynchronize(stream_.get()), "cuStreamSynchronize");
  }

  // On a stream that ignores the default one, which other threads may then go on using.
  std::unique_ptr<Graph> record(std::span<const Command> commands) override {
    const Current current(context_);
    if (!capturing_) capturing_ = create(ignores_default);
    check(api().cuStreamBeginCapture_v2(capturing_.get(), relaxed_capture), "cuStreamBeginCapture");
    Handle made = nullptr;
    try {
      for (const Command& command : commands) launch_on(capturing_.get(), command);
    } catch (...) {
      if (api().cuStreamEndCapture(capturing_.get(), &made) == 0) api().cuGraphDestroy(made);
      throw;
    }
    check(api().cuStreamEndCapture(capturing_.get(), &made), "cuStreamEndCapture");
    const OwnedHandle captured(made, api().cuGraphDestroy);
    return std::make_unique<CudaGraph>(context_, stream_.get(), made);
  }

  void follow(void* native_stream) override {
    CudaMarker(context_, native_stream).precede(stream_.get());
  }
  std::unique_ptr<Marker> mark() override {
    return std::make_unique<CudaMarker>(context_, stream_.get());
  }

  Libraries* libraries() override { return this; }
  std::optional<Routine> find(const MatrixProblem& problem) override {
    return ask(cublas_, make_cublas, std::bit_cast<WordsOf<MatrixProblem>>(problem));
  }
  std::optional<Routine> find(const ConvolutionProblem& problem) override {
    return ask(cudnn_, make_cudnn, std::bit_cast<WordsOf<ConvolutionProblem>>(problem));
  }

 private:
  // Empty until it is first needed, and then null if the library cannot be used.
  using LibrarySlot = std::optional<std::shared_ptr<std::byte>>;

  std::shared_ptr<std::byte> create(unsigned flags) const {
    const Current current(context_);
    Handle made = nullptr;
    check(api().cuStreamCreate(&made, flags), "cuStreamCreate");
    return own(made, context_, api().cuStreamDestroy_v2);
  }

  void launch_on(Handle stream, const Command& command) {
    if (command.function->is_routine()) {
      return static_cast<const Library&>(*command.function).enqueue(command, stream);
    }
    const auto& kernel = static_cast<const Kernel&>(*command.function);
    const auto [x, y, z] = command.grid;
    check(api().cuLaunchKernel(command.table != nullptr ? kernel.from_table : kernel.handle, x, y,
                               z, kernel.threads, 1, 1, 0, stream, command.list_words(parameters_),
                               nullptr),
          kernel.name);
  }

  std::optional<Routine> ask(LibrarySlot& slot, std::unique_ptr<Library> (*make)(),
                             DimsView problem) {
    const Current current(context_);
    const auto as_library = [](void* pointer) { return static_cast<Library*>(pointer); };
    if (!slot) {
      try {
        slot = own(make().release(), context_, [=](void* pointer) { delete as_library(pointer); });
      } catch (const Error&) {
        slot = nullptr;  // It is installed, but not for this chip or this driver.
      }
    }
    const Library* library = as_library(slot->get());
    const auto bytes = library != nullptr ? library->workspace_for(problem) : std::nullopt;
    return bytes ? std::optional(Routine{library, *bytes}) : std::nullopt;
  }

  Handle context_;
  std::shared_ptr<std::byte> stream_, capturing_;
  LibrarySlot cublas_, cudnn_;
  std::vector<void*> parameters_;
};

int attribute(int device, int what) {
  int value = 0;
  check(api().cuDeviceGetAttribute(&value, what, device), "cuDeviceGetAttribute");
  return value;
}

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(int device)
      : chip_(10 * attribute(device, capability_major) + attribute(device, capability_minor)),
        toolchain_(find_toolchain(chip_)),
        architecture_(fmt::format("--gpu-architecture={}_{}", gives_ptx() ? "compute" : "sm",
                                  toolchain_.architecture)) {
    std::array<char, 256> text{};
    check(api().cuDeviceGetName(text.data(), text.size() - 1, device), "cuDeviceGetName");
    name = text.data();
    size_t bytes = 0;
    check(api().cuDeviceTotalMem_v2(&bytes, device), "cuDeviceTotalMem");
    memory_bytes = static_cast<int64_t>(bytes);
    hardware = {.dialect = Dialect::cuda,
                .has_matrix_cores = toolchain_.architecture >= 80,
                .compute_units = attribute(device, multiprocessor_count)};
    has_graphs = !is_switched_off("graphs");
    shares_streams = true;

    int major = 0;
    int minor = 0;
    nvrtc().nvrtcVersion(&major, &minor);
    // NVRTC asks for this by its bare name, which fails where its folder is not on the path.
    nvrtc().library.load_neighbour(fmt::format("libnvrtc-builtins.so.{}.{}", major, minor));
    compiler = fmt::format("NVRTC {}.{};", major, minor);
    for (const char* option : options()) compiler += fmt::format(" {}", option);
    check(api().cuDevicePrimaryCtxRetain(&context_, device), "cuDevicePrimaryCtxRetain");
  }

  std::vector<std::string> libraries() override {
    std::vector<std::string> found{describe_cublas(), describe_cudnn()};
    std::erase(found, "");
    return found;
  }

  std::string compile(const Source& source) override {
    Handle made = nullptr;
    const auto require = [&](Status status, std::string_view log = "") {
      if (status != 0) fail_to_compile(*this, source, nvrtc().nvrtcGetErrorString(status), log);
    };
    require(
        nvrtc().nvrtcCreateProgram(&made, source.text.c_str(), "kernel.cu", 0, nullptr, nullptr));
    const std::shared_ptr<void> program(
        made, [this](Handle owned) { nvrtc().nvrtcDestroyProgram(&owned); });
    const auto read = [&](auto get_size, auto get_bytes) {
      size_t size = 0;
      require(get_size(program.get(), &size));
      std::string bytes(size, '\0');
      require(get_bytes(program.get(), bytes.data()));
      return bytes;
    };
    const auto list = options();
    const Status status = nvrtc().nvrtcCompileProgram(program.get(), list.size(), list.data());
    require(status, read(nvrtc().nvrtcGetProgramLogSize, nvrtc().nvrtcGetProgramLog));
    if (gives_ptx()) return read(nvrtc().nvrtcGetPTXSize, nvrtc().nvrtcGetPTX);
    return read(nvrtc().nvrtcGetCUBINSize, nvrtc().nvrtcGetCUBIN);
  }

  std::shared_ptr<Module> load(std::string_view binary) override {
    return std::make_shared<CudaModule>(context_, binary);
  }

  std::shared_ptr<std::byte> allocate(int64_t bytes) override {
    const Current current(context_);
    DevicePointer pointer = 0;
    const Status status = api().cuMemAlloc_v2(&pointer, bytes);
    if (status == out_of_memory) return nullptr;
    check(status, "cuMemAlloc");
    return own(std::bit_cast<void*>(pointer), context_,
               [pointer](void* /*same*/) { api().cuMemFree_v2(pointer); });
  }

  std::shared_ptr<std::byte> allocate_staging(int64_t bytes) override {
    const Current current(context_);
    void* pointer = nullptr;
    check(api().cuMemAllocHost_v2(&pointer, bytes), "cuMemAllocHost");
    return own(pointer, context_, api().cuMemFreeHost);
  }

  std::unique_ptr<CommandStream> make_stream() override {
    return std::make_unique<CudaStream>(context_);
  }

 private:
  const CompilerApi& nvrtc() const { return toolchain_.nvrtc; }
  bool gives_ptx() const { return toolchain_.architecture != chip_; }

  // Exact division and square roots, and subnormals, are NVRTC's defaults.
  std::array<const char*, 3> options() const {
    return {architecture_.c_str(), "--std=c++17", "--fmad=false"};
  }

  int chip_;
  Toolchain toolchain_;
  std::string architecture_;
  Handle context_ = nullptr;
};

std::unique_ptr<Device> open_cuda_device(int ordinal) {
  int device = 0;
  check(api().cuDeviceGet(&device, ordinal), "cuDeviceGet");
  return std::make_unique<CudaDevice>(device);
}

int count_cuda_devices() {
  int count = 0;
  check(api().cuInit(0), "cuInit");
  check(api().cuDeviceGetCount(&count), "cuDeviceGetCount");
  return count;
}

}  // namespace

std::vector<std::string> places_of(std::string_view file, std::string_view wheel) {
  std::vector<std::string> places{std::string(file),
                                  in_site_packages(fmt::format("nvidia/{}/lib/{}", wheel, file))};
  for (const char* root : {std::getenv("CUDA_HOME"), std::getenv("CUDA_PATH")}) {
    if (root != nullptr) places.push_back(fmt::format("{}/lib64/{}", root, file));
  }
  places.push_back(fmt::format("/usr/local/cuda/lib64/{}", file));
  return places;
}

std::vector<std::string> toolkit_files(std::string_view stem, std::string_view wheel, int release) {
  // From CUDA 13, the toolkit's wheels share one folder.
  const std::string folder = release == 12 ? std::string(wheel) : fmt::format("cu{}", release);
  return places_of(fmt::format("{}.so.{}", stem, release), folder);
}

std::vector<std::string> toolkit_files(std::string_view stem, std::string_view wheel) {
  std::vector<std::string> files;
  for (const int release : usable_releases()) {
    const auto places = toolkit_files(stem, wheel, release);
    files.insert(files.end(), places.begin(), places.end());
  }
  return files;
}

}  // namespace cuda

Driver cuda_driver() { return {cuda::count_cuda_devices, cuda::open_cuda_device}; }

}  // namespace ringlet::gpu
