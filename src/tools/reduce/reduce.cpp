#include "tools/reduce/reduce.hpp"

#include <filesystem>

#include "onnx/proto/proto.hpp"
#include "tools/describe.hpp"
#include "tools/files/zoo.hpp"
#include "tools/inputs/inputs.hpp"
#include "tools/reduce/shrink.hpp"
#include "tools/verify/findings.hpp"
#include "tools/verify/oracle.hpp"

namespace ringlet::tools {
namespace {

void require_vacant_folder(const std::string& folder) {
  if (!std::filesystem::exists(folder) ||
      (is_folder(folder) && std::filesystem::is_empty(folder))) {
    return;
  }
  fail(ErrorKind::invalid_input, "{} is in the way: name a new folder, or an empty one",
       quote(folder));
}

// Gives the elements of all the values.
int64_t write_values(const std::string& folder, std::string_view stem,
                     const std::vector<onnx::ValueInfo>& ports, const Subject& subject) {
  int64_t elements = 0;
  for (size_t i = 0; i < ports.size(); ++i) {
    const std::string& name = ports[i].name;
    const Datum& value = subject.values.at(name);
    write_file(path_in(folder, fmt::format("{}_{}.pb", stem, i)),
               onnx::write_datum(name, value, subject.type_of(name)));
    for (const Tensor& tensor : value.tensors) elements += tensor.size();
  }
  return elements;
}

struct Written {
  int64_t nodes = 0;
  int64_t input_elements = 0;
  std::optional<Difference> difference;  // Of the model as it is in the file.
};

Written write_example(const std::string& folder, Example example, const Engines& engines,
                      const Tolerance& tolerance) {
  Subject loose(std::move(example));
  run_whole(loose, engines.oracle);
  example = whole_graph(loose, engines.oracle, loose.graph()).extract();
  for (auto& [name, type] : example.model.graph.outputs) type = loose.type_of(name);
  const std::string file = write_within_rules(std::move(example.model));

  Subject subject({onnx::read_model(Bytes::of(file), std::nullopt), example.inputs});
  const onnx::Graph& graph = subject.graph();
  run_whole(subject, engines.oracle);
  Part target = whole_graph(subject, engines.target, graph);

  const std::string data_set = path_in(folder, "test_data_set_0");
  std::filesystem::create_directories(data_set);
  write_file(path_in(folder, "model.onnx"), file);
  write_file(path_in(folder, "data.json"),
             Json::object({{"rtol", tolerance.rtol}, {"atol", tolerance.atol}}).dump() + "\n");
  write_values(data_set, "output", graph.outputs, subject);
  return {onnx::node_count(graph), write_values(data_set, "input", graph.inputs, subject),
          difference_in(target, subject, tolerance)};
}

}  // namespace

Json reduce(const Model& model, const std::string& folder, const Settings& settings,
            Console& console) {
  require_distinct_engines(model.options(), settings);
  require_vacant_folder(folder);
  const Engines engines = engines_of(model, settings, console);
  const Tolerance tolerance = with_settings({}, settings);
  Subject subject(example_of(model, gather_inputs(model, settings.given, console)));
  const Diagnosis diagnosis = diagnose(subject, engines, tolerance, console);
  if (diagnosis.is_rounding) {
    fail(ErrorKind::invalid_input, "there is no fault to reduce: {}",
         join(describe_ties(diagnosis, settings.against).lines, "\n"));
  }
  const std::optional<Culprit> culprit =
      diagnosis.ties.empty() ? diagnosis.culprit : locate(subject, engines, tolerance, console);
  if (!culprit) {
    fail(ErrorKind::invalid_input, "there is nothing to reduce: {} agrees with {} on these inputs",
         model.options().target, settings.against);
  }
  const Finding finding = describe_culprit(*culprit, settings.against);
  console.print(join(finding.lines, "\n"));

  const Written written =
      write_example(folder, shrink(*culprit, engines, console), engines, tolerance);
  if (!written.difference) {
    fail(ErrorKind::run_error, "the mismatch does not show in {}: it may differ from run to run",
         quote(folder));
  }
  const int64_t before = onnx::node_count(subject.graph());
  const std::string& mismatch = written.difference->comparison.mismatch;
  console.print(fmt::format("wrote {}: {} of {}, and inputs of {}\n  {}", printable(folder),
                            written.nodes, counted(before, "node"),
                            counted(written.input_elements, "element"), mismatch));
  return Json::object({{"first_difference", finding.json},
                       {"original_nodes", before},
                       {"nodes", written.nodes},
                       {"input_elements", written.input_elements},
                       {"mismatch", mismatch}});
}

}  // namespace ringlet::tools
