// Gives a native application a copy of ONNX Runtime's table of functions, in which those that make
// and run sessions put Ringlet first. python/ringlet/_exec/ does the same for the Python module,
// which does not go through that table.
#include "provider/exec/stand_in.hpp"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>

#include <array>
#include <cstring>
#include <fstream>
#include <mutex>

#include "provider/exec/ledger.hpp"
#include "provider/exec/registration.hpp"
#include "provider/exec/requests.hpp"
#include "provider/exec/sessions.hpp"
#include "provider/exec/watch.hpp"
#include "support/files/descriptor.hpp"

namespace ringlet::provider {
namespace {

// A later release has a longer table than the headers here, and does not say how long.
constexpr size_t most_functions = 2048;

const OrtApiBase* real_base = nullptr;

// How many of these bytes lie in the same segment as the first.
size_t readable_bytes(const void* start, size_t bytes) {
  std::pair range{reinterpret_cast<uintptr_t>(start), bytes};
  const auto clip = [](dl_phdr_info* object, size_t /*size*/, void* context) {
    auto& [address, count] = *static_cast<std::pair<uintptr_t, size_t>*>(context);
    for (const auto& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
      const uintptr_t offset = address - object->dlpi_addr - segment.p_vaddr;
      if (segment.p_type != PT_LOAD || offset >= segment.p_memsz) continue;
      count = std::min<size_t>(count, segment.p_memsz - offset);
      return 1;
    }
    return 0;
  };
  dl_iterate_phdr(clip, &range);
  return range.second;
}

struct LongTable {
  OrtApi known;
  std::array<void*, most_functions - sizeof(OrtApi) / sizeof(void*)> later;
};

LongTable wrapped_table;

void wrap_table(const OrtApiBase& base) {
  real_base = &base;
  std::memcpy(&wrapped_table, &ort(), readable_bytes(&ort(), sizeof(wrapped_table)));
  if (std::string reason = unfitness_of(base); !reason.empty()) {
    return report_sessions(wrapped_table.known, std::move(reason));
  }
  note_requests(wrapped_table.known);
  place_sessions(wrapped_table.known);
  watch_runs(wrapped_table.known);
}

const OrtApiBase* wrapped_base() noexcept {
  static const OrtApiBase base{[](uint32_t version) noexcept -> const OrtApi* {
                                 const bool exists = real_base->GetApi(version) != nullptr;
                                 return exists ? &wrapped_table.known : nullptr;
                               },
                               real_base->GetVersionString};
  return &base;
}

// A library serves one runtime. For the next, it loads itself again from a file of its own.
decltype(&RingletStandIn) load_another_copy() {
  const int file = memfd_create("libringlet.so", MFD_CLOEXEC);  // It stays open, to keep its path.
  if (file < 0) fail_to("copy", library_path(), ErrorKind::run_error);
  const std::string path = fmt::format("/proc/self/fd/{}", file);
  std::ofstream(path, std::ios::binary) << std::ifstream(library_path(), std::ios::binary).rdbuf();
  void* library = dlopen(path.c_str(), RTLD_NOW);
  if (library == nullptr) fail(ErrorKind::run_error, "{}", dlerror());
  return reinterpret_cast<decltype(&RingletStandIn)>(dlsym(library, "RingletStandIn"));
}

void* stand_in(const char* name, void* real, void* runtime) {
  const OrtApiBase& base = *reinterpret_cast<const OrtApiBase* (*)()>(runtime)();
  if (!adopt_host(base)) {
    static const auto another_copy = load_another_copy();
    return another_copy(name, real, runtime);
  }
  static std::once_flag wrapped;
  std::call_once(wrapped, wrap_table, base);
  if (real == runtime) return reinterpret_cast<void*>(wrapped_base);
  return unfitness_of(base).empty() ? noting_appender(name, real) : real;
}

}  // namespace
}  // namespace ringlet::provider

void* RingletStandIn(const char* name, void* real, void* runtime) noexcept {
  try {
    return ringlet::provider::stand_in(name, real, runtime);
  } catch (const std::exception& error) {
    ringlet::provider::note_for_report(error.what());
    return real;
  }
}
