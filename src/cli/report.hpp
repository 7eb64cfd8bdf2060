// What the commands print, and where.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "cli/arguments.hpp"
#include "tools/describe.hpp"
#include "tools/json.hpp"

namespace ringlet::cli {

// Results go to standard output; notes, warnings and errors go to standard error.
void print(std::string_view line);
void print_json(const Json& json);
void print_table(const std::vector<std::vector<std::string>>& rows, std::string_view indent = "");
void note(std::string_view line);
Status report_error(const std::exception& error);

// Shows a tool's work: its result in words as that comes, or else as JSON at the end.
class Terminal final : public Console {
 public:
  explicit Terminal(bool as_json = false) : as_json_(as_json) {}

  void print(std::string_view lines) override;
  void note(std::string_view lines) override { cli::note(lines); }
  void finish(const Json& report) const;

 private:
  void show(std::span<const Activity> activities) override;

  bool as_json_;
};

}  // namespace ringlet::cli
