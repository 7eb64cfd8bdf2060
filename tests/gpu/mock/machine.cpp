#include "machine.hpp"

#include <dlfcn.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <utility>

namespace mock {
namespace {

constexpr uint64_t device_bit = uint64_t{1} << 52;  // No process has memory there.
constexpr size_t page = 1 << 16;

struct State {
  std::recursive_mutex mutex;
  std::map<std::string, int64_t> counts;
  std::map<uint64_t, size_t> allocations;
  size_t allocated = 0;
};

State& state() {
  static State& only = *new State;
  return only;
}

[[gnu::destructor]] void write_log() {
  const char* path = std::getenv("MOCK_GPU_LOG");
  std::FILE* file = path != nullptr ? std::fopen(path, "w") : nullptr;
  if (file == nullptr) return;
  for (const auto& [name, count] : state().counts)
    std::fprintf(file, "%s %ld\n", name.c_str(), count);
  std::fprintf(file, "leaked_bytes %zu\n", state().allocated);
  std::fclose(file);
}

// What kernel.hpp exports.
struct Entry {
  int parameter_count;
  void (*run)(const int64_t* words);
  // threadIdx, blockIdx, blockDim, gridDim, and the size of a wave if a thread waits only for that.
  unsigned* indices;
  void (**barrier)();
  int pointer_count;
  bool takes_table;
};

// Runs a group's threads in turn, each as far as its next barrier. A wave whose lanes have only met
// each other goes on before the next wave starts.
class Group {
 public:
  static void run(const Entry& entry, const int64_t* words, unsigned threads) {
    static Group group;
    group.entry_ = &entry;
    group.words_ = words;
    *entry.barrier = [] {
      swapcontext(&group.fibers_[group.entry_->indices[0]].context, &group.home_);
    };
    for (unsigned thread = 0; thread < threads; ++thread) {
      Fiber& fiber = group.fibers_[thread];
      getcontext(&fiber.context);
      fiber.context.uc_stack = {.ss_sp = fiber.stack.data(), .ss_size = fiber.stack.size()};
      fiber.context.uc_link = &group.home_;
      makecontext(&fiber.context, [] { group.entry_->run(group.words_), ++group.finished_; }, 0);
    }
    for (group.finished_ = 0; group.finished_ == 0;) {
      for (entry.indices[0] = 0; entry.indices[0] < threads; ++entry.indices[0]) {
        swapcontext(&group.home_, &group.fibers_[entry.indices[0]].context);
        const unsigned wave = std::exchange(entry.indices[4], 0);
        if (wave > 0 && (entry.indices[0] + 1) % wave == 0) entry.indices[0] -= wave;
      }
    }
    if (group.finished_ == threads) return;
    std::fputs("only some of a group's threads reached a barrier\n", stderr);
    std::abort();
  }

 private:
  struct Fiber {
    ucontext_t context;
    std::array<char, 1 << 15> stack;
  };
  std::array<Fiber, 256> fibers_;
  ucontext_t home_;
  const Entry* entry_;
  const int64_t* words_;
  unsigned finished_;
};

std::string read_file(const std::string& path) {
  std::string content;
  std::FILE* file = std::fopen(path.c_str(), "rb");
  for (int next = 0; file != nullptr && (next = std::fgetc(file)) != EOF;)
    content += static_cast<char>(next);
  if (file != nullptr) std::fclose(file);
  return content;
}

}  // namespace

struct Kernel {
  Program program;  // Empty if a real compiler made it.
  const Entry* entry = nullptr;
  bool has_barriers = false;
};

Call::Call(const char* name) : lock_(state().mutex) { ++state().counts[name]; }

Stream* Stream::of(void* handle) {
  static Stream& standard = *new Stream;
  return reinterpret_cast<uintptr_t>(handle) <= 1 ? &standard : static_cast<Stream*>(handle);
}

void Stream::add(Work work) {
  if (capture != nullptr) return capture->nodes.push_back(std::move(work));
  if (follows_default && !of(nullptr)->pending.empty()) {
    pending.emplace_back([event = Event::recorded_in(of(nullptr))] { event.wait(); });
  }
  pending.push_back(std::move(work));
}

void Stream::run_next() {
  const Work work = std::move(pending.front());
  pending.pop_front();
  work();
}

void Stream::synchronise() {
  while (!pending.empty()) run_next();
}

Event Event::recorded_in(Stream* stream) {
  Event event{stream, std::make_shared<bool>(false)};
  stream->add([flag = event.has_passed] { *flag = true; });
  return event;
}

void Event::wait() const {
  while (!*has_passed) stream->run_next();
}

uint64_t allocate(size_t bytes) {
  const char* limit = std::getenv("MOCK_GPU_BYTES");
  if (state().allocated + bytes > (limit != nullptr ? std::stoull(limit) : 1ULL << 32)) return 0;
  auto* memory = static_cast<char*>(
      mmap(nullptr, bytes + page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  mprotect(memory, bytes, PROT_READ | PROT_WRITE);
  std::memset(memory, 0xFF, bytes);  // NaN, in every float type.
  state().allocated += bytes;
  return state()
      .allocations.emplace(reinterpret_cast<uint64_t>(memory) | device_bit, bytes)
      .first->first;
}

int release(uint64_t address) {
  const auto found = state().allocations.find(address);
  if (found == state().allocations.end()) std::abort();
  // The addresses stay reserved, so that no later allocation hides a stale pointer.
  mmap(resolve(address, 0), found->second, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1,
       0);
  state().allocated -= found->second;
  state().allocations.erase(found);
  return 0;
}

char* resolve(uint64_t address, size_t bytes) {
  auto found = state().allocations.upper_bound(address);
  if (found == state().allocations.begin()) return nullptr;
  --found;
  const bool fits = address + bytes <= found->first + found->second;
  return fits ? reinterpret_cast<char*>(address ^ device_bit) : nullptr;  // NOLINT(*-int-to-ptr)
}

int enqueue_copy(void* stream, uint64_t device, void* host, size_t bytes, bool to_device) {
  char* memory = resolve(device, bytes);
  if (memory == nullptr || stream == nullptr) return invalid_value;
  static_cast<Stream*>(stream)->add(
      [=] { to_device ? std::memcpy(memory, host, bytes) : std::memcpy(host, memory, bytes); });
  return 0;
}

// The binary is the path of a shared library, after a character that says if it has barriers.
bool compile(Program& program) {
  std::string text = program.text;
  if (const size_t at = text.find("asm volatile(\"mma.sync.aligned.m16n8k16.row.col.f32.");
      at != std::string::npos) {
    text.replace(at, std::strlen("asm volatile"), "MULTIPLY_IN_WARP");
  }
  const size_t start = text.find("ringlet_");
  const std::string name = text.substr(start, text.find('(', start) - start);
  const std::string stem = MOCK_GPU_FOLDER "/" + name + "-" +
                           std::to_string(std::hash<std::string>()(text + program.flags));
  const bool has_barriers =
      std::min(text.find("sync_shared();"), text.find("sync_global();")) != std::string::npos;
  program.binary = (has_barriers ? "B" : "-") + stem + ".so";
  if (access((stem + ".so").c_str(), F_OK) == 0) return true;

  std::FILE* file = std::fopen((stem + ".cpp").c_str(), "w");
  std::fprintf(file, "%s\nEXPORT(%s)\n", text.c_str(), name.c_str());
  std::fclose(file);
  const std::string command = MOCK_GPU_COMPILE " " + program.flags + " '" + stem + ".cpp' -o '" +
                              stem + ".so' 2>'" + stem + ".log'";
  const int status = std::system(command.c_str());  // NOLINT(bugprone-command-processor)
  program.log = read_file(stem + ".log");
  return status == 0;
}

bool compile_unit(Program& unit) {
  unit.log = "the mock refuses to compile this";
  unit.binary = "U" + unit.flags + "\n" + unit.text;
  return std::getenv("MOCK_GPU_REFUSES") == nullptr;
}

void* load_module(const void* image) {
  const auto* text = static_cast<const char*>(image);
  return new std::string(text[0] == 'U' ? text + 1 : "");
}

// A unit has each source in a namespace, after a line that gives its kernel the unit's name for it.
Kernel* find_kernel(void* module, const char* name) {
  const std::string& unit = *static_cast<std::string*>(module);
  if (unit.empty()) return new Kernel;
  const std::string renaming = std::string(" ") + name + "\n";
  if (unit.find(renaming) == std::string::npos) return nullptr;
  const size_t begin = unit.find(renaming) + renaming.size();
  const std::string source = unit.substr(begin, unit.find("}  // namespace in_", begin) - begin);
  return new Kernel{{.text = source, .flags = unit.substr(0, unit.find('\n'))}};
}

namespace {

bool load_kernel(Kernel& kernel) {
  if (kernel.entry != nullptr || kernel.program.text.empty()) return kernel.entry != nullptr;
  if (!compile(kernel.program)) {
    std::fputs(kernel.program.log.c_str(), stderr);
    return false;
  }
  void* library = dlopen(kernel.program.binary.c_str() + 1, RTLD_NOW);
  kernel.has_barriers = kernel.program.binary[0] == 'B';
  kernel.entry = static_cast<const Entry*>(dlsym(library, "mock_entry"));
  return true;
}

// A pointer loses the bit that keeps the host from using it, and one that lacked it gains it.
void translate_pointers(const Entry& entry, int64_t* words) {
  for (int i = 0; i < entry.pointer_count; ++i) words[i] ^= device_bit;
}

// Points the last word at a copy of the launch's table, as it is now, if it has one.
void translate_table(const Entry& entry, std::vector<int64_t>& words, std::vector<int64_t>& copy) {
  if (!entry.takes_table || words.back() == 0) return;
  const size_t bytes = words.size() * sizeof(int64_t);
  const char* table = resolve(words.back() - sizeof(int64_t), bytes);
  if (table == nullptr) std::abort();
  copy.resize(words.size());
  std::memcpy(copy.data(), table, bytes);
  translate_pointers(entry, &copy[1]);
  words.back() = reinterpret_cast<int64_t>(&copy[1]);
}

}  // namespace

Work bind(Kernel* kernel, std::array<unsigned, 3> grid, unsigned threads, void** arguments) {
  if (!load_kernel(*kernel) || threads == 0 || threads > 256 || grid[0] == 0 || grid[1] != 1 ||
      grid[2] != 1) {
    return {};
  }
  std::vector<int64_t> given(kernel->entry->parameter_count);
  for (size_t i = 0; i < given.size(); ++i) std::memcpy(&given[i], arguments[i], sizeof(int64_t));
  return [=] {
    const Entry& entry = *kernel->entry;
    std::vector<int64_t> words = given;
    std::vector<int64_t> table;
    translate_pointers(entry, words.data());
    translate_table(entry, words, table);
    if (!table.empty()) static_cast<void>(Call("launch_from_table"));
    entry.indices[2] = threads;
    entry.indices[3] = grid[0];
    for (entry.indices[1] = 0; entry.indices[1] < grid[0]; ++entry.indices[1]) {
      // A spare group must return before its first barrier.
      const bool is_spare = !table.empty() && entry.indices[1] >= table[0];
      if (is_spare) *entry.barrier = std::abort;
      if (kernel->has_barriers && !is_spare) {
        Group::run(entry, words.data(), threads);
        continue;
      }
      for (entry.indices[0] = 0; entry.indices[0] < threads; ++entry.indices[0])
        entry.run(words.data());
    }
  };
}

}  // namespace mock
