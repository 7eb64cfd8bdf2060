// The limit that Linux's control groups put on this process's processor time.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace ringlet {

// The folders of the process's cgroup and of those around it, in either version's hierarchy.
// `root` is put before every path.
std::vector<std::string> cpu_cgroups(const std::string& root = "");

// The least of their quotas in whole cores, or 0 if none has one.
int64_t quota_cores(std::span<const std::string> cgroups);

}  // namespace ringlet
