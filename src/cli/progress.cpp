#include "cli/progress.hpp"

#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <indicators/progress_spinner.hpp>
#include <mutex>
#include <optional>
#include <sstream>
#include <thread>
#include <vector>

namespace ringlet::cli {
namespace {

constexpr std::chrono::milliseconds quiet_start{500}, frame_period{100};

struct ProgressLine {
  std::mutex mutex;  // Guards the rest, and the terminal itself.
  std::condition_variable finished;
  std::vector<tools::Activity> activities;
  bool has_line = false;
  std::thread painter;

  // The terminal cuts a line that is too long, since one that wrapped could not be erased.
  void replace_line(const std::string& text) {
    if (has_line || !text.empty()) std::fprintf(stderr, "\r\x1b[K\x1b[?7l%s\x1b[?7h", text.c_str());
    has_line = !text.empty();
  }

  void paint_until_finished() {
    namespace option = indicators::option;
    std::ostringstream frame;
    indicators::ProgressSpinner spinner{option::Stream{frame}, option::ShowElapsedTime{true}};
    spinner.set_progress(0);  // Starts its clock.
    std::unique_lock lock(mutex);
    const auto is_idle = [&] { return activities.empty(); };
    for (auto wait = quiet_start; !finished.wait_for(lock, wait, is_idle); wait = frame_period) {
      std::string text;
      std::optional<double> fraction;
      for (const tools::Activity& activity : activities) {
        text += (text.empty() ? "" : ": ") + activity.text;
        if (activity.fraction) fraction = activity.fraction;
      }
      frame.str("");
      spinner.set_option(option::ShowPercentage{fraction.has_value()});
      spinner.set_option(option::PostfixText{text});
      spinner.set_progress(static_cast<size_t>(100 * std::clamp(fraction.value_or(0), 0.0, 1.0)));
      const std::string line = frame.str();
      replace_line(line.substr(0, line.find_last_not_of(" \r") + 1));
    }
    replace_line("");
  }
};

// Null unless standard error is a terminal that can erase a line.
ProgressLine* progress_line() {
  static ProgressLine line;
  static const bool exists = [] {
    const char* kind = std::getenv("TERM");
    return isatty(STDERR_FILENO) != 0 && (kind == nullptr || std::string_view(kind) != "dumb");
  }();
  return exists ? &line : nullptr;
}

}  // namespace

void show_progress(std::span<const tools::Activity> activities) {
  ProgressLine* line = progress_line();
  if (line == nullptr) return;
  {
    const std::scoped_lock lock(line->mutex);
    line->activities.assign(activities.begin(), activities.end());
  }
  if (activities.empty()) {
    line->finished.notify_one();
    line->painter.join();
  } else if (!line->painter.joinable()) {
    line->painter = std::thread(&ProgressLine::paint_until_finished, line);
  }
}

void without_progress(const std::function<void()>& write) {
  ProgressLine* line = progress_line();
  if (line == nullptr) return write();
  const std::scoped_lock lock(line->mutex);
  line->replace_line("");
  write();
}

}  // namespace ringlet::cli
