// Settles a model's precision: what was asked for, or what its .ringlet file was saved with.
#pragma once

#include <optional>

#include "api/model.hpp"
#include "api/saved/container.hpp"
#include "cpu/target.hpp"
#include "passes/quantise/ranges.hpp"

namespace ringlet {

class PrecisionChoice {
 public:
  // Checks that there is such a target and that it has the precision. Reads any calibration table.
  explicit PrecisionChoice(const Options& options);

  // Takes from the file whatever the options left open.
  void adopt(const Container& file, ThreadPool& threads);
  void add_section(std::vector<Section>& sections) const;

  lower::Precision value() const { return value_; }
  const std::string& name() const { return name_; }
  const std::shared_ptr<passes::Ranges>& ranges() const { return ranges_; }
  std::string key() const;  // All that compiling depends on.
  // Throws if it lacks the ranges that it needs.
  const lower::Target& cpu_target() const;
  // About what has been compiled so far.
  std::optional<std::string> warning() const;

  // When calibrating, writes the table if a run has widened a range.
  void record() const;

 private:
  void choose_target();

  std::string name_;
  lower::Precision value_;
  bool is_on_cpu_;
  bool is_given_;
  std::string table_;
  std::shared_ptr<passes::Ranges> ranges_;
  std::optional<cpu::CpuTarget> target_;
};

}  // namespace ringlet
