// A step's choices form a tree, since what it asks may depend on earlier answers. The search starts
// from the defaults. It changes one answer, then two, and so on, and builds on the fastest first.
#include "gpu/tuning/search.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <limits>
#include <tuple>

#include "runtime/frame.hpp"
#include "support/budget.hpp"

namespace ringlet::gpu {
namespace {

constexpr int max_trials = 48;  // Of one step. Each may have a kernel to compile.
// A smaller gain may be noise, and the defaults are what has been tested most.
constexpr double worthwhile_ratio = 0.97;
constexpr double never = std::numeric_limits<double>::infinity();

struct Candidate {
  Picks picks;  // Up to its last answer that is not a default.
  int changes = 0;
  double parent_seconds = 0;

  bool operator<(const Candidate& other) const {
    return std::tie(changes, parent_seconds) < std::tie(other.changes, other.parent_seconds);
  }
};

// Those that also change one later answer.
void add_children(std::vector<Candidate>& waiting, const Candidate& parent,
                  std::span<const Choice> choices, double seconds) {
  for (size_t at = parent.picks.size(); at < choices.size(); ++at) {
    for (size_t variant = 1; variant < choices[at].variants.size(); ++variant) {
      waiting.push_back({picks_of(choices.first(at)), parent.changes + 1, seconds});
      waiting.back().picks.push_back(choices[at].pick(variant));
    }
  }
}

std::string spell_picks(const Picks& picks) {
  std::string text;
  for (const std::string& pick : picks) text += (text.empty() ? "" : " ") + pick;
  return text;
}

bool is_on_terminal() { return isatty(STDERR_FILENO) != 0; }

// On a terminal, a line that the next one replaces.
void report_trial(std::string_view title, int trial, size_t waiting) {
  if (!is_on_terminal()) return;
  const size_t total = std::min<size_t>(trial + waiting, max_trials);
  const std::string line = fmt::format("ringlet: tuning {}: {} of {}", title, trial, total);
  std::fprintf(stderr, "\r\x1b[K%s", line.c_str());
}

}  // namespace

void report_tuning(std::string_view text) {
  const std::string line = fmt::format("{}ringlet: {}\n", is_on_terminal() ? "\r\x1b[K" : "", text);
  std::fputs(line.c_str(), stderr);
}

std::vector<Choice> prepare_with(const Picks& picks, runtime::KernelState& kernel,
                                 const runtime::Call& call) {
  Choosing choosing(picks);
  kernel.prepare(call);
  return std::move(choosing.asked);
}

Picks find_fastest(const runtime::KernelState& defaults, const runtime::Call& call,
                   Testbed& testbed, std::string_view title) {
  Picks best;
  double best_seconds = never;
  double default_seconds = never;
  std::vector<Candidate> waiting(1);
  int trials = 0;
  while (!waiting.empty() && trials < max_trials) {
    const auto next = std::min_element(waiting.begin(), waiting.end());
    const Candidate candidate = std::move(*next);
    waiting.erase(next);
    report_trial(title, ++trials, waiting.size());

    std::vector<Choice> choices;
    double seconds = never;
    std::string fault = "its results are not the default's";
    try {
      runtime::KernelState kernel = defaults;
      choices = prepare_with(candidate.picks, kernel, call);
      if (trials == 1 || testbed.is_right(kernel)) seconds = testbed.seconds(kernel, best_seconds);
    } catch (const Error& error) {
      if (trials == 1 || error.kind() == ErrorKind::cancelled) throw;
      fault = error.cause().substr(0, error.cause().find('\n'));
    }
    call.frame->control().poll(0);
    Budget::check_time();

    if (seconds == never) {
      report_tuning(fmt::format("{} will not use {}: {}", title,
                                spell_picks(choices.empty() ? candidate.picks : picks_of(choices)),
                                fault));
    } else if (seconds < std::min(best_seconds, worthwhile_ratio * default_seconds)) {
      best = picks_of(choices);
      best_seconds = seconds;
    }
    if (trials == 1) default_seconds = seconds;
    add_children(waiting, candidate, choices, seconds);
  }
  report_tuning(fmt::format("tuned {}: {} takes {:.1f} us, {:.2f} of the default's time ({} tried)",
                            title, spell_picks(best), 1e6 * best_seconds,
                            best_seconds / default_seconds, trials));
  return best;
}

}  // namespace ringlet::gpu
