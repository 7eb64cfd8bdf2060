// How a model is loaded. One table names the options for the C interface, Python, the command and
// the provider.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "onnx/edit/adapt.hpp"

namespace ringlet {

class Runtime;
class ThreadPool;
namespace passes {
class Ranges;
}

// The table in options.cpp says what each of the named ones does.
struct Options {
  std::string target = "cpu";
  int threads = 0;
  std::string precision;  // If empty, what a .ringlet file was saved with, and otherwise f32.
  std::string calibration;
  bool tune = false;
  bool strict = false;
  std::string cache;
  int64_t cache_limit = int64_t{8} << 30;
  int64_t memory_limit = 0;
  double timeout = 0;
  std::optional<int64_t> seed;
  bool last_logits = false;
  bool mmap = false;
  bool trusted = false;
  bool recompile = false;
  onnx::Adaptation adaptation;  // `outputs`, `shapes`, and the custom operators.

  std::shared_ptr<Runtime> runtime;  // Null for the one that the process shares.

  // The rest are for the library's own callers.

  // False lets go of the source, and the model then cannot be saved. Unless an input has a default,
  // weights that have no owner need then last only until the model is made.
  bool saveable = true;
  bool spins = true;                         // Whether idle workers spin before they sleep.
  std::shared_ptr<ThreadPool> lent_threads;  // A host's own, which then stand in for `threads`.
  std::shared_ptr<passes::Ranges> ranges;    // Stands in for `calibration`.
};

struct NamedOption {
  std::string_view name;   // The command spells it with hyphens.
  std::string_view value;  // What help calls the value. Empty for a switch.
  std::string_view help;
  void (*set)(Options& options, std::string_view name, std::string_view text);
  bool changes_ports = false;  // So the provider lacks it: ONNX Runtime has settled those.

  bool is_path() const { return value == "PATH" || value == "DIR"; }
};

std::span<const NamedOption> named_options();

// Throws if there is no such option, or if the text is not of its type.
void set_option(Options& options, std::string_view name, std::string_view text);

}  // namespace ringlet
