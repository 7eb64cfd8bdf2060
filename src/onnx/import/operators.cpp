// The operator table, and the check that a model stays within it.
#include <algorithm>

#include "onnx/import/callback.hpp"
#include "onnx/import/import.hpp"
#include "onnx/ops/families.hpp"
#include "onnx/resolve/place.hpp"

namespace ringlet::onnx {
namespace {

auto key_of(const Operator& row) { return std::pair(row.domain, row.name); }

struct Gap {
  std::string what;
  Traceback first_place;
  int64_t count = 0;
};

// Empty if the node's operator is supported.
std::string what_is_missing(const Node& node, const Callbacks& callbacks) {
  if (find_callback(callbacks, node) != nullptr) return {};
  const Operator* row = find_operator(node.domain, node.op_type, node.opset);
  const bool is_too_new = node.domain.empty() && node.opset > newest_opset;
  if (row != nullptr && node.opset >= row->since && !is_too_new) return {};
  std::string what = quote(node.op_type);
  if (!node.domain.empty()) what += " of domain " + quote(node.domain);
  if (row == nullptr) return what;
  return fmt::format("{} at opset {} (supported: {} to {})", what, node.opset, row->since,
                     newest_opset);
}

void find_gaps(const Graph& graph, const Place& place, const Callbacks& callbacks,
               std::vector<Gap>& gaps) {
  for (const Node& node : graph.nodes) {
    const Place here = place.at(node);
    if (std::string what = what_is_missing(node, callbacks); !what.empty()) {
      const auto known = std::ranges::find(gaps, what, &Gap::what);
      Gap& gap = known != gaps.end() ? *known : gaps.emplace_back(Gap{what, here.traceback()});
      ++gap.count;
    }
    for (const Attribute& attribute : node.attributes) {
      for (const Graph& body : attribute.graphs) {
        find_gaps(body, here.inside(attribute), callbacks, gaps);
      }
    }
  }
}

}  // namespace

std::span<const Operator> operators() {
  // Never destroyed: a daemon thread may be loading a model while the process exits.
  static const std::vector<Operator>& table = []() -> auto& {
    auto& rows = *new std::vector<Operator>;
    const auto add = [&](std::span<const Operator> family) {
      rows.insert(rows.end(), family.begin(), family.end());
    };
    add(array_operators());
    add(classical_operators());
    add(network_operators());
    add(control_operators());
    add(quantised_weight_operators());
    add(sequence_operators());
    add(early_operators());
    add(withdrawn_operators());
    std::ranges::sort(rows, {},
                      [](const Operator& row) { return std::pair(key_of(row), row.since); });
    return rows;
  }();
  return table;
}

const Operator* find_operator(std::string_view domain, std::string_view name, int64_t opset) {
  const std::span<const Operator> table = operators();
  const Operator* found = nullptr;
  for (const Operator& row : std::ranges::equal_range(table, std::pair(domain, name), {}, key_of)) {
    if (found == nullptr || row.since <= opset) found = &row;
  }
  return found;
}

void refuse_unsupported_operators(const Graph& graph, const Callbacks& callbacks) {
  std::vector<Gap> gaps;
  find_gaps(graph, {}, callbacks, gaps);
  if (gaps.empty()) return;
  std::string message;
  for (const Gap& gap : gaps) {
    message += fmt::format("{}unsupported operator {}", message.empty() ? "" : "\n", gap.what);
    if (gap.count > 1) message += fmt::format(", used {} times, first", gap.count);
    message += describe_traceback(gap.first_place);
  }
  throw Error(ErrorKind::unsupported, message);
}

}  // namespace ringlet::onnx
