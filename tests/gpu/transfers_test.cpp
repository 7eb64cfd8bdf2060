// Which copies share a launch.
#include "gpu/transfers.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <random>
#include <set>

namespace ringlet::gpu {
namespace {

std::array<std::byte, 1024> copied_memory;

std::set<const std::byte*> bytes_of(const StridedCopy& copy, bool is_written) {
  std::set<const std::byte*> bytes;
  const StridedCopy::Axis& inner = copy.axes[0];
  const StridedCopy::Axis& outer = copy.axes[1];
  for (int64_t i = 0; i < copy.unit * inner.extent * outer.extent; ++i) {
    const int64_t across = i / copy.unit % inner.extent;
    const int64_t down = i / copy.unit / inner.extent;
    bytes.insert(i % copy.unit +
                 (is_written ? copy.to + across * inner.to_step + down * outer.to_step
                             : copy.from + across * inner.from_step + down * outer.from_step));
  }
  return bytes;
}

bool meet(const std::set<const std::byte*>& a, const std::set<const std::byte*>& b) {
  return std::ranges::any_of(a, [&](const std::byte* byte) { return b.contains(byte); });
}

TEST_CASE("copies share a launch only if neither touches what the other writes") {
  std::mt19937 random(1);
  const auto draw = [&](int64_t low, int64_t high) {
    return low + static_cast<int64_t>(random() % (high - low + 1));
  };
  const auto draw_copy = [&] {
    StridedCopy copy{&copied_memory[draw(400, 500)], &copied_memory[draw(300, 700)], draw(1, 2)};
    copy.axes[0] = {draw(1, 3), draw(-2, 2), draw(-2, 2)};
    copy.axes[1] = {draw(1, 4), 12 * draw(-1, 2), 12 * draw(-1, 2)};
    return copy;
  };
  int shared = 0;
  int wrong = 0;
  for (int trial = 0; trial < 5000; ++trial) {
    const StridedCopy a = draw_copy();
    const StridedCopy b = draw_copy();
    CopyLaunch launch;
    if (!launch.try_add(a) || !launch.try_add(b)) continue;
    ++shared;
    wrong += static_cast<int>(meet(bytes_of(a, true), bytes_of(b, true)) ||
                              meet(bytes_of(a, true), bytes_of(b, false)) ||
                              meet(bytes_of(a, false), bytes_of(b, true)));
  }
  CHECK(wrong == 0);
  CHECK(shared > 2500);
}

TEST_CASE("a cache's old and new positions share a launch") {
  CopyLaunch launch;
  CHECK(launch.try_add({&copied_memory[0], &copied_memory[500], 4, {{{6, 4, 4}, {8, 32, 24}}}}));
  CHECK(launch.try_add({&copied_memory[24], &copied_memory[900], 4, {{{2, 4, 4}, {8, 32, 8}}}}));
  CHECK_FALSE(launch.try_add({&copied_memory[60], &copied_memory[1000], 4}));
}

}  // namespace
}  // namespace ringlet::gpu
