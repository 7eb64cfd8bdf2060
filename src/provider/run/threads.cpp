#include "provider/run/threads.hpp"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <filesystem>
#include <fstream>

#include "support/threads/work_share.hpp"

namespace ringlet::provider {
namespace {

// A sleeping worker wakes in 0.1 ms on an idle machine. But the host pins each to a core, where it
// may have to queue behind the spinning workers of every other session.
constexpr std::chrono::milliseconds count_pause{5};
constexpr int max_count_pauses = 60;

thread_local const OrtKernelContext* lender = nullptr;

template <class Task>
void run_on_host(const OrtKernelContext& host, int count, const Task& task) {
  const auto call = [](void* context, size_t index) {
    (*static_cast<const Task*>(context))(static_cast<int>(index));
  };
  check(ort().KernelContext_ParallelFor(&host, call, count, 0, const_cast<Task*>(&task)));
}

// Whether another thread of this process is running, or is waiting for a core.
bool is_another_thread_awake() {
  int awake = 0;
  std::error_code ignored;
  for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task", ignored)) {
    std::string status;
    std::getline(std::ifstream(thread.path() / "stat"), status);
    awake += status.find(") R ") != std::string::npos ? 1 : 0;
  }
  return awake > 1;
}

// Counts the host's threads, up to `most`, by holding each in a task until no more arrive.
int count_threads(const OrtKernelContext& host, int most) {
  std::mutex mutex;
  std::condition_variable closing;
  int present = 0;
  bool is_closed = false;
  run_on_host(host, most, [&](int /*index*/) {
    std::unique_lock lock(mutex);
    if (is_closed) return;
    const int place = ++present;
    for (int pause = 0; place < most && pause < max_count_pauses; ++pause) {
      closing.wait_for(lock, count_pause, [&] { return is_closed; });
      if (place < present) break;
      lock.unlock();  // Or a worker that arrives would be asleep, waiting for it.
      const bool may_be_coming = is_another_thread_awake();
      lock.lock();
      if (!may_be_coming) break;
    }
    if (place == present) {
      is_closed = true;
      closing.notify_all();
    }
    closing.wait(lock, [&] { return is_closed; });
  });
  return present;
}

// Two lines wide, because processors fetch lines in pairs.
struct alignas(128) HostShare : WorkShare {};

// Each of the host's tasks stands for one worker.
void share_out(const OrtKernelContext& host, int64_t count, int size, const ThreadPool::Job& job) {
  thread_local std::vector<HostShare> kept;
  if (std::ssize(kept) < size) kept = std::vector<HostShare>(size);
  const auto workers = static_cast<int>(std::min<int64_t>(count, size));
  const std::span shares(kept.data(), workers);
  for (int worker = 0; worker < workers; ++worker) {
    shares[worker].assign(job, Budget::current(), count, worker, workers,
                          &shares[(worker + 1) % workers]);
  }
  run_on_host(host, workers, [&](int worker) { shares[worker].work(); });
  if (const std::exception_ptr error = shares[0].take_error()) std::rethrow_exception(error);
}

int known_size(const Settings& settings) {
  if (settings.options.threads > 0) return settings.options.threads;
  return std::clamp(settings.session_threads, 0, available_cores());
}

}  // namespace

BorrowedPool::BorrowedPool(const OrtKernelContext& context) { lender = &context; }
BorrowedPool::~BorrowedPool() { lender = nullptr; }

SessionThreads::SessionThreads(const Settings& settings)
    : spins_(settings.options.spins),
      may_borrow_(settings.options.threads == 0),
      size_(known_size(settings)),
      own_(make_thread_pool(size_ > 0 ? size_.load() : available_cores(), spins_)) {}

int SessionThreads::size() const {
  if (const int settled = size_.load(std::memory_order_acquire); settled > 0) return settled;
  const std::scoped_lock lock(mutex_);
  if (size_ == 0 && lender != nullptr) {
    own_ = make_thread_pool(count_threads(*lender, own_->size()), spins_);
    size_ = own_->size();
  }
  return own_->size();
}

void SessionThreads::dispatch(int64_t count, const Job& job) {
  const auto task = [&](int64_t index, int worker) { job.call(job.context, index, worker); };
  const int workers = size();
  if (!borrows_ || lender == nullptr || workers == 1 || count == 0) return own_->run(count, task);
  // The host's pool cannot be entered twice, so the tasks on this thread must not see it.
  const auto give_back = [](const OrtKernelContext* host) { lender = host; };
  const std::unique_ptr<const OrtKernelContext, decltype(give_back)> host(lender);
  lender = nullptr;
  share_out(*host, count, workers, job);
}

}  // namespace ringlet::provider
