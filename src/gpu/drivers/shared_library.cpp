#include "gpu/drivers/shared_library.hpp"

#include <dlfcn.h>
#include <link.h>

#include <filesystem>
#include <set>

#include "support/error.hpp"

namespace ringlet::gpu {

SharedLibrary::SharedLibrary(std::string_view what, const std::vector<std::string>& files) {
  const auto open = [this](const std::string& file, int flags) {
    handle_ = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL | flags);
    link_map* loaded = nullptr;
    void* const result = static_cast<void*>(&loaded);
    if (handle_ == nullptr || dlinfo(handle_, RTLD_DI_LINKMAP, result) != 0) return false;
    path_ = loaded->l_name;
    return true;
  };
  for (const std::string& file : files) {
    if (open(file, RTLD_NOLOAD)) return;
  }
  // One file that is there and does not load tells more than the many that are not there.
  std::string failure;
  std::set<std::string> names;
  for (const std::string& file : files) {
    if (open(file, 0)) return;
    const std::string_view message = dlerror();
    const std::string& name = *names.insert(std::filesystem::path(file).filename()).first;
    if (failure.empty() && message.find(name + ": cannot open") == message.npos) failure = message;
  }
  if (!failure.empty()) fail(ErrorKind::unsupported, "{} cannot be loaded: {}", what, failure);
  std::string listed;
  for (const std::string& name : names) listed += (listed.empty() ? "" : " or ") + name;
  fail(ErrorKind::unsupported, "{} is not installed (there is no {})", what, listed);
}

std::string SharedLibrary::neighbour(std::string_view file) const {
  return std::filesystem::path(path_).replace_filename(file);
}

void SharedLibrary::load_neighbour(std::string_view file) const {
  dlopen(neighbour(file).c_str(), RTLD_NOW);
}

SharedLibrary::Symbol SharedLibrary::operator[](const char* name) const {
  void* address = dlsym(handle_, name);
  if (address == nullptr) fail(ErrorKind::unsupported, "{} is too old: it has no {}", path_, name);
  return {address};
}

// $ORIGIN is ringlet/lib, or for the command ringlet/bin.
std::string in_site_packages(std::string_view path) {
  return fmt::format("$ORIGIN/../../{}", path);
}

}  // namespace ringlet::gpu
