// The CUDA driver. It shares each device's primary context with the rest of the process.
#include <cstdlib>

#include "gpu/devices.hpp"
#include "gpu/drivers/cuda_libraries.hpp"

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
};

KernelNode node_for(const Command& command, std::vector<void*>& parameters) {
  const auto& kernel = static_cast<const Kernel&>(*command.function);
  const auto [x, y, z] = command.grid;
  return {.func = kernel.handle,
          .gridDimX = static_cast<unsigned>(x),
          .gridDimY = static_cast<unsigned>(y),
          .gridDimZ = static_cast<unsigned>(z),
          .blockDimX = static_cast<unsigned>(kernel.threads),
          .blockDimY = 1,
          .blockDimZ = 1,
          .kernelParams = command.list_words(parameters)};
}

void call_library(const Command& command, Handle stream) {
  static_cast<const Library&>(*command.function).enqueue(command, stream);
}

// A chain of nodes. A routine's node is a child graph, of whatever its library enqueued.
class Chain final : public Graph {
 public:
  Chain(Handle context, Handle stream, std::span<const Command> commands)
      : context_(context), stream_(stream) {
    const Current current(context);
    Handle made = nullptr;
    check(api().cuGraphCreate(&made, 0), "cuGraphCreate");
    graph_ = own(made, context, api().cuGraphDestroy);
    for (const Command& command : commands) nodes_.push_back(add_node(command));
    check(api().cuGraphInstantiateWithFlags(&made, graph_.get(), 0), "cuGraphInstantiate");
    executable_ = own(made, context, api().cuGraphExecDestroy);
  }

  void update(size_t index, const Command& command) override {
    const Current current(context_);
    const KernelNode node = node_for(command, parameters_);
    check(api().cuGraphExecKernelNodeSetParams_v2(executable_.get(), nodes_[index], &node),
          "cuGraphExecKernelNodeSetParams");
  }

  void launch() override {
    const Current current(context_);
    check(api().cuGraphLaunch(executable_.get(), stream_), "cuGraphLaunch");
  }

 private:
  Handle add_node(const Command& command) {
    const size_t count = nodes_.empty() ? 0 : 1;
    const Handle* after = nodes_.empty() ? nullptr : &nodes_.back();
    Handle added = nullptr;
    if (command.function->is_routine()) {
      check(api().cuGraphAddChildGraphNode(&added, graph_.get(), after, count,
                                           capture(command).get()),
            "cuGraphAddChildGraphNode");
    } else {
      const KernelNode node = node_for(command, parameters_);
      check(api().cuGraphAddKernelNode_v2(&added, graph_.get(), after, count, &node),
            command.function->name);
    }
    return added;
  }

  // On a stream that ignores the default one, which other threads may then go on using.
  OwnedHandle capture(const Command& command) {
    Handle made = nullptr;
    if (!capturing_) {
      check(api().cuStreamCreate(&made, ignores_default), "cuStreamCreate");
      capturing_ = own(made, context_, api().cuStreamDestroy_v2);
    }
    check(api().cuStreamBeginCapture_v2(capturing_.get(), relaxed_capture), "cuStreamBeginCapture");
    try {
      call_library(command, capturing_.get());
    } catch (...) {
      if (api().cuStreamEndCapture(capturing_.get(), &made) == 0) api().cuGraphDestroy(made);
      throw;
    }
    check(api().cuStreamEndCapture(capturing_.get(), &made), "cuStreamEndCapture");
    return {made, api().cuGraphDestroy};
  }

  Handle context_, stream_;
  // The graph stays, as its nodes name those of the executable.
  std::shared_ptr<std::byte> capturing_, graph_, executable_;
  std::vector<Handle> nodes_;
  std::vector<void*> parameters_;
};

// It is ordered with the default stream, which is where DLPack's producers and consumers meet.
class CudaStream final : public CommandStream, public Libraries {
 public:
  explicit CudaStream(Handle context) : context_(context) {
    const Current current(context);
    Handle made = nullptr;
    check(api().cuStreamCreate(&made, follows_default), "cuStreamCreate");
    stream_ = own(made, context, api().cuStreamDestroy_v2);
  }

  void launch(const Command& command) override {
    const Current current(context_);
    if (command.function->is_routine()) return call_library(command, stream_.get());
    const KernelNode node = node_for(command, parameters_);
    check(api().cuLaunchKernel(node.func, node.gridDimX, node.gridDimY, node.gridDimZ,
                               node.blockDimX, 1, 1, 0, stream_.get(), node.kernelParams, nullptr),
          command.function->name);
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

  std::unique_ptr<Graph> record(std::span<const Command> commands) override {
    return std::make_unique<Chain>(context_, stream_.get(), commands);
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
  std::shared_ptr<std::byte> stream_;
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

  std::shared_ptr<const Function> load(const Source& source, std::string_view binary) override {
    const Current current(context_);
    Handle module = nullptr;
    check(api().cuModuleLoadData(&module, binary.data()), "cuModuleLoadData");
    auto kernel = std::make_shared<Kernel>(Kernel{{source.name, source.threads}});
    check(api().cuModuleGetFunction(&kernel->handle, module, source.name.c_str()),
          "cuModuleGetFunction");
    return kernel;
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
