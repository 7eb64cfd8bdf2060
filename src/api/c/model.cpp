// The C interface's options and models.
#include <algorithm>

#include "api/c/errors.hpp"
#include "api/c/handles.hpp"

using namespace ringlet;

struct RingletRuntime {
  std::shared_ptr<Runtime> runtime;
};

namespace ringlet::c {
namespace {

RingletKind declared_kind(const onnx::DeclaredType& type) {
  if (type.kind == onnx::DeclaredType::Kind::tensor) return RINGLET_TENSOR;
  return type.kind == onnx::DeclaredType::Kind::sequence ? RINGLET_SEQUENCE : RINGLET_ABSENT;
}

RingletPort describe_port(const Port& port, std::vector<RingletDimension>& shape) {
  if (port.type.shape) {
    for (const auto& [extent, name] : *port.type.shape) {
      shape.push_back({extent.value_or(-1), text_of(name)});
    }
  }
  return {.name = text_of(port.name),
          .kind = declared_kind(port.type),
          .dtype = to_dlpack(port.type.dtype),
          .rank = port.type.shape ? static_cast<int32_t>(shape.size()) : -1,
          .shape = shape.data(),
          .is_optional = port.type.is_optional || port.is_unneeded,
          .has_default = port.has_default,
          .key_dtype = to_dlpack(port.type.key)};
}

size_t find_output(const std::vector<Port>& ports, std::string_view name) {
  const auto found = std::ranges::find(ports, name, &Port::name);
  if (found != ports.end()) return found - ports.begin();
  std::string names;
  for (const Port& port : ports) names += (names.empty() ? "" : ", ") + quote(port.name);
  fail(ErrorKind::invalid_input, "the model has no output {}; it gives {}", quote(name), names);
}

Subject subject_of(std::string_view role, const std::vector<Port>& ports, size_t index) {
  if (index >= ports.size()) {
    fail(ErrorKind::invalid_input, "there is no {} {}: the model has {}", role, index,
         ports.size());
  }
  return {role, ports[index].name};
}

template <class T>
const T* list_of(const RingletModel* model, std::vector<T> RingletModel::* list, size_t* count) {
  if (count != nullptr) *count = model != nullptr ? (model->*list).size() : 0;
  return model != nullptr ? (model->*list).data() : nullptr;
}

}  // namespace

Subject input_subject(const Model& model, size_t input) {
  Subject subject = subject_of("input", model.inputs(), input);
  subject.device = model.device();
  return subject;
}

Subject output_subject(const Model& model, size_t output) {
  return subject_of("output", model.outputs(), output);
}

}  // namespace ringlet::c

RingletModel::RingletModel(Model loaded) : model(std::move(loaded)) {
  for (const Port& port : model.inputs()) {
    inputs.push_back(c::describe_port(port, shapes.emplace_back()));
  }
  for (const Port& port : model.outputs()) {
    outputs.push_back(c::describe_port(port, shapes.emplace_back()));
  }
  for (const auto& [key, value] : model.metadata()) {
    metadata.push_back({c::text_of(key), c::text_of(value)});
  }
  for (const std::string& warning : model.warnings()) warnings.push_back(c::text_of(warning));
}

const char* ringlet_version() { return RINGLET_VERSION; }
int32_t ringlet_api_version() { return RINGLET_API_VERSION; }

RingletStatus ringlet_runtime_create(int32_t threads, RingletRuntime** runtime) {
  return c::create(runtime, [&] { return new RingletRuntime{make_runtime(threads)}; });
}

int32_t ringlet_runtime_threads(const RingletRuntime* runtime) {
  return runtime != nullptr ? thread_count(*runtime->runtime) : 0;
}

void ringlet_runtime_free(RingletRuntime* runtime) { delete runtime; }

RingletStatus ringlet_options_create(RingletOptions** options) {
  return c::create(options, [] { return new RingletOptions; });
}

RingletStatus ringlet_options_set(RingletOptions* options, const char* key, const char* value) {
  return c::guarded([&] {
    set_option(c::required(options, "the options")->options, c::required(key, "the key"),
               c::required(value, "the value"));
  });
}

void ringlet_options_set_runtime(RingletOptions* options, const RingletRuntime* runtime) {
  if (options != nullptr)
    options->options.runtime = runtime != nullptr ? runtime->runtime : nullptr;
}

void ringlet_options_free(RingletOptions* options) { delete options; }

RingletStatus ringlet_model_load_file(const char* path, const RingletOptions* options,
                                      RingletModel** model) {
  return c::create(model, [&] {
    return new RingletModel(
        Model::load_file(c::required(path, "the path"), c::options_or_defaults(options)));
  });
}

RingletStatus ringlet_model_load_bytes(const void* data, size_t size, const RingletOptions* options,
                                       RingletModel** model) {
  return c::create(model, [&] {
    if (size > 0) c::required(data, "the data");
    const std::string_view content(static_cast<const char*>(data), size);
    return new RingletModel(
        Model::load_bytes(Bytes::of(std::string(content)), c::options_or_defaults(options)));
  });
}

void ringlet_model_free(RingletModel* model) { delete model; }

void ringlet_model_trim(const RingletModel* model) {
  if (model != nullptr) model->model.trim();
}

RingletStatus ringlet_model_save(const RingletModel* model, const char* path) {
  return c::guarded(
      [&] { c::required(model, "the model")->model.save(c::required(path, "the path")); });
}

RingletStatus ringlet_model_write(const RingletModel* model, RingletWrite write, void* context) {
  return c::guarded([&] {
    c::required(write, "the function that writes");
    const std::string content = c::required(model, "the model")->model.serialise();
    if (!write(context, content.data(), content.size())) {
      fail(ErrorKind::cancelled, "writing the model was cancelled");
    }
  });
}

size_t ringlet_model_input_count(const RingletModel* model) {
  return model != nullptr ? model->inputs.size() : 0;
}

size_t ringlet_model_output_count(const RingletModel* model) {
  return model != nullptr ? model->outputs.size() : 0;
}

const RingletPort* ringlet_model_input(const RingletModel* model, size_t index) {
  return index < ringlet_model_input_count(model) ? &model->inputs[index] : nullptr;
}

const RingletPort* ringlet_model_output(const RingletModel* model, size_t index) {
  return index < ringlet_model_output_count(model) ? &model->outputs[index] : nullptr;
}

RingletStatus ringlet_model_find_input(const RingletModel* model, const char* name, size_t* index) {
  return c::guarded([&] {
    *c::required(index, "the index") =
        c::required(model, "the model")->model.input_index(c::required(name, "the name"));
  });
}

RingletStatus ringlet_model_find_output(const RingletModel* model, const char* name,
                                        size_t* index) {
  return c::guarded([&] {
    *c::required(index, "the index") = c::find_output(
        c::required(model, "the model")->model.outputs(), c::required(name, "the name"));
  });
}

const RingletProperty* ringlet_model_metadata(const RingletModel* model, size_t* count) {
  return c::list_of(model, &RingletModel::metadata, count);
}

const RingletText* ringlet_model_warnings(const RingletModel* model, size_t* count) {
  return c::list_of(model, &RingletModel::warnings, count);
}

int32_t ringlet_model_threads(const RingletModel* model) {
  return model != nullptr ? model->model.threads() : 0;
}

const char* ringlet_model_precision(const RingletModel* model) {
  return model != nullptr ? model->model.precision().c_str() : "";
}

bool ringlet_model_was_precompiled(const RingletModel* model) {
  return model != nullptr && model->model.was_precompiled();
}

int64_t ringlet_model_late_compilations(const RingletModel* model) {
  return model != nullptr ? model->model.late_compilations() : 0;
}
