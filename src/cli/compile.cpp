// `ringlet compile`: compiles a model, and prints its listing at one stage.
#include "cli/report.hpp"
#include "onnx/proto.hpp"

namespace ringlet::cli {
namespace {

Stage stage_named(std::string_view name) {
  if (name == "ir") return Stage::ir;
  if (name == "optimized") return Stage::optimized;
  return name == "steps" ? Stage::steps : Stage::dot;
}

Status print_listing(const Arguments& arguments) {
  const std::string listing = emit(onnx::read_model_file(arguments.model), options_of(arguments),
                                   stage_named(arguments.stage));
  if (arguments.json) {
    print_json(Json::object({{"stage", arguments.stage}, {"listing", listing}}));
  } else {
    print(listing);
  }
  return Status::success;
}

}  // namespace

Status compile(const Arguments& arguments) {
  if (!arguments.stage.empty()) return print_listing(arguments);
  const Stopwatch watch;
  load(arguments.model, options_of(arguments));
  if (arguments.json) {
    print_json(Json::object({{"load_ms", watch.seconds() * 1e3}}));
  } else {
    print(
        fmt::format("compiled for {} in {}", arguments.target, describe_seconds(watch.seconds())));
  }
  return Status::success;
}

}  // namespace ringlet::cli
