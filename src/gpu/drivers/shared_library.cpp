#include "gpu/drivers/shared_library.hpp"

#include <dlfcn.h>

#include "support/error.hpp"

namespace ringlet::gpu {

SharedLibrary::SharedLibrary(std::string_view what, const std::vector<std::string>& files) {
  std::string first_failure;
  for (const std::string& file : files) {
    handle_ = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
    file_ = file;
    if (handle_ != nullptr) return;
    const char* failure = dlerror();
    if (first_failure.empty()) first_failure = failure;
  }
  fail(ErrorKind::unsupported, "{} is not installed ({})", what, first_failure);
}

void SharedLibrary::load_neighbour(std::string_view file) const {
  const size_t slash = file_.rfind('/');
  if (slash != std::string::npos) dlopen(file_.substr(0, slash + 1).append(file).c_str(), RTLD_NOW);
}

SharedLibrary::Symbol SharedLibrary::operator[](const char* name) const {
  void* address = dlsym(handle_, name);
  if (address == nullptr) fail(ErrorKind::unsupported, "{} is too old: it has no {}", file_, name);
  return {address};
}

}  // namespace ringlet::gpu
