// ringlet._core: loads and runs a model. ringlet/_model.py gives it its public face.
#include <chrono>
#include <memory>
#include <optional>

#include "arrays.hpp"

namespace ringlet::python {
namespace {

// Lets Python's signal handlers run during a long run, so that Ctrl-C ends it.
class SignalWatch {
 public:
  static bool poll(void* self) { return static_cast<SignalWatch*>(self)->is_interrupted(); }

 private:
  using Clock = std::chrono::steady_clock;
  // Feels immediate, and is long beside the 5 ms for which another thread may keep the GIL.
  static constexpr std::chrono::milliseconds period{100};

  bool is_interrupted() {
    const Clock::time_point now = Clock::now();
    if (!due_) due_ = now + period;
    if (now < *due_) return false;
    due_ = now + period;
    const nb::gil_scoped_acquire gil;
    return PyErr_CheckSignals() != 0;
  }

  std::optional<Clock::time_point> due_;
};

template <class Action>
void without_gil(const Action& action) {
  check([&] {
    const nb::gil_scoped_release released;
    return action();
  }());
}

nb::object describe_shape(const RingletPort& port) {
  if (port.rank < 0) return nb::none();
  nb::list shape;
  for (const auto& [extent, name] : std::span(port.shape, port.rank)) {
    if (extent >= 0) {
      shape.append(extent);
    } else if (name.size > 0) {
      shape.append(to_str(name));
    } else {
      shape.append(nb::none());
    }
  }
  return nb::tuple(shape);
}

nb::list describe_ports(std::span<const RingletPort> ports) {
  nb::list list;
  for (const RingletPort& port : ports) {
    list.append(nb::make_tuple(to_str(port.name), port.dtype, describe_shape(port),
                               port.is_sequence, port.is_optional, port.has_default));
  }
  return list;
}

class Model {
 public:
  Model(const nb::bytes& source, bool is_path, const char* target, int32_t threads,
        const char* precision, bool strict) {
    const RingletText text = to_text(source);
    const RingletOptions options{target, precision, threads, strict};
    RingletModel* model = nullptr;
    without_gil([&] {
      return is_path ? ringlet_load_file(text.data, &options, &model)
                     : ringlet_load_bytes(text, &options, &model);
    });
    model_.reset(model);
    about_ = ringlet_model_describe(model);
    for (size_t i = 0; i < about_->input_count; ++i) indices_[to_str(about_->inputs[i].name)] = i;
    for (const RingletPort& port : std::span(about_->outputs, about_->output_count)) {
      output_names_.push_back(to_str(port.name));
    }
  }

  nb::list inputs() const { return describe_ports({about_->inputs, about_->input_count}); }
  nb::list outputs() const { return describe_ports({about_->outputs, about_->output_count}); }
  int32_t threads() const { return about_->threads; }
  int64_t late_compilations() const { return ringlet_model_late_compilations(model_.get()); }

  nb::dict metadata() const {
    nb::dict pairs;
    for (const auto& [key, value] : std::span(about_->metadata, about_->metadata_count)) {
      pairs[to_str(key)] = to_str(value);
    }
    return pairs;
  }

  nb::list warnings() const {
    nb::list list;
    for (const RingletText text : std::span(about_->warnings, about_->warning_count)) {
      list.append(to_str(text, "backslashreplace"));
    }
    return list;
  }

  nb::dict run(const nb::dict& values, nb::handle prepare, nb::handle restore) const {
    Inputs inputs(about_->input_count);
    for (const auto [name, value] : values) {
      const size_t index = input_index(name);
      const RingletPort& port = about_->inputs[index];
      if (port.is_sequence || !inputs.try_array(index, port.dtype, value)) {
        inputs.set_prepared(index, prepare(index, value));
      }
    }

    SignalWatch watch;
    RingletOutputs* outputs = nullptr;
    without_gil([&] {
      return ringlet_run(model_.get(), inputs.finish(), SignalWatch::poll, &watch, &outputs);
    });
    const std::unique_ptr<RingletOutputs, void (*)(RingletOutputs*)> owner(outputs,
                                                                           ringlet_outputs_free);
    nb::dict results;
    const RingletValue* output = ringlet_outputs_values(outputs);
    for (const nb::str& name : output_names_) results[name] = to_python(*output++, restore);
    return results;
  }

 private:
  size_t input_index(nb::handle name) const {
    if (PyObject* index = PyDict_GetItem(indices_.ptr(), name.ptr())) {
      return PyLong_AsSize_t(index);
    }
    // The library words the error.
    const auto encoded = nb::cast<nb::bytes>(nb::str(name).attr("encode")("utf-8", "replace"));
    size_t index = 0;
    check(ringlet_model_find_input(model_.get(), to_text(encoded), &index));
    return index;
  }

  std::unique_ptr<RingletModel, void (*)(RingletModel*)> model_{nullptr, ringlet_model_free};
  const RingletDescription* about_ = nullptr;
  nb::dict indices_;
  std::vector<nb::str> output_names_;
};

nb::tuple dtype_names() {
  nb::list names;
  for (int32_t dtype = 0; ringlet_dtype_name(dtype).size > 0; ++dtype) {
    names.append(to_str(ringlet_dtype_name(dtype)));
  }
  return nb::tuple(names);
}

}  // namespace
}  // namespace ringlet::python

NB_MODULE(_core, module) {  // NOLINT(performance-unnecessary-value-param): the macro chooses.
  using namespace ringlet::python;
  nb::set_leak_warnings(false);  // An application may well keep a model until it exits.
  module.attr("version") = RINGLET_VERSION;
  module.attr("dtype_names") = dtype_names();
  nb::class_<Model>(module, "Model")
      .def(nb::init<const nb::bytes&, bool, const char*, int32_t, const char*, bool>())
      .def("inputs", &Model::inputs)
      .def("outputs", &Model::outputs)
      .def("metadata", &Model::metadata)
      .def("warnings", &Model::warnings)
      .def("threads", &Model::threads)
      .def("late_compilations", &Model::late_compilations)
      .def("run", &Model::run);
}
