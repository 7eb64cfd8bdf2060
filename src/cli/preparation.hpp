// What --tf and --calibrate-on-inputs do before the command itself begins.
#pragma once

#include "cli/arguments.hpp"
#include "cli/temporary_folder.hpp"

namespace ringlet::cli {

// Changes the arguments to name a converted model, which lasts as long as this, and to hold ranges.
class Preparation {
 public:
  explicit Preparation(Arguments& arguments);

 private:
  std::optional<TemporaryFolder> folder_;
};

}  // namespace ringlet::cli
