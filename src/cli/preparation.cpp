#include "cli/preparation.hpp"

#include <csignal>
#include <fstream>

#include "cli/exec.hpp"
#include "cli/in_python.hpp"
#include "cli/report.hpp"
#include "passes/quantise/ranges.hpp"
#include "tools/inputs/calibration.hpp"
#include "tools/inputs/inputs.hpp"

namespace ringlet::cli {
namespace {

// A GraphDef begins with a node, where an ONNX file has its IR version.
bool looks_like_tensorflow(const std::string& path) {
  return path.ends_with(".pb") && std::ifstream(path).peek() == 0x0a;
}

std::string convert_tensorflow(const std::string& graph, const std::string& folder,
                               const Arguments& arguments) {
  const char* python = std::getenv("RINGLET_TF2ONNX_PYTHON");
  if (python == nullptr) python = std::getenv("RINGLET_EXEC_PYTHON");
  std::string converted = path_in(folder, std::filesystem::path(graph).stem().string() + ".onnx");
  std::vector<std::string> words{python != nullptr ? python : "python3",
                                 package_folder() / "_tensorflow.py", graph, converted};
  for (const std::string& name : arguments.options.adaptation.outputs) words.push_back(name);
  sigset_t blocked;
  sigprocmask(SIG_BLOCK, nullptr, &blocked);
  const int status = run_command(words, {});
  sigprocmask(SIG_SETMASK, &blocked, nullptr);
  if (status != 0) fail(ErrorKind::unsupported, "cannot convert {}", quote(graph));
  return converted;
}

// The command will say again what it fills in.
class SilentConsole final : public Console {
  void print(std::string_view /*lines*/) override {}
  void note(std::string_view /*lines*/) override {}
};

void calibrate_on_inputs(const std::string& path, Arguments& arguments) {
  arguments.options.ranges = std::make_shared<passes::Ranges>();
  Options measuring = arguments.options;
  measuring.precision = "calibrate";
  measuring.cache.clear();
  const Model model = Model::load_file(path, measuring);
  SilentConsole console;
  model.run(gather_inputs(model, arguments.settings.given, console));
  note("int8 is calibrated on this run's own inputs; to judge accuracy, give --calibration");
}

bool is_for_python(const Arguments& arguments) {
  const auto command = arguments.command;
  return command == generate || command == chat || command == serve ||
         (command == bench && !arguments.python_flags.empty());
}

// Those of the samples or of the command's own inputs. Null if there are neither.
std::shared_ptr<passes::Ranges> measured_ranges(const std::string& model,
                                                const Arguments& arguments) {
  if (!has_samples(arguments.options)) return arguments.options.ranges;
  const std::string file = is_folder(model) ? path_in(model, "model.onnx") : model;
  if (arguments.paths.size() > 1 || !std::filesystem::exists(file)) {
    throw UsageError("--calibration must be a table, unless there is one model and it is a file");
  }
  return calibrated(file, arguments.options).ranges;
}

}  // namespace

Preparation::Preparation(Arguments& arguments) {
  const Options& options = arguments.options;
  // Any other target refuses int8 in its own words.
  const bool calibrates = arguments.calibrates_on_inputs && options.precision == "int8" &&
                          options.calibration.empty() && options.target == "cpu";
  std::string& model = arguments.paths.empty() ? arguments.model : arguments.paths[0];
  const bool converts = arguments.is_tensorflow || looks_like_tensorflow(model);
  if ((calibrates || converts) && (arguments.paths.size() > 1 || is_folder(model))) {
    throw UsageError(converts ? "--tf takes one frozen graph"
                              : "int8 needs --calibration, unless there is one model file");
  }
  if (converts) {
    require_spared(std::vector{model}, arguments.output_file);
    model = convert_tensorflow(model, folder_.emplace().path, arguments);
  }
  if (calibrates) calibrate_on_inputs(model, arguments);
  if (!is_for_python(arguments)) return;

  // Python replaces this process. So it gets the ranges as a table, and removes the folder.
  if (const std::shared_ptr<passes::Ranges> ranges = measured_ranges(model, arguments)) {
    const std::string table = path_in((folder_ ? *folder_ : folder_.emplace()).path, "table");
    if (!(std::ofstream(table) << ranges->text() << std::flush)) {
      fail(ErrorKind::invalid_input, "cannot write {}", quote(table));
    }
    arguments.options_as_typed["calibration"] = table;
  }
  if (folder_) arguments.python_flags.emplace_back("temporary", folder_->path);
}

}  // namespace ringlet::cli
