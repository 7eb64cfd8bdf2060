// The library that `ringlet exec` preloads into every process of its command. It catches each way
// of reaching ONNX Runtime's exported functions, and has libringlet stand in for them.
//
//   linked       The loader finds these definitions first. They have no version, so they satisfy a
//                reference to any release's.
//   looked up    A lookup on the runtime's own handle passes them by, so dlsym is caught as well.
//
// Most processes never use ONNX Runtime, and some bring a libstdc++ of their own. So this needs
// only the C library, and loads nothing until it is called.
#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "provider/exec/stand_in.hpp"

namespace {

#if defined(__x86_64__)
constexpr const char* dlsym_version = "GLIBC_2.2.5";
#elif defined(__aarch64__)
constexpr const char* dlsym_version = "GLIBC_2.17";
#else
constexpr const char* dlsym_version = "GLIBC_2.34";
#endif
constexpr const char* api_base_name = "OrtGetApiBase";
constexpr size_t least_runtime_bytes = 2 << 20;  // A build with few operators has about 3 MB.

using Lookup = void* (*)(void* handle, const char* name);

std::atomic<Lookup> known_dlsym;

// The C library's, or that of another library that catches it.
Lookup next_dlsym() {
  if (known_dlsym == nullptr) {
    const auto original = reinterpret_cast<Lookup>(dlvsym(RTLD_NEXT, "dlsym", dlsym_version));
    known_dlsym = reinterpret_cast<Lookup>(original(RTLD_NEXT, "dlsym"));
  }
  return known_dlsym;
}

link_map* object_at(const void* address) {
  Dl_info ignored{};
  void* object = nullptr;
  dladdr1(address, &ignored, &object, RTLD_DL_LINKMAP);
  return static_cast<link_map*>(object);
}

link_map* this_library() { return object_at(&known_dlsym); }

void* unless_ours(void* function) {
  return function != nullptr && object_at(function) != this_library() ? function : nullptr;
}

// Searches a library and those that it is linked to.
void* find_from(const link_map* object, const char* name) {
  if (object == nullptr || *object->l_name == '\0') return nullptr;
  void* handle = dlopen(object->l_name, RTLD_LAZY | RTLD_NOLOAD);
  if (handle == nullptr) return nullptr;
  void* function = next_dlsym()(handle, name);
  dlclose(handle);
  return unless_ours(function);
}

// What the caller would have got. A Python module or a JNI library has its runtime to itself, out
// of RTLD_NEXT's sight, and a process may hold several.
void* find_for(const void* caller, const char* name) {
  void* function = find_from(object_at(caller), name);
  return function != nullptr ? function : next_dlsym()(RTLD_NEXT, name);
}

// A tail call hides the true caller, and any runtime must then do.
void* find_runtime(const void* caller) {
  void* runtime = find_for(caller, api_base_name);
  for (const link_map* object = this_library(); runtime == nullptr && object != nullptr;) {
    runtime = find_from(object, api_base_name);
    object = object->l_next;
  }
  return runtime;
}

// Gives false if there is no such path. The report reads the folder when the command has ended.
bool path_in_folder(char (&path)[PATH_MAX], const char* name, size_t number, const char* suffix) {
  const char* folder = std::getenv(ringlet::provider::folder_variable);
  return folder != nullptr &&
         std::snprintf(path, PATH_MAX, "%s/%s%zu%s", folder, name, number, suffix) < PATH_MAX;
}

void note_failure(const char* cause) {
  char path[PATH_MAX];
  if (!path_in_folder(path, "native", getpid(), ".note")) return;
  if (std::FILE* note = std::fopen(path, "we")) {
    std::fprintf(note, "%s cannot load Ringlet: %s", program_invocation_name, cause);
    std::fclose(note);
  }
}

void* load_ringlet() {
  char own[PATH_MAX];
  char path[PATH_MAX + 16];
  if (realpath(this_library()->l_name, own) == nullptr) return nullptr;
  *std::strrchr(own, '/') = '\0';
  std::snprintf(path, sizeof(path), "%s/libringlet.so", own);
  void* library = dlopen(path, RTLD_NOW);
  if (library == nullptr) note_failure(dlerror());
  return library;
}

// Gives `real` itself, which may be null, if Ringlet has nothing for it.
void* stand_in(const char* name, void* real, void* runtime) {
  const bool is_wanted = std::getenv(ringlet::provider::folder_variable) != nullptr;
  if (void* library = is_wanted && runtime != nullptr ? load_ringlet() : nullptr) {
    // Ringlet keeps the runtime's addresses, so that stays loaded from now on.
    dlopen(object_at(runtime)->l_name, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
    void* ask = next_dlsym()(library, "RingletStandIn");
    real = reinterpret_cast<decltype(&RingletStandIn)>(ask)(name, real, runtime);
  }
  dlerror();  // None of these searches is the application's.
  return real;
}

void* bind(const void* caller, const char* name) {
  void* runtime = find_runtime(caller);
  const bool is_api_base = std::strcmp(name, api_base_name) == 0;
  void* real = is_api_base ? runtime : find_from(object_at(runtime), name);
  if (void* function = stand_in(name, real, runtime)) return function;
  std::fprintf(stderr, "%s: undefined symbol: %s\n", program_invocation_name, name);
  _exit(127);  // As the loader would have.
}

// Allocators and sanitizers call dlsym before strcmp works.
bool begins_with(const char* name, const char* prefix) {
  for (; *prefix != '\0'; ++prefix, ++name) {
    if (*name != *prefix) return false;
  }
  return true;
}

[[gnu::noinline]] void* look_up(void* handle, const char* name, const void* caller) {
  void* real = next_dlsym()(handle, name);
  const bool is_ours = real != nullptr && unless_ours(real) == nullptr;
  if (is_ours || handle == RTLD_DEFAULT) real = find_for(caller, name);
  if (real == nullptr) return nullptr;
  const bool is_api_base = std::strcmp(name, api_base_name) == 0;
  return stand_in(name, real, is_api_base ? real : find_from(object_at(real), api_base_name));
}

// No hook reaches a runtime that is linked statically. So a process leaves a link to each file that
// is large enough to hold one, and the report looks inside those.
int link_if_large(dl_phdr_info* object, size_t /*size*/, void* /*unused*/) {
  size_t bytes = 0;
  for (int i = 0; i < object->dlpi_phnum; ++i) {
    if (object->dlpi_phdr[i].p_type == PT_LOAD) bytes += object->dlpi_phdr[i].p_filesz;
  }
  char file[PATH_MAX];
  char path[PATH_MAX];
  const char* name = *object->dlpi_name != '\0' ? object->dlpi_name : "/proc/self/exe";
  if (bytes >= least_runtime_bytes && realpath(name, file) != nullptr &&
      path_in_folder(path, std::strrchr(file, '/') + 1, bytes, ".loaded")) {
    [[maybe_unused]] const int ignored = symlink(file, path);  // Another process may have.
  }
  return 0;
}

[[gnu::constructor, gnu::destructor]] void link_large_files() {
  const int cause = errno;
  dl_iterate_phdr(link_if_large, nullptr);
  errno = cause;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

// The C library tells what RTLD_NEXT means from the return address, so the last line must be a
// jump: this file is always optimised.
void* dlsym(void* handle, const char* name) noexcept {
  if (begins_with(name, api_base_name) || begins_with(name, "OrtSessionOptionsAppend")) {
    return look_up(handle, name, __builtin_return_address(0));
  }
  return next_dlsym()(handle, name);
}

const void* OrtGetApiBase() {
  // Some programs ask before every call.
  thread_local const void* last_caller = nullptr;
  thread_local const void* answer = nullptr;
  const void* caller = __builtin_return_address(0);
  if (caller != last_caller) {
    answer = reinterpret_cast<const void* (*)()>(bind(caller, api_base_name))();
    last_caller = caller;
  }
  return answer;
}

// NOLINTBEGIN(bugprone-macro-parentheses): it defines a function.
#define RINGLET_APPENDER(provider)                                                       \
  void* OrtSessionOptionsAppendExecutionProvider_##provider(void* options, int number) { \
    void* function = bind(__builtin_return_address(0), __func__);                        \
    return reinterpret_cast<void* (*)(void*, int)>(function)(options, number);           \
  }
// NOLINTEND(bugprone-macro-parentheses)
RINGLET_APPENDER(CPU)
RINGLET_APPENDER(CUDA)
RINGLET_APPENDER(Dnnl)
RINGLET_APPENDER(MIGraphX)
RINGLET_APPENDER(ROCM)
RINGLET_APPENDER(Tensorrt)
}
#pragma GCC visibility pop
