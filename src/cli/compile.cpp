// `ringlet compile`: compiles a model, and saves it or prints its listing at one stage.
#include "api/saved/source.hpp"
#include "cli/report.hpp"
#include "tools/inputs/calibration.hpp"
#include "tools/inputs/inputs.hpp"
#include "tools/profile/timing.hpp"

namespace ringlet::cli {
namespace {

Stage stage_named(std::string_view name) {
  if (name == "ir") return Stage::ir;
  if (name == "optimized") return Stage::optimized;
  if (name == "kernels") return Stage::kernels;
  return name == "steps" ? Stage::steps : Stage::dot;
}

Status print_listing(const Arguments& arguments) {
  Options options = calibrated(arguments.model, arguments.options);
  onnx::Model source = read_source_file(arguments.model, options.adaptation);
  const std::string listing = emit(std::move(source), options, stage_named(arguments.stage));
  if (arguments.json) {
    print_json(Json::object({{"stage", arguments.stage}, {"listing", listing}}));
  } else {
    print(listing);
  }
  return Status::success;
}

}  // namespace

Status compile(const Arguments& arguments) {
  const bool saves = !arguments.output_file.empty();
  if (!arguments.stage.empty() && !saves) return print_listing(arguments);
  Terminal terminal;
  const Stopwatch watch;
  const Model model = load(arguments.model, arguments.options, terminal);
  const double seconds = watch.seconds();
  if (saves) {
    require_spared(files_named(arguments.options, {}), arguments.output_file);
    model.save(arguments.output_file);
  }
  if (!arguments.stage.empty()) return print_listing(arguments);

  if (arguments.json) {
    print_json(
        Json::object({{"load_ms", seconds * 1e3}, {"precompiled", model.was_precompiled()}}));
    return Status::success;
  }
  print(fmt::format("{} for {} in {}",
                    model.was_precompiled() ? "loaded, already compiled" : "compiled",
                    arguments.options.target, describe_seconds(seconds)));
  if (saves) print("saved as " + printable(arguments.output_file));
  return Status::success;
}

}  // namespace ringlet::cli
