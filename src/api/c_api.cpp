// Puts Model behind the C interface: plain structs for values, and statuses for exceptions.
#include "api/c_api.h"

#include <deque>
#include <new>

#include "api/model.hpp"
#include "onnx/proto.hpp"

using namespace ringlet;

struct RingletMemory {
  std::shared_ptr<const void> owner;
};

namespace {

thread_local std::string last_error;

RingletText text_of(std::string_view text) { return {text.data(), text.size()}; }
std::string_view view_of(RingletText text) { return {text.data, text.size}; }

RingletStatus status_of(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::invalid_model: return RINGLET_INVALID_MODEL;
    case ErrorKind::unsupported: return RINGLET_UNSUPPORTED;
    case ErrorKind::invalid_input: return RINGLET_INVALID_INPUT;
    case ErrorKind::run_error: return RINGLET_RUN_ERROR;
    case ErrorKind::cancelled: return RINGLET_CANCELLED;
    case ErrorKind::internal: break;
  }
  return RINGLET_INTERNAL;
}

template <class Action>
RingletStatus guarded(const Action& action) {
  try {
    action();
    return RINGLET_OK;
  } catch (const Error& error) {
    last_error = error.what();
    return status_of(error.kind());
  } catch (const std::bad_alloc&) {
    last_error = "out of memory";
    return RINGLET_RUN_ERROR;
  } catch (const std::exception& error) {
    last_error = error.what();
    return RINGLET_INTERNAL;
  }
}

bool is_dtype(int32_t number) { return number >= 0 && number < std::ssize(names(DType())); }

Options options_of(const RingletOptions& options) {
  return {.target = options.target,
          .threads = options.threads,
          .precision = options.precision,
          .strict = options.strict};
}

// A RingletText is as large as a string_view, but their members may be in another order.
Tensor copy_strings(const Tensor& texts) {
  static_assert(sizeof(RingletText) == sizeof(std::string_view));
  std::vector<RingletText> elements(texts.size());
  copy_elements(sizeof(RingletText), texts.shape, texts.data, texts.strides,
                reinterpret_cast<std::byte*>(elements.data()), dense_strides(texts.shape));
  std::vector<std::string> values;
  values.reserve(elements.size());
  for (const RingletText element : elements) values.emplace_back(view_of(element));
  return Tensor::of_strings(texts.shape, std::move(values));
}

Tensor tensor_of(const RingletTensor& view) {
  if (!is_dtype(view.dtype)) fail(ErrorKind::invalid_input, "no element type is {}", view.dtype);
  Tensor tensor{static_cast<DType>(view.dtype), Dims(view.shape, view.shape + view.rank)};
  tensor.strides = view.strides != nullptr ? Dims(view.strides, view.strides + view.rank)
                                           : dense_strides(tensor.shape);
  tensor.data = static_cast<std::byte*>(view.data);
  if (tensor.dtype == DType::string) return copy_strings(tensor);
  return tensor;
}

Datum datum_of(const RingletValue& value) {
  if (value.kind == RINGLET_ABSENT) return {};
  Datum datum{value.kind == RINGLET_TENSOR ? Datum::Kind::tensor : Datum::Kind::sequence};
  datum.tensors.reserve(value.count);
  for (const RingletTensor& view : std::span(value.tensors, value.count)) {
    datum.tensors.push_back(tensor_of(view));
  }
  return datum;
}

// Points a tensor of strings at RingletTexts instead.
void convert_to_texts(Tensor& tensor) {
  struct Storage {
    std::shared_ptr<const void> characters;
    std::vector<RingletText> elements;
  };
  const auto storage = std::make_shared<Storage>(Storage{tensor.owner});
  for (const std::string_view value : std::span(tensor.as<std::string_view>(), tensor.size())) {
    storage->elements.push_back(text_of(value));
  }
  tensor.data = reinterpret_cast<std::byte*>(storage->elements.data());
  tensor.owner = storage;
}

RingletKind kind_of(const Datum& datum) {
  if (datum.kind == Datum::Kind::absent) return RINGLET_ABSENT;
  return datum.kind == Datum::Kind::tensor ? RINGLET_TENSOR : RINGLET_SEQUENCE;
}

}  // namespace

struct RingletModel {
  RingletModel(onnx::Model source, const RingletOptions& options)
      : model(std::move(source), options_of(options)) {
    for (const Port& port : model.inputs()) inputs.push_back(describe(port));
    for (const Port& port : model.outputs()) outputs.push_back(describe(port));
    for (const auto& [key, value] : model.metadata()) {
      metadata.push_back({text_of(key), text_of(value)});
    }
    for (const std::string& warning : model.warnings()) warnings.push_back(text_of(warning));
    description = {inputs.size(),   inputs.data(),   outputs.size(),
                   outputs.data(),  metadata.size(), metadata.data(),
                   warnings.size(), warnings.data(), model.threads()};
  }

  RingletPort describe(const Port& port) {
    std::vector<RingletDimension>& shape = shapes.emplace_back();
    if (port.type.shape) {
      for (const auto& [extent, name] : *port.type.shape) {
        shape.push_back({extent.value_or(-1), text_of(name)});
      }
    }
    return {.name = text_of(port.name),
            .dtype = static_cast<int32_t>(port.type.dtype),
            .rank = port.type.shape ? static_cast<int32_t>(shape.size()) : -1,
            .shape = shape.data(),
            .is_sequence = port.type.kind == onnx::DeclaredType::Kind::sequence,
            .is_optional = port.type.is_optional,
            .has_default = port.has_default};
  }

  Model model;
  std::deque<std::vector<RingletDimension>> shapes;
  std::vector<RingletPort> inputs;
  std::vector<RingletPort> outputs;
  std::vector<RingletProperty> metadata;
  std::vector<RingletText> warnings;
  RingletDescription description{};
};

struct RingletOutputs {
  explicit RingletOutputs(std::vector<Datum> outputs) : results(std::move(outputs)) {
    // The vectors point into each other, so they must not grow.
    size_t count = 0;
    for (const Datum& result : results) count += result.tensors.size();
    memories.reserve(count);
    tensors.reserve(count);
    values.reserve(results.size());
    for (Datum& result : results) {
      values.push_back({kind_of(result), result.tensors.size(), tensors.data() + tensors.size()});
      for (Tensor& tensor : result.tensors) add(tensor);
    }
  }

  void add(Tensor& tensor) {
    if (tensor.dtype == DType::string) convert_to_texts(tensor);
    memories.push_back({std::move(tensor.owner)});
    tensors.push_back({.dtype = static_cast<int32_t>(tensor.dtype),
                       .rank = tensor.shape.size(),
                       .shape = tensor.shape.data(),
                       .data = tensor.data,
                       .memory = &memories.back()});
  }

  std::vector<Datum> results;
  std::vector<RingletMemory> memories;
  std::vector<RingletTensor> tensors;
  std::vector<RingletValue> values;
};

RingletText ringlet_last_error() { return text_of(last_error); }

RingletText ringlet_dtype_name(int32_t dtype) {
  return text_of(is_dtype(dtype) ? format_as(static_cast<DType>(dtype)) : "");
}

size_t ringlet_dtype_size(int32_t dtype) {
  return is_dtype(dtype) ? size_of(static_cast<DType>(dtype)) : 0;
}

RingletMemory* ringlet_memory_share(const RingletMemory* memory) {
  return new (std::nothrow) RingletMemory(*memory);
}

void ringlet_memory_free(RingletMemory* memory) { delete memory; }

RingletStatus ringlet_load_file(const char* path, const RingletOptions* options,
                                RingletModel** model) {
  return guarded([&] { *model = new RingletModel(onnx::read_model_file(path), *options); });
}

RingletStatus ringlet_load_bytes(RingletText bytes, const RingletOptions* options,
                                 RingletModel** model) {
  return guarded([&] {
    onnx::Model source = onnx::read_model(Bytes::of(std::string(view_of(bytes))), std::nullopt);
    *model = new RingletModel(std::move(source), *options);
  });
}

void ringlet_model_free(RingletModel* model) { delete model; }

const RingletDescription* ringlet_model_describe(const RingletModel* model) {
  return &model->description;
}

RingletStatus ringlet_model_find_input(const RingletModel* model, RingletText name, size_t* index) {
  return guarded([&] { *index = model->model.input_index(view_of(name)); });
}

int64_t ringlet_model_late_compilations(const RingletModel* model) {
  return model->model.late_compilations();
}

RingletStatus ringlet_run(const RingletModel* model, const RingletValue* inputs,
                          bool (*interrupted)(void*), void* context, RingletOutputs** outputs) {
  return guarded([&] {
    std::vector<Datum> values;
    values.reserve(model->inputs.size());
    for (const RingletValue& input : std::span(inputs, model->inputs.size())) {
      values.push_back(datum_of(input));
    }
    RunControl control;
    if (interrupted != nullptr) control.interrupted = [=] { return interrupted(context); };
    *outputs = new RingletOutputs(model->model.run(values, control));
  });
}

const RingletValue* ringlet_outputs_values(const RingletOutputs* outputs) {
  return outputs->values.data();
}

void ringlet_outputs_free(RingletOutputs* outputs) { delete outputs; }
