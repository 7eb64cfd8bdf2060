// The one exception type that Ringlet throws on purpose, and how text gets into it.
#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <exception>
#include <string>
#include <string_view>
#include <utility>

namespace ringlet {

enum class ErrorKind : uint8_t {
  invalid_model,  // The model breaks the rules.
  unsupported,    // The model is valid, but Ringlet cannot run it.
  invalid_input,  // The caller's values, files or options do not fit.
  run_error,      // The model failed on these inputs.
  cancelled,
  internal,  // A fault in Ringlet.
};

class Error : public std::exception {
 public:
  Error(ErrorKind kind, std::string message) : kind_(kind), message_(std::move(message)) {}

  ErrorKind kind() const { return kind_; }
  const char* what() const noexcept override { return message_.c_str(); }

  // Appends the lines that say where it happened. The first caller is the innermost, and wins.
  void locate(std::string_view place);
  bool is_located() const { return located_; }

 private:
  ErrorKind kind_;
  std::string message_;
  bool located_ = false;
};

[[noreturn]] void fail_with(ErrorKind kind, fmt::string_view format, fmt::format_args args);

template <class... Args>
[[noreturn]] void fail(ErrorKind kind, fmt::format_string<Args...> format, Args&&... args) {
  fail_with(kind, format.get(), fmt::make_format_args(args...));
}

// A model's text in double quotes, with control characters, quotes and invalid UTF-8 escaped.
std::string quote(std::string_view text);

}  // namespace ringlet
