// Sums the records of a command's processes, and says what became of each model.
#include <algorithm>
#include <array>
#include <cstring>
#include <filesystem>
#include <map>
#include <set>

#include "cli/exec.hpp"
#include "cli/report.hpp"

namespace ringlet::cli {
namespace {

template <size_t size>
struct RecordText {
  std::array<char, size> characters;
  std::string text() const { return {characters.data(), strnlen(characters.data(), size)}; }
  bool empty() const { return characters[0] == '\0'; }
};

// One model in one process, as python/ringlet/_exec/ledger.py lays it out.
struct Record {
  int64_t nodes, claimed;  // Ringlet runs those that it claimed.
  int64_t sessions;
  int64_t calls;      // That Ringlet answered.
  int64_t reruns;     // Calls that went to the CPU provider, from the first that failed.
  int64_t compared;   // Calls that both answered,
  int64_t unequal;    // and those where a type, a shape, an integer or a string differed.
  int64_t is_random;  // The CPU provider differed from itself.
  double load_seconds, seconds, compared_seconds;
  double cpu_load_seconds, cpu_seconds;
  double relative, absolute;  // The worst difference between floats, which was in `output`.
  RecordText<1024> name;
  RecordText<1024> reasons;  // For what was not claimed, one a line.
  RecordText<1024> failure, cpu_failure;
  RecordText<256> output;

  bool is_used() const { return sessions + calls + reruns > 0; }
  double speed_up() const { return cpu_seconds / compared_seconds; }
};

void add_record(Record& sum, const Record& more) {
  for (const auto count : {&Record::sessions, &Record::calls, &Record::reruns, &Record::compared,
                           &Record::unequal, &Record::is_random}) {
    sum.*count += more.*count;
  }
  for (const auto time : {&Record::load_seconds, &Record::seconds, &Record::compared_seconds,
                          &Record::cpu_load_seconds, &Record::cpu_seconds}) {
    sum.*time += more.*time;
  }
  if (more.relative > sum.relative) {
    std::tie(sum.relative, sum.absolute, sum.output) =
        std::tie(more.relative, more.absolute, more.output);
  }
  if (sum.failure.empty()) sum.failure = more.failure;
  if (sum.cpu_failure.empty()) sum.cpu_failure = more.cpu_failure;
}

struct Ledger {
  std::vector<Record> models;   // Those with the most time first.
  std::set<std::string> notes;  // From processes that could not load Ringlet.
};

Ledger read_ledger(const std::string& folder) {
  Ledger ledger;
  std::map<std::tuple<std::string, int64_t, int64_t, std::string>, Record> models;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    const Bytes file = map_file(entry.path(), ErrorKind::internal);
    if (entry.path().extension() == ".note") {
      ledger.notes.emplace(file.view);
      continue;
    }
    for (size_t at = 0; at + sizeof(Record) <= file.view.size(); at += sizeof(Record)) {
      Record record{};
      std::memcpy(&record, file.view.data() + at, sizeof(Record));
      if (!record.is_used()) continue;
      const auto [sum, is_new] = models.try_emplace(
          {record.name.text(), record.nodes, record.claimed, record.reasons.text()}, record);
      if (!is_new) add_record(sum->second, record);
    }
  }
  for (const auto& [key, record] : models) ledger.models.push_back(record);
  std::ranges::stable_sort(ledger.models, std::greater(), &Record::seconds);
  return ledger;
}

std::vector<std::string> lines_of(std::string_view text) {
  std::vector<std::string> lines;
  while (!text.empty()) {
    const size_t end = std::min(text.find('\n'), text.size() - 1) + 1;
    lines.emplace_back(text.substr(0, end - (text[end - 1] == '\n' ? 1 : 0)));
    text.remove_prefix(end);
  }
  return lines;
}

// A message may quote the model, so it gets to move nothing on the terminal.
std::string on_one_line(std::string message) {
  std::ranges::replace_if(message, [](unsigned char each) { return each < ' '; }, ' ');
  return message;
}

std::string describe_placement(const Record& model) {
  if (model.claimed == 0) return "not on Ringlet";
  std::string text = model.claimed == model.nodes
                         ? "wholly on Ringlet"
                         : fmt::format("{} of {} nodes on Ringlet", model.claimed, model.nodes);
  text += model.calls == 0 ? "; no calls"
                           : fmt::format("; {} in {}", counted(model.calls, "call"),
                                         describe_seconds(model.seconds));
  if (model.sessions > 1) text += "; " + counted(model.sessions, "session");
  return text;
}

std::string describe_speed(const Record& model) {
  return fmt::format("speed-up {:.2f}: {} against the CPU provider's {}; loading {} against {}",
                     model.speed_up(), describe_seconds(model.compared_seconds),
                     describe_seconds(model.cpu_seconds), describe_seconds(model.load_seconds),
                     describe_seconds(model.cpu_load_seconds));
}

std::string describe_difference(const Record& model) {
  if (model.is_random != 0) return "its outputs are random, so they cannot be compared";
  std::vector<std::string> parts;
  if (model.unequal > 0) {
    parts.push_back("shapes, integers or strings DIFFER in " + counted(model.unequal, "call"));
  }
  if (model.relative > 0) {
    parts.push_back(
        fmt::format("floats differ by up to {:.2g} of an output's largest ({:.2g} in {})",
                    model.relative, model.absolute, quote(model.output.text())));
  }
  return parts.empty() ? "the outputs are identical" : join(parts, "; ");
}

std::string describe_model(const Record& model) {
  std::vector<std::string> lines{printable(model.name.text()), describe_placement(model)};
  for (const std::string& reason : lines_of(model.reasons.text())) {
    lines.push_back("because " + on_one_line(reason));
  }
  if (model.reruns > 0) {
    lines.push_back(fmt::format("the CPU provider took {} after this failure: {}",
                                counted(model.reruns, "call"), on_one_line(model.failure.text())));
  }
  if (model.compared > 0) {
    lines.push_back(describe_speed(model));
    lines.push_back(describe_difference(model));
  }
  if (model.compared < model.calls && !model.cpu_failure.empty()) {
    lines.push_back(fmt::format("{} could not be compared: {}",
                                counted(model.calls - model.compared, "call"),
                                on_one_line(model.cpu_failure.text())));
  }
  return "  " + join(lines, "\n    ") + "\n";
}

std::string describe_ledger(const Ledger& ledger) {
  std::string text;
  for (const std::string& each : ledger.notes) text += "ringlet: " + on_one_line(each) + "\n";
  if (ledger.models.empty()) {
    if (!text.empty()) return text;
    return "ringlet: no model ran on Ringlet. The command made no onnxruntime.InferenceSession, or "
           "its Python ignores PYTHONPATH, as under -I, -E or -S.\n";
  }
  const auto placed = std::ranges::count_if(ledger.models, &Record::claimed);
  text +=
      fmt::format("ringlet: {} of {} on Ringlet\n", placed, counted(ledger.models.size(), "model"));
  for (const Record& model : ledger.models) text += describe_model(model);
  return text;
}

Json json_of_comparison(const Record& model) {
  if (model.compared == 0) return {};
  return Json::object({{"calls", model.compared},
                       {"ms", model.compared_seconds * 1e3},
                       {"cpu_ms", model.cpu_seconds * 1e3},
                       {"cpu_load_ms", model.cpu_load_seconds * 1e3},
                       {"speed_up", model.speed_up()},
                       {"random", model.is_random != 0},
                       {"unequal_calls", model.unequal},
                       {"relative_difference", model.relative},
                       {"absolute_difference", model.absolute},
                       {"output", model.output.text()}});
}

Json json_of_ledger(const Ledger& ledger) {
  Json models = Json::array();
  for (const Record& model : ledger.models) {
    const char* claimed = model.claimed == model.nodes ? "whole" : "part";
    models.push(Json::object({{"name", model.name.text()},
                              {"placement", model.claimed == 0 ? "none" : claimed},
                              {"nodes", model.nodes},
                              {"claimed_nodes", model.claimed},
                              {"reasons", lines_of(model.reasons.text())},
                              {"sessions", model.sessions},
                              {"load_ms", model.load_seconds * 1e3},
                              {"calls", model.calls},
                              {"ms", model.seconds * 1e3},
                              {"rerun_calls", model.reruns},
                              {"failure", model.failure.text()},
                              {"comparison", json_of_comparison(model)}}));
  }
  const std::vector<std::string> notes(ledger.notes.begin(), ledger.notes.end());
  return Json::object({{"models", models}, {"notes", notes}});
}

}  // namespace

std::string report_on_command(const std::string& folder, const Arguments& arguments) {
  const Ledger ledger = read_ledger(folder);
  return arguments.json ? json_of_ledger(ledger).dump() + "\n" : describe_ledger(ledger);
}

}  // namespace ringlet::cli
