// Measures what this machine can do at best, and prints it as JSON: `limits THREADS`.
//
// It shares no code with Ringlet, and floors.py compiles it for the machine that it runs on.
#include <sched.h>
#include <sys/mman.h>

#include <algorithm>
#include <barrier>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <thread>
#include <vector>

namespace {

#if defined(__AVX512F__)
constexpr size_t vector_bytes = 64;
#elif defined(__AVX__)
constexpr size_t vector_bytes = 32;
#else
constexpr size_t vector_bytes = 16;
#endif
using Floats = float __attribute__((vector_size(vector_bytes)));

// Enough independent sums to hide the latency of two units, and few enough for 16 registers.
constexpr size_t chains = 12;
// Several streams at once keep more reads in flight than one does.
constexpr size_t streams = 4;
constexpr size_t huge_page = 2 << 20;
constexpr size_t smallest_set = 32 << 10;
constexpr size_t largest_set = 512 << 20;
// A shared machine has slow spells, so the trials are spread over several sweeps.
constexpr int sweeps = 4;
constexpr int trials = 3;

// The compiler must take the value as read.
void keep(const Floats& value) { asm volatile("" : : "m"(value) : "memory"); }

// Gives the calling thread a core of its own: trials are too short for the scheduler to spread
// them.
void pin(int thread) {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) != 0) return;
  int countdown = thread % CPU_COUNT(&cores);
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &cores) && countdown-- != 0) CPU_CLR(core, &cores);
  }
  sched_setaffinity(0, sizeof cores, &cores);
}

// The least time, over several trials, for all the threads to do their work at once.
double best_seconds(int threads, const std::function<void(int thread)>& work) {
  using Clock = std::chrono::steady_clock;
  std::vector<Clock::time_point> times;
  times.reserve(trials + 1);
  std::barrier together(threads, [&]() noexcept { times.push_back(Clock::now()); });
  std::vector<std::jthread> team;
  for (int thread = 0; thread < threads; ++thread) {
    team.emplace_back([&, thread] {
      pin(thread);
      together.arrive_and_wait();
      for (int trial = 0; trial < trials; ++trial) {
        work(thread);
        together.arrive_and_wait();
      }
    });
  }
  team.clear();
  auto best = Clock::duration::max();
  for (int trial = 0; trial < trials; ++trial)
    best = std::min(best, times[trial + 1] - times[trial]);
  return std::chrono::duration<double>(best).count();
}

double multiply_adds_per_second(int threads) {
  constexpr size_t rounds = 1'000'000;
  const double seconds = best_seconds(threads, [](int thread) {
    const Floats half = Floats{} + 1.0F / static_cast<float>(thread + 2);
    Floats sums[chains];
#pragma GCC unroll 16
    for (size_t chain = 0; chain < chains; ++chain) sums[chain] = half + static_cast<float>(chain);
    for (size_t round = 0; round < rounds; ++round) {
#pragma GCC unroll 16
      for (Floats& sum : sums) sum = sum * half + half;
    }
    Floats total{};
#pragma GCC unroll 16
    for (const Floats& sum : sums) total += sum;
    keep(total);
  });
  constexpr size_t lanes = vector_bytes / sizeof(float);
  return static_cast<double>(threads * rounds * chains * lanes) / seconds;
}

void read_all(const Floats* data, size_t stream_length) {
  Floats sums[2 * streams]{};
  for (size_t i = 0; i + 2 <= stream_length; i += 2) {
#pragma GCC unroll 16
    for (size_t k = 0; k < 2 * streams; ++k) sums[k] += data[k / 2 * stream_length + i + k % 2];
  }
  Floats total{};
#pragma GCC unroll 16
  for (const Floats& sum : sums) total += sum;
  keep(total);
}

// Each thread reads its own share of the working set, again and again.
double bytes_per_second(int threads, const Floats* memory, size_t working_set) {
  const size_t stream_length = working_set / vector_bytes / threads / streams / 2 * 2;
  const size_t passes = std::max<size_t>(1, largest_set / working_set);
  const double seconds = best_seconds(threads, [&](int thread) {
    for (size_t pass = 0; pass < passes; ++pass) {
      read_all(memory + thread * streams * stream_length, stream_length);
    }
  });
  return static_cast<double>(passes * threads * streams * stream_length * vector_bytes) / seconds;
}

}  // namespace

int main(int count, char** words) {
  const int threads = count == 2 ? static_cast<int>(std::strtol(words[1], nullptr, 10)) : 0;
  const std::unique_ptr<void, void (*)(void*)> memory(std::aligned_alloc(huge_page, largest_set),
                                                      std::free);
  if (threads < 1 || memory == nullptr) return 2;
  madvise(memory.get(), largest_set, MADV_HUGEPAGE);
  std::memset(memory.get(), 0x3c, largest_set);  // Small normal floats.

  double peak = 0;
  std::map<size_t, double> bandwidths;
  for (int sweep = 0; sweep < sweeps; ++sweep) {
    for (size_t set = smallest_set; set <= largest_set; set *= 2) {
      const double rate = bytes_per_second(threads, static_cast<const Floats*>(memory.get()), set);
      bandwidths[set] = std::max(bandwidths[set], rate);
      peak = std::max(peak, multiply_adds_per_second(threads));
    }
  }
  std::printf(R"({"multiply_adds": %g, "bandwidths": [)", peak);
  for (const auto& [set, rate] : bandwidths) {
    std::printf("[%zu, %g]%s", set, rate, set < largest_set ? ", " : "]}\n");
  }
  return 0;
}
