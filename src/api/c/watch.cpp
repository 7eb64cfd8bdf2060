// The C interface's watching of inner values.
#include "api/parts/watch.hpp"

#include "api/c/errors.hpp"
#include "api/c/handles.hpp"

using namespace ringlet;

namespace ringlet::c {
namespace {

bool report_sighting(const parts::Sighting& sighting, RingletWatch seen, void* context) {
  std::vector<std::string> lines = parts::describe_path(sighting.path);
  if (const onnx::Node* node = sighting.producer) {
    lines.insert(lines.begin(), fmt::format("in {} {}", node->op_type, quote(node->name)));
  }
  std::string place;
  for (const std::string& line : lines) place += (place.empty() ? "" : ", ") + line;
  Dims iterations;
  for (const parts::Visit& visit : sighting.path) {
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

}  // namespace
}  // namespace ringlet::c

void RingletCall::watch(std::span<const std::string> patterns, RingletWatch seen, void* context) {
  std::vector<Datum> inputs = inputs_;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const c::Subject input = c::input_subject(model_, i);
    if (c::has_strings(inputs[i])) c::copy_strings(inputs[i], input);
    for (const Tensor& tensor : inputs[i].tensors) {
      if (tensor.on_device) input.refuse("must be in host memory while values are watched");
    }
  }
  parts::Subject subject(parts::example_of(model_, inputs), parts::Subject::Unused::kept);
  const onnx::Names wanted = parts::find_values(subject.graph(), patterns);
  parts::watch(subject, parts::ringlet_engine(model_.options()),
               {.wants = [&](const std::string& name) { return wanted.contains(name); },
                .sees = [&](const auto& each) { return c::report_sighting(each, seen, context); }},
               control_.for_part());
}

RingletStatus ringlet_call_watch(RingletCall* call, const char* const* names, size_t count,
                                 RingletWatch seen, void* context) {
  return c::guarded([&] {
    std::vector<std::string> patterns;
    for (size_t i = 0; i < count; ++i) {
      patterns.emplace_back(c::required(c::required(names, "the names")[i], "a name"));
    }
    c::required(call, "the call")
        ->watch(patterns, c::required(seen, "the function that watches"), context);
  });
}
