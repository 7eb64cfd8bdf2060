// One run's timeline in the Trace Event Format, which Perfetto opens.
#include <algorithm>

#include "tools/describe.hpp"
#include "tools/profile/profile.hpp"

namespace ringlet::tools {
namespace {

// About 20 MB of JSON, which a viewer opens at once.
constexpr int64_t max_traced_spans = 100'000;

std::string json_string(const std::string& text) { return Json(text).dump(); }

// The members that all of a step's events share.
std::string describe_event(size_t index, const runtime::Step& step, const std::string& shapes) {
  const std::string kernel(runtime::name_of(step));
  const std::string name = step.origins.empty() ? kernel : title_of(*step.origins[0]);
  return fmt::format(R"("name":{},"cat":{},"args":{{"step":{},"first shapes":{})",
                     json_string(name), json_string(kernel), index, json_string(shapes));
}

double in_microseconds(std::chrono::nanoseconds time) {
  return std::chrono::duration<double, std::micro>(time).count();
}

}  // namespace

std::string trace_run(Workload& workload, const runtime::WorkCounter& counts, Console& console) {
  runtime::Tracer tracer(counts, max_traced_spans);
  workload.run({.observer = &tracer});
  const std::vector<runtime::Tracer::Span>& spans = tracer.finish();
  if (std::ranges::any_of(counts.steps(),
                          [&](auto& step) { return step.calls > tracer.max_calls(); })) {
    console.note(fmt::format("The trace has only the first {} of each step.",
                             counted(tracer.max_calls(), "call")));
  }

  std::vector<std::string> shared(counts.steps().size());
  std::string text = R"({"displayTimeUnit":"ns","traceEvents":[
{"ph":"M","pid":1,"tid":1,"name":"process_name","args":{"name":"ringlet"}})";
  for (const runtime::Tracer::Span& span : spans) {
    const runtime::Step& step = counts.plan()->steps[span.step];
    std::string& members = shared[span.step];
    if (members.empty())
      members = describe_event(span.step, step, counts.steps()[span.step].shapes);
    text += fmt::format(",\n{{\"ph\":\"X\",\"pid\":1,\"tid\":1,\"ts\":{:.3f},\"dur\":{:.3f},{}",
                        in_microseconds(span.start), in_microseconds(span.length), members);
    if (std::holds_alternative<runtime::step::EnterLoop>(step.action)) {
      text += fmt::format(R"(,"iterations":{})", span.iterations);
    }
    text += "}}";
  }
  return text + "\n]}\n";
}

}  // namespace ringlet::tools
