#include "cli/body_tree.hpp"

#include "cli/report.hpp"
#include "onnx/edit/editing.hpp"

namespace ringlet::cli {
namespace {

// Some detectors have thousands of Ifs, and a decoder's branch captures every weight.
constexpr size_t max_drawn_nodes = 12;
constexpr size_t widest_capture_list = 72;

struct Twig {
  std::string label;
  std::vector<Twig> twigs;
};

std::vector<std::string> captured_names(const onnx::Graph& body) {
  std::vector<std::string> names;
  for (const std::string& name : onnx::captures_of(body))
    names.emplace_back(onnx::written_name(name));
  return names;
}

std::string describe_captures(const std::vector<std::string>& names) {
  std::string text = "captures " + printable(names[0]);
  size_t shown = 1;
  for (; shown < names.size() && text.size() + names[shown].size() < widest_capture_list; ++shown) {
    text += ", " + printable(names[shown]);
  }
  return shown < names.size() ? fmt::format("{} and {} more", text, names.size() - shown) : text;
}

std::vector<Twig> twigs_in(const onnx::Graph& graph);

Twig twig_of(const onnx::Attribute& attribute, const onnx::Graph& body) {
  Twig twig{fmt::format("{}: {}", printable(attribute.name), counted(body.nodes.size(), "node")),
            twigs_in(body)};
  const std::vector<std::string> captures = captured_names(body);
  if (!captures.empty()) twig.label += "; " + describe_captures(captures);
  return twig;
}

std::vector<Twig> twigs_in(const onnx::Graph& graph) {
  std::vector<Twig> twigs;
  size_t count = 0;
  for (const onnx::Node& node : graph.nodes) {
    if (!onnx::has_bodies(node) || ++count > max_drawn_nodes) continue;
    Twig& twig = twigs.emplace_back(Twig{printable(node.op_type) + " " + quote(node.name)});
    if (onnx::is_op(node, "If") && !node.inputs.empty()) {
      twig.label += " on " + printable(onnx::written_name(node.inputs[0]));
    }
    if (onnx::is_op(node, "Loop") && node.inputs.size() > 2) {
      twig.label += " carries " + counted(node.inputs.size() - 2, "value");
    }
    for (const onnx::Attribute& attribute : node.attributes) {
      for (const onnx::Graph& body : attribute.graphs)
        twig.twigs.push_back(twig_of(attribute, body));
    }
  }
  if (count > max_drawn_nodes)
    twigs.push_back({fmt::format("and {} more", count - max_drawn_nodes)});
  return twigs;
}

void draw_twigs(const std::vector<Twig>& twigs, const std::string& stems,
                std::vector<std::string>& lines) {
  for (const Twig& twig : twigs) {
    const bool is_last = &twig == &twigs.back();
    lines.push_back(stems + (is_last ? "└─ " : "├─ ") + twig.label);
    draw_twigs(twig.twigs, stems + (is_last ? "   " : "│  "), lines);
  }
}

}  // namespace

std::vector<std::string> draw_bodies(const onnx::Graph& graph) {
  std::vector<std::string> lines;
  for (const Twig& root : twigs_in(graph)) {
    lines.push_back(root.label);
    draw_twigs(root.twigs, "", lines);
  }
  return lines;
}

Json bodies_as_json(const onnx::Graph& graph) {
  Json list = Json::array();
  for (const onnx::Node& node : graph.nodes) {
    for (const onnx::Attribute& attribute : node.attributes) {
      for (const onnx::Graph& body : attribute.graphs) {
        Json entry = Json::object({{"operator", node.op_type},
                                   {"node", node.name},
                                   {"attribute", attribute.name},
                                   {"nodes", body.nodes.size()},
                                   {"captures", captured_names(body)}});
        entry.set("bodies", bodies_as_json(body));
        list.push(std::move(entry));
      }
    }
  }
  return list;
}

}  // namespace ringlet::cli
