// The C interface's watching of inner values.
#include "tools/parts/watch.hpp"

#include "api/c/errors.hpp"
#include "api/c/handles.hpp"

namespace ringlet::c {
namespace {

bool report_sighting(const tools::Sighting& sighting, RingletWatch seen, void* context) {
  std::vector<std::string> lines = tools::describe_path(sighting.path);
  if (const onnx::Node* node = sighting.producer) {
    lines.insert(lines.begin(), fmt::format("in {} {}", node->op_type, quote(node->name)));
  }
  std::string place;
  for (const std::string& line : lines) place += (place.empty() ? "" : ", ") + line;
  Dims iterations;
  for (const tools::Visit& visit : sighting.path) {
    if (visit.iteration) iterations.push_back(*visit.iteration);
  }
  Datum copy = sighting.value;
  for (Tensor& tensor : copy.tensors) tensor = tensor.clone();
  RingletResult result;
  result.assign(std::move(copy));
  const RingletSighting report{text_of(onnx::written_name(sighting.name)), text_of(place),
                               iterations.data(), iterations.size(), &result};
  return seen(context, &report);
}

void watch_call(const RingletCall& call, std::span<const std::string> patterns, RingletWatch seen,
                void* context) {
  const Model& model = call.model();
  std::vector<Datum> inputs = call.inputs();
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Subject input = input_subject(model, i);
    if (has_strings(inputs[i])) copy_strings(inputs[i], input);
    for (const Tensor& tensor : inputs[i].tensors) {
      if (tensor.on_device) input.refuse("must be in host memory while values are watched");
    }
  }
  tools::Subject subject(tools::example_of(model, inputs), tools::Subject::Unused::kept);
  const onnx::Names wanted = tools::find_values(subject.graph(), patterns);
  tools::watch(subject, tools::ringlet_engine(model.options()),
               {.wants = [&](const std::string& name) { return wanted.contains(name); },
                .sees = [&](const auto& each) { return report_sighting(each, seen, context); }},
               call.control().for_part());
}

}  // namespace
}  // namespace ringlet::c

namespace c = ringlet::c;

RingletStatus ringlet_call_watch(RingletCall* call, const char* const* names, size_t count,
                                 RingletWatch seen, void* context) {
  return c::guarded([&] {
    std::vector<std::string> patterns;
    for (size_t i = 0; i < count; ++i) {
      patterns.emplace_back(c::required(c::required(names, "the names")[i], "a name"));
    }
    c::watch_call(*c::required(call, "the call"), patterns,
                  c::required(seen, "the function that watches"), context);
  });
}
