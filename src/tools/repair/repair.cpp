#include "tools/repair/repair.hpp"

#include <algorithm>
#include <filesystem>

#include "api/saved/source.hpp"
#include "onnx/edit/document.hpp"
#include "onnx/edit/editing.hpp"
#include "onnx/edit/repair.hpp"
#include "onnx/proto/proto.hpp"
#include "tools/describe.hpp"
#include "tools/inputs/inputs.hpp"

namespace ringlet::tools {
namespace {

struct ChangeKind {
  const char* key;
  int64_t onnx::Changes::* count;
  const char* noun;
  const char* sentence;
};

constexpr auto change_kinds = std::to_array<ChangeKind>({
    {"chosen_outputs", &onnx::Changes::chosen_outputs, "output", "kept only what is needed for {}"},
    {"reshaped_inputs", &onnx::Changes::reshaped_inputs, "input", "gave {} a new shape"},
    {"decided_ifs", &onnx::Changes::decided_ifs, "If", "replaced {} with the branch that is taken"},
    {"removed_nodes", &onnx::Changes::removed_nodes, "node", "removed {}"},
    {"inlined_functions", &onnx::Changes::inlined_functions, "function", "inlined {}"},
    {"renamed_values", &onnx::Changes::renamed_values, "value", "gave {} a unique name"},
    {"renamed_nodes", &onnx::Changes::renamed_nodes, "node", "gave {} a unique name"},
    {"named_graphs", &onnx::Changes::named_graphs, "graph", "gave {} a name"},
    {"sorted_graphs", &onnx::Changes::sorted_graphs, "graph", "sorted the nodes of {}"},
    {"outer_outputs", &onnx::Changes::outer_outputs, "outer value",
     "added an Identity for {} that a body returns"},
    {"loop_conditions", &onnx::Changes::loop_conditions, "Loop", "gave {} a condition input"},
    {"loop_controls", &onnx::Changes::loop_controls, "Loop control", "made {} scalar"},
    {"splits", &onnx::Changes::splits, "SplitToSequence node", "took the split of 1 from {}"},
    {"repeated_constants", &onnx::Changes::repeated_constants, "repeated constant", "removed {}"},
    {"leftover_attributes", &onnx::Changes::leftover_attributes, "attribute",
     "brought {} up to the model's opset"},
    {"signals", &onnx::Changes::signals, "STFT signal", "gave {} a last axis"},
    {"empty_parts", &onnx::Changes::empty_parts, "empty Concat input", "removed {}"},
    {"declared_types", &onnx::Changes::declared_types, "declared type", "corrected {}"},
    {"imported_domains", &onnx::Changes::imported_domains, "missing domain", "imported {}"},
});

Bytes read_onnx_bytes(const std::string& path, onnx::Adaptation& adaptation) {
  Bytes bytes = read_file(path, ErrorKind::invalid_model);
  if (!Container::is_one(bytes.view)) return bytes;
  return Bytes::of(onnx::write_model(read_source_file(path, adaptation)));
}

void fix_named_extents(onnx::Graph& graph, const Symbols& symbols) {
  for (const auto& [symbol, extent] : symbols) {
    bool is_used = false;
    for (onnx::ValueInfo& input : graph.inputs) {
      if (!input.type.shape) continue;
      for (onnx::Dimension& axis : *input.type.shape) {
        if (axis.name != symbol) continue;
        axis = {extent};
        is_used = true;
      }
    }
    if (!is_used) fail(ErrorKind::invalid_input, "no input has an axis called {}", quote(symbol));
  }
}

void fix_shape(onnx::ValueInfo& input, const Dims& shape) {
  const auto fits = [](const onnx::Dimension& axis, int64_t extent) {
    return axis.value.value_or(0) <= 0 || axis.value == extent;
  };
  if (input.type.shape && !std::ranges::equal(*input.type.shape, shape, fits)) {
    fail(ErrorKind::invalid_input, "input {} cannot have shape {}", quote(input.name),
         to_string(shape));
  }
  input.type.shape.emplace();
  for (const int64_t extent : shape) input.type.shape->push_back({extent});
}

Tensor pinned_value(onnx::ValueInfo input, const Request& request) {
  if (input.type.is_optional || input.type.kind != onnx::DeclaredType::Kind::tensor) {
    fail(ErrorKind::unsupported, "input {} is no plain tensor, so it cannot be fixed",
         quote(input.name));
  }
  if (request.value) {
    const Tensor& value = request.value->tensor();
    if (value.dtype != input.type.dtype) {
      fail(ErrorKind::invalid_input, "input {} must be {}, but is {}", quote(input.name),
           input.type.dtype, value.dtype);
    }
    fix_shape(input, value.shape);
    return value;
  }
  Dims shape;
  for (const onnx::Dimension& axis : input.type.shape.value_or(std::vector<onnx::Dimension>())) {
    if (!axis.value) {
      fail(ErrorKind::invalid_input, "input {} has no fixed shape: give it one with --shape",
           quote(input.name));
    }
    shape.push_back(*axis.value);
  }
  return request.element->broadcast_to(shape).clone();
}

void apply_adaptation(onnx::Model& model, const onnx::Adaptation& adaptation,
                      onnx::Changes& changes) {
  changes.inlined_functions += std::ssize(model.functions) + std::ssize(adaptation.functions);
  changes.chosen_outputs = std::ssize(adaptation.outputs);
  changes.reshaped_inputs = std::ssize(adaptation.shapes);
  onnx::Repairs repairs(/*strict=*/false);
  onnx::adapt(model, adaptation, repairs);
  if (adaptation.outputs.empty()) return;
  const onnx::Names read = onnx::names_read(model.graph);
  std::erase_if(model.graph.inputs, [&](const auto& input) { return !read.contains(input.name); });
}

void apply_pins(onnx::Model& model, const InputSettings& given, onnx::Changes& changes) {
  onnx::unlist_weights(model);
  std::vector<onnx::ValueInfo>& inputs = model.graph.inputs;
  // The settings need only the inputs, and the rest of the model may not compile.
  const Model ports({.ir_version = model.ir_version, .graph = {.inputs = inputs}},
                    {.target = "reference"});
  const std::vector<Request> requests = read_requests(ports, given);
  fix_named_extents(model.graph, read_symbols(given));
  std::vector<onnx::Initializer> pins;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Request& request = requests[i];
    if (request.shape) fix_shape(inputs[i], *request.shape);
    if (!request.value && !request.element) continue;
    pins.push_back({inputs[i].name, pinned_value(inputs[i], request)});
  }
  onnx::pin_inputs(model, pins, changes);
}

// The files that the model refers to and that are not yet beside the output. None is overwritten.
std::vector<std::pair<std::filesystem::path, Bytes>> missing_data_files(
    const onnx::ExternalData& external, const std::filesystem::path& output) {
  std::vector<std::pair<std::filesystem::path, Bytes>> missing;
  for (const auto& [location, content] : external.by_location()) {
    const std::filesystem::path path = (output.parent_path() / location).lexically_normal();
    const std::string* source = mapped_path(content);
    std::error_code is_new;
    if (weakly_canonical(absolute(path)) == weakly_canonical(absolute(output)) ||
        (source != nullptr && std::filesystem::equivalent(*source, output, is_new))) {
      fail(ErrorKind::invalid_input, "{} is where the model keeps its weights", quote(location));
    }
    if (!exists(path)) {
      missing.emplace_back(path, content);
    } else if (map_file(path, ErrorKind::invalid_input).view != content.view) {
      fail(ErrorKind::invalid_input, "the model's weights belong at {}, but another file is there",
           quote(path.string()));
    }
  }
  return missing;
}

void write_making_folders(const std::filesystem::path& path, std::string_view content) {
  if (path.has_parent_path()) create_directories(path.parent_path());
  write_file(path, content);
}

}  // namespace

Json repair(const std::string& model_path, const std::string& output, const Settings& settings,
            Console& console) {
  const Progress progress(console, "repairing");
  onnx::Changes changes;
  onnx::ExternalData external = onnx::ExternalData::beside(model_path);
  onnx::Adaptation adaptation = settings.adaptation;
  onnx::Document document(read_onnx_bytes(model_path, adaptation), external, quote(model_path),
                          changes);
  if (adaptation.edits()) apply_adaptation(document.model, adaptation, changes);
  const InputSettings& pins = settings.given;
  if (!pins.empty() || !adaptation.shapes.empty()) apply_pins(document.model, pins, changes);
  onnx::bring_within_rules(document.model, changes);
  if (!changes.unchecked.empty()) {
    console.warn("types and constants were not worked out, because of this:\n" + changes.unchecked);
  }

  require_spared(files_named({}, pins), output);
  std::vector<std::string> copied;
  for (const auto& [path, content] : missing_data_files(external, output)) {
    write_making_folders(path, content.view);
    copied.push_back(path);
  }
  write_making_folders(output, document.write());

  Json counts = Json::object();
  std::vector<std::string> lines;
  for (const auto& [key, count, noun, sentence] : change_kinds) {
    counts.set(key, changes.*count);
    if (changes.*count <= 0) continue;
    lines.push_back(fmt::format(fmt::runtime(sentence), counted(changes.*count, noun)));
  }
  if (lines.empty()) lines.emplace_back("nothing needed repair");
  for (const std::string& path : copied)
    lines.push_back("copied the weights to " + printable(path));
  console.print(fmt::format("{}\nwrote {}", join(lines, "\n"), printable(output)));
  return Json::object({{"changes", counts}, {"copied", copied}});
}

}  // namespace ringlet::tools
