#include "api/model.hpp"

#include <algorithm>
#include <mutex>
#include <unordered_map>
#include <unordered_set>

#include "api/cache.hpp"
#include "api/compiler.hpp"
#include "api/constants.hpp"
#include "api/inputs.hpp"
#include "api/placement.hpp"
#include "api/source.hpp"
#include "gpu/target.hpp"
#include "ir/text.hpp"
#include "onnx/resolve.hpp"
#include "support/budget.hpp"
#include "support/fork_safe_mutex.hpp"

namespace ringlet {
namespace {

// Before this version every initializer had to be listed as an input, so that meant nothing.
constexpr int64_t first_ir_version_with_defaults = 4;
constexpr int64_t most_listed_elements = 64;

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
  ResolvedModel(onnx::Model model, bool strict) : model_(std::move(model)), repairs_(strict) {
    onnx::resolve(model_, repairs_);
    onnx::refuse_unsupported_operators(model_.graph);
    std::unordered_map<std::string_view, const Tensor*> initializers;
    for (const auto& [name, value] : model_.graph.initializers) initializers[name] = &value;
    if (model_.ir_version < first_ir_version_with_defaults) drop_initialised_inputs(model_.graph);
    for (const onnx::ValueInfo& input : model_.graph.inputs) {
      onnx::KnownInput& known = inputs_.emplace_back(onnx::KnownInput{onnx::type_of(input.type)});
      const auto initializer = initializers.find(input.name);
      if (initializer != initializers.end()) known.value = *initializer->second;
    }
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
    return onnx::import_graph(model_.graph, known, repairs_);
  }

  // Some repairs show only in import().
  Description describe() const {
    Description description{.metadata = model_.metadata, .warnings = repairs_.warnings()};
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const auto& [name, type] = model_.graph.inputs[i];
      description.inputs.push_back({name, type, inputs_[i].value.has_value()});
    }
    for (const auto& [name, type] : model_.graph.outputs)
      description.outputs.push_back({name, type});
    return description;
  }

 private:
  onnx::Model model_;
  onnx::Repairs repairs_;
  std::vector<onnx::KnownInput> inputs_;
};

// The graph is gone by the time that this returns, which leaves its memory to the passes.
Compiled import_model(onnx::Model model, bool strict) {
  ResolvedModel resolved(std::move(model), strict);
  std::unique_ptr<ir::Function> function = resolved.import();
  return {resolved.describe(), std::move(function)};
}

}  // namespace

struct Model::State {
  explicit State(const Options& options)
      : compiler(options), memory_limit(options.memory_limit), timeout(options.timeout) {
    if (!(timeout >= 0)) {
      fail(ErrorKind::invalid_input, "timeout must be in seconds, or 0 for none, but is {}",
           timeout);
    }
  }

  void load(Source given, const Options& options);
  Compiled find_or_compile(const Options& options);
  Compiled compile(onnx::Model model, bool strict) const;
  onnx::Model read_source();
  std::vector<Bytes> saved_pieces();
  std::vector<Datum> run_replacing_defaults(std::vector<Datum> values, const RunControl& control);

  Compiler compiler;
  Options load_options;
  int64_t memory_limit;
  double timeout;
  Description description;
  Compiler::Executable executable;
  bool was_precompiled = false;

  ForkSafeMutex mutex;  // Guards the rest.
  std::optional<Source> source;
  // Made by the first run that replaces a default.
  std::vector<std::optional<Tensor>> defaults;
  Compiler::Executable without_defaults;
};

void Model::State::load(Source given, const Options& options) {
  const Budget budget = Budget::for_compiling();
  source = std::move(given);
  if (const auto* file = source->container()) compiler.precision().adopt(*file, compiler.threads());
  load_options = options;
  Compiled compiled = find_or_compile(options);
  description = std::move(compiled.description);
  if (!options.saveable) own_constants(*compiled.function);
  executable = compiler.make_executable(std::move(compiled.function));
  source->release_pages();
  if (!options.saveable && std::ranges::none_of(description.inputs, &Port::has_default)) {
    source.reset();
  }
}

Compiled Model::State::find_or_compile(const Options& options) {
  ThreadPool& threads = compiler.threads();
  // It is the importer that refuses a repair in strict mode, and says where.
  const auto accept = [&](const std::optional<Compiled>& found) {
    was_precompiled = found && (!options.strict || found->description.warnings.empty());
    return was_precompiled;
  };
  if (const Container* file = source->container(); file != nullptr && !options.recompile) {
    if (auto found = read_compiled(*file, compiler.key(), threads); accept(found)) {
      return *std::move(found);
    }
  }
  onnx::Model model = source->read(threads);
  if (options.cache.empty()) return compile(std::move(model), options.strict);

  const CacheEntry entry(options.cache, model, compiler.key(), threads);
  if (auto found = entry.read(); accept(found)) return *std::move(found);
  Compiled compiled = compile(std::move(model), options.strict);
  if (auto warning = entry.write(compiled)) compiled.description.warnings.push_back(*warning);
  return compiled;
}

Compiled Model::State::compile(onnx::Model model, bool strict) const {
  Compiled compiled = import_model(std::move(model), strict);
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

std::vector<Bytes> Model::State::saved_pieces() {
  onnx::Model model = read_source();
  std::vector<Section> sections = source_sections(model);
  compiler.precision().add_section(sections);
  const Budget budget = Budget::for_compiling();
  add_compiled(sections, compiler.key(), compile(std::move(model), /*strict=*/false));
  return frame_sections(sections, compiler.threads());
}

std::vector<Datum> Model::State::run_replacing_defaults(std::vector<Datum> values,
                                                        const RunControl& control) {
  if (const std::scoped_lock lock(mutex); !without_defaults) {
    const Budget budget = Budget::for_compiling();
    const ResolvedModel resolved(source->read(compiler.threads()), /*strict=*/false);
    std::vector<onnx::KnownInput> known = resolved.inputs();
    defaults.clear();
    for (onnx::KnownInput& input : known) defaults.push_back(std::exchange(input.value, {}));
    without_defaults = compiler.compile_late(resolved.model().graph, known, nullptr);
  }
  for (size_t i = 0; i < values.size(); ++i) {
    if (!defaults[i] || values[i].kind != Datum::Kind::absent) continue;
    values[i] = Datum::of(*defaults[i]);
    if (auto scalar = check_input(description.inputs[i], values[i])) values[i] = *scalar;
  }
  return without_defaults(values, control);
}

Model::Model(onnx::Model source, const Options& options)
    : state_(std::make_shared<State>(options)) {
  state_->load(Source(std::move(source)), options);
}

Model Model::load_file(const std::string& path, const Options& options) {
  const auto state = std::make_shared<State>(options);
  Options chosen = options;
  chosen.recompile |= path.ends_with(".onnx");  // Whoever loads one expects no compiled code in it.
  state->load(Source::of_file(path, state->compiler.threads()), chosen);
  return Model(state);
}

Model Model::load_bytes(const Bytes& bytes, const Options& options) {
  const auto state = std::make_shared<State>(options);
  state->load(Source::of_bytes(bytes, state->compiler.threads()), options);
  return Model(state);
}

void Model::save(const std::string& path) const { write_file(path, state_->saved_pieces()); }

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
  return file;
}

onnx::Model Model::source() const { return state_->read_source(); }
const Options& Model::options() const { return state_->load_options; }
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

std::vector<Datum> Model::run(std::span<const Datum> inputs, const RunControl& control) const {
  const std::vector<Port>& ports = state_->description.inputs;
  if (inputs.size() != ports.size()) {
    fail(ErrorKind::invalid_input, "the model takes {} inputs, but was given {}", ports.size(),
         inputs.size());
  }
  std::vector<Datum> adjusted;
  bool replaces_default = false;
  for (size_t i = 0; i < ports.size(); ++i) {
    replaces_default |= ports[i].has_default && inputs[i].kind != Datum::Kind::absent;
    if (std::optional<Datum> scalar = check_input(ports[i], inputs[i])) {
      if (adjusted.empty()) adjusted.assign(inputs.begin(), inputs.end());
      adjusted[i] = *std::move(scalar);
      inputs = adjusted;
    }
  }
  const Budget budget(state_->memory_limit, state_->timeout);
  if (!replaces_default) return state_->executable(inputs, control);
  return state_->run_replacing_defaults({inputs.begin(), inputs.end()}, control);
}

std::string emit(onnx::Model source, const Options& options, Stage stage) {
  const Compiler compiler(options, Compiler::Purpose::listing);
  const Budget budget = Budget::for_compiling();
  if (stage == Stage::kernels && compiler.gpu() == nullptr) {
    fail(ErrorKind::unsupported, "only the cuda, hip and opencl targets print their kernels");
  }
  const std::unique_ptr<ir::Function> function =
      import_model(std::move(source), options.strict).function;
  if (stage != Stage::ir) compiler.optimise(*function);
  if (stage == Stage::steps) return list_steps(compiler.make_program(*function)->plan());
  if (stage == Stage::kernels) {
    compiler.make_program(*function);
    return compiler.gpu()->list_kernels();
  }
  if (stage == Stage::dot) return ir::print_dot(*function);
  return ir::print(*function, {.most_elements = most_listed_elements});
}

std::optional<Placement> find_placement(onnx::Model source, const Options& options) {
  const Compiler compiler(options, Compiler::Purpose::listing);
  if (compiler.gpu() == nullptr) return {};
  const Budget budget = Budget::for_compiling();
  const Compiled compiled = import_model(std::move(source), options.strict);
  compiler.optimise(*compiled.function);
  return Placement{compiled.description.warnings,
                   runtime::step_places(compiler.make_program(*compiled.function)->plan())};
}

}  // namespace ringlet
