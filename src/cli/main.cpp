// Runs one command, and turns whatever goes wrong into a message and an exit status.
#include <cstdio>

#include "cli/preparation.hpp"
#include "cli/report.hpp"

namespace ringlet::cli {
namespace {

Status execute(int count, const char* const* words) {
  try {
    std::optional<Arguments> arguments = parse_arguments({words + 1, words + count});
    const auto preparation = arguments ? std::make_unique<Preparation>(*arguments) : nullptr;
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
