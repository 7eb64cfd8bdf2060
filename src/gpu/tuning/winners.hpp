// The variants that have won on one device. A file has a line for each step and class of shapes,
// with its key and then its picks, between tabs.
#pragma once

#include <mutex>
#include <optional>
#include <unordered_map>

#include "gpu/tuning/choices.hpp"

namespace ringlet::gpu {

// Any number of threads and processes may share a file.
class Winners {
 public:
  // With no folder, they last as long as this does. `device` says all that they depend on.
  Winners(const std::string& folder, std::string_view device);

  std::optional<Picks> find(std::string_view key) const;
  void reload();  // Learns what others have added.
  // Throws if the file cannot be written, but remembers all the same.
  void add(std::string_view key, const Picks& picks);

 private:
  std::string folder_, path_;
  mutable std::mutex mutex_;
  std::unordered_map<std::string, Picks> by_digest_;
};

}  // namespace ringlet::gpu
