// The command line, parsed into plain values.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "api/options.hpp"
#include "tools/console.hpp"
#include "tools/settings.hpp"

namespace ringlet::cli {

using namespace tools;  // The command is a thin front for them.

struct Arguments {
  Status (*command)(const Arguments&) = nullptr;

  std::string model;
  Options options;
  std::map<std::string, std::string> options_as_typed;  // Those that were given, by name.
  bool json = false;
  Settings settings;
  bool is_tensorflow = false;
  bool calibrates_on_inputs = false;

  std::string output_folder;       // run, reduce
  std::string trace;               // profile
  std::string page;                // profile
  std::vector<std::string> words;  // exec
  bool compare = false;            // exec
  std::string report;              // exec
  std::vector<std::string> paths;  // verify
  std::string output_file;         // compile, repair
  std::string stage;               // compile
  // For the commands of in_python.hpp: by name, as they were typed.
  std::vector<std::pair<std::string, std::string>> python_flags;
  bool check = false;  // devices
};

// Gives nothing after it has answered --help or --version. Throws UsageError.
std::optional<Arguments> parse_arguments(const std::vector<std::string>& typed);

// The commands.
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
