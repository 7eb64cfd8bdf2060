#include "provider/run/region.hpp"

#include <algorithm>

#include "onnx/edit/editing.hpp"
#include "provider/host/graph_reader.hpp"

namespace ringlet::provider {
namespace {

// The last of these declares no shapes, and so takes anything.
constexpr size_t max_region_variants = 4;

bool fits_shape(const onnx::DeclaredType& type, const Datum& datum) {
  const auto fits_extent = [](const onnx::Dimension& declared, int64_t extent) {
    return declared.value.value_or(0) <= 0 || declared.value == extent;
  };
  return !type.shape || std::ranges::all_of(datum.tensors, [&](const Tensor& tensor) {
    return std::ranges::equal(*type.shape, tensor.shape, fits_extent);
  });
}

std::optional<onnx::Model> keep_source(onnx::Model& source) {
  own_weights(source.graph);
  return source;
}

// External data stays mapped, so a file that is renamed over is safe, but not one that is
// rewritten.
void require_same_weights(const onnx::Model& source) {
  onnx::for_each_graph(source.graph, [](const onnx::Graph& graph) {
    for (const onnx::Initializer& weight : graph.initializers) {
      require_unchanged(Bytes::spanned_by(weight.value));
    }
  });
}

}  // namespace

Region::Region(onnx::Model source, std::vector<size_t> unchecked, const Options& options)
    : unchecked_(std::move(unchecked)),
      source_(unchecked_.empty() ? std::nullopt : keep_source(source)),
      options_(options),
      model_(std::move(source), options) {}

bool Region::takes(const Model& model, std::span<const Datum> inputs) const {
  return std::ranges::all_of(
      unchecked_, [&](size_t i) { return fits_shape(model.inputs()[i].type, inputs[i]); });
}

Model Region::compile_for(std::span<const Datum> inputs) const {
  const bool is_last = variants_.size() + 1 == max_region_variants;
  onnx::Model source = *source_;
  for (const size_t i : unchecked_) {
    onnx::DeclaredType& type = source.graph.inputs[i].type;
    if (!is_last && fits_shape(type, inputs[i])) continue;
    type.shape.reset();
    if (!is_last && inputs[i].kind == Datum::Kind::tensor) {
      type.shape.emplace(inputs[i].tensor().rank());
    }
  }
  Options options = options_;
  if (options.seed) *options.seed ^= std::ssize(variants_) + 1;  // Or it would repeat the noise.
  try {
    require_same_weights(*source_);
    Model variant(std::move(source), options);
    require_same_weights(*source_);
    return variant;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::invalid_model) throw;
    // It is only these inputs that fail.
    throw Error(ErrorKind::run_error, error.cause(), error.traceback());
  }
}

const Model& Region::model_for(std::span<const Datum> inputs) {
  if (takes(model_, inputs)) return model_;
  const std::scoped_lock lock(mutex_);
  for (const Model& variant : variants_) {
    if (takes(variant, inputs)) return variant;
  }
  return variants_.emplace_back(compile_for(inputs));
}

}  // namespace ringlet::provider
