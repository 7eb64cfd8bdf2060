// A compiled model: what the command, Python and the other front doors hold.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "api/options.hpp"
#include "onnx/model.hpp"
#include "support/files/files.hpp"
#include "support/run_control.hpp"
#include "support/threads/thread_pool.hpp"

namespace ringlet {

namespace gpu {
class Device;
}

// An input or an output, with its type as the file declares it.
struct Port {
  std::string name;
  onnx::DeclaredType type;
  bool has_default = false;  // An initializer stands in if the input is left out.
  bool is_unneeded = false;  // By the outputs that were chosen at load, so it may be left out.
};

// Whether a run must give each output. If it is empty, all are wanted.
using Selection = std::vector<bool>;

enum class Stage : uint8_t { ir, optimized, steps, dot, kernels };

// Immutable once loaded: any number of threads may run it at once. Copies share everything.
class Model {
 public:
  // Each takes an ONNX model or a .ringlet file, and tells which by its content.
  static Model load_file(const std::string& path, const Options& options);
  static Model load_bytes(const Bytes& bytes, const Options& options);
  // `source` comes from onnx::read_model() or onnx::read_model_file().
  Model(onnx::Model source, const Options& options);

  // Each gives a .ringlet file, which stands alone. A model keeps its source rather than its IR, so
  // this compiles it again. Saving replaces none of files(), but to bring a .ringlet file up to
  // date.
  void save(const std::string& path) const;
  std::string serialise() const;

  // As it was written, but for the options' adaptation. The model must be saveable.
  onnx::Model source() const;
  const std::vector<std::string>& files()
      const;  // The absolute paths of those that it was read from.
  const Options& options() const;

  const std::vector<Port>& inputs() const;
  const std::vector<Port>& outputs() const;
  const std::vector<std::pair<std::string, std::string>>& metadata() const;
  const std::vector<std::string>& warnings() const;  // For each kind of repair, and a failed cache.
  int threads() const;
  const std::string& precision() const;
  gpu::Device* device() const;  // Null unless the target is a GPU.
  // Whether compiling was spared, by a .ringlet file's compiled part or by the cache.
  bool was_precompiled() const;

  // Whether a run may give a placeholder for this output: see onnx/import/placeholders.hpp.
  bool may_give_placeholder(size_t output) const;

  // The position of a named input. Throws an error that lists the right names.
  size_t input_index(std::string_view name) const;

  // Takes one value for each of inputs(), absent where it is left out. They may be strided, and
  // are only read. The outputs are dense, and own memory that nothing else will read or write,
  // unless `control` placed them. Those that are not wanted may be absent, with their steps
  // skipped.
  std::vector<Datum> run(std::span<const Datum> inputs, const RunControl& control = {},
                         const Selection& wanted = {}) const;

  // The nodes of the main graph for which the CPU target has only the reference evaluator.
  std::vector<TracedNode> slow_nodes() const;

  // Frees the working memory that no run is using.
  void trim() const;

  // How many times a part of the model has had to be compiled during a run. Zero for any model
  // whose ranks and axes do not depend on its data.
  int64_t late_compilations() const;

 private:
  struct State;
  explicit Model(std::shared_ptr<State> state) : state_(std::move(state)) {}

  std::shared_ptr<State> state_;
};

// Throws if writing to `path` would replace one of these files, under any name.
void require_spared(std::span<const std::string> files, const std::string& path);

// The model's listing at one stage of compilation.
std::string emit(onnx::Model source, const Options& options, Stage stage);

}  // namespace ringlet
