#include "runtime/frame_pool.hpp"

#include <algorithm>
#include <mutex>

#include "runtime/frame.hpp"
#include "support/clock.hpp"

namespace ringlet::runtime {
namespace {

// A new frame costs about one slow run, so memory is kept until it has been spare for both of
// these. Sizes that take turns more quickly keep the memory of the largest.
constexpr double seconds_spare = 1;
constexpr int64_t runs_spare = 16;

void retire(std::unique_ptr<Frame> frame) { frame->release_pages(); }

}  // namespace

FramePool::FramePool() = default;
FramePool::~FramePool() = default;

FramePool::Lease::Lease(FramePool& pool, const void* device_stream)
    : pool_(pool), device_stream_(device_stream) {
  const std::scoped_lock lock(pool.mutex_);
  std::vector<Idle>& idle = pool.idle_;
  const auto last =
      std::ranges::find(idle.rbegin(), idle.rend(), device_stream, &Idle::device_stream);
  if (last == idle.rend()) return;
  frame = std::move(last->frame);
  history_ = last->history;
  idle.erase(std::next(last).base());
}

FramePool::Lease::~Lease() {
  if (!frame) return;
  const double now = history_.used = coarse_seconds();
  if (history_.reviewed == 0) history_.reviewed = now;
  if (++history_.runs_since_review >= runs_spare && now - history_.reviewed >= seconds_spare) {
    if (frame->review_for_excess()) {
      retire(std::move(frame));
      return;
    }
    history_ = {now, now};
  }

  std::vector<std::unique_ptr<Frame>> stale;
  {
    const std::scoped_lock lock(pool_.mutex_);
    std::vector<Idle>& idle = pool_.idle_;
    while (!idle.empty() && now - idle.front().history.used > seconds_spare) {
      stale.push_back(std::move(idle.front().frame));
      idle.erase(idle.begin());
    }
    idle.push_back({std::move(frame), history_, device_stream_});
  }
  for (std::unique_ptr<Frame>& each : stale) retire(std::move(each));
}

void FramePool::trim() {
  std::unique_lock lock(mutex_);
  std::vector<Idle> all = std::exchange(idle_, {});
  lock.unlock();
  for (Idle& each : all) retire(std::move(each.frame));
}

}  // namespace ringlet::runtime
