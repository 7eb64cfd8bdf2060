// The C interface's tools: their settings, and the reports that they give.
#include <system_error>

#include "api/c/errors.hpp"
#include "api/c/handles.hpp"
#include "tools/inputs/batch.hpp"
#include "tools/inputs/decoder.hpp"
#include "tools/inputs/inputs.hpp"
#include "tools/profile/profiler.hpp"
#include "tools/reduce/reduce.hpp"
#include "tools/repair/repair.hpp"
#include "tools/verify/verify.hpp"

namespace c = ringlet::c;
namespace tools = ringlet::tools;

struct RingletSettings {
  tools::Settings settings;
  RingletInterrupted interrupted = nullptr;
  void* context = nullptr;
};

// Collects what a tool says.
struct RingletReport final : tools::Console {
  void print(std::string_view lines) override {
    text += lines;
    if (!lines.ends_with('\n')) text += '\n';
  }
  void note(std::string_view lines) override { notes.emplace_back(lines); }
  void warn(const std::string& message) override { warnings.push_back(message); }

  std::string text, json;
  std::vector<std::string> notes, warnings;
  std::optional<tools::Profiler> profiler;
  std::string model_name;
  std::deque<RingletResult> inputs;
};

namespace ringlet::c {
namespace {

using Tool = std::function<tools::Json(const tools::Settings&, RingletReport&)>;

RingletStatus run_tool(const RingletSettings* given, RingletReport** result, const Tool& tool) {
  return create(result, [&] {
    auto report = std::make_unique<RingletReport>();
    // A tool goes on after a run that fails, and so must hear of an interruption again.
    bool is_interrupted = false;
    if (given != nullptr && given->interrupted != nullptr) {
      report->control.interrupted = [&] {
        is_interrupted = is_interrupted || given->interrupted(given->context);
        return is_interrupted;
      };
    }
    try {
      tools::Json json = tool(given != nullptr ? given->settings : tools::Settings(), *report);
      json.set("notes", report->notes);
      json.set("warnings", report->warnings);
      report->json = json.dump();
    } catch (const std::system_error& error) {
      fail(ErrorKind::invalid_input, "{}", error.what());
    }
    report->control.poll(0);
    report->control = {};
    return report.release();
  });
}

const Model& model_of(const RingletModel* handle) { return required(handle, "the model")->model; }
std::string name_of(const Model& model) {
  return model.files().empty() ? "model" : model.files()[0];
}

const tools::Profiler& profiler_of(const RingletReport* report) {
  if (!required(report, "the report")->profiler)
    fail(ErrorKind::invalid_input, "the report is not a profile");
  return *report->profiler;
}

}  // namespace
}  // namespace ringlet::c

RingletStatus ringlet_settings_create(RingletSettings** settings) {
  return c::create(settings, [] { return new RingletSettings; });
}

RingletStatus ringlet_settings_set(RingletSettings* settings, const char* key, const char* value) {
  return c::guarded([&] {
    set_setting(c::required(settings, "the settings")->settings, c::required(key, "the key"),
                c::required(value, "the value"));
  });
}

RingletStatus ringlet_settings_set_input(RingletSettings* settings, const char* name,
                                         RingletValue value) {
  return c::guarded([&] {
    const c::Subject input{"input", c::required(name, "the name")};
    ringlet::Datum copy;
    c::borrow(value, input, copy);
    c::copy_strings(copy, input);
    for (ringlet::Tensor& tensor : copy.tensors) tensor = tensor.clone();
    c::required(settings, "the settings")->settings.given.values[name] = std::move(copy);
  });
}

void ringlet_settings_set_interrupt(RingletSettings* settings, RingletInterrupted interrupted,
                                    void* context) {
  if (settings == nullptr) return;
  settings->interrupted = interrupted;
  settings->context = context;
}

void ringlet_settings_free(RingletSettings* settings) { delete settings; }

RingletStatus ringlet_verify(const RingletModel* model, const RingletSettings* settings,
                             RingletReport** report) {
  return c::run_tool(settings, report, [&](const tools::Settings& asked, RingletReport& console) {
    return tools::verify(c::model_of(model), c::name_of(c::model_of(model)), asked, console).report;
  });
}

RingletStatus ringlet_verify_path(const char* path, const RingletOptions* options,
                                  const RingletSettings* settings, RingletReport** report) {
  return c::run_tool(settings, report, [&](const tools::Settings& asked, RingletReport& console) {
    const std::vector<std::string> paths{c::required(path, "the path")};
    return tools::verify(paths, c::options_or_defaults(options), asked, console).report;
  });
}

RingletStatus ringlet_reduce(const RingletModel* model, const char* folder,
                             const RingletSettings* settings, RingletReport** report) {
  return c::run_tool(settings, report, [&](const tools::Settings& asked, RingletReport& console) {
    return tools::reduce(c::model_of(model), c::required(folder, "the folder"), asked, console);
  });
}

RingletStatus ringlet_repair(const char* path, const char* output, const RingletSettings* settings,
                             RingletReport** report) {
  return c::run_tool(settings, report, [&](const tools::Settings& asked, RingletReport& console) {
    return tools::repair(c::required(path, "the path"), c::required(output, "the output"), asked,
                         console);
  });
}

RingletStatus ringlet_profile(const RingletModel* model, const RingletSettings* settings,
                              RingletReport** report) {
  return c::run_tool(settings, report, [&](const tools::Settings& asked, RingletReport& console) {
    console.model_name = c::name_of(c::model_of(model));
    return console.profiler.emplace(c::model_of(model), asked, console).json();
  });
}

RingletStatus ringlet_find_batch(const RingletModel* model, const RingletSettings* settings,
                                 RingletReport** report) {
  return c::run_tool(settings, report, [&](const auto& /*asked*/, auto& /*console*/) {
    return tools::find_batch(c::model_of(model));
  });
}

RingletStatus ringlet_find_decoder(const RingletModel* model, const RingletSettings* settings,
                                   RingletReport** report) {
  return c::run_tool(settings, report, [&](const auto& /*asked*/, auto& /*console*/) {
    const std::optional<tools::Decoder> decoder = tools::Decoder::find(c::model_of(model));
    return decoder ? decoder->describe() : tools::Json::object();
  });
}

RingletStatus ringlet_fill_inputs(const RingletModel* model, const RingletSettings* settings,
                                  RingletReport** report) {
  return c::run_tool(settings, report, [&](const tools::Settings& asked, RingletReport& console) {
    for (ringlet::Datum& input : tools::gather_inputs(c::model_of(model), asked.given, console)) {
      for (ringlet::Tensor& tensor : input.tensors) tensor = tensor.clone();
      console.inputs.emplace_back().assign(std::move(input));
    }
    return tools::Json::object();
  });
}

const RingletResult* ringlet_report_input(const RingletReport* report, size_t index) {
  return report != nullptr && index < report->inputs.size() ? &report->inputs[index] : nullptr;
}

const char* ringlet_report_json(const RingletReport* report) {
  return report != nullptr ? report->json.c_str() : "";
}

const char* ringlet_report_text(const RingletReport* report) {
  return report != nullptr ? report->text.c_str() : "";
}

RingletStatus ringlet_report_write_html(const RingletReport* report, const char* path) {
  return c::guarded([&] {
    c::profiler_of(report).write_page(c::required(path, "the path"), report->model_name);
  });
}

RingletStatus ringlet_report_write_trace(const RingletReport* report, const char* path) {
  return c::guarded([&] {
    RingletReport unheard;
    c::profiler_of(report).write_trace(c::required(path, "the path"), unheard);
  });
}

void ringlet_report_free(RingletReport* report) { delete report; }
