// A folder that only this user can enter, and that is removed with all that it holds.
#pragma once

#include <cstdlib>
#include <filesystem>

#include "support/error.hpp"

namespace ringlet::cli {

class TemporaryFolder {
 public:
  TemporaryFolder()
      : path(absolute(std::filesystem::temp_directory_path() / "ringlet-XXXXXX").string()) {
    if (mkdtemp(path.data()) == nullptr) {
      throw std::system_error(errno, std::generic_category(), "cannot create " + quote(path));
    }
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }

  std::string path;
};

}  // namespace ringlet::cli
