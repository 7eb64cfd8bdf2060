#include "provider/threads.hpp"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <filesystem>
#include <fstream>

namespace ringlet::provider {
namespace {

// A sleeping worker wakes in 0.1 ms on an idle machine. But the host pins each to a core, where it
// may have to queue behind the spinning workers of every other session.
constexpr std::chrono::milliseconds roll_call_pause{5};
constexpr int most_roll_call_pauses = 60;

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
int call_roll(const OrtKernelContext& host, int most) {
  std::mutex mutex;
  std::condition_variable closing;
  int present = 0;
  bool is_closed = false;
  run_on_host(host, most, [&](int /*index*/) {
    std::unique_lock lock(mutex);
    if (is_closed) return;
    const int place = ++present;
    for (int pause = 0; place < most && pause < most_roll_call_pauses; ++pause) {
      closing.wait_for(lock, roll_call_pause, [&] { return is_closed; });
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

// One worker's share of the indices. Two lines wide, because processors fetch lines in pairs.
struct alignas(128) Share {
  std::atomic<int64_t> next;
  int64_t end = 0;
  std::exception_ptr error;
};

// Each of the host's tasks stands for one worker, which empties its own share and then the others.
template <class Task>
void share_out(const OrtKernelContext& host, int64_t count, int size, const Task& task) {
  thread_local std::vector<Share> room;
  if (std::ssize(room) < size) room = std::vector<Share>(size);
  const auto workers = static_cast<int>(std::min<int64_t>(count, size));
  const std::span shares(room.data(), workers);
  for (int worker = 0; worker < workers; ++worker) {
    shares[worker].next.store(count * worker / workers, std::memory_order_relaxed);
    shares[worker].end = count * (worker + 1) / workers;
    shares[worker].error = nullptr;
  }
  run_on_host(host, workers, [&](int worker) {
    try {
      for (int step = 0; step < (count > workers ? workers : 1); ++step) {
        Share& share = shares[(worker + step) % workers];
        while (share.next.load(std::memory_order_relaxed) < share.end) {
          const int64_t index = share.next.fetch_add(1, std::memory_order_relaxed);
          if (index < share.end) task(index, worker);
        }
      }
    } catch (...) {
      shares[worker].error = std::current_exception();
    }
  });
  for (const Share& share : shares) {
    if (share.error) std::rethrow_exception(share.error);
  }
}

int known_size(const Settings& settings) {
  if (settings.options.threads > 0) return settings.options.threads;
  return std::clamp(settings.session_threads, 0, available_cores());
}

}  // namespace

Loan::Loan(const OrtKernelContext& context) { lender = &context; }
Loan::~Loan() { lender = nullptr; }

SessionThreads::SessionThreads(const Settings& settings)
    : may_borrow_(settings.options.threads == 0),
      size_(known_size(settings)),
      own_(make_thread_pool(size_ > 0 ? size_.load() : available_cores())) {}

int SessionThreads::size() const {
  if (const int settled = size_.load(std::memory_order_acquire); settled > 0) return settled;
  const std::scoped_lock lock(mutex_);
  if (size_ == 0 && lender != nullptr) {
    own_ = make_thread_pool(call_roll(*lender, own_->size()));
    size_ = own_->size();
  }
  return own_->size();
}

void SessionThreads::dispatch(int64_t count, const void* context, Trampoline call) {
  const auto task = [&](int64_t index, int worker) { call(context, index, worker); };
  const int workers = size();
  if (!borrows_ || lender == nullptr || workers == 1) return own_->run(count, task);
  // The host's pool cannot be entered twice, so the tasks on this thread must not see it.
  const auto give_back = [](const OrtKernelContext* host) { lender = host; };
  const std::unique_ptr<const OrtKernelContext, decltype(give_back)> host(lender);
  lender = nullptr;
  share_out(*host, count, workers, task);
}

}  // namespace ringlet::provider
