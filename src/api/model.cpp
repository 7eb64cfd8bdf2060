#include "api/model.hpp"

#include <algorithm>
#include <filesystem>
#include <mutex>
#include <unordered_map>
#include <unordered_set>

#include "api/adaptation.hpp"
#include "api/compiler.hpp"
#include "api/inputs.hpp"
#include "api/placement.hpp"
#include "api/saved/cache.hpp"
#include "api/saved/constants.hpp"
#include "api/saved/source.hpp"
#include "gpu/target.hpp"
#include "gpu/tensors.hpp"
#include "ir/text/text.hpp"
#include "onnx/edit/editing.hpp"
#include "onnx/import/last_logits.hpp"
#include "onnx/import/placeholders.hpp"
#include "runtime/feedback.hpp"
#include "support/budget.hpp"
#include "support/files/truncation.hpp"
#include "support/threads/fork_safe_mutex.hpp"

namespace ringlet {
namespace {

// Before this version every initializer had to be listed as an input, so that meant nothing.
constexpr int64_t first_ir_version_with_defaults = 4;
constexpr int64_t max_listed_elements = 64;
// A source that is not wanted for saving is worth this much memory, in case an assumption fails.
constexpr size_t max_spare_source_bytes = 32 << 20;

void drop_initialised_inputs(onnx::Graph& graph) {
  std::unordered_set<std::string_view> names;
  for (const onnx::Initializer& initializer : graph.initializers) names.insert(initializer.name);
  std::erase_if(graph.inputs, [&](const auto& input) { return names.contains(input.name); });
  for (onnx::Node& node : graph.nodes) {
    for (onnx::Attribute& attribute : node.attributes) {
      for (onnx::Graph& body : attribute.graphs) drop_initialised_inputs(body);
    }
  }
}

// A model whose names are resolved and whose operators are all supported.
class ResolvedModel {
 public:
  ResolvedModel(onnx::Model model, bool strict, const Options& options)
      : model_(std::move(model)), repairs_(strict), callbacks_(options.adaptation.callbacks) {
    onnx::adapt(model_, options.adaptation, repairs_);
    lacks_logits_ = options.last_logits && !onnx::keep_last_logits(model_.graph);
    onnx::refuse_unsupported_operators(model_.graph, callbacks_);
    std::unordered_map<std::string_view, const Tensor*> initializers;
    for (const auto& [name, value] : model_.graph.initializers) initializers[name] = &value;
    if (model_.ir_version < first_ir_version_with_defaults) drop_initialised_inputs(model_.graph);
    if (!options.adaptation.outputs.empty()) needed_ = onnx::names_read(model_.graph);
    for (const onnx::ValueInfo& input : model_.graph.inputs) {
      const ir::Type type = is_unneeded(input.name) ? ir::Type::any() : onnx::type_of(input.type);
      onnx::KnownInput& known = inputs_.emplace_back(onnx::KnownInput{type});
      const auto initializer = initializers.find(input.name);
      if (initializer != initializers.end()) known.value = *initializer->second;
    }
    placeholder_flags_ = onnx::flag_placeholders(model_.graph);
  }

  const onnx::Model& model() const { return model_; }
  // With the value of each input that has a default.
  const std::vector<onnx::KnownInput>& inputs() const { return inputs_; }

  // Callers seldom replace a default, so it is compiled as a constant and its argument is unused.
  std::unique_ptr<ir::Function> import() {
    std::vector<onnx::KnownInput> known = inputs_;
    for (onnx::KnownInput& input : known) {
      if (input.value) input.type = ir::Type::any();
    }
    std::unique_ptr<ir::Function> function =
        onnx::import_graph(model_.graph, known, repairs_, {.callbacks = callbacks_});
    // A caller knows a map from a sequence only by its port, which need not have been declared.
    for (size_t i = 0; i < model_.graph.outputs.size(); ++i) {
      const ir::Type& type = function->yield().operand(i)->type;
      if (type.key == DType::undefined) continue;
      model_.graph.outputs[i].type = {onnx::DeclaredType::Kind::sequence, type.is_optional,
                                      type.dtype, std::vector<onnx::Dimension>(type.shape.size()),
                                      type.key};
    }
    return function;
  }

  // Some repairs show only in import().
  Description describe() const {
    Description description{.metadata = model_.metadata, .warnings = repairs_.warnings()};
    if (lacks_logits_) {
      description.warnings.emplace_back(
          "last_logits does nothing, since no output named \"logits\" is declared with three axes");
    }
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const auto& [name, type] = model_.graph.inputs[i];
      description.inputs.push_back({name, type, inputs_[i].value.has_value(), is_unneeded(name)});
    }
    const std::span outputs(model_.graph.outputs);
    for (const auto& [name, type] : outputs.first(placeholder_flags_.size())) {
      description.outputs.push_back({name, type});
    }
    if (outputs.size() > placeholder_flags_.size())
      description.placeholder_flags = placeholder_flags_;
    return description;
  }

 private:
  bool is_unneeded(const std::string& input) const { return needed_ && !needed_->contains(input); }

  onnx::Model model_;
  onnx::Repairs repairs_;
  onnx::Callbacks callbacks_;
  std::vector<onnx::KnownInput> inputs_;
  std::optional<onnx::Names> needed_;  // If the outputs were chosen.
  Dims placeholder_flags_;
  bool lacks_logits_ = false;
};

// The graph is gone by the time that this returns, which leaves its memory to the passes.
Compiled import_model(onnx::Model model, bool strict, const Options& options) {
  ResolvedModel resolved(std::move(model), strict, options);
  std::unique_ptr<ir::Function> function = resolved.import();
  return {resolved.describe(), std::move(function)};
}

bool makes_assumptions(const ir::Function& function) {
  bool found = false;
  walk(function, [&](const ir::Node& node) {
    found |=
        node.is<ir::Deferred>() || (node.is<ir::Check>() && node.as<ir::Check>()->is_assumption);
  });
  return found;
}

void require_timeout(double seconds) {
  if (seconds >= 0) return;
  fail(ErrorKind::invalid_input, "timeout must be in seconds, or 0 for none, but is {}", seconds);
}

}  // namespace

struct Model::State {
  // A program that takes every input as data, and is compiled by the first run that needs it.
  struct LateProgram {
    bool may_assume;
    std::vector<std::optional<Tensor>> defaults;
    Compiler::Executable executable;
  };

  explicit State(const Options& given) : options(given), compiler(given) {
    require_timeout(options.timeout);
  }

  void load(Source given);
  std::string key() const { return compiler.key() + key_of(options.adaptation); }
  Compiled find_or_compile();
  Compiled compile(onnx::Model model, bool strict) const;
  onnx::Model read_source();
  void require_unchanged_source();
  std::vector<Bytes> saved_pieces();
  std::vector<Datum> execute(std::span<const Datum> inputs, const RunControl& control,
                             const Selection& wanted);
  std::vector<Datum> execute_with_flags(std::span<const Datum> inputs, RunControl control,
                                        Selection wanted);
  std::vector<Datum> run_late(LateProgram& program, std::span<const Datum> inputs,
                              const RunControl& control, const Selection& wanted);

  Options options;
  Compiler compiler;
  Description description;
  Compiler::Executable executable;
  bool was_precompiled = false;
  std::vector<std::string> files;
  bool is_from_container = false;
  bool can_drop_assumptions = false;

  ForkSafeMutex mutex;  // Guards the rest.
  std::optional<Source> source;
  LateProgram without_defaults{.may_assume = true};
  LateProgram without_assumptions{.may_assume = false};
};

void Model::State::load(Source given) {
  const Budget budget = Budget::for_compiling();
  ThreadPool& threads = compiler.threads();
  source = std::move(given);
  is_from_container = source->container() != nullptr;
  if (is_from_container) {
    compiler.precision().adopt(*source->container(), threads);
    adopt_sections(*source->container(), options.adaptation, threads);
  }
  // So that the tools compile parts of the model alike, even when the calibration table is gone.
  options.precision = compiler.precision().name();
  options.ranges = compiler.precision().ranges();
  Compiled compiled;
  try {
    compiled = find_or_compile();
  } catch (const Error&) {
    source->require_unchanged();  // That would be the real cause.
    throw;
  }
  description = std::move(compiled.description);
  own_constants(*compiled.function, options.mmap, threads);
  const bool assumes = makes_assumptions(*compiled.function);
  executable = compiler.make_executable(std::move(compiled.function));
  files = source->paths();
  source->require_unchanged();
  source->release_pages();
  // A run that replaces a default, or breaks an assumption, reads the source again.
  if (std::ranges::any_of(description.inputs, &Port::has_default)) {
    if (!options.mmap) source->copy_to_memory(threads);
  } else if (assumes && source->bytes_in_memory() <= max_spare_source_bytes) {
    source->own_weights();
  } else if (!options.saveable && !options.mmap) {
    source.reset();
  }
  can_drop_assumptions = source && !source->borrows_weights();
}

Compiled Model::State::find_or_compile() {
  ThreadPool& threads = compiler.threads();
  // It is the importer that refuses a repair in strict mode, and says where.
  const auto accept = [&](const std::optional<Compiled>& found) {
    was_precompiled = found && (!options.strict || found->description.warnings.empty());
    return was_precompiled;
  };
  if (const Container* file = source->container(); file != nullptr && !options.recompile) {
    if (auto found = read_compiled(*file, key(), options.trusted, threads); accept(found)) {
      return *std::move(found);
    }
  }
  onnx::Model model = source->read(threads);
  if (options.cache.empty()) return compile(std::move(model), options.strict);

  const CacheEntry entry(options, model, key(), threads);
  if (auto found = entry.read(); accept(found)) return *std::move(found);
  Compiled compiled = compile(std::move(model), options.strict);
  own_constants(*compiled.function, options.mmap, threads);
  source->require_unchanged();  // Or the entry would not be the model that its name says.
  if (auto warning = entry.write(compiled)) compiled.description.warnings.push_back(*warning);
  return compiled;
}

Compiled Model::State::compile(onnx::Model model, bool strict) const {
  Compiled compiled = import_model(std::move(model), strict, options);
  compiler.optimise(*compiled.function);
  if (auto warning = compiler.precision().warning()) {
    compiled.description.warnings.push_back(*warning);
  }
  return compiled;
}

onnx::Model Model::State::read_source() {
  const std::scoped_lock lock(mutex);
  if (!source) fail(ErrorKind::invalid_input, "the model was not loaded so as to be saved");
  return source->read(compiler.threads());
}

void Model::State::require_unchanged_source() {
  const std::scoped_lock lock(mutex);
  if (source) source->require_unchanged();
}

// Some of them lie in the source, so require_unchanged_source() must follow their last use.
std::vector<Bytes> Model::State::saved_pieces() {
  onnx::Model model = read_source();
  std::vector<Section> sections = source_sections(model);
  compiler.precision().add_section(sections);
  add_sections(sections, options.adaptation);
  const Budget budget = Budget::for_compiling();
  add_compiled(sections, key(), compile(std::move(model), /*strict=*/false), compiler.threads());
  return frame_sections(sections, compiler.threads());
}

std::vector<Datum> Model::State::execute(std::span<const Datum> inputs, const RunControl& control,
                                         const Selection& wanted) {
  try {
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (description.inputs[i].has_default && inputs[i].kind != Datum::Kind::absent) {
        return run_late(without_defaults, inputs, control, wanted);
      }
    }
    return executable(inputs, control, wanted);
  } catch (const BrokenAssumption&) {
    if (!can_drop_assumptions) throw;
  }
  // The first attempt may have handed a stream's spare capacity to other values.
  for (size_t i = 0; control.feedback != nullptr && i < control.feedback->inputs.size(); ++i) {
    if (auto& state = control.feedback->inputs[i]) state->spare.filled = -1;
  }
  return run_late(without_assumptions, inputs, control, wanted);
}

// The flags of placeholders follow the model's own outputs, and only a stream hears of them.
std::vector<Datum> Model::State::execute_with_flags(std::span<const Datum> inputs,
                                                    RunControl control, Selection wanted) {
  const Dims& flags = description.placeholder_flags;
  if (control.place_output) {
    control.place_output = [&, place = std::move(control.place_output)](size_t output, DType dtype,
                                                                        DimsView shape) {
      return output < flags.size() ? place(output, dtype, shape) : nullptr;
    };
  }
  runtime::Feedback* feedback = control.feedback;
  if (feedback != nullptr)
    feedback->outputs.resize(std::ranges::max(flags) + 1, runtime::CacheState{});
  if (!wanted.empty()) wanted.resize(std::ranges::max(flags) + 1, feedback != nullptr);
  std::vector<Datum> outputs = execute(inputs, control, wanted);
  for (size_t output = 0; feedback != nullptr && output < flags.size(); ++output) {
    if (flags[output] < 0) continue;
    Tensor& flag = outputs[flags[output]].tensors.front();
    if (flag.on_device) flag = gpu::download(*compiler.gpu()->device(), flag);
    feedback->placeholders[output] = *flag.as<int64_t>() != 0;
  }
  outputs.resize(flags.size());
  return outputs;
}

std::vector<Datum> Model::State::run_late(LateProgram& program, std::span<const Datum> inputs,
                                          const RunControl& control, const Selection& wanted) {
  auto& [may_assume, defaults, run] = program;
  if (const std::scoped_lock lock(mutex); !run) {
    const Budget budget = Budget::for_compiling();
    const ResolvedModel resolved(source->read(compiler.threads()), /*strict=*/false, options);
    std::vector<onnx::KnownInput> known = resolved.inputs();
    defaults.clear();
    for (onnx::KnownInput& input : known) defaults.push_back(std::exchange(input.value, {}));
    const auto own = [&](ir::Function& function) {
      own_constants(function, options.mmap, compiler.threads());
      source->require_unchanged();
    };
    run = compiler.compile_deferred(resolved.model().graph, known, {.may_assume = may_assume}, own);
  }
  std::vector<Datum> values(inputs.begin(), inputs.end());
  for (size_t i = 0; i < values.size(); ++i) {
    if (!defaults[i] || values[i].kind != Datum::Kind::absent) continue;
    values[i] = Datum::of(*defaults[i]);
    if (auto scalar = check_input(description.inputs[i], values[i])) values[i] = *scalar;
  }
  return run(values, control, wanted);
}

Model::Model(onnx::Model source, const Options& options)
    : state_(std::make_shared<State>(options)) {
  state_->load(Source(std::move(source)));
}

Model Model::load_file(const std::string& path, const Options& options) {
  const auto state = std::make_shared<State>(options);
  // Whoever loads one expects no compiled code in it.
  state->options.recompile |= path.ends_with(".onnx");
  state->load(Source::of_file(path, state->compiler.threads()));
  return Model(state);
}

Model Model::load_bytes(const Bytes& bytes, const Options& options) {
  const auto state = std::make_shared<State>(options);
  state->load(Source::of_bytes(bytes, state->compiler.threads()));
  return Model(state);
}

void Model::save(const std::string& path) const {
  if (!state_->is_from_container) require_spared(files(), path);
  write_file(path, state_->saved_pieces(), [&] { state_->require_unchanged_source(); });
}

std::string Model::serialise() const {
  const std::vector<Bytes> pieces = state_->saved_pieces();
  size_t size = 0;
  for (const Bytes& piece : pieces) size += piece.view.size();
  std::string file;
  file.reserve(size);
  for (const Bytes& piece : pieces) {
    file += piece.view;
    release_pages(piece);
  }
  state_->require_unchanged_source();
  return file;
}

onnx::Model Model::source() const {
  onnx::Model model = state_->read_source();
  onnx::Repairs repairs(/*strict=*/false);
  if (options().adaptation.edits()) onnx::adapt(model, options().adaptation, repairs);
  return model;
}

const std::vector<std::string>& Model::files() const { return state_->files; }
const Options& Model::options() const { return state_->options; }
std::vector<TracedNode> Model::slow_nodes() const {
  std::vector<TracedNode> nodes;
  for (const auto& origin : state_->compiler.slow_nodes()) {
    if (!origin->parent) nodes.push_back(ir::traceback_of({origin}).front());
  }
  return nodes;
}

void Model::trim() const { state_->compiler.trim(); }
const std::vector<Port>& Model::inputs() const { return state_->description.inputs; }
const std::vector<Port>& Model::outputs() const { return state_->description.outputs; }
const std::vector<std::string>& Model::warnings() const { return state_->description.warnings; }
int Model::threads() const { return state_->compiler.threads().size(); }
const std::string& Model::precision() const { return state_->compiler.precision().name(); }
gpu::Device* Model::device() const {
  return state_->compiler.gpu() != nullptr ? state_->compiler.gpu()->device() : nullptr;
}
bool Model::was_precompiled() const { return state_->was_precompiled; }
int64_t Model::late_compilations() const { return state_->compiler.late_compilations(); }

const std::vector<std::pair<std::string, std::string>>& Model::metadata() const {
  return state_->description.metadata;
}

bool Model::may_give_placeholder(size_t output) const {
  const Dims& flags = state_->description.placeholder_flags;
  return !flags.empty() && flags[output] >= 0;
}

size_t Model::input_index(std::string_view name) const {
  const auto found = std::ranges::find(inputs(), name, &Port::name);
  if (found != inputs().end()) return found - inputs().begin();
  std::string names;
  for (const Port& port : inputs()) {
    if (!port.has_default) names += (names.empty() ? "" : ", ") + quote(port.name);
  }
  fail(ErrorKind::invalid_input, "the model has no input {}; it {}", quote(name),
       names.empty() ? "needs none" : "takes " + names);
}

std::vector<Datum> Model::run(std::span<const Datum> inputs, const RunControl& control,
                              const Selection& wanted) const {
  const std::vector<Port>& ports = state_->description.inputs;
  if (inputs.size() != ports.size()) {
    fail(ErrorKind::invalid_input, "the model takes {} inputs, but was given {}", ports.size(),
         inputs.size());
  }
  std::vector<Datum> adjusted;
  for (size_t i = 0; i < ports.size(); ++i) {
    if (std::optional<Datum> scalar = check_input(ports[i], inputs[i])) {
      if (adjusted.empty()) adjusted.assign(inputs.begin(), inputs.end());
      adjusted[i] = *std::move(scalar);
      inputs = adjusted;
    }
  }
  require_timeout(control.timeout);
  const Budget budget(options().memory_limit,
                      control.timeout > 0 ? control.timeout : options().timeout);
  const ThreadPool::Turn turn(state_->compiler.threads());
  std::vector<Datum> outputs = state_->description.placeholder_flags.empty()
                                   ? state_->execute(inputs, control, wanted)
                                   : state_->execute_with_flags(inputs, control, wanted);
  if (options().mmap && TruncationGuard::has_any_tripped()) state_->require_unchanged_source();
  return outputs;
}

void require_spared(std::span<const std::string> files, const std::string& path) {
  for (const std::string& file : files) {
    if (std::error_code is_missing; std::filesystem::equivalent(file, path, is_missing)) {
      fail(ErrorKind::invalid_input, "{} is one of the files that are read; write to another",
           quote(path));
    }
  }
}

std::string emit(onnx::Model source, const Options& options, Stage stage) {
  const Compiler compiler(options, Compiler::Purpose::listing);
  const Budget budget = Budget::for_compiling();
  if (stage == Stage::kernels && compiler.gpu() == nullptr) {
    fail(ErrorKind::unsupported, "only the cuda, hip and opencl targets print their kernels");
  }
  const std::unique_ptr<ir::Function> function =
      import_model(std::move(source), options.strict, options).function;
  if (stage != Stage::ir) compiler.optimise(*function);
  if (stage == Stage::steps) return list_steps(compiler.make_program(*function)->plan());
  if (stage == Stage::kernels) {
    compiler.make_program(*function);
    return compiler.gpu()->list_kernels();
  }
  if (stage == Stage::dot) return ir::print_dot(*function);
  return ir::print(*function, {.max_elements = max_listed_elements});
}

std::optional<Placement> find_placement(onnx::Model source, const Options& options) {
  const Compiler compiler(options, Compiler::Purpose::listing);
  if (compiler.gpu() == nullptr) return {};
  const Budget budget = Budget::for_compiling();
  const Compiled compiled = import_model(std::move(source), options.strict, options);
  compiler.optimise(*compiled.function);
  return Placement{compiled.description.warnings,
                   runtime::step_places(compiler.make_program(*compiled.function)->plan())};
}

}  // namespace ringlet
