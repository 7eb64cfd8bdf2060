#include "provider/host/probe.hpp"

#include "onnx/proto/proto.hpp"
#include "provider/host/values.hpp"
#include "support/files/checksum.hpp"

namespace ringlet::provider {
namespace {

constexpr const char* probe_output = "noise";

std::string probe_model() {
  const onnx::Attribute shape{
      .name = "shape", .kind = onnx::Attribute::Kind::integer, .is_list = true, .integers = {4}};
  onnx::Model model{.ir_version = 10, .opsets = {{"", 21}}, .graph = {.name = "probe"}};
  // A node's seed is the host's plus its position, and its generator takes 0 for 1. So it takes
  // two.
  model.graph.nodes = {
      {.op_type = "RandomUniform", .outputs = {"first"}, .attributes = {shape}},
      {.op_type = "RandomUniform", .outputs = {"second"}, .attributes = {shape}},
      {.op_type = "Sub", .inputs = {"first", "second"}, .outputs = {probe_output}}};
  model.graph.outputs.push_back(
      {probe_output, {.kind = onnx::DeclaredType::Kind::tensor, .dtype = DType::f32}});
  return onnx::write_model(model);
}

// A process has one environment, which the application keeps for as long as it has a session.
Owned<OrtSession> open_probe() {
  const auto environment =
      create(ort().ReleaseEnv, ort().CreateEnv, ORT_LOGGING_LEVEL_FATAL, provider_name);
  const auto options = create(ort().ReleaseSessionOptions, ort().CreateSessionOptions);
  check(ort().SetIntraOpNumThreads(options.get(), 1));
  check(ort().SetSessionGraphOptimizationLevel(options.get(), ORT_DISABLE_ALL));
  check(ort().SetSessionLogSeverityLevel(options.get(), ORT_LOGGING_LEVEL_FATAL));
  // A run whose options ask for a profile writes one, unless its session is profiling already. This
  // session's own goes nowhere, as no file can have such a path.
  check(ort().EnableProfiling(options.get(), "/dev/null/"));
  const std::string model = probe_model();
  return create(ort().ReleaseSession, ort().CreateSessionFromArray, environment.get(), model.data(),
                model.size(), options.get());
}

}  // namespace

Probe::Probe() : session_(open_probe()) {}

Owned<OrtValue> Probe::run(const OrtRunOptions* options) const {
  return create(ort().ReleaseValue, ort().Run, session_.get(), options, nullptr, nullptr, 0,
                &probe_output, 1);
}

uint64_t Probe::draw() const {
  const Owned<OrtValue> noise = run(nullptr);
  return hash_of(Bytes::spanned_by(view_tensor(*noise)).view)[0];
}

void Probe::fail_if_terminated(const OrtRunOptions& options) const {
  try {
    run(&options);
  } catch (const HostError& error) {
    // Any other is about options that suit only the real model, such as its adapters.
    if (std::string_view(error.what()).find("terminate flag") != std::string_view::npos) throw;
  }
}

}  // namespace ringlet::provider
