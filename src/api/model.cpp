#include "api/model.hpp"

#include <algorithm>
#include <mutex>
#include <unordered_map>

#include "api/compiler.hpp"
#include "api/inputs.hpp"
#include "ir/text.hpp"
#include "onnx/proto.hpp"
#include "onnx/resolve.hpp"

namespace ringlet {
namespace {

// Before this version every initializer had to be listed as an input, so that meant nothing.
constexpr int64_t first_ir_version_with_defaults = 4;
constexpr int64_t most_listed_elements = 64;

}  // namespace

// A model whose names are resolved and whose operators are all supported.
class ResolvedModel {
 public:
  ResolvedModel(onnx::Model model, bool strict) : model_(std::move(model)), repairs_(strict) {
    onnx::resolve(model_, repairs_);
    onnx::refuse_unsupported_operators(model_.graph);
    std::unordered_map<std::string_view, const Tensor*> initializers;
    for (const auto& [name, value] : model_.graph.initializers) initializers[name] = &value;
    if (model_.ir_version < first_ir_version_with_defaults) {
      std::erase_if(model_.graph.inputs,
                    [&](auto& input) { return initializers.contains(input.name); });
    }
    for (const onnx::ValueInfo& input : model_.graph.inputs) {
      onnx::KnownInput& known = inputs_.emplace_back(onnx::KnownInput{onnx::type_of(input.type)});
      const auto initializer = initializers.find(input.name);
      if (initializer != initializers.end()) known.value = *initializer->second;
    }
  }

  const onnx::Model& model() const { return model_; }
  const std::vector<std::string>& warnings() const { return repairs_.warnings(); }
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

 private:
  onnx::Model model_;
  onnx::Repairs repairs_;
  std::vector<onnx::KnownInput> inputs_;
};

struct Model::State {
  explicit State(const Options& options) : compiler(options) {}

  std::vector<Datum> run_replacing_defaults(std::vector<Datum> values, const RunControl& control);

  Compiler compiler;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<std::pair<std::string, std::string>> metadata;
  std::vector<std::string> warnings;
  Compiler::Executable executable;

  // Kept only if an input has a default, to compile again should a caller replace one.
  std::unique_ptr<ResolvedModel> source;
  std::mutex mutex;
  Compiler::Executable without_defaults;
};

std::vector<Datum> Model::State::run_replacing_defaults(std::vector<Datum> values,
                                                        const RunControl& control) {
  std::vector<onnx::KnownInput> known = source->inputs();
  for (size_t i = 0; i < known.size(); ++i) {
    const std::optional<Tensor> fallback = std::exchange(known[i].value, {});
    if (!fallback || values[i].kind != Datum::Kind::absent) continue;
    values[i] = Datum::of(*fallback);
    if (std::optional<Datum> scalar = check_input(inputs[i], values[i])) values[i] = *scalar;
  }
  if (const std::scoped_lock lock(mutex); !without_defaults) {
    without_defaults = compiler.compile_late(source->model().graph, known, nullptr);
  }
  return without_defaults(values, control);
}

Model::Model(onnx::Model source, const Options& options)
    : state_(std::make_shared<State>(options)) {
  State& state = *state_;
  state.source = std::make_unique<ResolvedModel>(std::move(source), options.strict);
  std::unique_ptr<ir::Function> function = state.source->import();

  const onnx::Model& model = state.source->model();
  for (const auto& [name, type] : model.graph.inputs) {
    state.inputs.push_back(
        {name, type, state.source->inputs()[state.inputs.size()].value.has_value()});
  }
  for (const auto& [name, type] : model.graph.outputs) state.outputs.push_back({name, type});
  state.metadata = model.metadata;
  state.warnings = state.source->warnings();
  if (std::ranges::none_of(state.inputs, &Port::has_default)) state.source.reset();

  state.compiler.optimise(*function);
  state.executable = state.compiler.make_executable(std::move(function));
}

Model Model::load_file(const std::string& path, const Options& options) {
  return {onnx::read_model_file(path), options};
}

Model Model::load_bytes(const Bytes& bytes, const Options& options) {
  return {onnx::read_model(bytes, {}), options};
}

const std::vector<Port>& Model::inputs() const { return state_->inputs; }
const std::vector<Port>& Model::outputs() const { return state_->outputs; }
const std::vector<std::string>& Model::warnings() const { return state_->warnings; }
int Model::threads() const { return state_->compiler.threads().size(); }
int64_t Model::late_compilations() const { return state_->compiler.late_compilations(); }

const std::vector<std::pair<std::string, std::string>>& Model::metadata() const {
  return state_->metadata;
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
  const std::vector<Port>& ports = state_->inputs;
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
  if (!replaces_default) return state_->executable(inputs, control);
  return state_->run_replacing_defaults({inputs.begin(), inputs.end()}, control);
}

std::string emit(onnx::Model source, const Options& options, Stage stage) {
  const Compiler compiler(options);
  const std::unique_ptr<ir::Function> function =
      ResolvedModel(std::move(source), options.strict).import();
  if (stage != Stage::ir) compiler.optimise(*function);
  if (stage == Stage::steps) return list_steps(compiler.make_program(*function)->plan());
  if (stage == Stage::dot) return ir::print_dot(*function);
  return ir::print(*function, {.most_elements = most_listed_elements});
}

}  // namespace ringlet
