// The method is that of python/ringlet/_exec/watch.py and difference.py, which give its reasons.
#include "provider/exec/comparison.hpp"

#include <algorithm>
#include <cmath>
#include <thread>

#include "provider/host/values.hpp"
#include "support/threads/fork_safe_mutex.hpp"
#include "tools/profile/timing.hpp"
#include "tools/verify/compare.hpp"

namespace ringlet::provider {
namespace {

constexpr std::chrono::duration<double> settling_time(0.0025);  // Until idle threads are asleep.
constexpr double longest_warmed_call = 0.01;
constexpr double least_scale = 0.1;

// The largest difference between floats, as a share of its output's largest magnitude.
struct OutputDifference {
  double relative = 0;
  double absolute = 0;
  const char* output = "";
  bool is_unequal = false;  // A type, a shape, an integer or a string differs.

  void include(const char* name, const Tensor& actual, const Tensor& expected) {
    const double any = std::numeric_limits<double>::infinity();
    const tools::Comparison found =
        tools::compare(Datum::of(actual), Datum::of(expected), {.atol = any});
    const double gap = found.largest_difference;
    if (!is_float(expected.dtype) || gap == 0) {
      is_unequal |= !found.mismatch.empty();
      return;
    }
    double scale = std::max(gap, least_scale);
    for (const double element : expected.reals()) {
      if (std::isfinite(element)) scale = std::max(scale, std::abs(element));
    }
    const double share = std::isfinite(gap) ? gap / scale : any;
    if (share > relative) *this = {share, gap, name, is_unequal};
  }

  // The host shows a map as two items: its keys, and its values.
  void include(const char* name, const OrtValue& actual, const OrtValue& expected) {
    const bool is_there = ask(ort().HasValue, &expected) != 0;
    if (is_there != (ask(ort().HasValue, &actual) != 0)) is_unequal = true;
    if (!is_there || ask(ort().HasValue, &actual) == 0) return;
    if (ask(ort().IsTensor, &expected) != 0) {
      return include(name, view_tensor(actual), view_tensor(expected));
    }
    OrtAllocator* allocator = nullptr;
    check(ort().GetAllocatorWithDefaultOptions(&allocator));
    const auto [fewer, more] =
        std::minmax({ask(ort().GetValueCount, &actual), ask(ort().GetValueCount, &expected)});
    is_unequal |= fewer != more;
    for (int item = 0; item < fewer; ++item) {
      include(name, *create(ort().ReleaseValue, ort().GetValue, &actual, item, allocator),
              *create(ort().ReleaseValue, ort().GetValue, &expected, item, allocator));
    }
  }
};

template <class Outputs>
OutputDifference difference_of(const PlainRun& run, const Outputs& actual,
                               const Rehearsal& theirs) {
  OutputDifference found;
  for (size_t i = 0; i < run.output_count; ++i) {
    found.include(run.output_names[i], *actual[i], *theirs.outputs[i]);
  }
  return found;
}

Rehearsal run_aside(PlainRun run, OrtSession& session) {
  std::vector<OrtValue*> outputs(run.output_count);
  run.outputs = outputs.data();
  const tools::Stopwatch running;
  check(run(&session));
  Rehearsal rehearsal{.seconds = running.seconds()};
  for (OrtValue* output : outputs) rehearsal.outputs.emplace_back(output, ort().ReleaseValue);
  return rehearsal;
}

// Repeats a call until this session's threads are awake, and the other's are asleep.
void warm_up(const PlainRun& run, OrtSession& session) {
  const tools::Stopwatch warming;
  do {
    run_aside(run, session);
  } while (warming.seconds() < settling_time.count());
}

}  // namespace

std::optional<Rehearsal> rehearse(const PlainRun& run, OrtSession& twin, OrtSession& ours,
                                  Record& record) {
  std::optional<Rehearsal> rehearsal;
  try {
    rehearsal = run_aside(run, twin);
    if (record.compared == 0) {
      const OutputDifference own = difference_of(run, run_aside(run, twin).outputs, *rehearsal);
      if (own.is_unequal || own.absolute > 0) record.is_random = 1;
    }
    // Extra runs would move a seeded model along its sequence.
    if (rehearsal->seconds > longest_warmed_call || record.is_random != 0) {
      std::this_thread::sleep_for(settling_time);
      return rehearsal;
    }
    warm_up(run, twin);
    rehearsal = run_aside(run, twin);
  } catch (const std::exception& error) {
    write_text(record.cpu_failure, error.what());
    return std::nullopt;
  }
  ort().ReleaseStatus(guarded([&] { warm_up(run, ours); }));  // The real call will deal with that.
  return rehearsal;
}

void compare_with(const Rehearsal& rehearsal, const PlainRun& run, double seconds, Record& record) {
  if (rehearsal.seconds > longest_warmed_call) std::this_thread::sleep_for(settling_time);
  try {
    const OutputDifference found = difference_of(run, run.outputs, rehearsal);
    ++record.compared;
    record.compared_seconds += seconds;
    record.cpu_seconds += rehearsal.seconds;
    record.unequal += found.is_unequal ? 1 : 0;
    static ForkSafeMutex mutex;
    const std::scoped_lock lock(mutex);
    if (found.relative <= record.relative) return;
    record.relative = found.relative;
    record.absolute = found.absolute;
    write_text(record.output, found.output);
  } catch (const std::exception& error) {
    write_text(record.cpu_failure, error.what());
  }
}

}  // namespace ringlet::provider
