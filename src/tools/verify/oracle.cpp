// The oracle has an ONNX Runtime of its own. The provider's host is often another copy, such as the
// one inside Python's module, so the two share no state.
#include "tools/verify/oracle.hpp"

#include <dlfcn.h>
#include <onnxruntime_c_api.h>

#include <cstdlib>

#include "onnx/edit/repair.hpp"
#include "onnx/proto/maps.hpp"
#include "onnx/proto/proto.hpp"
#include "onnx/resolve/resolve.hpp"

namespace ringlet::tools {
namespace {

template <class Object>
using Owned = std::unique_ptr<Object, void (*)(Object*)>;

// The `ringlet` script and the Python package name the library in their own environment.
const OrtApi& load_onnxruntime(const std::string& fallback) {
  setenv("ORT_DISABLE_TELEMETRY", "1", 0);
  const char* named = std::getenv("RINGLET_ONNXRUNTIME");
  if (named == nullptr) named = fallback.empty() ? "libonnxruntime.so.1" : fallback.c_str();
  void* library = dlopen(named, RTLD_NOW | RTLD_LOCAL);
  void* entry = library != nullptr ? dlsym(library, "OrtGetApiBase") : nullptr;
  if (entry == nullptr) {
    fail(ErrorKind::unsupported,
         "cannot load ONNX Runtime ({}): install it with pip beside Ringlet, or set "
         "RINGLET_ONNXRUNTIME to the path of its library",
         dlerror());
  }
  const OrtApiBase& base = *reinterpret_cast<const OrtApiBase* (*)()>(entry)();
  const OrtApi* api = base.GetApi(ORT_API_VERSION);
  if (api == nullptr)
    fail(ErrorKind::unsupported, "ONNX Runtime {} is too old", base.GetVersionString());
  return *api;
}

// Past this type, ONNX Runtime's numbers part from ONNX's.
void require_shared_type(DType dtype) {
  if (dtype <= DType::f4e2m1) return;
  fail(ErrorKind::unsupported, "cannot exchange element type {} with ONNX Runtime",
       static_cast<int>(dtype));
}

// It lasts as long as the process.
struct OnnxRuntime {
  explicit OnnxRuntime(const std::string& library) : api(load_onnxruntime(library)) {
    check(api.CreateEnv(ORT_LOGGING_LEVEL_FATAL, "ringlet", &environment));
    check(api.GetAllocatorWithDefaultOptions(&allocator));
  }

  void check(OrtStatus* status) const {
    if (status == nullptr) return;
    const Owned<OrtStatus> owner(status, api.ReleaseStatus);
    fail(ErrorKind::run_error, "ONNX Runtime says {}", quote(api.GetErrorMessage(status)));
  }

  // Calls a function whose last parameter is its result.
  template <class Result, class Function, class... Arguments>
  Result ask(Function function, Arguments... arguments) const {
    Result result{};
    check(function(arguments..., &result));
    return result;
  }

  Owned<OrtValue> own(OrtValue* value) const { return {value, api.ReleaseValue}; }

  Owned<OrtValue> give(const Tensor& tensor) const {
    require_shared_type(tensor.dtype);
    Owned<OrtValue> value = own(
        ask<OrtValue*>(api.CreateTensorAsOrtValue, allocator, tensor.shape.data(),
                       tensor.shape.size(), static_cast<ONNXTensorElementDataType>(tensor.dtype)));
    const Tensor dense = tensor.dense();
    if (dense.dtype != DType::string) {
      const Bytes raw = onnx::raw_data(dense);
      std::ranges::copy(raw.view,
                        static_cast<char*>(ask<void*>(api.GetTensorMutableData, value.get())));
      return value;
    }
    size_t index = 0;
    for (const std::string_view text : std::span(dense.as<std::string_view>(), dense.size())) {
      std::ranges::copy(text, ask<char*>(api.GetResizedStringTensorElementBuffer, value.get(),
                                         index++, text.size()));
    }
    return value;
  }

  Owned<OrtValue> give(const Datum& datum, const onnx::DeclaredType& type) const {
    if (datum.kind == Datum::Kind::tensor) return give(datum.tensor());
    std::vector<Owned<OrtValue>> owners;
    std::vector<const OrtValue*> items;
    for (const Tensor& item : datum.tensors) items.push_back(owners.emplace_back(give(item)).get());
    const ONNXType kind = type.is_map() ? ONNX_TYPE_MAP : ONNX_TYPE_SEQUENCE;
    return own(ask<OrtValue*>(api.CreateValue, items.data(), items.size(), kind));
  }

  Tensor copy_tensor(const OrtValue* value) const {
    ONNXTensorElementDataType type{};
    const int64_t* extents = nullptr;
    const auto rank =
        ask<size_t>(api.GetTensorElementTypeAndShapeDataReference, value, &type, &extents);
    const auto dtype = static_cast<DType>(type);
    require_shared_type(dtype);
    const Dims shape(extents, extents + rank);
    if (dtype != DType::string) {
      const auto* data = static_cast<const char*>(ask<const void*>(api.GetTensorData, value));
      return onnx::from_raw_data(
          dtype, shape, Bytes::copy_of({data, ask<size_t>(api.GetTensorSizeInBytes, value)}));
    }
    std::vector<std::string> texts(element_count(shape));
    for (size_t i = 0; i < texts.size(); ++i) {
      texts[i].resize(ask<size_t>(api.GetStringTensorElementLength, value, i));
      check(api.GetStringTensorElement(value, texts[i].size(), i, texts[i].data()));
    }
    return Tensor::of_strings(shape, std::move(texts));
  }

  Datum copy_value(const OrtValue* value) const {
    if (value == nullptr || ask<int>(api.HasValue, value) == 0) return {};
    if (ask<int>(api.IsTensor, value) != 0) return Datum::of(copy_tensor(value));
    std::vector<Tensor> items;  // A map's are its keys and its values.
    std::vector<Datum> maps;
    for (int i = 0, count = int(ask<size_t>(api.GetValueCount, value)); i < count; ++i) {
      Datum item = copy_value(own(ask<OrtValue*>(api.GetValue, value, i, allocator)).get());
      if (item.kind == Datum::Kind::tensor) {
        items.push_back(item.tensor());
      } else {
        maps.push_back(std::move(item));
      }
    }
    if (maps.empty()) return Datum::sequence(std::move(items));
    return onnx::stack_maps(maps, {.dtype = maps[0].tensors.at(1).dtype});
  }

  const OrtApi& api;
  OrtEnv* environment = nullptr;
  OrtAllocator* allocator = nullptr;
};

// With no optimisations, so that it runs each node as written.
class OracleSession {
 public:
  OracleSession(const OnnxRuntime& ort, onnx::Model model)
      : ort_(ort), inputs_(model.graph.inputs), outputs_(model.graph.outputs) {
    const std::string file = write_within_rules(std::move(model));
    const OrtApi& api = ort.api;
    auto* options = ort.ask<OrtSessionOptions*>(api.CreateSessionOptions);
    const Owned<OrtSessionOptions> owner(options, api.ReleaseSessionOptions);
    ort.check(api.SetSessionGraphOptimizationLevel(options, ORT_DISABLE_ALL));
    ort.check(api.SetIntraOpNumThreads(options, 1));
    ort.check(api.SetSessionLogSeverityLevel(options, ORT_LOGGING_LEVEL_FATAL));
    session_.reset(ort.ask<OrtSession*>(api.CreateSessionFromArray, ort.environment, file.data(),
                                        file.size(), options),
                   api.ReleaseSession);
  }

  std::vector<Datum> operator()(std::span<const Datum> inputs,
                                const RunControl& /*control*/) const {
    std::vector<Owned<OrtValue>> owners;
    std::vector<const OrtValue*> given;
    std::vector<const char*> given_names, wanted_names;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i].kind == Datum::Kind::absent) continue;
      given.push_back(owners.emplace_back(ort_.give(inputs[i], inputs_[i].type)).get());
      given_names.push_back(inputs_[i].name.c_str());
    }
    for (const onnx::ValueInfo& output : outputs_) wanted_names.push_back(output.name.c_str());
    std::vector<OrtValue*> results(outputs_.size());
    ort_.check(ort_.api.Run(session_.get(), nullptr, given_names.data(), given.data(), given.size(),
                            wanted_names.data(), results.size(), results.data()));
    for (OrtValue* result : results) owners.push_back(ort_.own(result));
    std::vector<Datum> outputs;
    for (const OrtValue* result : results) outputs.push_back(ort_.copy_value(result));
    return outputs;
  }

 private:
  const OnnxRuntime& ort_;
  std::vector<onnx::ValueInfo> inputs_, outputs_;
  std::shared_ptr<OrtSession> session_;
};

}  // namespace

Engine oracle_of(const Settings& settings, const onnx::Callbacks& callbacks) {
  if (settings.against == "reference") {
    return ringlet_engine(
        {.target = "reference", .threads = 1, .adaptation = {.callbacks = callbacks}});
  }
  static const OnnxRuntime ort(settings.onnxruntime);
  return [](onnx::Model model) -> Runner { return OracleSession(ort, std::move(model)); };
}

std::string write_within_rules(onnx::Model model) {
  onnx::Repairs repairs(/*strict=*/false);
  onnx::resolve(model, repairs);
  onnx::Changes changes;
  onnx::bring_within_rules(model, changes);
  return onnx::write_model(model);
}

}  // namespace ringlet::tools
