// Draws a function for Graphviz: a box for each node, and a cluster for each region.
#include <unordered_map>

#include "ir/text/notation.hpp"
#include "ir/text/text.hpp"
#include "support/error.hpp"

namespace ringlet::ir {
namespace {

constexpr int64_t max_elements_drawn = 4;

// The lines are printable ASCII. Graphviz would act on backslashes, and on entities such as &lt;.
std::string label(const std::vector<std::string>& lines) {
  std::string text;
  for (const std::string& line : lines) {
    if (line.empty()) continue;
    if (!text.empty()) text += "\\n";
    for (const char c : line) {
      if (c == '"' || c == '\\') text += '\\';
      text += c;
      if (c == '&') text += "amp;";
    }
  }
  return "label=\"" + text + "\"";
}

class Drawing {
 public:
  std::string draw(const Function& function) {
    text_ = "digraph {\n  node [shape=box, fontname=monospace];\n";
    draw_region(function, "function", "  ");
    // An edge inside a cluster would pull both of its ends in, so the edges come last.
    return text_ + edges_ + "}\n";
  }

 private:
  int add_box(const std::vector<std::string>& lines, std::string_view style,
              const std::string& indent) {
    text_ += fmt::format("{}n{} [{}{}];\n", indent, box_count_, label(lines), style);
    return box_count_++;
  }

  void add_edge(int from, int to, std::string_view style = "") {
    edges_ += fmt::format("  n{} -> n{}{};\n", from, to, style);
  }

  void draw_region(const Region& region, std::string_view keyword, const std::string& indent) {
    text_ += indent + label({std::string(keyword) + notation_.declare(region.binds)}) + ";\n";
    for (const Value* argument : region.arguments()) {
      const std::string name = argument->name.empty() ? "" : spell_string(argument->name);
      boxes_[argument] = add_box({name, notation_.type(argument->type)}, ", style=rounded", indent);
    }
    for (const Node& node : region) draw_node(node, indent);
  }

  void draw_node(const Node& node, const std::string& indent) {
    const std::string title = std::string(node.traits().name) + notation_.declare(node.binds);
    std::vector<std::string> lines = notation_.attributes(node);
    lines.insert(lines.begin(), title);
    lines.push_back(notation_.result_types(node));
    if (!node.origins.empty()) lines.push_back(spell_string(node.origins.front()->name));
    const int box = add_box(lines, "", indent);
    for (const Value* operand : node.operands()) add_edge(boxes_.at(operand), box);
    for (const Value* result : node.results()) boxes_[result] = box;
    for (size_t i = 0; i < node.regions().size(); ++i) {
      text_ += fmt::format("{}subgraph cluster_{}_{} {{\n", indent, box, i);
      draw_region(node.region(i), region_keyword(node, i), indent + "  ");
      text_ += indent + "}\n";
      add_edge(box_count_ - 1, box, " [style=dashed]");  // From the region's yield.
    }
  }

  Notation notation_{max_elements_drawn};
  std::unordered_map<const Value*, int> boxes_;
  int box_count_ = 0;
  std::string text_;
  std::string edges_;
};

}  // namespace

std::string print_dot(const Function& function) { return Drawing().draw(function); }

}  // namespace ringlet::ir
