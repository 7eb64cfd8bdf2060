// `ringlet exec`: runs a command whose processes put Ringlet first in every session of ONNX
// Runtime. A Python loads python/ringlet/_exec/ for that, which also makes the report, and every
// process loads src/preload/ for the sessions that native code makes.
#include "cli/exec.hpp"

#include <cstdlib>
#include <filesystem>

#include "api/model.hpp"
#include "cli/report.hpp"
#include "cli/temporary_folder.hpp"
#include "provider/exec/stand_in.hpp"

namespace ringlet::cli {
namespace {

// A list of paths or of settings, with the variable's present value between these two.
std::string around_inherited(const std::string& first, const char* variable,
                             const std::string& last) {
  const char* inherited = std::getenv(variable);
  std::vector<std::string> parts{first, inherited != nullptr ? inherited : "", last};
  std::erase(parts, "");
  return join(parts, ":");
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
  return around_inherited(boot, "PYTHONPATH", "");
}

// Ours goes last, as allocators and sanitizers need to be first.
std::string preloaded(const std::string& folder) {
  std::string library = package_folder() / "lib" / "libringlet_preload.so";
  if (library.find(' ') != std::string::npos) {  // The loader would split it there.
    std::filesystem::create_symlink(library, folder + "/preload.so");
    library = folder + "/preload.so";
  }
  return around_inherited("", "LD_PRELOAD", library);
}

// For install_for_command() and exec_flags(). What is left out is up to the application.
std::string settings_of(const Arguments& arguments) {
  Json options = Json::object();
  for (const NamedOption& option : named_options()) {
    const auto given = arguments.options_as_typed.find(std::string(option.name));
    if (given == arguments.options_as_typed.end()) continue;
    const auto& [name, text] = *given;
    const bool is_path = option.is_path() && !text.empty();
    options.set(name, is_path ? std::filesystem::absolute(text).string() : text);
  }
  return Json::object({{"options", options}, {"compares", arguments.compare ? 1 : 0}}).dump();
}

// A failure here is printed, but the exit status is still the command's.
void report_on(const std::string& folder, const Arguments& arguments) {
  const char* python = std::getenv("RINGLET_EXEC_PYTHON");
  const char* script =
      "import sys; sys.path.append(sys.argv[1]); from _exec import report; "
      "report.main(*sys.argv[2:])";
  try {
    run_command({python != nullptr ? python : "python3", "-I", "-S", "-c", script, package_folder(),
                 folder, arguments.json ? "json" : "text", arguments.report, arguments.words[0]},
                {});
  } catch (const std::exception& error) {
    report_error(error);
  }
}

int run_and_report(const Arguments& arguments) {
  const TemporaryFolder folder;
  const int status = run_command(
      arguments.words,
      {{"PYTHONPATH", python_path()},
       {"LD_PRELOAD", preloaded(folder.path)},
       // Or a program that is linked to AddressSanitizer would refuse to start.
       {"ASAN_OPTIONS", around_inherited("verify_asan_link_order=0", "ASAN_OPTIONS", "")},
       {provider::folder_variable, folder.path},
       {"RINGLET_EXEC", settings_of(arguments)}});
  report_on(folder.path, arguments);
  return status;
}

}  // namespace

std::filesystem::path package_folder() {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path();
}

Status exec(const Arguments& arguments) {
  // Better now than after a long command. A file that is there may yet turn out to be a model.
  require_spared(arguments.words, arguments.report);
  if (!arguments.report.empty() && !std::filesystem::is_regular_file(arguments.report)) {
    write_file(arguments.report, "");
  }
  end_like(run_and_report(arguments));
}

}  // namespace ringlet::cli
