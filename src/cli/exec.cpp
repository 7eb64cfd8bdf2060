// `ringlet exec`: runs a command whose Python processes put Ringlet first in every session of ONNX
// Runtime. python/ringlet/_exec/ is what they load.
#include "cli/exec.hpp"

#include <cstdlib>
#include <filesystem>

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

// Has Python find our sitecustomize.py before any other.
std::string python_path() {
  const auto package = std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path();
  const std::string boot = package / "_exec" / "boot";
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
  const Arguments defaults;
  Json options = Json::object();
  if (arguments.target != defaults.target) options.set("target", arguments.target);
  if (arguments.threads != defaults.threads) options.set("threads", arguments.threads);
  if (arguments.precision != defaults.precision) options.set("precision", arguments.precision);
  if (!arguments.calibration.empty()) {
    options.set("calibration", std::filesystem::absolute(arguments.calibration).string());
  }
  if (!arguments.cache.empty()) {
    options.set("cache", std::filesystem::absolute(arguments.cache).string());
  }
  return Json::object({{"folder", folder}, {"options", options}, {"compares", arguments.compare}})
      .dump();
}

int run_and_report(const Arguments& arguments) {
  const TemporaryFolder folder;
  const int status = run_command(
      arguments.words,
      {{"PYTHONPATH", python_path()}, {"RINGLET_EXEC", settings_of(arguments, folder.path)}});
  try {
    const std::string report = report_on_command(folder.path, arguments);
    if (arguments.report.empty()) {
      note(report);
    } else {
      write_file(arguments.report, report);
    }
  } catch (const std::exception& error) {
    report_error(error);  // The exit status is still the command's.
  }
  return status;
}

}  // namespace

Status exec(const Arguments& arguments) {
  if (arguments.memory_limit > 0 || arguments.timeout > 0 || arguments.recompile) {
    throw UsageError("exec has no --memory-limit, --timeout or --recompile");
  }
  if (arguments.strict) throw UsageError("exec has no --strict: ONNX Runtime reads the models");
  // Better now than after a long command.
  if (!arguments.report.empty()) write_file(arguments.report, "");
  end_like(run_and_report(arguments));
}

}  // namespace ringlet::cli
