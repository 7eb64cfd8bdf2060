#include "support/error.hpp"

namespace ringlet {
namespace {

std::string escaped_word(std::string_view text) {
  const std::string quoted = quote(text);
  return quoted.substr(1, quoted.size() - 2);
}

}  // namespace

Error::Error(ErrorKind kind, std::string cause)
    : kind_(kind), message_(std::move(cause)), cause_length_(message_.size()) {}

Error::Error(ErrorKind kind, std::string cause, Traceback traceback)
    : Error(kind, std::move(cause)) {
  locate(std::move(traceback));
}

void Error::locate(Traceback traceback) {
  if (std::exchange(located_, true)) return;
  message_ += describe_traceback(traceback);
  traceback_ = std::move(traceback);
}

void fail_with(ErrorKind kind, fmt::string_view format, fmt::format_args args) {
  throw Error(kind, fmt::vformat(format, args));
}

std::string quote(std::string_view text) { return fmt::format("{:?}", text); }

std::string node_title(std::string_view op_type, std::string_view name) {
  return escaped_word(op_type) + " " + quote(name);
}

std::string describe_traceback(const Traceback& traceback) {
  std::string text;
  for (const TracedNode& node : traceback) {
    text += "\n  in ";
    if (node.iteration) {
      text += fmt::format("iteration {} of ", *node.iteration);
    } else if (&node != &traceback.front()) {
      text += fmt::format("the {} of ", escaped_word(node.body));
    }
    text += node_title(node.op_type, node.name);
  }
  return text;
}

}  // namespace ringlet
