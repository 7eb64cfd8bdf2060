// A group of nodes, compiled, and the recompiling of it for shapes that the host did not foretell.
//
// The host checks the shapes of a session's inputs, unless they are declared as scalars or as
// sequences. Of an inner value it has only inferred a shape, from declarations that may be wrong.
// A region is compiled for those shapes all the same, as they are nearly always right.
#pragma once

#include <deque>

#include "api/model.hpp"
#include "support/threads/fork_safe_mutex.hpp"

namespace ringlet::provider {

class Region {
 public:
  // Tensors in `source` may be views of the host's memory. `unchecked` lists the inputs whose
  // shapes may be other than declared.
  Region(onnx::Model source, std::vector<size_t> unchecked, const Options& options);
  explicit Region(Model model) : model_(std::move(model)) {}

  const Model& model() const { return model_; }
  const Model& model_for(std::span<const Datum> inputs);

 private:
  bool takes(const Model& model, std::span<const Datum> inputs) const;
  Model compile_for(std::span<const Datum> inputs) const;

  std::vector<size_t> unchecked_;
  std::optional<onnx::Model> source_;  // Kept only if an input is unchecked.
  Options options_;
  Model model_;
  ForkSafeMutex mutex_;
  std::deque<Model> variants_;
};

}  // namespace ringlet::provider
