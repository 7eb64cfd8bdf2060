#include "support/threads/cgroup.hpp"

#include <doctest/doctest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>

namespace ringlet {
namespace {

using MadeUpFiles = std::map<std::string, std::string>;

int64_t cores_given(const std::string& mounts, const std::string& cgroups, MadeUpFiles files) {
  std::string root = std::filesystem::temp_directory_path() / "ringlet-cgroup-XXXXXX";
  REQUIRE(mkdtemp(root.data()) != nullptr);
  files["/proc/self/mountinfo"] = "22 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n" + mounts;
  files["/proc/self/cgroup"] = cgroups;
  for (const auto& [path, content] : files) {
    std::filesystem::create_directories(std::filesystem::path(root + path).parent_path());
    std::ofstream(root + path) << content << '\n';
  }
  const int64_t cores = quota_cores(cpu_cgroups(root));
  std::filesystem::remove_all(root);
  return cores;
}

TEST_CASE("the least quota on the way down to a version 2 cgroup counts") {
  const std::string mount = "30 22 0:26 / /cg rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n";
  const auto cores = [&](const char* own, const char* slice, const char* service) {
    return cores_given(mount, own,
                       {{"/cg/a.slice/cpu.max", slice},
                        {"/cg/a.slice/b:c.service/cpu.max", service},
                        {"/cg/other/cpu.max", "100000 100000"}});
  };
  const char* const own = "0::/a.slice/b:c.service";
  CHECK(cores(own, "max 100000", "250000 100000") == 3);
  CHECK(cores(own, "200000 100000", "max 100000") == 2);
  CHECK(cores(own, "200000 100000", "400000 100000") == 2);
  CHECK(cores(own, "400000 100000", "5000 100000") == 1);
  CHECK(cores(own, "max 100000", "max 100000") == 0);
  CHECK(cores("0::/", "200000 100000", "max 100000") == 0);
  CHECK(cores_given(mount, "0::/", {{"/cg/cpu.max", "400000 100000"}}) == 4);
  CHECK(cores_given(mount, "0::/../outside", {{"/outside/cpu.max", "400000 100000"}}) == 0);
}

TEST_CASE("a version 1 quota is found in the hierarchy that has the cpu controller") {
  const auto cores = [](const std::string& top) {
    const std::string mounts =
        "31 22 0:27 / /cg/cpuset rw - cgroup cgroup rw,cpuset\n"
        "32 22 0:28 / /cg/unified rw - cgroup2 cgroup2 rw\n"
        "33 22 0:29 " +
        top + " /cg/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n";
    MadeUpFiles files;
    for (const auto& [folder, quota] :
         MadeUpFiles{{"", "600000"}, {"/pod", "-1"}, {"/pod/job", "300000"}, {"/job", "200000"}}) {
      files["/cg/cpu,cpuacct" + folder + "/cpu.cfs_quota_us"] = quota;
      files["/cg/cpu,cpuacct" + folder + "/cpu.cfs_period_us"] = "100000";
    }
    return cores_given(mounts, "5:cpuset:/job\n4:cpu,cpuacct:/pod/job\n0::/", files);
  };
  CHECK(cores("/") == 3);
  CHECK(cores("/pod") == 2);
  CHECK(cores("/pod/job") == 6);
}

}  // namespace
}  // namespace ringlet
