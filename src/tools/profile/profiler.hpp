// Measures where a run's time goes.
#pragma once

#include <optional>

#include "tools/profile/estimate.hpp"
#include "tools/profile/profile.hpp"
#include "tools/profile/workload.hpp"

namespace ringlet::tools {

class Profiler {
 public:
  // Takes the measurements, and prints their tables.
  Profiler(const Model& model, const Settings& settings, Console& console);

  Json json() const;
  // Neither writes over a file that the model or its inputs were read from.
  void write_page(const std::string& path, std::string_view title) const;
  void write_trace(const std::string& path, Console& console) const;  // Runs the model once more.

 private:
  std::string conditions() const;

  Workload workload_;
  std::vector<std::string> files_read_;
  runtime::WorkCounter counts_;
  Profile profile_;
  std::optional<Estimate> estimate_;
};

}  // namespace ringlet::tools
