// Reading a mapped file past its end raises SIGBUS, as happens when `cp` writes over a model that
// is being loaded. Within a guarded mapping such a read gives zeros instead, and is noted.
#pragma once

#include <atomic>
#include <cstddef>

namespace ringlet {

// The process's handler for SIGBUS is replaced while any of these lives. It is passed all the
// signals that are not about a guarded mapping.
class TruncationGuard {
 public:
  TruncationGuard(char* start, size_t size);
  TruncationGuard(const TruncationGuard&) = delete;
  TruncationGuard& operator=(const TruncationGuard&) = delete;
  ~TruncationGuard();

  bool has_tripped() const { return has_tripped_; }
  static bool has_any_tripped();

  // Puts zeros in the place of the mapping if the address lies in it, and says whether it did.
  bool absorb_fault(const char* address);

 private:
  char* start_;
  size_t size_;
  std::atomic<bool> has_tripped_ = false;
};

}  // namespace ringlet
