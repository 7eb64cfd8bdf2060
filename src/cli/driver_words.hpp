// The commands and flags of migraphx-driver, which are rewritten as Ringlet's before parsing.
#pragma once

#include <string>
#include <vector>

namespace ringlet::cli {

// Takes the words after the program's name. Throws UsageError for one that has no counterpart.
std::vector<std::string> rewrite_driver_words(std::vector<std::string> words);

std::vector<std::string> driver_commands();  // Those that Ringlet has another name for.

}  // namespace ringlet::cli
