// `ringlet ops`: lists the importer's table of operators.
#include "cli/report.hpp"
#include "onnx/import/op.hpp"

namespace ringlet::cli {

Status ops(const Arguments& arguments) {
  Json entries = Json::array();
  std::vector<std::vector<std::string>> rows{{"operator", "domain", "opsets"}};
  for (const onnx::Operator& row : onnx::operators()) {
    if (&row != onnx::find_operator(row.domain, row.name, 0)) continue;  // Only its first row.
    const bool is_standard = row.domain.empty();
    const std::string domain(is_standard ? "ai.onnx" : row.domain);
    entries.push(Json::object({{"name", row.name}, {"domain", domain}, {"since", row.since}}));
    rows.push_back({std::string(row.name), domain,
                    is_standard ? fmt::format("{}-{}", row.since, onnx::newest_opset)
                                : fmt::format("{}+", row.since)});
  }
  if (arguments.json) {
    print_json(Json::object({{"newest_opset", onnx::newest_opset}, {"operators", entries}}));
  } else {
    print_table(rows);
  }
  return Status::success;
}

}  // namespace ringlet::cli
