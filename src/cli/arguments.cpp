// The grammar of the command line. Only this file includes CLI11, which is slow to compile.
#include "cli/arguments.hpp"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <numeric>
#include <span>

#include "cli/driver_words.hpp"
#include "cli/in_python.hpp"
#include "gpu/device_name.hpp"
#include "support/error.hpp"

namespace ringlet::cli {
namespace {

CLI::Validator at_least(int lowest) {
  const auto check = [lowest](const std::string& text) -> std::string {
    if (std::strtod(text.c_str(), nullptr) >= lowest) return {};
    return "expected a number of at least " + std::to_string(lowest) + ", not " + text;
  };
  return {check, ""};
}

CLI::Validator one_of(const std::vector<std::string>& choices) { return CLI::IsMember(choices); }

// A GPU target may name its device, as in cuda:1.
CLI::Validator target_name() {
  const auto check = [](const std::string& text) {
    std::string kind = gpu::parse_device_name(text) ? "cuda" : text;
    return one_of({"cpu", "reference", "cuda", "hip", "opencl"})(kind);
  };
  return {check, "{cpu,reference,cuda[:N],hip[:N],opencl[:N]}"};
}

// A flag for an option or a setting, which `set` parses. A switch has no `value`.
CLI::Option* add_named(CLI::App& command, std::string_view name, std::string_view value,
                       std::string_view help, const std::function<void(const std::string&)>& set) {
  std::string flag = "--" + std::string(name);
  std::ranges::replace(flag, '_', '-');
  const auto parse = [set, flag](const std::string& text) {
    try {
      set(text);
    } catch (const Error& error) {
      throw CLI::ValidationError(flag, error.what());
    }
  };
  if (value.empty())
    return command.add_flag_callback(flag, [parse] { parse("1"); }, std::string(help));
  return command.add_option_function<std::string>(flag, parse, std::string(help))
      ->type_name(std::string(value));
}

CLI::Option* add_setting(CLI::App& command, Settings& settings, const char* name, const char* value,
                         const char* help) {
  return add_named(command, name, value, help, [&settings, name](const std::string& text) {
    set_setting(settings, name, text);
  });
}

void add_common_flags(CLI::App& command, Arguments& arguments) {
  command.option_defaults()->group("Common");
  for (const NamedOption& option : named_options()) {
    if (option.changes_ports && command.get_name() == "exec") continue;
    add_named(command, option.name, option.value, option.help, [&](const std::string& text) {
      option.set(arguments.options, option.name, text);
      arguments.options_as_typed[std::string(option.name)] = text;
    });
  }
  // The library refuses the rest too, but here they are bad usage, and help lists the choices.
  command.get_option("--target")->check(target_name());
  command.get_option("--precision")
      ->check(one_of({"f32", "bf16", "f16", "tf32", "int8", "int4", "calibrate"}));
  for (const char* flag : {"--threads", "--timeout", "--seed"}) {
    command.get_option(flag)->check(at_least(0));
  }
  command.add_flag("--json", arguments.json, "Print the result as JSON");
}

void add_repeatable(CLI::App& command, const char* name, std::vector<std::string>& values,
                    const char* form, const char* help) {
  command.add_option(name, values, help)->type_name(form)->allow_extra_args(false);
}

void add_input_flags(CLI::App& command, InputSettings& flags) {
  command.option_defaults()->group("Inputs (what is not given is filled in)");
  add_repeatable(command, "--input", flags.inputs, "NAME=FILE|VALUE",
                 "A .npy or .pb file, or one value");
  command.add_option("--data", flags.data, "A .npz file, or a folder of input_I.pb files")
      ->type_name("PATH");
  add_repeatable(command, "--dim", flags.dims, "SYMBOL=N",
                 "The extent of a named axis, as in batch=4; * is every other free axis");
  add_repeatable(command, "--shape", flags.shapes, "NAME=SHAPE",
                 "An input's shape, as in x=1x3x224x224");
}

void add_comparison_flags(CLI::App& command, Settings& settings) {
  add_setting(command, settings, "against", "{reference,onnxruntime}",
              "The engine to trust [reference]");
  add_setting(command, settings, "rtol", "X", "Relative tolerance [data.json's, or 1e-4]");
  add_setting(command, settings, "atol", "X", "Absolute tolerance [data.json's, or 1e-5]");
}

void add_repair_flags(CLI::App& command, Arguments& arguments) {
  InputSettings& flags = arguments.settings.given;
  command.add_option("-o,--output", arguments.output_file, "Where to write the model")
      ->required()
      ->type_name("FILE.onnx");
  add_repeatable(command, "--fix", flags.inputs, "NAME=VALUE|FILE", "Make an input a constant");
  add_repeatable(command, "--dim", flags.dims, "SYMBOL=N", "Fix the extent of a named axis");
  add_repeatable(command, "--shape", flags.shapes, "NAME=SHAPE", "Fix an input's shape");
  add_setting(command, arguments.settings, "shapes", "SHAPES",
              "Pin or free inputs' extents, as in x=[batch,3,?,224]");
  add_setting(command, arguments.settings, "outputs", "NAMES", "Keep only what these values need");
  command.add_flag("--json", arguments.json, "Print the result as JSON");
}

void add_python_flags(CLI::App& command, Arguments& arguments) {
  for (const auto& [commands, name, value, help] : python_flags()) {
    if (commands.find(command.get_name()) == std::string_view::npos) continue;
    const auto keep = [&arguments, key = name](const std::string& text) {
      arguments.python_flags.emplace_back(key, text);
    };
    add_named(command, name, value, help, keep)->trigger_on_parse();
  }
}

void add_python_commands(CLI::App& generating, CLI::App& chatting, CLI::App& serving,
                         Arguments& arguments) {
  for (CLI::App* command : {&generating, &chatting}) {
    command->add_option("FOLDER", arguments.model, "A model's folder, or its name on the hub")
        ->required()
        ->type_name("");
  }
  const auto keep_prompt = [&arguments](const std::string& text) {
    arguments.python_flags.emplace_back("prompt", text);
  };
  generating.add_option_function<std::string>("PROMPT", keep_prompt, "Text, or - to read it")
      ->required()
      ->type_name("");
  serving.add_option("MODEL", arguments.paths, "Files, folders, or names on the hub")
      ->required()
      ->type_name("");
  for (CLI::App* command : {&generating, &chatting, &serving}) {
    add_python_flags(*command, arguments);
    add_common_flags(*command, arguments);
  }
}

void add_commands(CLI::App& app, Arguments& arguments) {
  Settings& settings = arguments.settings;
  const auto add = [&](const char* name, Status (*function)(const Arguments&), const char* help) {
    return app.add_subcommand(name, help)->callback([&arguments, function] {
      arguments.command = function;
    });
  };
  CLI::App* running = add("run", run, "Run a model once, and summarise or save its outputs");
  CLI::App* timing = add("bench", bench, "Measure load time, run time and peak memory");
  CLI::App* profiling = add("profile", profile, "Show the time of each body, node and step");
  CLI::App* verifying = add("verify", verify, "Check against stored outputs, or the reference");
  CLI::App* reducing = add("reduce", reduce, "Write the smallest model that shows a mismatch");
  CLI::App* repairing = add("repair", repair, "Write the same model within the ONNX rules");
  CLI::App* inspecting = add("inspect", inspect, "Show inputs, outputs, operators and bodies");
  CLI::App* compiling =
      add("compile", compile, "Compile a model, and save it or print one of its stages");
  CLI::App* executing = add("exec", exec, "Run an ONNX Runtime application on Ringlet, unchanged");
  CLI::App* generating = add("generate", generate, "Continue a prompt with a language model");
  CLI::App* chatting = add("chat", chat, "Talk with a language model");
  CLI::App* serving = add("serve", serve, "Serve models over HTTP");
  add_python_commands(*generating, *chatting, *serving, arguments);
  CLI::App* listing = add("ops", ops, "List the supported operators and opsets");
  CLI::App* surveying = add("devices", devices, "List the usable targets, and why others are not");

  for (CLI::App* command :
       {running, timing, profiling, reducing, repairing, inspecting, compiling}) {
    command->add_option("MODEL", arguments.model, "An ONNX or .ringlet file")
        ->required()
        ->type_name("");
  }
  running->add_option("--output", arguments.output_folder, "Write each output to DIR/NAME.npy")
      ->type_name("DIR");
  for (CLI::App* command : {timing, profiling}) {
    CLI::Option* runs = add_setting(*command, settings, "runs", "N", "How many runs to time");
    add_setting(*command, settings, "seconds", "S", "How long to go on timing runs [2]")
        ->excludes(runs);
    add_setting(*command, settings, "depth", "N",
                "Time a decoder's steps on a stream, after N tokens");
  }
  add_python_flags(*timing, arguments);
  add_setting(*profiling, settings, "top", "N", "How many rows each table shows [15; 0: all]");
  add_setting(*profiling, settings, "estimate", "N", "Also estimate the time on N threads");
  profiling->add_option("--trace", arguments.trace, "Write a timeline that Perfetto opens")
      ->type_name("FILE.json");
  profiling->add_option("--html", arguments.page, "Write a page with a flame view and the tables")
      ->type_name("FILE.html");
  verifying->add_option("PATH", arguments.paths, "An ONNX file, a model's folder, or their parent")
      ->required()
      ->type_name("");
  add_setting(*verifying, settings, "stop_at_nan", "", "Fail at the first NaN, anywhere");
  add_setting(*verifying, settings, "outputs_only", "",
              "Look for neither the node that differs nor unreached branches");
  add_setting(*verifying, settings, "rms_tol", "X",
              "Judge floats by their RMS error over the largest magnitude");
  add_repeatable(*inspecting, "--dim", settings.given.dims, "SYMBOL=N",
                 "Show the inputs with this extent for a named axis");
  reducing->add_option("-o,--output", arguments.output_folder, "A new folder for model and data")
      ->required()
      ->type_name("DIR");
  for (CLI::App* command : {verifying, reducing}) add_comparison_flags(*command, settings);
  add_repair_flags(*repairing, arguments);
  compiling->add_option("-o,--output", arguments.output_file, "Save the model as a .ringlet file")
      ->type_name("FILE");
  compiling->add_option("--emit", arguments.stage, "The stage to print")
      ->check(one_of({"ir", "optimized", "steps", "dot", "kernels"}));
  executing->add_option("COMMAND", arguments.words, "The application, and its arguments")
      ->required()
      ->type_name("");
  executing->positionals_at_end();  // The command's flags are its own, even with no "--".
  executing->add_flag("--compare", arguments.compare, "Also run each call on the CPU provider");
  executing
      ->add_option("--report", arguments.report, "Write the report here, not to standard error")
      ->type_name("FILE");

  surveying->add_flag("--check", arguments.check, "Run every kind of GPU kernel against the CPU");

  for (CLI::App* command : {running, timing, profiling, verifying, reducing}) {
    add_input_flags(*command, settings.given);
    command->add_flag("--calibrate-on-inputs", arguments.calibrates_on_inputs,
                      "For int8 with no --calibration: take the ranges from these inputs");
  }
  for (CLI::App* command :
       {running, timing, profiling, verifying, reducing, inspecting, compiling}) {
    command->add_flag("--tf", arguments.is_tensorflow, "Convert a frozen TensorFlow graph first")
        ->group("Common");
  }
  for (CLI::App* command : {running, timing, profiling, verifying, reducing, inspecting, compiling,
                            executing, listing, surveying}) {
    add_common_flags(*command, arguments);
  }
}

// CLI11 takes "[a,b]" for two words, so exec's command is read again as it was typed.
std::vector<std::string> command_as_typed(const CLI::App& exec,
                                          std::span<const std::string> words) {
  const auto command =
      words.last(std::ranges::count(exec.parse_order(), exec.get_option("COMMAND")));
  return {command.begin(), command.end()};
}

size_t edit_distance(std::string_view one, std::string_view other) {
  std::vector<size_t> row(other.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : one) {
    size_t diagonal = row[0]++;
    for (size_t i = 0; i < other.size(); ++i) {
      const size_t replaced = std::exchange(diagonal, row[i + 1]) + (letter != other[i] ? 1 : 0);
      row[i + 1] = std::min({replaced, row[i] + 1, row[i + 1] + 1});
    }
  }
  return row.back();
}

void require_command(const CLI::App& app, const std::string& word) {
  std::vector<std::string> names;
  for (const CLI::App* command : app.get_subcommands({})) names.push_back(command->get_name());
  if (word.starts_with('-') || std::ranges::count(names, word) > 0) return;
  for (const std::string& name : driver_commands()) names.push_back(name);
  const auto distance = [&](const std::string& name) {
    return word.size() > 2 && name.starts_with(word) ? 0 : edit_distance(word, name);
  };
  const std::string nearest = std::ranges::min(names, {}, distance);
  throw UsageError(fmt::format(
      "there is no command {}; {}", quote(word),
      distance(nearest) <= 2 ? "did you mean " + quote(nearest) + "?" : "--help lists them"));
}

}  // namespace

std::optional<Arguments> parse_arguments(const std::vector<std::string>& typed) {
  const std::vector<std::string> words = rewrite_driver_words(typed);
  Arguments arguments;
  CLI::App app("Compiles and runs ONNX models, control flow included.", "ringlet");
  app.set_version_flag("--version", "ringlet " RINGLET_VERSION);
  app.require_subcommand(0, 1);
  add_commands(app, arguments);
  app.footer(
      "The commands and flags of migraphx-driver work too: read, params, perf, time, --gpu...");
  if (!words.empty()) require_command(app, words[0]);
  try {
    app.parse(std::vector(words.rbegin(), words.rend()));
  } catch (const CLI::Success& request) {
    app.exit(request);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    throw UsageError(error.what());
  }
  if (arguments.command == nullptr) throw UsageError("no command was given\n\n" + app.help());
  arguments.words = command_as_typed(*app.get_subcommand("exec"), words);
  return arguments;
}

}  // namespace ringlet::cli
