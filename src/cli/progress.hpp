// A line on a terminal that says what a long command is doing.
#pragma once

#include <functional>
#include <string>

namespace ringlet::cli {

// Shown on standard error, if that is a terminal, once work has gone on for half a second. Those
// that are alive share the line, outermost first. For the main thread alone.
class Progress {
 public:
  explicit Progress(std::string activity);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void describe(std::string activity) const;
  void advance(double fraction) const;

 private:
  size_t depth_ = 0;
};

// Takes the line off the terminal while `write` uses it.
void without_progress(const std::function<void()>& write);

}  // namespace ringlet::cli
