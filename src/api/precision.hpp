// The precision of a model on the CPU: what was asked for, or what its .ringlet file was saved
// with.
#pragma once

#include <optional>

#include "api/container.hpp"
#include "api/model.hpp"
#include "passes/ranges.hpp"
#include "runtime/program.hpp"

namespace ringlet {

class Precision {
 public:
  // Reads the calibration table, if one is named. A GPU target checks the name for itself.
  explicit Precision(const Options& options);

  // Takes from the file whatever the options left open.
  void adopt(const Container& file, ThreadPool& threads);
  void add_section(std::vector<Section>& sections) const;

  const std::string& name() const { return name_; }
  std::string key() const;  // All that compiling depends on.
  // Throws if it lacks the ranges that it needs.
  const runtime::Target& cpu_target() const;
  // About what has been compiled so far.
  std::optional<std::string> warning() const;

  // When calibrating, has each run that widens a range write the table.
  runtime::DeferredRunner with_recording(runtime::DeferredRunner run) const;

 private:
  void choose_target();

  std::string name_;
  bool is_on_cpu_;
  bool is_given_;
  std::string table_;
  std::shared_ptr<passes::Ranges> ranges_;
  std::optional<runtime::Target> target_;
};

}  // namespace ringlet
