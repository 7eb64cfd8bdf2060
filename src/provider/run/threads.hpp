// The threads that a session's fused nodes run on: as many as the session has.
//
// Where Ringlet runs the whole model, the host's workers sleep and Ringlet uses its own.
// Where the host runs nodes too, its workers spin between them, so Ringlet borrows those.
#pragma once

#include <atomic>

#include "provider/settings.hpp"
#include "support/threads/fork_safe_mutex.hpp"

namespace ringlet::provider {

// Lets this thread reach the host's pool, for as long as one call of a fused node lasts.
class BorrowedPool {
 public:
  explicit BorrowedPool(const OrtKernelContext& context);
  BorrowedPool(const BorrowedPool&) = delete;
  BorrowedPool& operator=(const BorrowedPool&) = delete;
  ~BorrowedPool();
};

class SessionThreads final : public ThreadPool {
 public:
  explicit SessionThreads(const Settings& settings);

  // Called while loading. A count that was given to the provider keeps the pool Ringlet's own.
  void set_shared_with_host(bool is_shared) { borrows_ = is_shared && may_borrow_; }

  // The host does not tell a plugin its count, and shows its pool only to a node that is running.
  // So this is every core while loading, and is settled by the first run that asks.
  int size() const override;
  std::atomic<int>& runs() override { return counter_->runs(); }

 protected:
  void dispatch(int64_t count, const Job& job) override;

 private:
  bool spins_;
  bool may_borrow_;
  bool borrows_ = false;
  mutable std::atomic<int> size_;  // Zero until it is settled, and then `own_` is too.
  mutable std::shared_ptr<ThreadPool> own_;
  const std::shared_ptr<ThreadPool> counter_ = own_;  // Any pool of the process counts its runs.
  mutable ForkSafeMutex mutex_;
};

}  // namespace ringlet::provider
