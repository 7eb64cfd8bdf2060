// The threads that a session's fused nodes run on: as many as the session has.
//
// Where Ringlet runs the whole model, the host's workers sleep and Ringlet uses a pool of its own.
// Where the host runs nodes too, its workers spin between them, so Ringlet borrows those.
#pragma once

#include <atomic>

#include "provider/settings.hpp"
#include "support/fork_safe_mutex.hpp"

namespace ringlet::provider {

// Lets this thread reach the host's pool, for as long as one call of a fused node lasts.
class Loan {
 public:
  explicit Loan(const OrtKernelContext& context);
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;
  ~Loan();
};

class SessionThreads final : public ThreadPool {
 public:
  explicit SessionThreads(const Settings& settings);

  // Called while loading. A count that was given to the provider keeps the pool Ringlet's own.
  void set_shared_with_host(bool is_shared) { borrows_ = is_shared && may_borrow_; }

  // The host does not tell a plugin its count, and shows its pool only to a node that is running.
  // So this is every core while loading, and is settled by the first run that asks.
  int size() const override;

 protected:
  void dispatch(int64_t count, const void* context, Trampoline call) override;

 private:
  bool may_borrow_;
  bool borrows_ = false;
  mutable std::atomic<int> size_;  // Zero until it is settled, and then `own_` is too.
  mutable std::shared_ptr<ThreadPool> own_;
  mutable ForkSafeMutex mutex_;
};

}  // namespace ringlet::provider
