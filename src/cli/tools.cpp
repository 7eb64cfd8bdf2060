// `ringlet verify`, `reduce`, `profile` and `repair`, whose work is done in tools/.
#include "cli/report.hpp"
#include "tools/inputs/calibration.hpp"
#include "tools/inputs/inputs.hpp"
#include "tools/profile/profiler.hpp"
#include "tools/reduce/reduce.hpp"
#include "tools/repair/repair.hpp"
#include "tools/verify/verify.hpp"

namespace ringlet::cli {

Status verify(const Arguments& arguments) {
  Terminal terminal(arguments.json);
  const auto [status, report] =
      tools::verify(arguments.paths, arguments.options, arguments.settings, terminal);
  terminal.finish(report);
  return status;
}

Status reduce(const Arguments& arguments) {
  Terminal terminal(arguments.json);
  const Model model = load(arguments.model, arguments.options, terminal);
  terminal.finish(tools::reduce(model, arguments.output_folder, arguments.settings, terminal));
  return Status::success;
}

Status profile(const Arguments& arguments) {
  Terminal terminal(arguments.json);
  const Model model = load(arguments.model, arguments.options, terminal);
  for (const std::string& path :
       {arguments.page, arguments.trace}) {  // Better now than after the runs.
    require_spared(model.files(), path);
    require_spared(files_named(arguments.options, arguments.settings.given), path);
  }
  const Profiler profiler(model, arguments.settings, terminal);
  terminal.finish(profiler.json());
  if (!arguments.page.empty()) profiler.write_page(arguments.page, arguments.model);
  if (!arguments.trace.empty()) profiler.write_trace(arguments.trace, terminal);
  return Status::success;
}

Status repair(const Arguments& arguments) {
  Terminal terminal(arguments.json);
  terminal.finish(
      tools::repair(arguments.model, arguments.output_file, arguments.settings, terminal));
  return Status::success;
}

}  // namespace ringlet::cli
