// `ringlet reduce`: writes the smallest model and inputs that still show a mismatch.
#include <filesystem>

#include "cli/findings.hpp"
#include "cli/inputs.hpp"
#include "cli/oracle.hpp"
#include "cli/report.hpp"
#include "cli/shrink.hpp"
#include "cli/zoo.hpp"
#include "onnx/proto.hpp"

namespace ringlet::cli {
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
                     const std::vector<onnx::ValueInfo>& ports, const parts::Subject& subject) {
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

Written write_example(const std::string& folder, parts::Example example, const Engines& engines,
                      const Tolerance& tolerance) {
  parts::Subject loose(std::move(example));
  parts::run_whole(loose, engines.oracle);
  example = whole_graph(loose, engines.oracle, loose.graph()).extract();
  for (auto& [name, type] : example.model.graph.outputs) type = loose.type_of(name);
  const std::string file = write_within_rules(std::move(example.model));

  parts::Subject subject({onnx::read_model(Bytes::of(file), std::nullopt), example.inputs});
  const onnx::Graph& graph = subject.graph();
  parts::run_whole(subject, engines.oracle);
  parts::Part target = whole_graph(subject, engines.target, graph);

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

Status reduce(const Arguments& arguments) {
  require_distinct_engines(arguments);
  require_vacant_folder(arguments.output_folder);
  const Model model = load(arguments.model, options_of(arguments));
  const Engines engines = engines_of(model, arguments);
  const Tolerance tolerance = with_flags({}, arguments);
  parts::Subject subject(parts::example_of(model, gather_inputs(model, arguments.input_flags)));
  const std::optional<Culprit> culprit = locate(subject, engines, tolerance);
  if (!culprit) {
    fail(ErrorKind::invalid_input, "there is nothing to reduce: {} agrees with {} on these inputs",
         arguments.target, arguments.against);
  }
  const Finding finding = describe_culprit(*culprit, arguments);
  if (!arguments.json) print(join(finding.lines, "\n"));

  const Written written =
      write_example(arguments.output_folder, shrink(*culprit, engines), engines, tolerance);
  if (!written.difference) {
    fail(ErrorKind::run_error, "the mismatch does not show in {}: it may differ from run to run",
         quote(arguments.output_folder));
  }
  const int64_t before = onnx::node_count(subject.graph());
  if (arguments.json) {
    print_json(Json::object({{"first_difference", finding.json},
                             {"original_nodes", before},
                             {"nodes", written.nodes},
                             {"input_elements", written.input_elements},
                             {"mismatch", written.difference->comparison.mismatch}}));
  } else {
    print(fmt::format("wrote {}: {} of {}, and inputs of {}\n  {}",
                      printable(arguments.output_folder), written.nodes, counted(before, "node"),
                      counted(written.input_elements, "element"),
                      written.difference->comparison.mismatch));
  }
  return Status::success;
}

}  // namespace ringlet::cli
