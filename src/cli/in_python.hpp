// The commands that the Python package carries out: generate, chat, serve, bench --clients and
// devices --check.
#pragma once

#include <span>

#include "cli/arguments.hpp"

namespace ringlet::cli {

// A flag of theirs, which python/ringlet/_commands.py parses. A switch has no `value`.
struct PythonFlag {
  std::string_view commands, name, value, help;
};
std::span<const PythonFlag> python_flags();

// Each replaces this process.
Status generate(const Arguments& arguments);
Status chat(const Arguments& arguments);
Status serve(const Arguments& arguments);
Status bench_clients(const Arguments& arguments);
Status check_gpus(const Arguments& arguments, const std::string& devices_json,
                  std::span<const std::string> targets);

}  // namespace ringlet::cli
