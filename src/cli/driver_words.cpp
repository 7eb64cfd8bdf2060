// docs/migraphx.md has these two tables in words.
//
//   perf m.onnx --gpu --fill1 mask ids   =>   profile m.onnx --input=mask=1 --input=ids=1
//                                                     --target=hip --runs=100
#include "cli/driver_words.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "gpu/devices.hpp"
#include "tools/describe.hpp"
#include "tools/parsing.hpp"
#include "tools/settings.hpp"

namespace ringlet::cli {
namespace {

using Words = std::vector<std::string>;

struct DriverCommand {
  std::string_view theirs;
  std::string_view ours;
  std::string_view defaults;
};

constexpr auto driver_command_table = std::to_array<DriverCommand>({
    {"read", "compile", "--emit=ir"},
    {"params", "inspect"},
    {"perf", "profile", "--runs=100"},
    {"time", "bench", "--runs=100"},
    {"onnx", "ops"},
    {"op", "ops"},
});

// What follows a flag, and so what {0} and {1} stand for in its rewriting.
enum class Takes : uint8_t {
  nothing,  // {0} is the GPU target.
  value,
  names,    // Any number. Each is {0} in turn.
  groups,   // Each is @NAME and its extents: {0}, and {1} as in ?,3,224,224.
  refusal,  // It has no counterpart, and the text says what to do instead.
};

struct DriverFlag {
  std::string_view spellings;
  Takes takes;
  std::string_view becomes;
  std::string_view commands;  // As they are typed. Empty for every one.
};

constexpr std::string_view with_inputs = "run time bench perf profile verify reduce";
constexpr std::string_view with_extents =
    "run time bench perf profile verify reduce params inspect";
constexpr std::string_view with_model =
    "run time bench perf profile verify reduce params inspect read compile onnx op";
constexpr std::string_view compile_again =
    "Ringlet cannot read or write MIGraphX's programs; give it the ONNX file, and save that with "
    "`ringlet compile MODEL -o FILE.ringlet`";

// A word takes the first row that fits. Of two switches that set one flag, the higher row wins.
constexpr auto driver_flag_table = std::to_array<DriverFlag>({
    {"--gpu", Takes::nothing, "--target={0}"},
    {"--cpu", Takes::nothing, "--target=cpu"},
    {"--ref", Takes::nothing, "--target=reference"},
    {"--exhaustive-tune", Takes::nothing, "--tune"},

    {"--int4-weights", Takes::nothing, "--precision=int4 --rms-tol=0.08", "verify"},
    {"--int4-weights", Takes::nothing, "--precision=int4"},
    {"--int8", Takes::nothing, "--precision=int8 --calibrate-on-inputs --rms-tol=0.08", "verify"},
    {"--int8", Takes::nothing, "--precision=int8 --calibrate-on-inputs", with_inputs},
    {"--int8", Takes::nothing, "--precision=int8"},
    {"--fp16", Takes::nothing, "--precision=f16 --rms-tol=0.08", "verify"},
    {"--fp16", Takes::nothing, "--precision=f16"},
    {"--bf16", Takes::nothing, "--precision=bf16 --rms-tol=0.08", "verify"},
    {"--bf16", Takes::nothing, "--precision=bf16"},

    {"--input-dim --dyn-input-dim", Takes::groups, "--shapes={0}=[{1}]"},
    {"--dim-param", Takes::groups, "--dim={0}={1}", with_extents},
    {"--batch", Takes::value, "--dim=*={0}", with_extents},
    {"--fill0", Takes::names, "--input={0}=0", with_inputs},
    {"--fill1", Takes::names, "--input={0}=1", with_inputs},
    {"--output-names", Takes::names, "--outputs={0}"},
    {"--iterations -n", Takes::value, "--runs={0}"},

    {"--detailed -d", Takes::nothing, "--top=0", "perf"},
    {"--graphviz -g", Takes::nothing, "--emit=dot", "read compile"},
    {"--optimize -O", Takes::nothing, "--emit=optimized", "read"},
    {"--text", Takes::nothing, "--emit=optimized", "compile"},

    // A model is compiled for every size, and verify always looks for the node at fault.
    {"--dim-param", Takes::groups, ""},
    {"--batch --default-dyn-dim", Takes::value, ""},
    {"--fill0 --fill1", Takes::names, ""},
    {"--per-instruction -i --bisect -b --reduce -r", Takes::nothing, "", "verify"},
    {"--list -l", Takes::nothing, "", "onnx op"},
    {"--onnx --nhwc --text --binary --brief --optimize -O --debug-symbols --enable-offload-copy "
     "--disable-fast-math",
     Takes::nothing, ""},

    {"--migraphx --migraphx-json --compiled-model", Takes::refusal, compile_again},
    {"--fp8", Takes::refusal, "use --fp16, --bf16 or --int8, or quantise the ONNX file itself"},
    {"--output -o", Takes::refusal, "redirect the listing, or save a model with compile", "read"},
    {"--cpp --python --py --netron", Takes::refusal, "use `ringlet compile MODEL --emit STAGE`"},
    {"--trim -t --trim-size", Takes::refusal, "name the values to stop at with --output-names"},
    {"--load-arg", Takes::refusal, "give a .npy or .pb file with --input NAME=FILE"},
    {"--nchw", Takes::refusal, "a TensorFlow graph keeps the layout that it was written with"},
    {"--apply-pass -p --mlir", Takes::refusal, "RINGLET_DEBUG=dump shows what each pass does"},
    {"--ref-use-double", Takes::refusal, "for a second opinion, use --against onnxruntime"},
    {"--skip-unknown-operators", Takes::refusal, "`ringlet inspect MODEL` lists them"},
    {"--test", Takes::refusal, "`ringlet devices` tries each target"},
});

bool is_listed(std::string_view word, std::string_view list) {
  return std::ranges::count(tools::split(list, " "), word) > 0;
}

bool has_gpus(gpu::Dialect dialect) {
  try {
    return gpu::count_devices(dialect) > 0;
  } catch (const Error&) {
    return false;
  }
}

// With neither, hip's error says what is missing.
std::string gpu_target() {
  return !has_gpus(gpu::Dialect::hip) && has_gpus(gpu::Dialect::cuda) ? "cuda" : "hip";
}

bool is_model_file(std::string_view word) {
  return word.ends_with(".onnx") || word.ends_with(".ringlet") || word.ends_with(".pb");
}

// A range leaves its axis free: "[{min:1, max:4}, 3]" gives "?,3".
std::string plain_extents(std::string_view text) {
  std::string extents;
  bool is_in_range = false;
  for (const char letter : text) {
    if (letter == '{') extents += '?';
    is_in_range = letter == '{' || (is_in_range && letter != '}');
    if (!is_in_range && std::string_view("[]} ").find(letter) == std::string_view::npos) {
      extents += letter;
    }
  }
  return extents;
}

std::string escaped_for_list(std::string_view name) {
  std::string escaped;
  for (const char letter : name) {
    if (letter == ',' || letter == '=' || letter == '\\') escaped += '\\';
    escaped += letter;
  }
  return escaped;
}

class Rewriting {
 public:
  explicit Rewriting(Words words) : words_(std::move(words)) {}

  Words rewrite(std::string_view command, std::string_view defaults) {
    result_ = {std::string(command)};
    std::set<const DriverFlag*> switches;
    while (next_ < words_.size()) {
      const std::string& word = words_[next_++];
      if (word.ends_with(".mxr")) refuse(quote(word), compile_again);
      const auto row = std::ranges::find_if(driver_flag_table, [&](const DriverFlag& each) {
        return is_listed(word, each.spellings) &&
               (each.commands.empty() || is_listed(words_[0], each.commands));
      });
      if (row == driver_flag_table.end()) {
        result_.push_back(word);
      } else if (row->takes == Takes::nothing) {
        switches.insert(&*row);
      } else {
        take(word, *row);
      }
    }
    for (const DriverFlag* row : switches) add_missing(row->becomes);
    if (!has_flag("--seconds")) add_missing(defaults);
    return result_;
  }

 private:
  [[noreturn]] static void refuse(const std::string& word, std::string_view advice) {
    throw tools::UsageError(fmt::format("{} has no counterpart in Ringlet: {}", word, advice));
  }

  bool has_flag(std::string_view flag) const {
    return std::ranges::any_of(
        result_, [&](std::string_view word) { return word.substr(0, word.find('=')) == flag; });
  }

  // These two flags are given once, with commas between their items.
  void add(std::string_view pattern, const std::string& name, const std::string& extents = {}) {
    if (pattern.empty()) return;
    const std::string_view flag = pattern.substr(0, pattern.find('=') + 1);
    const bool is_list = flag == "--shapes=" || flag == "--outputs=";
    const std::string word =
        fmt::format(fmt::runtime(pattern), is_list ? escaped_for_list(name) : name, extents);
    const auto earlier = std::ranges::find_if(
        result_, [&](const std::string& each) { return is_list && each.starts_with(flag); });
    if (earlier == result_.end()) return result_.push_back(word);
    *earlier += "," + word.substr(flag.size());
  }

  void add_missing(std::string_view pattern) {
    for (const std::string_view word : tools::split(pattern, " ")) {
      if (has_flag(word.substr(0, word.find('=')))) continue;
      add(word, word.ends_with("{0}") ? gpu_target() : "");
    }
  }

  // A list ends at the next flag, or at the model.
  bool has_value() const {
    return next_ < words_.size() && !words_[next_].starts_with('-') &&
           !is_model_file(words_[next_]);
  }

  void take_group(const std::string& flag, const DriverFlag& row) {
    const std::string& name = words_[next_++];
    if (!name.starts_with('@')) {
      throw tools::UsageError(
          fmt::format("{} takes @NAME and its extents, not {}", flag, quote(name)));
    }
    Words words;
    while (has_value() && !words_[next_].starts_with('@')) words.push_back(words_[next_++]);
    const std::string extents = plain_extents(tools::join(words, ","));
    if (extents != "?" || flag != "--dim-param") add(row.becomes, name.substr(1), extents);
  }

  void take(const std::string& flag, const DriverFlag& row) {
    if (row.takes == Takes::refusal) refuse(flag, row.becomes);
    if (!has_value()) throw tools::UsageError(flag + " needs a value");
    do {
      if (row.takes == Takes::groups) {
        take_group(flag, row);
      } else {
        add(row.becomes, words_[next_++]);
      }
    } while (row.takes != Takes::value && has_value());
  }

  Words words_;
  size_t next_ = 1;
  Words result_;
};

}  // namespace

Words rewrite_driver_words(Words words) {
  if (words.empty() || !is_listed(words[0], with_model)) return words;
  const auto row = std::ranges::find(driver_command_table, words[0], &DriverCommand::theirs);
  if (row == driver_command_table.end()) return Rewriting(words).rewrite(words[0], "");
  return Rewriting(words).rewrite(row->ours, row->defaults);
}

Words driver_commands() {
  Words names;
  for (const DriverCommand& row : driver_command_table) names.emplace_back(row.theirs);
  return names;
}

}  // namespace ringlet::cli
