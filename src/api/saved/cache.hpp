// A folder of compiled models, which any number of processes may share. An entry is a .ringlet file
// with only the compiled part. It appears whole, by a rename, and is never changed in place.
#pragma once

#include "api/saved/compiled.hpp"

namespace ringlet {

class CacheEntry {
 public:
  // The entry for this model, all its weights included, as compiled under `key`.
  CacheEntry(const Options& options, const onnx::Model& model, const std::string& key,
             ThreadPool& threads);

  // Nothing if it is missing, unreadable, damaged or not to be trusted.
  std::optional<Compiled> read() const;
  // Evicts others to stay within the limit. Gives a warning if it cannot write.
  std::optional<std::string> write(const Compiled& compiled) const;

 private:
  const Options& options_;
  std::string key_;
  std::string path_;
  ThreadPool& threads_;
};

}  // namespace ringlet
