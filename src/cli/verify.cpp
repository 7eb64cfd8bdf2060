// `ringlet verify`: checks a model against its stored outputs, or against another engine.
#include <algorithm>

#include "cli/compare.hpp"
#include "cli/findings.hpp"
#include "cli/inputs.hpp"
#include "cli/oracle.hpp"
#include "cli/precision_cost.hpp"
#include "cli/progress.hpp"
#include "cli/report.hpp"
#include "cli/zoo.hpp"

namespace ringlet::cli {
namespace {

// What became of one model.
struct Outcome {
  Status status = Status::success;
  size_t run_count = 0;
  int64_t late_compilations = 0;
  double largest_difference = 0;
  std::string largest_place;
  std::vector<std::string> remarks;
  Json runs = Json::array();
  Json errors = Json::array();
  Json first_nan;
  std::optional<PrecisionCost> cost;

  // For looking inside, once the outputs have been reported.
  std::optional<Model> model;
  Tolerance tolerance;
  std::vector<std::vector<Datum>> inputs;  // Of each run.
  std::optional<size_t> first_wrong_run;

  void add_error(const std::string& place, const std::exception& error) {
    note(fmt::format("in {}:", printable(place)));
    status = std::max(status, report_error(error));
    errors.push(Json::object({{"path", place}, {"message", error.what()}}));
  }
};

const Model& load_for(Outcome& outcome, const std::string& path, const Arguments& arguments) {
  const Model& model = outcome.model.emplace(load(path, options_of(arguments)));
  outcome.cost.emplace(model, path, options_of(arguments));
  return model;
}

// True if there is one, which ends that run.
bool stops_at_nan(const std::string& run, std::span<const Datum> inputs, Outcome& outcome) {
  std::optional<Finding> nan = find_first_nan(*outcome.model, inputs);
  if (!nan) return false;
  nan->lines[0].insert(0, run.empty() ? "" : run + ", ");
  outcome.remarks.insert(outcome.remarks.end(), nan->lines.begin(), nan->lines.end());
  outcome.first_nan = nan->json;
  outcome.status = std::max(outcome.status, Status::mismatch);
  return true;
}

void check_run(const std::string& against, const std::vector<Datum>& inputs, const Given& expected,
               Outcome& outcome) {
  const Model& model = *outcome.model;
  const std::vector<Datum> actual = model.run(inputs);
  outcome.inputs.push_back(inputs);
  outcome.cost->add_run(inputs, actual);
  Json outputs = Json::array();
  for (size_t i = 0; i < actual.size(); ++i) {
    const std::string& name = model.outputs()[i].name;
    const std::string place = fmt::format("{}, output {}", against, quote(name));
    const std::optional<Datum>& wanted = expected[i];
    if (!wanted) {
      outcome.remarks.push_back(place + ": not stored, so not checked");
      continue;
    }
    const Comparison comparison = compare(actual[i], *wanted, outcome.tolerance);
    if (comparison.largest_difference > outcome.largest_difference) {
      outcome.largest_difference = comparison.largest_difference;
      outcome.largest_place = place;
    }
    const bool agrees = comparison.mismatch.empty();
    if (!agrees) {
      outcome.status = std::max(outcome.status, Status::mismatch);
      outcome.remarks.push_back(place + ": " + comparison.mismatch);
      if (!outcome.first_wrong_run) outcome.first_wrong_run = outcome.inputs.size() - 1;
    }
    outputs.push(Json::object({{"name", name},
                               {"mismatch", agrees ? Json() : Json(comparison.mismatch)},
                               {"largest_difference", comparison.largest_difference},
                               {"rms", comparison.rms}}));
  }
  outcome.runs.push(Json::object({{"against", against}, {"outputs", outputs}}));
  outcome.late_compilations = model.late_compilations();
  ++outcome.run_count;
}

// False after a NaN.
bool check_data_set(const std::string& folder, const std::string& name, const Arguments& arguments,
                    Outcome& outcome) {
  const Progress progress(name);
  const Model& model = *outcome.model;
  const std::string path = path_in(folder, name);
  try {
    std::vector<Datum> inputs;
    for (std::optional<Datum>& input : read_data_set(path, "input", model.inputs())) {
      inputs.push_back(std::move(input).value_or(Datum()));
    }
    const Given expected = read_data_set(path, "output", model.outputs());
    if (std::ranges::none_of(expected, &std::optional<Datum>::has_value)) {
      fail(ErrorKind::invalid_input, "there are no output_I.pb files to verify against");
    }
    if (arguments.stops_at_nan && stops_at_nan(name, inputs, outcome)) return false;
    check_run(name, inputs, expected, outcome);
  } catch (const std::exception& error) {
    outcome.add_error(path, error);
  }
  return true;
}

void check_folder(const std::string& folder, const Arguments& arguments, Outcome& outcome) {
  outcome.tolerance = with_flags(read_tolerance(folder), arguments);
  load_for(outcome, path_in(folder, "model.onnx"), arguments);
  for (const std::string& name : list_data_sets(folder)) {
    if (!check_data_set(folder, name, arguments, outcome)) return;
  }
}

void check_file(const std::string& path, const Arguments& arguments, Outcome& outcome) {
  outcome.tolerance = with_flags({}, arguments);
  const Model& model = load_for(outcome, path, arguments);
  const std::vector<Datum> inputs = gather_inputs(model, arguments.input_flags);
  if (arguments.stops_at_nan && stops_at_nan("", inputs, outcome)) return;
  const Progress progress("running on " + arguments.against);
  parts::Subject subject(parts::example_of(model, inputs));
  const std::vector<Datum> expected = run_whole(subject, oracle_of(arguments));
  check_run(arguments.against, inputs, {expected.begin(), expected.end()}, outcome);
}

Finding find_first_difference(const Outcome& outcome, const Arguments& arguments) {
  if (arguments.target == arguments.against) return {};
  const Model& model = *outcome.model;
  parts::Subject subject(parts::example_of(model, outcome.inputs[*outcome.first_wrong_run]));
  const Engines engines = engines_of(model, arguments);
  if (const std::optional<Culprit> culprit = locate(subject, engines, outcome.tolerance)) {
    return describe_culprit(*culprit, arguments);
  }
  return {{fmt::format("No node is at fault by {0}: {1} and {0} agree on these inputs.{2}",
                       arguments.against, arguments.target,
                       arguments.against == "reference" ? " Try --against onnxruntime." : "")}};
}

void print_remarks(const std::vector<std::string>& remarks) {
  for (const std::string& remark : remarks) print(fmt::format("{:10}{}", "", remark));
}

// The verdict stands, whatever becomes of this.
void look_inside(const Outcome& outcome, const Arguments& arguments, Json& report) {
  const bool is_wrong = outcome.first_wrong_run.has_value();
  if (arguments.outputs_only || (!is_wrong && outcome.status != Status::success)) return;
  try {
    const Finding finding = is_wrong ? find_first_difference(outcome, arguments)
                                     : find_unreached_branches(*outcome.model, outcome.inputs);
    report.set(is_wrong ? "first_difference" : "unreached", finding.json);
    if (!arguments.json) print_remarks(finding.lines);
  } catch (const std::exception& error) {
    note(fmt::format("warning: cannot look inside the model: {}", error.what()));
  }
}

std::string_view verdict(Status status) {
  if (status == Status::success) return "ok";
  return status == Status::mismatch ? "mismatch" : "error";
}

void print_outcome(const std::string& path, const Outcome& outcome, const Arguments& arguments) {
  std::vector<std::string> facts;
  if (outcome.run_count > 0) {
    facts.push_back(is_folder(path) ? counted(outcome.run_count, "data set")
                                    : "against " + arguments.against);
  }
  if (outcome.largest_difference > 0) {
    facts.push_back(fmt::format("largest difference {:.3g} ({})", outcome.largest_difference,
                                outcome.largest_place));
  }
  if (outcome.late_compilations > 0) {
    facts.push_back(counted(outcome.late_compilations, "late compilation"));
  }
  print(fmt::format("{:8}  {}{}{}", verdict(outcome.status), printable(path),
                    facts.empty() ? "" : ": ", join(facts)));
  if (outcome.cost) print_remarks(outcome.cost->lines());
  print_remarks(outcome.remarks);
}

struct Plan {
  std::vector<std::string> paths;  // Model files, and folders with data sets.
  std::vector<std::string> skipped;
};

void plan_folder(const std::string& folder, Plan& plan) {
  if (!list_data_sets(folder).empty()) {
    plan.paths.push_back(folder);
    return;
  }
  const size_t planned = plan.paths.size();
  for (const std::string& name : list_subfolders(folder)) {
    const std::string path = path_in(folder, name);
    (list_data_sets(path).empty() ? plan.skipped : plan.paths).push_back(path);
  }
  if (plan.paths.size() > planned) return;
  fail(ErrorKind::invalid_input,
       "nothing to verify: neither {} nor a folder in it has a test_data_set_K{}", quote(folder),
       has_model(folder) ? "; name its model.onnx to verify against the reference target" : "");
}

Plan make_plan(const Arguments& arguments) {
  Plan plan;
  for (const std::string& path : arguments.paths) {
    if (is_folder(path)) {
      if (!arguments.input_flags.empty()) {
        throw UsageError(
            "a folder is verified on its own data sets; input flags need a model file");
      }
      plan_folder(path, plan);
    } else {
      require_distinct_engines(arguments);
      plan.paths.push_back(path);
    }
  }
  return plan;
}

}  // namespace

Status verify(const Arguments& arguments) {
  const Plan plan = make_plan(arguments);
  Status status = Status::success;
  size_t passed = 0;
  Json models = Json::array();
  for (const std::string& path : plan.paths) {
    const Progress progress(printable(path));
    if (plan.paths.size() > 1) {
      progress.advance(static_cast<double>(&path - plan.paths.data()) /
                       static_cast<double>(plan.paths.size()));
    }
    Outcome outcome;
    try {
      (is_folder(path) ? check_folder : check_file)(path, arguments, outcome);
    } catch (const std::exception& error) {
      outcome.add_error(path, error);
    }
    status = std::max(status, outcome.status);
    if (outcome.status == Status::success) ++passed;
    if (!arguments.json) print_outcome(path, outcome, arguments);
    Json report = Json::object({{"path", path},
                                {"status", verdict(outcome.status)},
                                {"late_compilations", outcome.late_compilations},
                                {"runs", outcome.runs},
                                {"errors", outcome.errors},
                                {"cost", outcome.cost ? outcome.cost->json() : Json()},
                                {"first_nan", outcome.first_nan},
                                {"first_difference", {}},
                                {"unreached", {}}});
    look_inside(outcome, arguments, report);
    models.push(std::move(report));
  }

  if (arguments.json) {
    print_json(Json::object({{"passed", passed},
                             {"failed", plan.paths.size() - passed},
                             {"skipped", plan.skipped},
                             {"models", models}}));
    return status;
  }
  for (const std::string& path : plan.skipped) {
    print(fmt::format("skipped   {}: no data sets", printable(path)));
  }
  print(fmt::format("{} of {} passed", passed, counted(plan.paths.size(), "model")));
  return status;
}

}  // namespace ringlet::cli
