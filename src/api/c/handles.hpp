// The C interface's handles for options, models and calls.
#pragma once

#include <deque>

#include "api/c/values.hpp"
#include "api/stream.hpp"

struct RingletOptions {
  ringlet::Options options;
};

// A model, and its description as plain structs.
struct RingletModel {
  explicit RingletModel(ringlet::Model loaded);

  ringlet::Model model;
  std::deque<std::vector<RingletDimension>> shapes;
  std::vector<RingletPort> inputs;
  std::vector<RingletPort> outputs;
  std::vector<RingletProperty> metadata;
  std::vector<RingletText> warnings;
};

struct RingletCall {
 public:
  explicit RingletCall(ringlet::Model model);

  void set_input(size_t input, const RingletValue& value);
  void bind_output(size_t output, const RingletValue& value);
  void select_outputs(const size_t* outputs, size_t count);
  void keep_on_device(bool keep) { control_.outputs_on_device = keep; }
  void set_timeout(double seconds) { control_.timeout = seconds; }
  void clear();
  // `stream` may be null.
  void run(ringlet::Stream* stream);
  void enqueue(ringlet::runtime::PendingRun& pending);
  const RingletResult* output(size_t index) const;

  const ringlet::Model& model() const { return model_; }
  const std::vector<ringlet::Datum>& inputs() const { return inputs_; }  // Still borrowed.
  const ringlet::RunControl& control() const { return control_; }

  void set_cancelled(bool is_cancelled) { is_cancelled_ = is_cancelled; }
  void set_interrupt(RingletInterrupted interrupted, void* context);

 private:
  struct Binding {
    size_t output;
    ringlet::Tensor tensor;
    bool is_direct = false;  // The runtime may write it while the inputs are still being read.
  };

  void check_stream(const ringlet::Stream& stream) const;
  void plan_bindings();
  void check_fit(const Binding& binding, ringlet::DType dtype, ringlet::DimsView shape) const;
  std::byte* place(size_t output, ringlet::DType dtype, ringlet::DimsView shape) const;
  void fill(const Binding& binding, ringlet::Datum& result) const;

  ringlet::Model model_;
  std::vector<ringlet::Datum> inputs_;
  std::vector<ringlet::Datum> spare_inputs_;  // So that setting an input allocates nothing.
  std::vector<Binding> bindings_;
  ringlet::Selection is_selected_;
  ringlet::Selection wanted_;  // With the bound outputs too. A member, to allocate nothing.
  std::vector<RingletResult> results_;
  std::atomic<bool> is_cancelled_ = false;
  ringlet::RunControl control_;
};

namespace ringlet::c {

inline Options options_or_defaults(const RingletOptions* options) {
  return options != nullptr ? options->options : Options();
}

// These throw if there is no such port.
Subject input_subject(const Model& model, size_t input);
Subject output_subject(const Model& model, size_t output);

}  // namespace ringlet::c
