// What a tool is asked to do, besides the options that its model is loaded with. The command's
// flags and the C interface set these by the same names.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "onnx/edit/adapt.hpp"
#include "support/error.hpp"
#include "support/tensor.hpp"

namespace ringlet::tools {

// The request makes no sense, whatever the model is.
struct UsageError : Error {
  explicit UsageError(std::string message) : Error(ErrorKind::invalid_input, std::move(message)) {}
};

// What a model is run on. The texts are parsed once the model's inputs are known.
struct InputSettings {
  std::map<std::string, Datum> values;
  std::vector<std::string> inputs;  // NAME=FILE or NAME=VALUE
  std::vector<std::string> dims;    // SYMBOL=EXTENT
  std::vector<std::string> shapes;  // NAME=1x3x224x224
  std::string data;

  bool empty() const {
    return values.empty() && inputs.empty() && dims.empty() && shapes.empty() && data.empty();
  }
};

struct Settings {
  InputSettings given;

  // For verify and reduce.
  std::string against = "reference";
  std::string onnxruntime;  // Its library, unless RINGLET_ONNXRUNTIME names one.
  std::optional<double> rtol, atol, rms_tol;
  bool stop_at_nan = false;
  bool outputs_only = false;

  onnx::Adaptation adaptation;  // For repair.

  // For bench and profile.
  std::optional<int> runs;
  double seconds = 2;
  std::optional<int> depth;  // Of a stream, whose steps are then timed.
  size_t top = 15;
  std::optional<int> estimate;  // For how many threads.
};

// Throws UsageError if there is no such setting, or if the text does not suit it.
void set_setting(Settings& settings, std::string_view name, const std::string& text);

}  // namespace ringlet::tools
