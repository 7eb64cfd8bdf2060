#include "cli/oracle.hpp"

#include <dlfcn.h>

#include <cstdlib>

#include "onnx/proto.hpp"
#include "onnx/repair/repair.hpp"
#include "onnx/resolve.hpp"
#include "provider/values.hpp"

namespace ringlet::cli {
namespace {

using provider::ask;
using provider::ort;
using OwnedValue = provider::Owned<OrtValue>;

// The `ringlet` script names the library in its own Python environment.
const OrtApiBase& load_onnxruntime() {
  const char* named = std::getenv("RINGLET_ONNXRUNTIME");
  void* library = dlopen(named != nullptr ? named : "libonnxruntime.so.1", RTLD_NOW | RTLD_LOCAL);
  void* entry = library != nullptr ? dlsym(library, "OrtGetApiBase") : nullptr;
  if (entry == nullptr) {
    fail(ErrorKind::unsupported,
         "cannot load ONNX Runtime ({}): install it with pip beside Ringlet, or set "
         "RINGLET_ONNXRUNTIME to the path of its library",
         dlerror());
  }
  return *reinterpret_cast<const OrtApiBase* (*)()>(entry)();
}

// It lasts as long as the process.
OrtEnv* start_onnxruntime() {
  setenv("ORT_DISABLE_TELEMETRY", "1", 0);
  const OrtApiBase& base = load_onnxruntime();
  if (provider::meet_host(base) != nullptr) {
    fail(ErrorKind::unsupported, "ONNX Runtime {} is too old", base.GetVersionString());
  }
  OrtEnv* environment = nullptr;
  provider::check(ort().CreateEnv(ORT_LOGGING_LEVEL_FATAL, "ringlet", &environment));
  return environment;
}

OwnedValue to_onnxruntime(const Tensor& tensor) {
  if (tensor.dtype > DType::f4e2m1) {
    fail(ErrorKind::unsupported, "cannot give {} to ONNX Runtime", tensor.dtype);
  }
  OrtAllocator* allocator = nullptr;
  provider::check(ort().GetAllocatorWithDefaultOptions(&allocator));
  OrtValue* value = nullptr;
  provider::check(ort().CreateTensorAsOrtValue(allocator, tensor.shape.data(), tensor.shape.size(),
                                               static_cast<ONNXTensorElementDataType>(tensor.dtype),
                                               &value));
  OwnedValue owned(value, ort().ReleaseValue);
  provider::fill_value(value, tensor.dense());
  return owned;
}

OwnedValue to_onnxruntime(const Datum& datum) {
  if (datum.kind == Datum::Kind::tensor) return to_onnxruntime(datum.tensor());
  std::vector<OwnedValue> owners;
  std::vector<const OrtValue*> items;
  for (const Tensor& item : datum.tensors) {
    items.push_back(owners.emplace_back(to_onnxruntime(item)).get());
  }
  OrtValue* sequence = nullptr;
  provider::check(ort().CreateValue(items.data(), items.size(), ONNX_TYPE_SEQUENCE, &sequence));
  return {sequence, ort().ReleaseValue};
}

Datum from_onnxruntime(const OrtValue* value) {
  if (value == nullptr || ask(ort().HasValue, value) == 0) return {};
  if (ask(ort().IsTensor, value) == 0) return provider::copy_sequence(*value);
  return Datum::of(provider::view_tensor(*value).clone());
}

template <class Action>
auto in_onnxruntime(const Action& action) {
  try {
    return action();
  } catch (const provider::HostError& error) {
    fail(ErrorKind::run_error, "ONNX Runtime says {}", quote(error.what()));
  }
}

// With no optimisations, so that it runs each node as written.
class OracleSession {
 public:
  OracleSession(const OrtEnv* environment, onnx::Model model)
      : inputs_(model.graph.inputs), outputs_(model.graph.outputs) {
    const std::string file = write_within_rules(std::move(model));
    OrtSessionOptions* options = nullptr;
    provider::check(ort().CreateSessionOptions(&options));
    const provider::Owned<OrtSessionOptions> owner(options, ort().ReleaseSessionOptions);
    provider::check(ort().SetSessionGraphOptimizationLevel(options, ORT_DISABLE_ALL));
    provider::check(ort().SetIntraOpNumThreads(options, 1));
    provider::check(ort().SetSessionLogSeverityLevel(options, ORT_LOGGING_LEVEL_FATAL));
    OrtSession* session = nullptr;
    provider::check(
        ort().CreateSessionFromArray(environment, file.data(), file.size(), options, &session));
    session_.reset(session, ort().ReleaseSession);
  }

  std::vector<Datum> run(std::span<const Datum> inputs) const {
    std::vector<OwnedValue> owners;
    std::vector<const OrtValue*> given;
    std::vector<const char*> given_names, wanted_names;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i].kind == Datum::Kind::absent) continue;
      given.push_back(owners.emplace_back(to_onnxruntime(inputs[i])).get());
      given_names.push_back(inputs_[i].name.c_str());
    }
    for (const onnx::ValueInfo& output : outputs_) wanted_names.push_back(output.name.c_str());
    std::vector<OrtValue*> results(outputs_.size());
    provider::check(ort().Run(session_.get(), nullptr, given_names.data(), given.data(),
                              given.size(), wanted_names.data(), results.size(), results.data()));
    for (OrtValue* result : results) owners.emplace_back(result, ort().ReleaseValue);
    std::vector<Datum> outputs;
    for (const OrtValue* result : results) outputs.push_back(from_onnxruntime(result));
    return outputs;
  }

 private:
  std::vector<onnx::ValueInfo> inputs_, outputs_;
  std::shared_ptr<OrtSession> session_;
};

parts::Engine onnxruntime_engine() {
  static const OrtEnv* const environment = start_onnxruntime();
  return [](onnx::Model model) -> parts::Runner {
    const auto session =
        in_onnxruntime([&] { return OracleSession(environment, std::move(model)); });
    return [session](auto inputs, auto& /*control*/) {
      return in_onnxruntime([&] { return session.run(inputs); });
    };
  };
}

}  // namespace

parts::Engine oracle_of(const Arguments& arguments) {
  if (arguments.against == "onnxruntime") return onnxruntime_engine();
  return parts::ringlet_engine({.target = "reference", .threads = 1});
}

std::string write_within_rules(onnx::Model model) {
  onnx::Repairs repairs(/*strict=*/false);
  onnx::resolve(model, repairs);
  onnx::Changes changes;
  onnx::bring_within_rules(model, changes);
  return onnx::write_model(model);
}

}  // namespace ringlet::cli
