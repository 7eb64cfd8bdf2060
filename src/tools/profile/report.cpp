// A profile as tables, and as JSON.
#include <algorithm>

#include "tools/describe.hpp"
#include "tools/profile/profile.hpp"

namespace ringlet::tools {
namespace {

std::string describe_bytes(int64_t bytes) {
  const auto size = static_cast<double>(bytes);
  if (size < 1e6) return fmt::format("{:.4g} kB", size / 1e3);
  return size < 1e9 ? fmt::format("{:.4g} MB", size / 1e6) : fmt::format("{:.4g} GB", size / 1e9);
}

std::string billions_a_second(int64_t amount, double seconds) {
  if (amount == 0 || seconds <= 0) return "-";
  return fmt::format("{:.1f}", static_cast<double>(amount) / seconds / 1e9);
}

// Keeps the slowest rows.
class CostTable {
 public:
  CostTable(const Profile& profile, size_t max_rows, std::string_view counts,
            std::string_view subjects)
      : whole_(profile.total().seconds),
        max_rows_(max_rows),
        heading_{"time", "share", std::string(counts), "GFLOP/s", "GB/s", std::string(subjects)} {}

  // A count of zero is left blank.
  void add(const Cost& cost, int64_t count, std::string subject) {
    rows_.push_back({rows_.size(), cost, count, std::move(subject)});
  }

  enum class Order : uint8_t { slowest_first, as_added };
  ProfileTable finish(Order order) {
    std::ranges::stable_sort(rows_, std::greater(), [](auto& row) { return row.cost.seconds; });
    const size_t hidden = rows_.size() - std::min(rows_.size(), max_rows_);
    rows_.resize(rows_.size() - hidden);
    if (order == Order::as_added) std::ranges::sort(rows_, {}, &Row::place);
    ProfileTable table{heading_};
    for (const Row& row : rows_) table.rows.push_back(cells_of(row));
    if (hidden > 0) table.rows.push_back({"", "", "", "", "", fmt::format("and {} more", hidden)});
    return table;
  }

 private:
  struct Row {
    size_t place = 0;
    Cost cost;
    int64_t count = 0;
    std::string subject;
  };

  ProfileTable::Row cells_of(const Row& row) const {
    const auto& [seconds, work] = row.cost;
    return {describe_cost(seconds),
            fmt::format("{:.1f}%", whole_ > 0 ? 100 * seconds / whole_ : 0),
            row.count > 0 ? std::to_string(row.count) : "",
            billions_a_second(2 * work.multiply_adds, seconds),
            billions_a_second(work.bytes, seconds),
            row.subject};
  }

  double whole_;
  size_t max_rows_;
  ProfileTable::Row heading_;
  std::vector<Row> rows_;
};

// A node whose one body is called "body" shares a row with it.
void add_nested(const Profile& profile, const ProfiledBody& body, const std::string& indent,
                CostTable& table) {
  for (const size_t index : body.nodes) {
    const ProfiledNode& node = profile.nodes[index];
    if (node.bodies.empty() && node.iterations == 0) continue;
    table.add(node.total, node.iterations, indent + title_of(*node.origin));
    for (const size_t own : node.bodies) {
      const ProfiledBody& inner = profile.bodies[own];
      const bool has_row = inner.name != "body";
      if (has_row) table.add(inner.total, 0, indent + "  " + printable(inner.name));
      add_nested(profile, inner, indent + (has_row ? "    " : "  "), table);
    }
  }
}

Json with_cost(Json entry, const Cost& cost) {
  entry.set("ms", cost.seconds * 1e3);
  entry.set("multiply_adds", cost.work.multiply_adds);
  entry.set("bytes", cost.work.bytes);
  return entry;
}

Json json_of(const ir::Origins& origins) {
  Json nodes = Json::array();
  for (const auto& origin : origins) {
    nodes.push(Json::object({{"op_type", origin->op_type}, {"name", origin->name}}));
  }
  return nodes;
}

Json json_of(const ProfiledStep& profiled) {
  return with_cost(Json::object({{"index", profiled.index},
                                 {"kernel", runtime::name_of(*profiled.step)},
                                 {"shapes", profiled.shapes},
                                 {"nodes", json_of(profiled.step->origins)},
                                 {"calls", profiled.calls}}),
                   profiled.cost);
}

Json json_of(const Profile& profile, const ProfiledBody& body) {
  Json nodes = Json::array();
  for (const size_t index : body.nodes) {
    const ProfiledNode& node = profile.nodes[index];
    Json entry = with_cost(Json::object({{"op_type", node.origin->op_type},
                                         {"name", node.origin->name},
                                         {"fused", json_of(node.fused)},
                                         {"iterations", node.iterations},
                                         {"own_ms", node.own.seconds * 1e3}}),
                           node.total);
    Json bodies = Json::array();
    for (const size_t own : node.bodies) bodies.push(json_of(profile, profile.bodies[own]));
    entry.set("bodies", std::move(bodies));
    nodes.push(std::move(entry));
  }
  Json entry = with_cost(Json::object({{"name", body.name}}), body.total);
  entry.set("nodes", std::move(nodes));
  return entry;
}

}  // namespace

std::string title_of(const ir::Origin& node) {
  return printable(node.op_type) + " " + quote(node.name);
}

std::string subject_of(const ProfiledNode& node) {
  constexpr size_t max_named = 4;
  std::vector<std::string> others;
  for (const auto& other : node.fused) others.push_back(printable(other->op_type));
  if (others.size() > max_named) {
    others.resize(max_named);
    others.push_back(fmt::format("{} more", node.fused.size() - max_named));
  }
  return title_of(*node.origin) + (others.empty() ? "" : " with " + join(others));
}

std::string describe_step(const ProfiledStep& profiled) {
  const runtime::Step& step = *profiled.step;
  std::string text = fmt::format("{} {}", profiled.index, runtime::name_of(step));
  if (!profiled.shapes.empty()) text += " " + profiled.shapes;
  return step.origins.empty() ? text : text + "  # " + title_of(*step.origins[0]);
}

std::string describe_cost(double seconds) {
  return seconds < 1e-6 ? fmt::format("{:.0f} ns", seconds * 1e9) : describe_seconds(seconds);
}

std::vector<std::string> summary_of(const Profile& profile) {
  const Cost& total = profile.total();
  std::vector sentences{
      fmt::format("A run takes {}. Timed one by one, its {} take {}.",
                  describe_seconds(profile.run_seconds), counted(profile.steps.size(), "step"),
                  describe_seconds(total.seconds)),
      fmt::format("They do {:.4g} GFLOP and move {}, and read {} of distinct weights.",
                  2e-9 * static_cast<double>(total.work.multiply_adds),
                  describe_bytes(total.work.bytes), describe_bytes(profile.weight_bytes))};
  if (const auto& traffic = profile.traffic) {
    sentences.push_back(fmt::format("A run launches {}, waits for the device {} and uploads {}.",
                                    counted(traffic->launches, "kernel"),
                                    counted(traffic->waits, "time"),
                                    describe_bytes(traffic->uploaded_bytes)));
  }
  return sentences;
}

std::vector<ProfileTable> tables_of(const Profile& profile, size_t max_rows) {
  CostTable bodies(profile, max_rows, "iterations", "body, with all that it holds");
  bodies.add(profile.total(), 0, "main graph");
  add_nested(profile, profile.bodies.front(), "  ", bodies);

  CostTable kernels(profile, max_rows, "calls", "kernel");
  for (const ProfiledKernel& kernel : profile.kernels) {
    kernels.add(kernel.cost, kernel.calls, std::string(kernel.name));
  }

  CostTable operators(profile, max_rows, "nodes", "operator");
  for (const ProfiledOperator& own : profile.operators) {
    operators.add(own.cost, own.nodes, printable(own.op_type));
  }

  CostTable nodes(profile, max_rows, "iterations", "node, without its bodies");
  for (const ProfiledNode& node : profile.nodes) {
    nodes.add(node.own, node.iterations, subject_of(node));
  }

  CostTable steps(profile, max_rows, "calls", "step");
  for (const ProfiledStep& step : profile.steps)
    steps.add(step.cost, step.calls, describe_step(step));

  using enum CostTable::Order;
  return {bodies.finish(as_added), kernels.finish(slowest_first), operators.finish(slowest_first),
          nodes.finish(slowest_first), steps.finish(slowest_first)};
}

void print_table(const ProfileTable& table, Console& console) {
  const auto line = [](const ProfileTable::Row& row) {
    return fmt::format("{:>9} {:>7} {:>10} {:>8} {:>7}  {}\n", row[0], row[1], row[2], row[3],
                       row[4], row[5]);
  };
  std::string text = "\n" + line(table.heading);
  for (const ProfileTable::Row& row : table.rows) text += line(row);
  console.print(text);
}

void print_profile(const Profile& profile, size_t max_rows, Console& console) {
  for (const std::string& sentence : summary_of(profile)) console.print(sentence);
  for (const ProfileTable& table : tables_of(profile, max_rows)) print_table(table, console);
}

void add_to_json(const Profile& profile, Json& report) {
  report.set("runs", profile.runs);
  report.set("run_ms", profile.run_seconds * 1e3);
  report.set("multiply_adds", profile.total().work.multiply_adds);
  report.set("bytes", profile.total().work.bytes);
  report.set("weight_bytes", profile.weight_bytes);
  report.set("input_bytes", profile.input_bytes);
  const auto& traffic = profile.traffic;
  report.set("launches", traffic ? Json(traffic->launches) : Json());
  report.set("waits", traffic ? Json(traffic->waits) : Json());
  report.set("uploaded_bytes", traffic ? Json(traffic->uploaded_bytes) : Json());
  Json kernels = Json::array();
  for (const ProfiledKernel& kernel : profile.kernels) {
    kernels.push(
        with_cost(Json::object({{"name", kernel.name}, {"calls", kernel.calls}}), kernel.cost));
  }
  report.set("kernels", std::move(kernels));
  Json operators = Json::array();
  for (const ProfiledOperator& own : profile.operators) {
    operators.push(
        with_cost(Json::object({{"op_type", own.op_type}, {"nodes", own.nodes}}), own.cost));
  }
  report.set("operators", std::move(operators));
  report.set("graph", json_of(profile, profile.bodies.front()));
  Json steps = Json::array();
  for (const ProfiledStep& step : profile.steps) steps.push(json_of(step));
  report.set("steps", std::move(steps));
}

}  // namespace ringlet::tools
