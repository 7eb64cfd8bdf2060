// How `ringlet exec` runs a command.
#pragma once

#include <filesystem>
#include <string>
#include <utility>
#include <vector>

namespace ringlet::cli {

std::filesystem::path package_folder();  // Of the Python package that this program lies in.

using Variables = std::vector<std::pair<std::string, std::string>>;

// Runs a command with these in its environment, passing signals on to it, and gives the status from
// waitpid(). Those signals stay blocked, so that none cuts the report short.
int run_command(const std::vector<std::string>& words, const Variables& variables);
// Ends this process in the way that the status says the command ended.
[[noreturn]] void end_like(int status);

}  // namespace ringlet::cli
