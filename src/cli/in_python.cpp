#include "cli/in_python.hpp"

#include <unistd.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "cli/report.hpp"

namespace ringlet::cli {
namespace {

constexpr auto python_flag_table = std::to_array<PythonFlag>({
    {"generate chat", "max_tokens", "N", "The most tokens to write [until the context is full]"},
    {"generate chat", "temperature", "T", "How freely to sample [0: the likeliest token]"},
    {"generate chat", "top_k", "N", "Sample from so many of the likeliest tokens [0: all]"},
    {"generate chat", "top_p", "P", "Sample from the likeliest tokens that add up to this [1]"},
    {"generate chat", "stop", "TEXT", "End before this text; may be repeated"},
    {"generate chat", "no_drafts", "", "Do not look for drafts in the context"},
    {"generate chat", "system", "TEXT", "Begin the conversation with this system message"},
    {"generate", "chat", "", "Give the prompt as a user's message, in the chat template"},
    {"serve", "host", "ADDRESS", "The address to listen on [127.0.0.1]"},
    {"serve", "port", "N", "The port to listen on, or 0 for any that is free [8000]"},
    {"serve", "api_key", "KEY", "Require this bearer token [RINGLET_API_KEY]"},
    {"serve", "state", "OUTPUT=INPUT", "Feed an output back within a sequence; may be repeated"},
    {"serve", "max_body", "BYTES", "The largest body of a request [33554432]"},
    {"serve", "max_queue", "N", "The most requests that may wait or run at once [128]"},
    {"serve bench", "max_batch", "N", "The most rows or chats that one run merges [16]"},
    {"serve", "max_context", "N", "The most tokens in a prompt and its completion [8192]"},
    {"serve", "max_sequences", "N", "The most open sequences of a stateful model [256]"},
    {"serve", "sequence_timeout", "SECONDS", "How long an idle sequence is kept [60]"},
    {"bench", "clients", "N", "Serve the model on loopback, and load it from so many clients"},
});

// Each argument is passed as NAME=TEXT in a word of its own, so that any bytes arrive as they are.
Status hand_to_python(const char* command, const Arguments& arguments,
                      const std::vector<std::pair<std::string, std::string>>& more = {}) {
  const char* python = std::getenv("RINGLET_EXEC_PYTHON");
  // The working folder is left off the path: it may be a model's, and hold someone else's code.
  const char* script =
      "import sys; sys.path = [*filter(None, sys.path), sys.argv[1]]; "
      "from ringlet._commands import main; main(*sys.argv[2:])";
  const std::filesystem::path program = std::filesystem::read_symlink("/proc/self/exe");
  std::vector<std::string> words{python != nullptr ? python : "python3", "-c", script,
                                 program.parent_path().parent_path().parent_path(), command};
  const auto pass = [&](std::string_view name, std::string_view text) {
    words.push_back(fmt::format("{}={}", name, text));
  };
  if (!arguments.model.empty()) pass("model", arguments.model);
  for (const std::string& path : arguments.paths) pass("model", path);
  if (arguments.json) pass("json", "1");
  for (const auto& [name, text] : arguments.options_as_typed) pass("option." + name, text);
  for (const auto& [name, text] : arguments.python_flags) pass(name, text);
  for (const auto& [name, text] : more) pass(name, text);

  std::vector<char*> pointers;
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  execvp(pointers[0], pointers.data());
  fail(ErrorKind::unsupported, "{} needs Python, but cannot run {}: {}", command, quote(words[0]),
       std::strerror(errno));
}

}  // namespace

std::span<const PythonFlag> python_flags() { return python_flag_table; }

Status generate(const Arguments& arguments) { return hand_to_python("generate", arguments); }
Status chat(const Arguments& arguments) { return hand_to_python("chat", arguments); }
Status serve(const Arguments& arguments) { return hand_to_python("serve", arguments); }

Status bench_clients(const Arguments& arguments) {
  const Settings& settings = arguments.settings;
  std::vector<std::pair<std::string, std::string>> more{
      {"seconds", fmt::format("{}", settings.seconds)}};
  if (settings.runs) more.emplace_back("runs", std::to_string(*settings.runs));
  if (settings.depth) more.emplace_back("depth", std::to_string(*settings.depth));
  if (!settings.given.data.empty()) more.emplace_back("data", settings.given.data);
  for (const std::string& text : settings.given.inputs) more.emplace_back("input", text);
  for (const std::string& text : settings.given.dims) more.emplace_back("dim", text);
  for (const std::string& text : settings.given.shapes) more.emplace_back("shape", text);
  return hand_to_python("bench", arguments, more);
}

Status check_gpus(const Arguments& arguments, const std::string& devices_json,
                  std::span<const std::string> targets) {
  std::vector<std::pair<std::string, std::string>> more{{"devices", devices_json}};
  for (const std::string& target : targets) more.emplace_back("target", target);
  std::fflush(stdout);
  return hand_to_python("devices", arguments, more);
}

}  // namespace ringlet::cli
