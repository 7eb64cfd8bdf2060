// How a tool talks to its caller while it works. The command shows all of it on a terminal, and the
// C interface collects it into a report.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "support/run_control.hpp"

namespace ringlet::tools {

// These are the command's exit statuses. Of several outcomes, the largest is reported.
enum class Status : uint8_t { success, mismatch, bad_usage, refused, fault };

struct Activity {
  std::string text;
  std::optional<double> fraction;  // How much of it is done, if that is known.
};

class Console {
 public:
  virtual ~Console() = default;

  virtual void print(std::string_view lines) = 0;  // The next piece of the result, in words.
  virtual void note(std::string_view lines) = 0;   // What is no part of the result.
  virtual void warn(const std::string& message) { note("warning: " + message); }
  Status note_error(const std::exception& error);

  RunControl control;  // Interrupts the tool, and each run that it makes.

 private:
  friend class Progress;
  virtual void show(std::span<const Activity> /*outermost_first*/) {}

  std::vector<Activity> activities_;
};

// One activity, for as long as this lives. Each change throws if the tool has been interrupted.
class Progress {
 public:
  Progress(Console& console, std::string activity);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void describe(std::string activity) const;
  void advance(double fraction) const;

 private:
  Console& console_;
  size_t depth_;
};

}  // namespace ringlet::tools
