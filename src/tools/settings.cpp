#include "tools/settings.hpp"

#include "api/adaptation.hpp"
#include "support/threads/thread_pool.hpp"
#include "tools/parsing.hpp"

namespace ringlet::tools {
namespace {

template <class Number>
Number at_least(Number lowest, std::string_view name, std::string_view text) {
  const std::optional<Number> number = parse_number<Number>(text);
  if (number && *number >= lowest) return *number;
  throw UsageError(fmt::format("{} must be a {}number of at least {}, not {}", name,
                               std::is_integral_v<Number> ? "whole " : "", lowest, quote(text)));
}

std::string_view either(std::string_view one, std::string_view other, std::string_view name,
                        std::string_view text) {
  if (text == one || text == other) return text;
  throw UsageError(fmt::format("{} must be {} or {}, not {}", name, one, other, quote(text)));
}

}  // namespace

void set_setting(Settings& settings, std::string_view name, const std::string& text) {
  if (name == "input" || name == "fix") {
    settings.given.inputs.push_back(text);
  } else if (name == "dim") {
    settings.given.dims.push_back(text);
  } else if (name == "shape") {
    settings.given.shapes.push_back(text);
  } else if (name == "shapes") {
    settings.adaptation.shapes = parse_shapes(text);
  } else if (name == "outputs") {
    settings.adaptation.outputs = parse_outputs(text);
  } else if (name == "data") {
    settings.given.data = text;
  } else if (name == "against") {
    settings.against = either("reference", "onnxruntime", name, text);
  } else if (name == "onnxruntime") {
    settings.onnxruntime = text;
  } else if (name == "rtol") {
    settings.rtol = at_least(0.0, name, text);
  } else if (name == "atol") {
    settings.atol = at_least(0.0, name, text);
  } else if (name == "rms_tol") {
    settings.rms_tol = at_least(0.0, name, text);
  } else if (name == "stop_at_nan") {
    settings.stop_at_nan = either("0", "1", name, text) == "1";
  } else if (name == "outputs_only") {
    settings.outputs_only = either("0", "1", name, text) == "1";
  } else if (name == "runs") {
    settings.runs = at_least(1, name, text);
  } else if (name == "seconds") {
    settings.seconds = at_least(0.0, name, text);
  } else if (name == "depth") {
    settings.depth = at_least(0, name, text);
  } else if (name == "estimate") {
    const int threads = at_least(1, name, text);
    if (threads > max_threads) {
      throw UsageError(fmt::format("estimate must be at most {}, not {}", max_threads, threads));
    }
    settings.estimate = threads;
  } else if (name == "top") {
    settings.top = at_least(0, name, text);
  } else {
    throw UsageError("there is no setting " + quote(name));
  }
}

}  // namespace ringlet::tools
