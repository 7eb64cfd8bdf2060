// A folder of compiled models, which any number of processes may share. An entry is a .ringlet file
// with only the compiled part. It appears whole, by a rename, and is never changed in place.
#pragma once

#include "api/compiled.hpp"

namespace ringlet {

class CacheEntry {
 public:
  // The entry for this model, all its weights included, as compiled under `key`.
  CacheEntry(std::string folder, const onnx::Model& model, const std::string& key,
             ThreadPool& threads);

  // Nothing if it is missing, unreadable or damaged.
  std::optional<Compiled> read() const;
  // Gives a warning if it cannot.
  std::optional<std::string> write(const Compiled& compiled) const;

 private:
  std::string folder_;
  std::string key_;
  std::string path_;
  ThreadPool& threads_;
};

}  // namespace ringlet
