// `ringlet exec`: runs a command whose Python processes put Ringlet first in every session of ONNX
// Runtime. python/ringlet/_exec/ is what they load, and also makes the report.
#include "cli/exec.hpp"

#include <cstdlib>
#include <filesystem>

#include "api/model.hpp"
#include "cli/report.hpp"

namespace ringlet::cli {
namespace {

class TemporaryFolder {
 public:
  TemporaryFolder()
      : path(absolute(std::filesystem::temp_directory_path() / "ringlet-exec-XXXXXX").string()) {
    if (mkdtemp(path.data()) == nullptr) {
      throw std::system_error(errno, std::generic_category(), "cannot create " + quote(path));
    }
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }

  std::string path;
};

std::filesystem::path package_folder() {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path();
}

// Has Python find our sitecustomize.py before any other.
std::string python_path() {
  const std::string boot = package_folder() / "_exec" / "boot";
  if (!std::filesystem::is_directory(boot)) {
    fail(ErrorKind::unsupported, "exec needs Ringlet's Python package, but {} is missing",
         quote(boot));
  }
  if (boot.find(':') != std::string::npos) {
    fail(ErrorKind::unsupported, "{} cannot be on PYTHONPATH, as it has a colon", quote(boot));
  }
  const char* inherited = std::getenv("PYTHONPATH");
  return inherited != nullptr && *inherited != '\0' ? boot + ":" + inherited : boot;
}

// The arguments of install_for_command(). What is left out is up to the application.
std::string settings_of(const Arguments& arguments, const std::string& folder) {
  Json options = Json::object();
  for (const NamedOption& option : named_options()) {
    const auto given = arguments.options_as_typed.find(std::string(option.name));
    if (given == arguments.options_as_typed.end()) continue;
    const auto& [name, text] = *given;
    const bool is_path = option.is_path() && !text.empty();
    options.set(name, is_path ? std::filesystem::absolute(text).string() : text);
  }
  return Json::object({{"folder", folder}, {"options", options}, {"compares", arguments.compare}})
      .dump();
}

// A failure here is printed, but the exit status is still the command's.
void report_on(const std::string& folder, const Arguments& arguments) {
  const char* python = std::getenv("RINGLET_EXEC_PYTHON");
  const char* script =
      "import sys; sys.path.append(sys.argv[1]); from _exec import report; "
      "report.main(*sys.argv[2:])";
  try {
    run_command({python != nullptr ? python : "python3", "-I", "-S", "-c", script, package_folder(),
                 folder, arguments.json ? "json" : "text", arguments.report},
                {});
  } catch (const std::exception& error) {
    report_error(error);
  }
}

int run_and_report(const Arguments& arguments) {
  const TemporaryFolder folder;
  const int status = run_command(
      arguments.words,
      {{"PYTHONPATH", python_path()}, {"RINGLET_EXEC", settings_of(arguments, folder.path)}});
  report_on(folder.path, arguments);
  return status;
}

}  // namespace

Status exec(const Arguments& arguments) {
  // Better now than after a long command. A file that is there may yet turn out to be a model.
  require_spared(arguments.words, arguments.report);
  if (!arguments.report.empty() && !std::filesystem::is_regular_file(arguments.report)) {
    write_file(arguments.report, "");
  }
  end_like(run_and_report(arguments));
}

}  // namespace ringlet::cli
