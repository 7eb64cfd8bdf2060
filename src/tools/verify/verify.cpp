#include "tools/verify/verify.hpp"

#include <algorithm>

#include "tools/describe.hpp"
#include "tools/files/zoo.hpp"
#include "tools/inputs/calibration.hpp"
#include "tools/inputs/inputs.hpp"
#include "tools/verify/findings.hpp"
#include "tools/verify/precision_cost.hpp"

namespace ringlet::tools {
namespace {

// Checks one model, and keeps what became of it.
class ModelCheck {
 public:
  ModelCheck(std::string path, const Settings& settings, Console& console)
      : path_(std::move(path)), settings_(settings), console_(console) {}

  void check_path(const Options& options) {
    try {
      if (is_folder(path_)) return check_folder(options);
      check_model(load(path_, options, console_));
    } catch (const std::exception& error) {
      add_error(path_, error);
    }
  }

  void check_model(const Model& model) {
    adopt(model, {});
    const std::vector<Datum> inputs = gather_inputs(model, settings_.given, console_);
    if (stops_at_nan("", inputs)) return;
    const Progress progress(console_, "running on " + settings_.against);
    Subject subject(example_of(model, inputs));
    const std::vector<Datum> expected =
        run_whole(subject, engines_of(model, settings_, console_).oracle);
    check_run(settings_.against, inputs, {expected.begin(), expected.end()});
    // Here the verdict waits for the search.
    if (first_wrong_run_ && has_rounding(subject.graph()) && explain_mismatch()) {
      status_ = Status::success;
    }
  }

  Status status() const { return status_; }

  // Prints the verdict before it looks inside the model, which may take long.
  Json report() {
    print_verdict();
    if (first_wrong_run_) explain_mismatch();
    if (!first_wrong_run_ && status_ == Status::success) {
      look_inside(
          [&] { findings_["unreached"] = find_unreached_branches(*model_, inputs_, console_); });
    }
    Json report = Json::object({{"path", path_},
                                {"status", verdict()},
                                {"late_compilations", late_compilations_},
                                {"runs", runs_},
                                {"errors", errors_},
                                {"cost", cost_ ? cost_->json() : Json()},
                                {"first_nan", first_nan_},
                                {"first_difference", {}},
                                {"first_tie", {}},
                                {"unreached", {}}});
    for (const auto& [key, finding] : findings_) {
      report.set(key, finding.json);
      print_remarks(finding.lines);
    }
    return report;
  }

 private:
  void adopt(const Model& model, const Tolerance& stored) {
    tolerance_ = with_settings(stored, settings_);
    cost_.emplace(model_.emplace(model));
  }

  void add_error(const std::string& place, const std::exception& error) {
    console_.control.poll(0);  // An interruption ends the whole verification.
    console_.note(fmt::format("in {}:", printable(place)));
    status_ = std::max(status_, console_.note_error(error));
    errors_.push(Json::object({{"path", place}, {"message", error.what()}}));
  }

  // True if there is one, which ends that run.
  bool stops_at_nan(const std::string& run, std::span<const Datum> inputs) {
    if (!settings_.stop_at_nan) return false;
    std::optional<Finding> nan = find_first_nan(*model_, inputs, console_);
    if (!nan) return false;
    nan->lines[0].insert(0, run.empty() ? "" : run + ", ");
    remarks_.insert(remarks_.end(), nan->lines.begin(), nan->lines.end());
    first_nan_ = nan->json;
    status_ = std::max(status_, Status::mismatch);
    return true;
  }

  void check_run(const std::string& against, const std::vector<Datum>& inputs,
                 const Given& expected) {
    const std::vector<Datum> actual = model_->run(inputs, console_.control);
    inputs_.push_back(inputs);
    cost_->add_run(inputs, actual);
    Json outputs = Json::array();
    for (size_t i = 0; i < actual.size(); ++i) {
      const std::string& name = model_->outputs()[i].name;
      const std::string place = fmt::format("{}, output {}", against, quote(name));
      const std::optional<Datum>& wanted = expected[i];
      if (!wanted) {
        remarks_.push_back(place + ": not stored, so not checked");
        continue;
      }
      const Comparison comparison = compare(actual[i], *wanted, tolerance_);
      if (comparison.largest_difference > largest_difference_) {
        largest_difference_ = comparison.largest_difference;
        largest_place_ = place;
      }
      const bool agrees = comparison.mismatch.empty();
      if (!agrees) {
        status_ = std::max(status_, Status::mismatch);
        remarks_.push_back(place + ": " + comparison.mismatch);
        if (!first_wrong_run_) first_wrong_run_ = inputs_.size() - 1;
      }
      outputs.push(Json::object({{"name", name},
                                 {"mismatch", agrees ? Json() : Json(comparison.mismatch)},
                                 {"largest_difference", comparison.largest_difference},
                                 {"rms", comparison.rms}}));
    }
    runs_.push(Json::object({{"against", against}, {"outputs", outputs}}));
    late_compilations_ = model_->late_compilations();
    ++run_count_;
  }

  // False after a NaN.
  bool check_data_set(const std::string& name) {
    const Progress progress(console_, name);
    const std::string path = path_in(path_, name);
    try {
      std::vector<Datum> inputs;
      for (std::optional<Datum>& input : read_data_set(path, "input", model_->inputs())) {
        inputs.push_back(std::move(input).value_or(Datum()));
      }
      const Given expected = model_->options().adaptation.outputs.empty()
                                 ? read_data_set(path, "output", model_->outputs())
                                 : read_named_outputs(path, model_->outputs());
      if (std::ranges::none_of(expected, &std::optional<Datum>::has_value)) {
        fail(ErrorKind::invalid_input, "there are no output_I.pb files to verify against");
      }
      if (stops_at_nan(name, inputs)) return false;
      check_run(name, inputs, expected);
    } catch (const std::exception& error) {
      add_error(path, error);
    }
    return true;
  }

  void check_folder(const Options& options) {
    has_data_sets_ = true;
    const Tolerance stored = read_tolerance(path_);
    adopt(load(path_in(path_, "model.onnx"), options, console_), stored);
    for (const std::string& name : list_data_sets(path_)) {
      if (!check_data_set(name)) return;
    }
  }

  // True if rounding accounts for it. It searches only once.
  bool explain_mismatch() {
    const std::string& target = model_->options().target;
    const std::string& against = settings_.against;
    if (std::exchange(has_searched_, true) || target == against) return false;
    bool is_rounding = false;
    look_inside([&] {
      Subject subject(example_of(*model_, inputs_[*first_wrong_run_]));
      const Diagnosis found =
          diagnose(subject, engines_of(*model_, settings_, console_), tolerance_, console_);
      is_rounding = found.is_rounding;
      if (found.culprit) {
        findings_["first_difference"] = describe_culprit(*found.culprit, against);
      } else if (!found.ties.empty()) {
        findings_["first_tie"] = describe_ties(found, against);
      } else {
        findings_["first_difference"].lines = {fmt::format(
            "No node is at fault by {0}: {1} and {0} agree on these inputs.{2}", against, target,
            against == "reference" ? " Try --against onnxruntime." : "")};
      }
    });
    return is_rounding;
  }

  // The verdict on the outputs stands if the search fails.
  void look_inside(const std::function<void()>& search) const {
    try {
      if (!settings_.outputs_only) search();
    } catch (const std::exception& error) {
      console_.control.poll(0);
      console_.warn(fmt::format("cannot look inside the model: {}", error.what()));
    }
  }

  std::string_view verdict() const {
    if (status_ == Status::success) return first_wrong_run_ ? "rounding" : "ok";
    return status_ == Status::mismatch ? "mismatch" : "error";
  }

  void print_remarks(const std::vector<std::string>& remarks) const {
    for (const std::string& remark : remarks) console_.print(fmt::format("{:10}{}", "", remark));
  }

  void print_verdict() const {
    std::vector<std::string> facts;
    if (run_count_ > 0) {
      facts.push_back(has_data_sets_ ? counted(run_count_, "data set")
                                     : "against " + settings_.against);
    }
    if (largest_difference_ > 0) {
      facts.push_back(
          fmt::format("largest difference {:.3g} ({})", largest_difference_, largest_place_));
    }
    if (late_compilations_ > 0) facts.push_back(counted(late_compilations_, "late compilation"));
    console_.print(fmt::format("{:8}  {}{}{}", verdict(), printable(path_),
                               facts.empty() ? "" : ": ", join(facts)));
    if (cost_) print_remarks(cost_->lines());
    print_remarks(remarks_);
  }

  std::string path_;
  const Settings& settings_;
  Console& console_;

  Status status_ = Status::success;
  bool has_data_sets_ = false;
  size_t run_count_ = 0;
  int64_t late_compilations_ = 0;
  double largest_difference_ = 0;
  std::string largest_place_;
  std::vector<std::string> remarks_;
  Json runs_ = Json::array();
  Json errors_ = Json::array();
  Json first_nan_;
  std::optional<PrecisionCost> cost_;

  // For looking inside, once the outputs have been reported.
  std::optional<Model> model_;
  Tolerance tolerance_;
  std::vector<std::vector<Datum>> inputs_;  // Of each run.
  std::optional<size_t> first_wrong_run_;
  bool has_searched_ = false;
  std::map<std::string, Finding> findings_;  // By their keys in the report.
};

struct Worklist {
  std::vector<std::string> paths;  // Model files, and folders with data sets.
  std::vector<std::string> skipped;

  void add_folder(const std::string& folder) {
    if (!list_data_sets(folder).empty()) return paths.push_back(folder);
    const size_t listed = paths.size();
    for (const std::string& name : list_subfolders(folder)) {
      const std::string path = path_in(folder, name);
      (list_data_sets(path).empty() ? skipped : paths).push_back(path);
    }
    if (paths.size() > listed) return;
    fail(ErrorKind::invalid_input,
         "nothing to verify: neither {} nor a folder in it has a test_data_set_K{}", quote(folder),
         has_model(folder) ? "; name its model.onnx to verify against the reference target" : "");
  }
};

Verification check_all(const Worklist& work, const Settings& settings, Console& console,
                       const std::function<void(ModelCheck&)>& run_check) {
  const size_t count = work.paths.size();
  Status status = Status::success;
  size_t passed = 0;
  Json models = Json::array();
  for (size_t i = 0; i < count; ++i) {
    const Progress progress(console, printable(work.paths[i]));
    if (count > 1) progress.advance(static_cast<double>(i) / static_cast<double>(count));
    ModelCheck check(work.paths[i], settings, console);
    run_check(check);
    status = std::max(status, check.status());
    if (check.status() == Status::success) ++passed;
    models.push(check.report());
  }
  for (const std::string& path : work.skipped) {
    console.print(fmt::format("skipped   {}: no data sets", printable(path)));
  }
  console.print(fmt::format("{} of {} passed", passed, counted(count, "model")));
  return {status, Json::object({{"passed", passed},
                                {"failed", count - passed},
                                {"skipped", work.skipped},
                                {"models", models}})};
}

}  // namespace

Verification verify(std::span<const std::string> paths, const Options& options,
                    const Settings& settings, Console& console) {
  Worklist work;
  for (const std::string& path : paths) {
    if (!is_folder(path)) {
      require_distinct_engines(options, settings);
      work.paths.push_back(path);
    } else if (settings.given.empty()) {
      work.add_folder(path);
    } else {
      throw UsageError("a folder is verified on its own data sets; other inputs need a model file");
    }
  }
  return check_all(work, settings, console, [&](ModelCheck& check) { check.check_path(options); });
}

Verification verify(const Model& model, const std::string& name, const Settings& settings,
                    Console& console) {
  require_distinct_engines(model.options(), settings);
  return check_all({.paths = {name}}, settings, console,
                   [&](ModelCheck& check) { check.check_model(model); });
}

}  // namespace ringlet::tools
