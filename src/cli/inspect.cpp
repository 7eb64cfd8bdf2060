// `ringlet inspect`: describes a model from its file, whether or not it compiles.
#include <algorithm>
#include <map>
#include <set>

#include "api/placement.hpp"
#include "api/saved/source.hpp"
#include "cli/body_tree.hpp"
#include "cli/report.hpp"
#include "onnx/import/op.hpp"
#include "tools/inputs/inputs.hpp"

namespace ringlet::cli {
namespace {

using Rows = std::vector<std::vector<std::string>>;
using Kind = onnx::DeclaredType::Kind;

struct Use {
  int64_t count = 0;
  bool is_supported = true;
};

struct Findings {
  onnx::Model model;  // Resolved, if it can be.
  std::map<std::string, Use> operators;
  std::vector<std::string> repairs;
  std::optional<Placement> placement;
  std::optional<Error> error;  // Why it does not compile.
};

bool is_supported(const onnx::Node& node, const onnx::Model& model) {
  if (const onnx::Operator* known = onnx::find_operator(node.domain, node.op_type, node.opset)) {
    return node.opset == 0 || node.opset >= known->since;
  }
  return std::ranges::any_of(model.functions, [&](const onnx::Function& function) {
    return function.name == node.op_type && function.domain == node.domain;
  });
}

void count_operators(const onnx::Graph& graph, Findings& findings) {
  for (const onnx::Node& node : graph.nodes) {
    Use& use =
        findings.operators[node.domain.empty() ? node.op_type : node.domain + "." + node.op_type];
    ++use.count;
    use.is_supported = use.is_supported && is_supported(node, findings.model);
    for (const onnx::Attribute& attribute : node.attributes) {
      for (const onnx::Graph& body : attribute.graphs) count_operators(body, findings);
    }
  }
}

Findings examine(const Arguments& arguments) {
  Terminal terminal;
  const Progress progress(terminal, "compiling");
  Options options = arguments.options;
  Findings findings{read_source_file(arguments.model, options.adaptation)};
  onnx::Model source = findings.model;
  try {
    onnx::Model resolved = source;
    onnx::Repairs repairs(/*strict=*/false);
    onnx::adapt(resolved, options.adaptation, repairs);
    findings.model = std::move(resolved);
    findings.repairs = repairs.warnings();
    // Compiling finds the repairs that depend on types too.
    findings.placement = find_placement(source, options);
    if (findings.placement) {
      findings.repairs = findings.placement->warnings;
    } else {
      const Model model(std::move(source), options);
      findings.repairs = model.warnings();
    }
  } catch (const Error& error) {
    findings.error = error;
  }
  count_operators(findings.model.graph, findings);
  return findings;
}

std::vector<Port> inputs_of(const onnx::Model& model) {
  std::set<std::string_view> initialized;
  for (const auto& [name, value] : model.graph.initializers) initialized.insert(name);
  std::vector<Port> ports;
  for (const auto& [name, type] : model.graph.inputs) {
    // Before IR version 4 every weight had to be listed as an input.
    const bool has_default = initialized.contains(name);
    if (!has_default || model.ir_version >= 4) ports.push_back({name, type, has_default});
  }
  return ports;
}

std::vector<Port> outputs_of(const onnx::Model& model) {
  std::vector<Port> ports;
  ports.reserve(model.graph.outputs.size());
  for (const auto& [name, type] : model.graph.outputs) ports.push_back({name, type});
  return ports;
}

std::string_view domain_of(const onnx::Opset& opset) {
  return opset.domain.empty() ? std::string_view("ai.onnx") : opset.domain;
}

// Text -------------------------------------------------------------------------------------------

std::string describe_type(const onnx::DeclaredType& type) {
  if (type.kind == Kind::undeclared) return "undeclared";
  if (type.kind == Kind::other) return "not a tensor, a map or a sequence of them";
  if (type.is_map()) {
    return fmt::format("{} from {} to {}", type.is_map_sequence() ? "sequence of maps" : "map",
                       type.key, type.dtype);
  }
  std::string text = fmt::format("{}{}{}", type.is_optional ? "optional " : "",
                                 type.kind == Kind::sequence ? "sequence of " : "", type.dtype);
  if (!type.shape) return text + "[...]";
  std::vector<std::string> extents;
  for (const auto& [value, name] : *type.shape) {
    extents.push_back(value ? std::to_string(*value) : name.empty() ? "?" : printable(name));
  }
  return text + "[" + join(extents) + "]";
}

void print_section(std::string_view title, const Rows& rows) {
  if (rows.empty()) return;
  print(fmt::format("\n{}", title));
  print_table(rows, "  ");
}

void print_ports(std::string_view title, const std::vector<Port>& ports) {
  Rows rows;
  for (const auto& [name, type, has_default, is_unneeded] : ports) {
    rows.push_back({printable(name), describe_type(type), has_default ? "has a default" : ""});
  }
  print_section(title, rows);
}

std::string_view name_of(runtime::StepPlace::Place place) {
  constexpr std::array names{"host", "device", "upload", "download"};
  return names[static_cast<size_t>(place)];
}

// Steps that are alike are counted together, but each that waits is listed.
void print_placement(const std::vector<runtime::StepPlace>& steps) {
  std::map<std::pair<std::string, std::string>, int64_t> counts;
  Rows waits;
  for (const runtime::StepPlace& step : steps) {
    const bool is_slow = step.place == runtime::StepPlace::Place::host && step.has_floats;
    ++counts[{std::string(name_of(step.place)), step.name + (is_slow ? " of floats" : "")}];
    if (!step.waits) continue;
    waits.push_back({fmt::format("step {}", step.step),
                     printable(step.op_type) + " " + quote(step.node),
                     step.loop_depth > 0 ? "in " + counted(step.loop_depth, "loop") : ""});
  }
  Rows rows;
  for (const auto& [kind, count] : counts)
    rows.push_back({kind.first, kind.second, std::to_string(count)});
  print_section("steps", rows);
  print_section("waits for the device", waits);
}

void print_text(const Findings& findings) {
  const onnx::Model& model = findings.model;
  std::vector<std::string> opsets;
  opsets.reserve(model.opsets.size());
  for (const onnx::Opset& opset : model.opsets) {
    opsets.push_back(fmt::format("{} {}", printable(domain_of(opset)), opset.version));
  }
  print_table({{"producer", model.producer.empty() ? "unknown" : printable(model.producer)},
               {"opsets", join(opsets)},
               {"compiles", findings.error ? "no" : "yes"}});
  print_ports("inputs", inputs_of(model));
  print_ports("outputs", outputs_of(model));

  Rows operators;
  for (const auto& [name, use] : findings.operators) {
    operators.push_back(
        {printable(name), std::to_string(use.count), use.is_supported ? "" : "unsupported"});
  }
  print_section("operators", operators);

  Rows bodies;
  for (std::string& line : draw_bodies(model.graph)) bodies.push_back({std::move(line)});
  print_section("bodies", bodies);

  Rows repairs;
  for (const std::string& repair : findings.repairs) repairs.push_back({repair});
  print_section("repairs", repairs);
  if (findings.placement) print_placement(findings.placement->steps);
}

// JSON -------------------------------------------------------------------------------------------

Json shape_as_json(const onnx::DeclaredType& type) {
  if (!type.shape) return {};
  Json extents = Json::array();
  for (const auto& [value, name] : *type.shape) {
    extents.push(value ? Json(*value) : name.empty() ? Json() : Json(name));
  }
  return extents;
}

Json ports_as_json(const std::vector<Port>& ports) {
  Json list = Json::array();
  for (const auto& [name, type, has_default, is_unneeded] : ports) {
    list.push(Json::object({{"name", name},
                            {"dtype", format_as(type.dtype)},
                            {"shape", shape_as_json(type)},
                            {"is_sequence", type.kind == Kind::sequence},
                            {"key_dtype", type.is_map() ? Json(format_as(type.key)) : Json()},
                            {"is_optional", type.is_optional},
                            {"has_default", has_default}}));
  }
  return list;
}

Json steps_as_json(const std::optional<Placement>& placement) {
  if (!placement) return {};
  Json list = Json::array();
  for (const runtime::StepPlace& step : placement->steps) {
    list.push(Json::object({{"step", step.step},
                            {"name", step.name},
                            {"place", name_of(step.place)},
                            {"floats", step.has_floats},
                            {"waits", step.waits},
                            {"loop_depth", step.loop_depth},
                            {"operator", step.op_type},
                            {"node", step.node}}));
  }
  return list;
}

Json as_json(const Findings& findings) {
  const onnx::Model& model = findings.model;
  Json opsets = Json::array();
  for (const onnx::Opset& opset : model.opsets) {
    opsets.push(Json::object({{"domain", domain_of(opset)}, {"version", opset.version}}));
  }
  Json operators = Json::array();
  for (const auto& [name, use] : findings.operators) {
    operators.push(
        Json::object({{"name", name}, {"count", use.count}, {"supported", use.is_supported}}));
  }
  return Json::object({{"producer", model.producer},
                       {"opsets", opsets},
                       {"inputs", ports_as_json(inputs_of(model))},
                       {"outputs", ports_as_json(outputs_of(model))},
                       {"operators", operators},
                       {"bodies", bodies_as_json(model.graph)},
                       {"repairs", findings.repairs},
                       {"steps", steps_as_json(findings.placement)},
                       {"error", findings.error ? Json(findings.error->what()) : Json()}});
}

}  // namespace

Status inspect(const Arguments& arguments) {
  const Symbols symbols = read_symbols(arguments.settings.given);
  Findings findings = examine(arguments);
  for (auto& [name, type] : findings.model.graph.inputs) {
    if (!type.shape) continue;
    for (onnx::Dimension& axis : *type.shape) {
      if (const auto extent = extent_under(symbols, axis)) axis.value = extent;
    }
  }
  if (arguments.json) {
    print_json(as_json(findings));
  } else {
    print_text(findings);
  }
  return findings.error ? report_error(*findings.error) : Status::success;
}

}  // namespace ringlet::cli
