// `ringlet verify`: checks a model against its stored outputs, or against the reference target.
#include <algorithm>

#include "cli/compare.hpp"
#include "cli/inputs.hpp"
#include "cli/report.hpp"
#include "cli/zoo.hpp"
#include "onnx/proto.hpp"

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

  void add_error(const std::string& place, const std::exception& error) {
    note(fmt::format("in {}:", printable(place)));
    status = std::max(status, report_error(error));
    errors.push(Json::object({{"path", place}, {"message", error.what()}}));
  }
};

Tolerance with_flags(Tolerance tolerance, const Arguments& arguments) {
  tolerance.rtol = arguments.rtol.value_or(tolerance.rtol);
  tolerance.atol = arguments.atol.value_or(tolerance.atol);
  return tolerance;
}

void check_run(const Model& model, const std::string& against, std::span<const Datum> inputs,
               const Given& expected, const Tolerance& tolerance, Outcome& outcome) {
  const std::vector<Datum> actual = model.run(inputs);
  Json outputs = Json::array();
  for (size_t i = 0; i < actual.size(); ++i) {
    const std::string& name = model.outputs()[i].name;
    const std::string place = fmt::format("{}, output {}", against, quote(name));
    const std::optional<Datum>& wanted = expected[i];
    if (!wanted) {
      outcome.remarks.push_back(place + ": not stored, so not checked");
      continue;
    }
    const Comparison comparison = compare(actual[i], *wanted, tolerance);
    if (comparison.largest_difference > outcome.largest_difference) {
      outcome.largest_difference = comparison.largest_difference;
      outcome.largest_place = place;
    }
    const bool agrees = comparison.mismatch.empty();
    if (!agrees) {
      outcome.status = std::max(outcome.status, Status::mismatch);
      outcome.remarks.push_back(place + ": " + comparison.mismatch);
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

void check_data_set(const Model& model, const std::string& folder, const std::string& name,
                    const Tolerance& tolerance, Outcome& outcome) {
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
    check_run(model, name, inputs, expected, tolerance, outcome);
  } catch (const std::exception& error) {
    outcome.add_error(path, error);
  }
}

void check_folder(const std::string& folder, const Arguments& arguments, Outcome& outcome) {
  const Tolerance tolerance = with_flags(read_tolerance(folder), arguments);
  const Model model = load(path_in(folder, "model.onnx"), options_of(arguments));
  for (const std::string& name : list_data_sets(folder)) {
    check_data_set(model, folder, name, tolerance, outcome);
  }
}

void check_file(const std::string& path, const Arguments& arguments, Outcome& outcome) {
  const Model model = load(path, options_of(arguments));
  const std::vector<Datum> inputs = gather_inputs(model, arguments.input_flags);
  const Model reference = Model::load_file(path, {.target = "reference"});
  const std::vector<Datum> expected = reference.run(inputs);
  check_run(model, "reference", inputs, {expected.begin(), expected.end()},
            with_flags({}, arguments), outcome);
}

std::string_view verdict(Status status) {
  if (status == Status::success) return "ok";
  return status == Status::mismatch ? "mismatch" : "error";
}

void print_outcome(const std::string& path, const Outcome& outcome) {
  std::vector<std::string> facts;
  if (outcome.run_count > 0) {
    facts.push_back(is_folder(path) ? counted(outcome.run_count, "data set") : "against reference");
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
  for (const std::string& remark : outcome.remarks) print(fmt::format("{:10}{}", "", remark));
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
      if (arguments.target == "reference") {
        throw UsageError(
            fmt::format("{} is no folder, so it would be verified against the "
                        "reference target: choose another --target",
                        quote(path)));
      }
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
    Outcome outcome;
    try {
      (is_folder(path) ? check_folder : check_file)(path, arguments, outcome);
    } catch (const std::exception& error) {
      outcome.add_error(path, error);
    }
    status = std::max(status, outcome.status);
    if (outcome.status == Status::success) ++passed;
    if (!arguments.json) print_outcome(path, outcome);
    models.push(Json::object({{"path", path},
                              {"status", verdict(outcome.status)},
                              {"late_compilations", outcome.late_compilations},
                              {"runs", outcome.runs},
                              {"errors", outcome.errors}}));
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
