#include "cli/report.hpp"

#include <algorithm>
#include <cstdio>

#include "cli/progress.hpp"

namespace ringlet::cli {
namespace {

void write_line(std::FILE* stream, std::string_view line) {
  without_progress([&] {
    std::fwrite(line.data(), 1, line.size(), stream);
    if (!line.ends_with('\n')) std::fputc('\n', stream);
    std::fflush(stream);
  });
}

}  // namespace

void print(std::string_view line) { write_line(stdout, line); }
void print_json(const Json& json) { write_line(stdout, json.dump()); }
void note(std::string_view line) { write_line(stderr, line); }

void print_table(const std::vector<std::vector<std::string>>& rows, std::string_view indent) {
  constexpr size_t widest_column = 60;  // One very long name should not push every row aside.
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::clamp(row[i].size(), widths[i], widest_column);
    }
  }
  for (const auto& row : rows) {
    std::string line(indent);
    for (size_t i = 0; i < row.size(); ++i) line += fmt::format("{:{}}  ", row[i], widths[i]);
    line.erase(line.find_last_not_of(' ') + 1);
    print(line);
  }
}

Status report_error(const std::exception& error) { return Terminal().note_error(error); }

void Terminal::print(std::string_view lines) {
  if (!as_json_) cli::print(lines);
}

void Terminal::finish(const Json& report) const {
  if (as_json_) print_json(report);
}

void Terminal::show(std::span<const Activity> activities) { show_progress(activities); }

}  // namespace ringlet::cli
