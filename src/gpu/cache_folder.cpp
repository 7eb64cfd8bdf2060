#include "gpu/cache_folder.hpp"

#include <cstdlib>

namespace ringlet::gpu {

std::string user_cache_folder(const std::string& name) {
  if (const char* chosen = std::getenv("RINGLET_CACHE_DIR")) {
    return *chosen == 0 ? "" : chosen + ("/" + name);
  }
  const char* caches = std::getenv("XDG_CACHE_HOME");
  if (caches != nullptr && *caches != 0) return caches + ("/ringlet/" + name);
  const char* home = std::getenv("HOME");
  return home != nullptr && *home != 0 ? home + ("/.cache/ringlet/" + name) : "";
}

}  // namespace ringlet::gpu
