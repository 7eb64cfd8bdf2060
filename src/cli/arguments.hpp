// The command line, parsed into plain values.
#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

namespace ringlet::cli {

// Of several outcomes, the largest is reported.
enum class Status : uint8_t { success, mismatch, bad_usage, refused, fault };

// The command line makes no sense, whatever the model is.
struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The flags that say what a model is run on, as typed.
struct InputFlags {
  std::vector<std::string> inputs;  // NAME=FILE or NAME=VALUE
  std::vector<std::string> dims;    // SYMBOL=EXTENT
  std::vector<std::string> shapes;  // NAME=1x3x224x224
  std::string data;
  uint64_t seed = 0;

  bool empty() const { return inputs.empty() && dims.empty() && shapes.empty() && data.empty(); }
};

struct Arguments {
  Status (*command)(const Arguments&) = nullptr;

  std::string model;
  std::string target = "cpu";
  std::string precision;
  std::string calibration;
  std::string cache;
  int threads = 0;
  int64_t memory_limit = 0;
  double timeout = 0;
  bool recompile = false;
  bool strict = false;
  bool json = false;
  InputFlags input_flags;

  std::string output_folder;          // run, reduce
  std::optional<int> runs;            // bench, profile
  double seconds = 2;                 // bench, profile
  size_t top = 15;                    // profile
  std::string trace;                  // profile
  std::string page;                   // profile
  std::vector<std::string> words;     // exec
  bool compare = false;               // exec
  std::string report;                 // exec
  std::vector<std::string> paths;     // verify
  std::optional<double> rtol;         // verify, reduce
  std::optional<double> atol;         // verify, reduce
  std::string against = "reference";  // verify, reduce
  bool stops_at_nan = false;          // verify
  bool outputs_only = false;          // verify
  std::string output_file;            // compile, repair
  std::string stage;                  // compile
};

// Gives nothing after it has answered --help or --version. Throws UsageError.
std::optional<Arguments> parse_arguments(int count, const char* const* words);

// The commands, one a file.
Status run(const Arguments& arguments);
Status bench(const Arguments& arguments);
Status profile(const Arguments& arguments);
Status verify(const Arguments& arguments);
Status reduce(const Arguments& arguments);
Status repair(const Arguments& arguments);
Status inspect(const Arguments& arguments);
Status compile(const Arguments& arguments);
Status exec(const Arguments& arguments);
Status ops(const Arguments& arguments);
Status devices(const Arguments& arguments);

}  // namespace ringlet::cli
