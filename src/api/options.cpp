#include "api/options.hpp"

#include <array>
#include <charconv>

#include "api/adaptation.hpp"
#include "support/budget.hpp"
#include "support/error.hpp"

namespace ringlet {
namespace {

void parse_option(std::string_view /*name*/, std::string_view text, std::string& value) {
  value = text;
}

template <class Number>
void parse_option(std::string_view name, std::string_view text, Number& value) {
  const char* const end = text.data() + text.size();
  Number number = 0;
  const auto [stop, error] = std::from_chars(text.data(), end, number);
  if (error != std::errc() || stop != end) {
    fail(ErrorKind::invalid_input, "option {} must be a {}number in range, but is {}", name,
         std::is_integral_v<Number> ? "whole " : "", quote(text));
  }
  value = number;
}

void parse_option(std::string_view name, std::string_view text, std::optional<int64_t>& value) {
  int64_t number = 0;
  parse_option(name, text, number);
  value = number;
}

// ONNX Runtime passes on Python's True and False as they are spelt.
void parse_option(std::string_view name, std::string_view text, bool& value) {
  const bool is_true = text == "1" || text == "true" || text == "True";
  if (!is_true && text != "0" && text != "false" && text != "False") {
    fail(ErrorKind::invalid_input, "option {} must be 0, 1, false or true, but is {}", name,
         quote(text));
  }
  value = is_true;
}

template <auto Member>
void parsed(Options& options, std::string_view name, std::string_view text) {
  parse_option(name, text, options.*Member);
}

template <auto Member>
void byte_size(Options& options, std::string_view /*name*/, std::string_view text) {
  options.*Member = parse_byte_size(text);
}

void set_outputs(Options& options, std::string_view /*name*/, std::string_view text) {
  options.adaptation.outputs = parse_outputs(text);
}

void set_shapes(Options& options, std::string_view /*name*/, std::string_view text) {
  options.adaptation.shapes = parse_shapes(text);
}

constexpr auto option_table = std::to_array<NamedOption>({
    {"target", "NAME", "Where to run [cpu]", parsed<&Options::target>},
    {"threads", "N", "How many threads to use [0: every core]", parsed<&Options::threads>},
    {"precision", "NAME", "The arithmetic to allow [f32]", parsed<&Options::precision>},
    {"calibration", "PATH", "For int8: samples, or a table", parsed<&Options::calibration>},
    {"tune", "", "On a GPU: time the kernel variants, and keep the winners",
     parsed<&Options::tune>},
    {"strict", "", "Refuse a model that needs a repair", parsed<&Options::strict>},
    {"cache", "DIR", "Keep compiled models in this folder", parsed<&Options::cache>},
    {"cache_limit", "SIZE", "The most that the cache may hold [8G]",
     byte_size<&Options::cache_limit>},
    {"memory_limit", "SIZE", "The most that a run may hold, such as 512M",
     byte_size<&Options::memory_limit>},
    {"timeout", "SECONDS", "The longest that a run may take", parsed<&Options::timeout>},
    {"seed", "N", "Seeds the random operators that have no seed", parsed<&Options::seed>},
    {"outputs", "NAMES", "Compile only what these values need, as in scores,boxes", set_outputs,
     true},
    {"shapes", "SHAPES", "Pin or free inputs' extents, as in x=[batch,3,?,224]", set_shapes, true},
    {"last_logits", "", "Compute a decoder's logits for the last position only",
     parsed<&Options::last_logits>},
    {"mmap", "", "Leave the weights mapped from files that will hold still",
     parsed<&Options::mmap>},
    {"trusted", "", "Use a compiled part that someone else wrote", parsed<&Options::trusted>},
    {"recompile", "", "Ignore a .ringlet file's compiled part", parsed<&Options::recompile>},
});

}  // namespace

std::span<const NamedOption> named_options() { return option_table; }

void set_option(Options& options, std::string_view name, std::string_view text) {
  std::string known;
  for (const NamedOption& option : option_table) {
    if (option.name == name) return option.set(options, name, text);
    known += fmt::format("{}{}", known.empty() ? "" : ", ", option.name);
  }
  fail(ErrorKind::invalid_input, "there is no option {}; the options are {}", quote(name), known);
}

}  // namespace ringlet
