// The one exception type that Ringlet throws on purpose, and how text gets into it.
#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <exception>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace ringlet {

enum class ErrorKind : uint8_t {
  invalid_model,  // The model breaks the rules.
  unsupported,    // The model is valid, but Ringlet cannot run it.
  invalid_input,  // The caller's values, files or options do not fit.
  run_error,      // The model failed on these inputs.
  cancelled,
  internal,  // A fault in Ringlet.
};

struct TracedNode {
  std::string op_type;
  std::string name;                  // The node's name, or else that of its first output.
  std::string body;                  // The attribute that holds the node before this one, if any.
  std::optional<int64_t> iteration;  // Of a loop that was running.
};

// An ONNX node, and then each node whose body it lies in. The last is in the main graph.
using Traceback = std::vector<TracedNode>;

class Error : public std::exception {
 public:
  Error(ErrorKind kind, std::string cause);
  Error(ErrorKind kind, std::string cause, Traceback traceback);

  ErrorKind kind() const { return kind_; }
  // The cause, and then a line for each node of the traceback.
  const char* what() const noexcept override { return message_.c_str(); }
  std::string cause() const { return message_.substr(0, cause_length_); }
  const Traceback& traceback() const { return traceback_; }

  // Says where the error arose. The first caller is the innermost, and wins.
  void locate(Traceback traceback);
  bool is_located() const { return located_; }

 private:
  ErrorKind kind_;
  std::string message_;
  size_t cause_length_;
  Traceback traceback_;
  bool located_ = false;
};

// A run has met a rare case that its program left out. Another program may yet do the run.
class BrokenAssumption : public Error {
 public:
  explicit BrokenAssumption(std::string cause) : Error(ErrorKind::run_error, std::move(cause)) {}
};

[[noreturn]] void fail_with(ErrorKind kind, fmt::string_view format, fmt::format_args args);

template <class... Args>
[[noreturn]] void fail(ErrorKind kind, fmt::format_string<Args...> format, Args&&... args) {
  fail_with(kind, format.get(), fmt::make_format_args(args...));
}

// A model's text in double quotes, with control characters, quotes and invalid UTF-8 escaped.
std::string quote(std::string_view text);

std::string node_title(std::string_view op_type, std::string_view name);  // MatMul "/fc1/MatMul"

// Lines that each start with a newline:
//     in MatMul "/fc1/MatMul"
//     in the then_branch of If "choose"
//     in iteration 17 of Loop "decode"
std::string describe_traceback(const Traceback& traceback);

}  // namespace ringlet
