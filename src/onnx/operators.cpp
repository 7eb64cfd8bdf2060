// The operator table, and the check that a model stays within it.
#include <algorithm>

#include "onnx/import.hpp"
#include "onnx/ops/families.hpp"
#include "onnx/place.hpp"

namespace ringlet::onnx {
namespace {

auto key_of(const Operator& row) { return std::pair(row.domain, row.name); }

struct Gap {
  std::string what;
  std::string first_place;
  int64_t count = 0;
};

// Empty if the node's operator is supported.
std::string what_is_missing(const Node& node) {
  const Operator* row = find_operator(node.domain, node.op_type);
  const bool is_too_new = node.domain.empty() && node.opset > newest_opset;
  if (row != nullptr && node.opset >= row->since && !is_too_new) return {};
  std::string what = quote(node.op_type);
  if (!node.domain.empty()) what += " of domain " + quote(node.domain);
  if (row == nullptr) return what;
  return fmt::format("{} at opset {} (supported: {} to {})", what, node.opset, row->since,
                     newest_opset);
}

void find_gaps(const Graph& graph, const Place& place, std::vector<Gap>& gaps) {
  for (const Node& node : graph.nodes) {
    const Place here = place.at(node);
    if (std::string what = what_is_missing(node); !what.empty()) {
      const auto known = std::ranges::find(gaps, what, &Gap::what);
      Gap& gap = known != gaps.end() ? *known : gaps.emplace_back(Gap{what, here.describe()});
      ++gap.count;
    }
    for (const Attribute& attribute : node.attributes) {
      for (const Graph& body : attribute.graphs) find_gaps(body, here.inside(attribute), gaps);
    }
  }
}

}  // namespace

std::span<const Operator> operators() {
  static const std::vector<Operator> table = [] {
    std::vector<Operator> rows;
    const auto add = [&](std::span<const Operator> family) {
      rows.insert(rows.end(), family.begin(), family.end());
    };
    add(array_operators());
    add(network_operators());
    add(control_operators());
    add(quantised_weight_operators());
    add(sequence_operators());
    std::ranges::sort(rows, {}, key_of);
    return rows;
  }();
  return table;
}

const Operator* find_operator(std::string_view domain, std::string_view name) {
  const std::span<const Operator> table = operators();
  const auto row = std::ranges::lower_bound(table, std::pair(domain, name), {}, key_of);
  return row != table.end() && key_of(*row) == std::pair(domain, name) ? &*row : nullptr;
}

void refuse_unsupported_operators(const Graph& graph) {
  std::vector<Gap> gaps;
  find_gaps(graph, {}, gaps);
  if (gaps.empty()) return;
  std::string message;
  for (const Gap& gap : gaps) {
    message += fmt::format("{}unsupported operator {}", message.empty() ? "" : "\n", gap.what);
    if (gap.count > 1) message += fmt::format(", used {} times, first", gap.count);
    message += gap.first_place;
  }
  throw Error(ErrorKind::unsupported, message);
}

}  // namespace ringlet::onnx
