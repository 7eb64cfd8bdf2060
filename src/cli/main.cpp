// Runs one command, and turns whatever goes wrong into a message and an exit status.
#include <cstdio>

#include "cli/report.hpp"

namespace ringlet::cli {
namespace {

Status execute(int count, const char* const* words) {
  try {
    const std::optional<Arguments> arguments = parse_arguments(count, words);
    const Status status = arguments ? arguments->command(*arguments) : Status::success;
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
      fail(ErrorKind::invalid_input, "cannot write to standard output");
    }
    return status;
  } catch (const std::exception& error) {
    return report_error(error);
  }
}

}  // namespace
}  // namespace ringlet::cli

int main(int count, char** words) { return static_cast<int>(ringlet::cli::execute(count, words)); }
