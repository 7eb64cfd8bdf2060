#include "support/threads/cgroup.hpp"

#include <filesystem>
#include <fstream>
#include <optional>
#include <sstream>

namespace ringlet {
namespace {

bool lists_cpu(const std::string& names) {
  return ("," + names + ",").find(",cpu,") != std::string::npos;
}

// Each line is ID:CONTROLLERS:PATH, and version 2's has no controllers.
std::optional<std::string> own_cgroup(const std::string& root, bool is_version2) {
  std::ifstream file(root + "/proc/self/cgroup");
  std::string id, controllers, path;
  while (getline(file, id, ':') && getline(file, controllers, ':') && getline(file, path)) {
    if (is_version2 ? controllers.empty() : lists_cpu(controllers)) return path;
  }
  return {};
}

}  // namespace

std::vector<std::string> cpu_cgroups(const std::string& root) {
  std::vector<std::string> folders;
  std::ifstream mounts(root + "/proc/self/mountinfo");
  for (std::string line; getline(mounts, line);) {
    const size_t dash = line.find(" - cgroup");
    if (dash == std::string::npos) continue;
    std::string skipped, top, mount_point, type, options;
    std::istringstream(line) >> skipped >> skipped >> skipped >> top >> mount_point;
    std::istringstream(line.substr(dash)) >> skipped >> type >> skipped >> options;
    if (type != "cgroup2" && !lists_cpu(options)) continue;
    folders.push_back(root + mount_point);
    // A container is shown only its own part of the hierarchy, from `top` down.
    const std::filesystem::path own = own_cgroup(root, type == "cgroup2").value_or(top);
    for (const std::filesystem::path& name : own.lexically_relative(top)) {
      if (name == "." || name == "..") break;
      folders.push_back(folders.back() + "/" + name.string());
    }
  }
  return folders;
}

int64_t quota_cores(std::span<const std::string> cgroups) {
  int64_t least = 0;
  for (const std::string& folder : cgroups) {
    int64_t quota = 0;  // Version 2 writes "max" for none, and version 1 writes -1.
    int64_t period = 0;
    if (std::ifstream version2(folder + "/cpu.max"); version2) {
      version2 >> quota >> period;
    } else {
      std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
      std::ifstream(folder + "/cpu.cfs_period_us") >> period;
    }
    if (quota <= 0 || period <= 0) continue;
    const int64_t cores = (quota - 1) / period + 1;
    if (least == 0 || cores < least) least = cores;
  }
  return least;
}

}  // namespace ringlet
