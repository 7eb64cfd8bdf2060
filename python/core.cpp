// ringlet._core: models, streams and tools. The modules in ringlet/ give them their public faces.
#include "event.hpp"
#include "gil.hpp"
#include "operators.hpp"
#include "ports.hpp"
#include "tools.hpp"

namespace ringlet::python {
namespace {

// All that one run needs. They are kept between runs, which then allocate little.
struct Call {
  explicit Call(const RingletModel* model) {
    RingletCall* created = nullptr;
    check(ringlet_call_create(model, &created));
    handle.reset(created);
    ringlet_call_set_interrupt(created, SignalWatch::poll, &watch);
  }

  void clear() {
    ringlet_call_clear(handle.get());
    loans.clear();
    watch = {};
  }

  Owned<RingletCall, ringlet_call_free> handle;
  Loans loans;
  SignalWatch watch;
};

struct Runtime {
  explicit Runtime(int32_t threads) {
    RingletRuntime* created = nullptr;
    check(ringlet_runtime_create(threads, &created));
    handle.reset(created);
  }

  Owned<RingletRuntime, ringlet_runtime_free> handle;
};

// `runtime` may be null.
Owned<RingletOptions, ringlet_options_free> make_options(const nb::dict& texts,
                                                         const Runtime* runtime,
                                                         const nb::list& operators) {
  RingletOptions* options = nullptr;
  check(ringlet_options_create(&options));
  Owned<RingletOptions, ringlet_options_free> owner(options);
  if (runtime != nullptr) ringlet_options_set_runtime(options, runtime->handle.get());
  for (const auto [key, value] : texts) {
    check(ringlet_options_set(options, nb::cast<const char*>(key),
                              nb::cast<nb::bytes>(value).c_str()));
  }
  add_operators(options, operators);
  return owner;
}

RingletModel* load(const nb::bytes& source, bool is_path, const RingletOptions* options) {
  const RingletText text = to_text(source);
  RingletModel* model = nullptr;
  without_gil([&] {
    return is_path ? ringlet_model_load_file(text.data, options, &model)
                   : ringlet_model_load_bytes(text.data, text.size, options, &model);
  });
  return model;
}

bool append_piece(void* pieces, const void* data, size_t size) {
  return with_gil([&] {
    const nb::object piece = nb::steal(
        PyBytes_FromStringAndSize(static_cast<const char*>(data), static_cast<Py_ssize_t>(size)));
    return piece.is_valid() && PyList_Append(static_cast<PyObject*>(pieces), piece.ptr()) == 0;
  });
}

// What the Python function raises is left set, and ends the watch.
bool pass_sighting(void* function, const RingletSighting* sighting) {
  return with_gil([&] {
    try {
      nb::list iterations;
      for (const int64_t number : std::span(sighting->iterations, sighting->iteration_count)) {
        iterations.append(number);
      }
      return nb::cast<bool>(call(static_cast<PyObject*>(function), to_str(sighting->name),
                                 to_python(sighting->value), iterations, to_str(sighting->place)));
    } catch (nb::python_error& error) {
      error.restore();
    } catch (const std::exception& error) {
      PyErr_SetString(PyExc_RuntimeError, error.what());
    }
    return false;
  });
}

class Model {
 public:
  Model(const nb::bytes& source, bool is_path, const nb::dict& options, const Runtime* runtime,
        const nb::list& operators)
      : handle_(load(source, is_path, make_options(options, runtime, operators).get())),
        inputs_(handle(), Ports::inputs),
        outputs_(handle(), Ports::outputs) {
    for (size_t i = 0; i < outputs_.size(); ++i) every_output_.push_back(i);
  }
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;

  const RingletModel* handle() const { return handle_.get(); }
  const Ports& inputs() const { return inputs_; }
  const Ports& outputs() const { return outputs_; }
  const std::vector<size_t>& every_output() const { return every_output_; }

  nb::dict metadata() const {
    size_t count = 0;
    const RingletProperty* properties = ringlet_model_metadata(handle(), &count);
    nb::dict pairs;
    for (const auto& [key, value] : std::span(properties, count))
      pairs[to_str(key)] = to_str(value);
    return pairs;
  }

  nb::list warnings() const {
    size_t count = 0;
    const RingletText* texts = ringlet_model_warnings(handle(), &count);
    nb::list list;
    for (const RingletText text : std::span(texts, count)) {
      list.append(to_str(text, "backslashreplace"));
    }
    return list;
  }

  void save(const nb::bytes& path) const {
    without_gil([&, name = path.c_str()] { return ringlet_model_save(handle(), name); });
  }

  void trim() const {
    without_gil([&] {
      ringlet_model_trim(handle());
      return RINGLET_OK;
    });
  }

  nb::list write() const {
    nb::list pieces;
    without_gil([&] { return ringlet_model_write(handle(), append_piece, pieces.ptr()); });
    return pieces;
  }

  // `stream` may be null, and so may `out`, which is otherwise a dict.
  nb::dict run(RingletStream* stream, const nb::dict& values, std::span<const size_t> wanted,
               nb::handle out = {}, bool on_device = false, double timeout = 0) {
    const auto put_back = [this](Call* used) {
      used->clear();
      idle_calls_.emplace_back(used);
    };
    const std::unique_ptr<Call, decltype(put_back)> call(take_call().release(), put_back);
    RingletCall* const handle = call->handle.get();
    set_inputs(*call, values);
    const std::vector<nb::object> bound = bind_outputs(*call, out);
    ringlet_call_keep_on_device(handle, on_device);
    ringlet_call_set_timeout(handle, timeout);
    if (wanted.size() < outputs_.size()) {
      check(ringlet_call_select_outputs(handle, wanted.data(), wanted.size()));
    }

    without_gil([&] {
      return stream != nullptr ? ringlet_stream_run(stream, handle) : ringlet_call_run(handle);
    });

    nb::dict results;
    for (const size_t index : wanted) {
      const RingletResult* result = ringlet_call_output(handle, index);
      const bool is_bound = !bound.empty() && bound[index].is_valid() &&
                            ringlet_result_value(result).kind == RINGLET_TENSOR;
      results[outputs_.name(index)] = is_bound ? bound[index] : outputs_.convert(index, result);
    }
    return results;
  }

  nb::dict run_with(RingletStream* stream, const nb::dict& values, const nb::list& names,
                    const nb::dict& out, bool on_device, double timeout) {
    std::vector<size_t> wanted;
    for (const nb::handle name : names) wanted.push_back(outputs_.index_of(name));
    return run(stream, values, wanted, out, on_device, timeout);
  }

  // Gives the outputs, which stay on the device, and the run's Event.
  nb::tuple enqueue(const nb::dict& values, const nb::list& names, double timeout,
                    uintptr_t device_stream) {
    std::vector<size_t> wanted;
    for (const nb::handle name : names) wanted.push_back(outputs_.index_of(name));
    std::unique_ptr<Call> call = take_call();
    RingletCall* const handle = call->handle.get();
    set_inputs(*call, values);
    ringlet_call_set_timeout(handle, timeout);
    RingletEvent* made = nullptr;
    without_gil(
        [&] { return ringlet_call_enqueue(handle, std::bit_cast<void*>(device_stream), &made); });
    Event event(made);
    event.hold(call->loans);

    nb::dict results;
    for (const size_t index : wanted) {
      if (is_map(*ringlet_model_output(this->handle(), index))) event.wait();
      results[outputs_.name(index)] = outputs_.convert(index, ringlet_call_output(handle, index));
    }
    call->clear();
    idle_calls_.push_back(std::move(call));
    return nb::make_tuple(results, std::move(event));
  }

  // `names` holds bytes.
  void watch(const nb::dict& values, const nb::list& names, nb::handle seen) const {
    Call call(handle());
    set_inputs(call, values);
    std::vector<const char*> patterns;
    for (const nb::handle name : names) patterns.push_back(nb::cast<nb::bytes>(name).c_str());
    without_gil([&] {
      return ringlet_call_watch(call.handle.get(), patterns.data(), patterns.size(), pass_sighting,
                                seen.ptr());
    });
    if (PyErr_Occurred() != nullptr) throw nb::python_error();
  }

 private:
  void set_inputs(Call& call, const nb::dict& values) const {
    for (const auto [name, value] : values) {
      const size_t index = inputs_.index_of(name);
      check(
          ringlet_call_set_input(call.handle.get(), index, inputs_.lend(index, value, call.loans)));
    }
  }

  std::unique_ptr<Call> take_call() {
    if (idle_calls_.empty()) return std::make_unique<Call>(handle());
    std::unique_ptr<Call> call = std::move(idle_calls_.back());
    idle_calls_.pop_back();
    return call;
  }

  // Gives the caller's objects by output, or nothing if there is no `out`.
  std::vector<nb::object> bind_outputs(Call& call, nb::handle out) const {
    if (!out.is_valid()) return {};
    std::vector<nb::object> bound(outputs_.size());
    for (const auto [name, value] : nb::borrow<nb::dict>(out)) {
      const size_t index = outputs_.index_of(name);
      bound[index] = nb::borrow(value);
      const RingletValue lent = outputs_.lend(index, value, call.loans);
      check(ringlet_call_bind_output(call.handle.get(), index, lent));
    }
    return bound;
  }

  Owned<RingletModel, ringlet_model_free> handle_;
  Ports inputs_;
  Ports outputs_;
  std::vector<size_t> every_output_;
  std::vector<std::unique_ptr<Call>> idle_calls_;  // The GIL guards it.
};

class Stream {
 public:
  // `pairs` holds pairs of bytes.
  static Stream create(nb::handle model, const nb::list& pairs, const nb::dict& initial) {
    const Model& source = nb::cast<const Model&>(model);
    std::vector<RingletFeedback> feedback;
    for (const nb::handle pair : pairs) {
      feedback.push_back(
          {nb::cast<nb::bytes>(pair[0]).c_str(), nb::cast<nb::bytes>(pair[1]).c_str()});
    }
    Loans loans;
    std::vector<RingletValue> values(source.inputs().size());
    for (const auto [name, value] : initial) {
      const size_t index = source.inputs().index_of(name);
      values[index] = source.inputs().lend(index, value, loans);
    }
    RingletStream* stream = nullptr;
    check(ringlet_stream_create(source.handle(), feedback.data(), feedback.size(), values.data(),
                                &stream));
    return {model, stream};
  }

  Stream fork() const {
    RingletStream* stream = nullptr;
    without_gil([&] { return ringlet_stream_fork(handle_.get(), &stream); });
    return {owner_, stream};
  }

  nb::list links() const {
    nb::list pairs;
    for (const auto [output, input] : link_span()) {
      pairs.append(nb::make_tuple(model_->outputs().name(output), model_->inputs().name(input)));
    }
    return pairs;
  }

  nb::dict run(const nb::dict& values) { return model_->run(handle_.get(), values, kept_outputs_); }

  nb::dict run_with(const nb::dict& values, const nb::list& names, const nb::dict& out,
                    bool on_device, double timeout) {
    return model_->run_with(handle_.get(), values, names, out, on_device, timeout);
  }

  nb::object state(nb::handle name) const {
    const size_t index = model_->inputs().index_of(name);
    RingletResult* result = nullptr;
    without_gil([&] { return ringlet_stream_state(handle_.get(), index, &result); });
    return to_python(Owned<RingletResult, ringlet_result_free>(result).get());
  }

  void set_state(nb::handle name, nb::handle value) {
    Loans loans;
    const size_t index = model_->inputs().index_of(name);
    check(
        ringlet_stream_set_state(handle_.get(), index, model_->inputs().lend(index, value, loans)));
  }

  void rewind(int64_t count) { check(ringlet_stream_rewind(handle_.get(), count)); }

  void select(const nb::list& rows, const Stream* other) {
    std::vector<int64_t> numbers;
    for (const nb::handle row : rows) numbers.push_back(nb::cast<int64_t>(row));
    const RingletStream* source = other != nullptr ? other->handle_.get() : nullptr;
    without_gil([&] {
      return ringlet_stream_select(handle_.get(), numbers.data(), numbers.size(), source);
    });
  }

  void reset() { check(ringlet_stream_reset(handle_.get())); }

 private:
  Stream(nb::handle model, RingletStream* stream)
      : handle_(stream),
        owner_(nb::borrow(model)),
        model_(nb::cast<Model*>(model)),
        kept_outputs_(model_->every_output()) {
    for (const RingletLink link : link_span()) std::erase(kept_outputs_, link.output);
  }

  std::span<const RingletLink> link_span() const {
    size_t count = 0;
    const RingletLink* links = ringlet_stream_links(handle_.get(), &count);
    return {links, count};
  }

  Owned<RingletStream, ringlet_stream_free> handle_;
  nb::object owner_;  // Of `model_`.
  Model* model_;
  std::vector<size_t> kept_outputs_;
};

nb::object copy_to_numpy(const DeviceTensor& tensor) {
  nb::object array = new_array(tensor.view(), nullptr);
  void* data = PyArray_DATA(reinterpret_cast<PyArrayObject*>(array.ptr()));
  const RingletValue value{RINGLET_TENSOR, 1, &tensor.view(),
                           DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED};
  without_gil([&] { return ringlet_copy_to_host(value, data); });
  return array;
}

}  // namespace
}  // namespace ringlet::python

NB_MODULE(_core, module) {  // NOLINT(performance-unnecessary-value-param): the macro chooses.
  using namespace ringlet::python;
  if (PyArray_ImportNumPyAPI() != 0) throw nb::python_error();
  nb::set_leak_warnings(false);  // An application may well keep a model until it exits.
  module.attr("version") = ringlet_version();
  module.def("is_dtype", [](const char* name) { return ringlet_dtype(name).bits != 0; });
  nb::class_<Runtime>(module, "Runtime")
      .def(nb::init<int32_t>())
      .def("threads",
           [](const Runtime& runtime) { return ringlet_runtime_threads(runtime.handle.get()); });
  nb::class_<Model>(module, "Model")
      .def(nb::init<const nb::bytes&, bool, const nb::dict&, const Runtime*, const nb::list&>(),
           nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg())
      .def("inputs", [](const Model& model) { return model.inputs().describe(); })
      .def("outputs", [](const Model& model) { return model.outputs().describe(); })
      .def("metadata", &Model::metadata)
      .def("warnings", &Model::warnings)
      .def("threads", [](const Model& model) { return ringlet_model_threads(model.handle()); })
      .def("precision", [](const Model& model) { return ringlet_model_precision(model.handle()); })
      .def("late_compilations",
           [](const Model& model) { return ringlet_model_late_compilations(model.handle()); })
      .def("was_precompiled",
           [](const Model& model) { return ringlet_model_was_precompiled(model.handle()); })
      .def("save", &Model::save)
      .def("trim", &Model::trim)
      .def("write", &Model::write)
      .def("run",
           [](Model& model, const nb::dict& values) {
             return model.run(nullptr, values, model.every_output());
           })
      .def("run_with",
           [](Model& model, const nb::dict& values, const nb::list& names, const nb::dict& out,
              bool on_device, double timeout) {
             return model.run_with(nullptr, values, names, out, on_device, timeout);
           })
      .def("enqueue", &Model::enqueue)
      .def("watch", &Model::watch)
      .def("stream", &Stream::create);
  nb::class_<DeviceTensor>(module, "DeviceTensor")
      .def("shape", &DeviceTensor::shape)
      .def("dtype",
           [](const DeviceTensor& tensor) {
             return nb::borrow(reinterpret_cast<PyObject*>(numpy_dtype(tensor.view().dtype)));
           })
      .def("device", &DeviceTensor::device)
      .def("capsule", &DeviceTensor::capsule)
      .def("numpy", copy_to_numpy);
  nb::class_<Event>(module, "Event")
      .def("has_passed", &Event::has_passed)
      .def("precede", &Event::precede)
      .def("wait", &Event::wait);
  nb::class_<Stream>(module, "Stream")
      .def("fork", &Stream::fork)
      .def("links", &Stream::links)
      .def("run", &Stream::run)
      .def("run_with", &Stream::run_with)
      .def("state", &Stream::state)
      .def("set_state", &Stream::set_state, nb::arg(), nb::arg().none())
      .def("rewind", &Stream::rewind)
      .def("select", &Stream::select, nb::arg(), nb::arg().none())
      .def("reset", &Stream::reset);
  nb::class_<Settings>(module, "Settings")
      .def(nb::init<const nb::list&, const nb::dict&>())
      .def("verify",
           [](Settings& settings, const Model& model) {
             return settings.run(ringlet_verify, model.handle());
           })
      .def(
          "verify_path",
          [](Settings& settings, const nb::bytes& path, const nb::dict& options,
             const Runtime* runtime, const nb::list& operators) {
            return settings.run(ringlet_verify_path, path.c_str(),
                                make_options(options, runtime, operators).get());
          },
          nb::arg(), nb::arg(), nb::arg().none(), nb::arg())
      .def("reduce",
           [](Settings& settings, const Model& model, const nb::bytes& folder) {
             return settings.run(ringlet_reduce, model.handle(), folder.c_str());
           })
      .def("profile",
           [](Settings& settings, const Model& model) {
             return settings.run(ringlet_profile, model.handle());
           })
      .def("find_batch",
           [](Settings& settings, const Model& model) {
             return settings.run(ringlet_find_batch, model.handle());
           })
      .def("find_decoder",
           [](Settings& settings, const Model& model) {
             return settings.run(ringlet_find_decoder, model.handle());
           })
      .def("fill_inputs",
           [](Settings& settings, const Model& model) {
             return settings.run(ringlet_fill_inputs, model.handle());
           })
      .def("repair", [](Settings& settings, const nb::bytes& path, const nb::bytes& output) {
        return settings.run(ringlet_repair, path.c_str(), output.c_str());
      });
  nb::class_<Report>(module, "Report")
      .def("json", &Report::json)
      .def("text", &Report::text)
      .def("inputs", &Report::inputs)
      .def("write_html", &Report::write<ringlet_report_write_html>)
      .def("write_trace", &Report::write<ringlet_report_write_trace>);
}
