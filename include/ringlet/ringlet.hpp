// Ringlet for C++17 and later: a header-only wrapper over ringlet.h, which gives the contracts.
//
//   const ringlet::Model model = ringlet::Model::load("model.onnx", {{"threads", "2"}});
//   const ringlet::Values outputs = model.run({{"x", ringlet::Tensor(x.data(), {1, 3})}});
//   const float* y = outputs.at("y").tensor().data<float>();
#pragma once

#include <exception>
#include <functional>

#include "ringlet/values.hpp"

namespace ringlet {
inline namespace v1 {

// Keys and values as for ringlet_options_set().
using Options = std::map<std::string, std::string>;

// Worker threads, for models that should not share the process's. Copies share them.
class Runtime {
 public:
  Runtime() = default;  // Stands for the process's.
  explicit Runtime(int32_t threads)
      : handle_(detail::make(ringlet_runtime_free, ringlet_runtime_create, threads)) {}

  const RingletRuntime* get() const { return handle_.get(); }

 private:
  std::shared_ptr<RingletRuntime> handle_;
};

// The end of a run that may still be under way on its device. Copies share it.
class Event {
 public:
  explicit Event(RingletEvent* owned) : handle_(owned, ringlet_event_free) {}

  bool has_passed() const { return ringlet_event_has_passed(get()); }
  void wait() const { check(ringlet_event_wait(get())); }
  void precede(void* device_stream) const { check(ringlet_event_precede(get(), device_stream)); }

  const RingletEvent* get() const { return handle_.get(); }

 private:
  std::shared_ptr<RingletEvent> handle_;
};

// Copies share the compiled model. Any number of threads may use it at once.
class Model {
 public:
  // Each takes an ONNX model or a .ringlet file.
  static Model load(const std::string& path, const Options& options = {},
                    const Runtime& runtime = {}) {
    return Model(detail::make(ringlet_model_free, ringlet_model_load_file, path.c_str(),
                              parse(options, runtime).get()));
  }
  static Model load_bytes(std::string_view bytes, const Options& options = {},
                          const Runtime& runtime = {}) {
    return Model(detail::make(ringlet_model_free, ringlet_model_load_bytes, bytes.data(),
                              bytes.size(), parse(options, runtime).get()));
  }
  // Takes over one that the C interface loaded, as with custom operators.
  static Model adopt(RingletModel* handle) {
    return Model(detail::Owned<RingletModel>(handle, ringlet_model_free));
  }

  void save(const std::string& path) const { check(ringlet_model_save(get(), path.c_str())); }
  void trim() const { ringlet_model_trim(get()); }

  std::string to_bytes() const {
    std::string bytes;
    const auto append = [](void* to, const void* data, size_t size) {
      static_cast<std::string*>(to)->append(static_cast<const char*>(data), size);
      return true;
    };
    check(ringlet_model_write(get(), append, &bytes));
    return bytes;
  }

  // They last as long as the model.
  std::vector<const RingletPort*> inputs() const { return ports(ringlet_model_input); }
  std::vector<const RingletPort*> outputs() const { return ports(ringlet_model_output); }
  size_t input_index(const std::string& name) const { return find(ringlet_model_find_input, name); }
  size_t output_index(const std::string& name) const {
    return find(ringlet_model_find_output, name);
  }

  std::map<std::string, std::string> metadata() const {
    size_t count = 0;
    const RingletProperty* properties = ringlet_model_metadata(get(), &count);
    std::map<std::string, std::string> pairs;
    for (size_t i = 0; i < count; ++i) {
      pairs.emplace(view(properties[i].key), view(properties[i].value));
    }
    return pairs;
  }

  std::vector<std::string> warnings() const {
    size_t count = 0;
    const RingletText* texts = ringlet_model_warnings(get(), &count);
    std::vector<std::string> lines;
    for (size_t i = 0; i < count; ++i) lines.emplace_back(view(texts[i]));
    return lines;
  }

  // Use a Call to cancel a run, or to choose or bind its outputs.
  Values run(const Values& inputs) const;

  const RingletModel* get() const { return handle_.get(); }

 private:
  explicit Model(detail::Owned<RingletModel> handle) : handle_(std::move(handle)) {}

  static detail::Owned<RingletOptions> parse(const Options& options, const Runtime& runtime) {
    auto parsed = detail::make(ringlet_options_free, ringlet_options_create);
    for (const auto& [key, value] : options) {
      check(ringlet_options_set(parsed.get(), key.c_str(), value.c_str()));
    }
    ringlet_options_set_runtime(parsed.get(), runtime.get());
    return parsed;
  }

  std::vector<const RingletPort*> ports(decltype(ringlet_model_input)* port_at) const {
    std::vector<const RingletPort*> list;
    while (const RingletPort* port = port_at(get(), list.size())) list.push_back(port);
    return list;
  }

  size_t find(decltype(ringlet_model_find_input)* find_port, const std::string& name) const {
    size_t index = 0;
    check(find_port(get(), name.c_str(), &index));
    return index;
  }

  std::shared_ptr<const RingletModel> handle_;
};

// The arguments and results of a run, which may be repeated. It is for one thread at a time, but
// for cancel() and resume().
class Call {
 public:
  explicit Call(Model model, const Values& inputs = {})
      : model_(std::move(model)),
        handle_(detail::make(ringlet_call_free, ringlet_call_create, model_.get())) {
    for (const auto& [name, value] : inputs) set_input(name, value);
  }

  void set_input(const std::string& name, const Value& value) {
    check(ringlet_call_set_input(get(), model_.input_index(name), detail::Lent(value).get()));
    inputs_[name] = value;
  }

  void bind_output(const std::string& name, const Value& value) {
    check(ringlet_call_bind_output(get(), model_.output_index(name), detail::Lent(value).get()));
    bound_[name] = value;
  }

  // The others are then absent, unless they are bound.
  void select_outputs(const std::vector<std::string>& names) {
    std::vector<size_t> indices(names.size() + 1);  // Never null, which would select all.
    for (size_t i = 0; i < names.size(); ++i) indices[i] = model_.output_index(names[i]);
    check(ringlet_call_select_outputs(get(), indices.data(), names.size()));
  }

  void keep_on_device(bool keep) { ringlet_call_keep_on_device(get(), keep); }
  void set_timeout(double seconds) { ringlet_call_set_timeout(get(), seconds); }

  // Asked every few hundred loop iterations, and every 20 ms. True cancels the run, and what it
  // throws comes out of the run.
  void set_interrupt(std::function<bool()> interrupted) {
    const bool is_set = static_cast<bool>(interrupted);
    interrupt_ = std::make_unique<Interrupt>(Interrupt{std::move(interrupted), nullptr});
    ringlet_call_set_interrupt(get(), is_set ? Interrupt::ask : nullptr, interrupt_.get());
  }

  void cancel() const { ringlet_call_cancel(get()); }
  void resume() const { ringlet_call_resume(get()); }

  void run() { finish(ringlet_call_run(get())); }
  // As ringlet_call_enqueue().
  Event enqueue(void* device_stream) {
    RingletEvent* event = nullptr;
    finish(ringlet_call_enqueue(get(), device_stream, &event));
    return Event(event);
  }

  // Each stays valid after later runs, unless it is bound.
  Value output(const std::string& name) const {
    return Value::of(ringlet_call_output(get(), model_.output_index(name)));
  }

  Values outputs() const {
    Values values;
    for (size_t i = 0; i < ringlet_model_output_count(model_.get()); ++i) {
      values.emplace(view(ringlet_model_output(model_.get(), i)->name),
                     Value::of(ringlet_call_output(get(), i)));
    }
    return values;
  }

  RingletCall* get() const { return handle_.get(); }

 private:
  friend class Stream;

  struct Interrupt {
    std::function<bool()> interrupted;
    std::exception_ptr thrown;

    static bool ask(void* context) noexcept {
      auto& self = *static_cast<Interrupt*>(context);
      try {
        return self.interrupted();
      } catch (...) {
        self.thrown = std::current_exception();
        return true;
      }
    }
  };

  void finish(RingletStatus status) {
    if (interrupt_ && interrupt_->thrown) {
      std::rethrow_exception(std::exchange(interrupt_->thrown, nullptr));
    }
    check(status);
  }

  Model model_;
  detail::Owned<RingletCall> handle_;
  Values inputs_, bound_;  // These keep alive whatever owns its memory.
  std::unique_ptr<Interrupt> interrupt_;
};

inline Values Model::run(const Values& inputs) const {
  Call call(*this, inputs);
  call.run();
  return call.outputs();
}

// Runs a model again and again, with some outputs fed back as the next run's inputs.
class Stream {
 public:
  // A `*` in an output's name matches any text, and stands for that text in the input's name.
  Stream(Model model, const std::map<std::string, std::string>& output_to_input,
         const Values& initial = {})
      : model_(std::move(model)) {
    std::vector<RingletFeedback> feedback;
    for (const auto& [output, input] : output_to_input) {
      feedback.push_back({output.c_str(), input.c_str()});
    }
    std::vector<detail::Lent> loans;
    loans.reserve(initial.size());
    std::vector<RingletValue> values(ringlet_model_input_count(model_.get()));
    for (const auto& [name, value] : initial) {
      values[model_.input_index(name)] = loans.emplace_back(value).get();
    }
    handle_ = detail::make(ringlet_stream_free, ringlet_stream_create, model_.get(),
                           feedback.data(), feedback.size(), values.data());
  }

  // Leaves out the outputs that are fed back.
  Values run(const Values& inputs) {
    Call call(model_, inputs);
    run(call);
    Values outputs = call.outputs();
    size_t count = 0;
    const RingletLink* links = ringlet_stream_links(get(), &count);
    for (size_t i = 0; i < count; ++i) {
      outputs.erase(std::string(view(ringlet_model_output(model_.get(), links[i].output)->name)));
    }
    return outputs;
  }

  void run(Call& call) { call.finish(ringlet_stream_run(get(), call.get())); }

  // Each copies what a fed-back input will be in the next run.
  Value state(const std::string& input) const {
    return Value::of(
        detail::make(ringlet_result_free, ringlet_stream_state, get(), model_.input_index(input))
            .get());
  }
  void set_state(const std::string& input, const Value& value) {
    check(ringlet_stream_set_state(get(), model_.input_index(input), detail::Lent(value).get()));
  }

  // Takes back the last positions that runs wrote to the KV caches.
  void rewind(int64_t count) { check(ringlet_stream_rewind(get(), count)); }
  // Makes sequence i of each state, on its first axis, what sequence rows[i] was. The sequences of
  // `other` are numbered after this stream's.
  void select(const std::vector<int64_t>& rows, const Stream* other = nullptr) {
    check(ringlet_stream_select(get(), rows.data(), rows.size(),
                                other != nullptr ? other->get() : nullptr));
  }

  void reset() { check(ringlet_stream_reset(get())); }
  Stream fork() const {
    return {detail::make(ringlet_stream_free, ringlet_stream_fork, get()), model_};
  }

  RingletStream* get() const { return handle_.get(); }

 private:
  Stream(detail::Owned<RingletStream> handle, Model model)
      : model_(std::move(model)), handle_(std::move(handle)) {}

  Model model_;
  detail::Owned<RingletStream> handle_{nullptr, ringlet_stream_free};
};

}  // namespace v1
}  // namespace ringlet
