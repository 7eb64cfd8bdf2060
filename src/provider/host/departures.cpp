#include "provider/host/departures.hpp"

#include <algorithm>
#include <array>

#include "onnx/dialect.hpp"
#include "provider/host/values.hpp"

namespace ringlet::provider {
namespace {

constexpr std::array<std::string_view, 5> followed_operators{"ReduceMean", "Resize", "Slice",
                                                             "TreeEnsembleRegressor", "Upsample"};

// What the rules ask of a node. The host has filled in the defaults that are single values.
struct Suspect {
  const OrtNode& node;
  GraphReader& reader;

  int opset() const { return ask(ort().Node_GetSinceVersion, &node); }
  onnx::DeclaredType input(size_t index) const { return declared_type(*inputs_of(node).at(index)); }

  std::string text(std::string_view name) const {
    const std::optional<onnx::Attribute> attribute = find_attribute(node, name);
    return attribute && !attribute->strings.empty() ? attribute->strings[0] : "";
  }
  Dims integers(std::string_view name) const {
    return find_attribute(node, name).value_or(onnx::Attribute()).integers;
  }
  int64_t integer(std::string_view name, size_t index = 0, int64_t fallback = 0) const {
    const Dims values = integers(name);
    return index < values.size() ? values[index] : fallback;
  }

  // Nothing if it is not a constant.
  std::optional<Tensor> constant(size_t index) const {
    const OrtValueInfo* value = inputs_of(node).at(index);
    if (!ask(ort().ValueInfo_IsConstantInitializer, value)) return {};
    return reader.read_constant(*value);
  }
  bool has_input(size_t index) const {
    const Values inputs = inputs_of(node);
    return index < inputs.size() && inputs[index] != nullptr;
  }
  bool gives_output(size_t index) const {
    const Values outputs = outputs_of(node);
    if (index >= outputs.size() || outputs[index] == nullptr) return false;
    return ask(ort().ValueInfo_GetValueNumConsumers, outputs[index]) > 0 ||
           ask(ort().ValueInfo_IsGraphOutput, outputs[index]);
  }
  std::optional<int64_t> spatial_extent(size_t index, size_t axis) const {
    const onnx::DeclaredType type = input(index);
    if (!type.shape || axis + 2 >= type.shape->size()) return {};
    return (*type.shape)[axis + 2].value;
  }

  bool pads_to_same() const { return text("auto_pad").starts_with("SAME"); }
  int64_t dilation(size_t axis) const { return integer("dilations", axis, 1); }

  // The most by which a stride passes a window's span. A filter of unknown size counts as one tap.
  int64_t widest_gap(size_t filter = 0) const {
    const Dims strides = integers("strides");
    int64_t widest = 0;
    for (size_t axis = 0; axis < strides.size(); ++axis) {
      const int64_t taps =
          integer("kernel_shape", axis, filter > 0 ? spatial_extent(filter, axis).value_or(1) : 1);
      const auto bounded = [](int64_t size) { return std::clamp<int64_t>(size, 1, INT32_MAX); };
      const int64_t span = (bounded(taps) - 1) * bounded(dilation(axis)) + 1;
      const int64_t extra = std::clamp<int64_t>(integer("output_padding", axis), 0, INT32_MAX);
      widest = std::max(widest, bounded(strides[axis]) - span - extra);
    }
    return widest;
  }
};

// The host lets the padding be negative. Half of -1 is still none.
template <size_t filter>
bool crops_to_same(const Suspect& suspect) {
  return suspect.pads_to_same() && suspect.widest_gap(filter) > 1;
}

// The host pads as if there were no dilation.
bool pools_to_other_same(const Suspect& pool) {
  const auto is_dilated = [](int64_t dilation) { return dilation != 1; };
  return crops_to_same<0>(pool) ||
         (pool.pads_to_same() && std::ranges::any_of(pool.integers("dilations"), is_dilated));
}

// The host's output stops where the last window does.
bool transposes_to_other_same(const Suspect& conv) {
  return conv.pads_to_same() && conv.integers("output_shape").empty() && conv.widest_gap(1) > 0;
}

// The host truncates, or computes in fixed point.
bool blends_integers(const Suspect& resize) {
  return resize.text("mode") != "nearest" && !is_float(resize.input(0).dtype);
}

// The host ignores the region along an axis that keeps its size, and shifts the channels by half.
bool resizes_as_tensorflow(const Suspect& resize) {
  const std::string transform = resize.text("coordinate_transformation_mode");
  const bool floors =
      resize.text("mode") == "nearest" && resize.text("nearest_mode").ends_with("floor");
  return transform == "tf_crop_and_resize" || (transform == "tf_half_pixel_for_nn" && !floors);
}

// The host puts a lone point at -1, and not in the middle.
bool may_align_one_point(const Suspect& grid) {
  if (grid.integer("align_corners") == 0) return false;
  const std::optional<Tensor> size = grid.constant(1);
  if (!size || size->size() < 2) return true;
  const Dims extents = size->integers();
  return std::find(extents.begin() + 2, extents.end(), 1) != extents.end();
}

// The host writes 8 digits, and reads past spaces.
bool casts_text(const Suspect& cast) {
  const DType from = cast.input(0).dtype;
  const DType to = declared_type(*outputs_of(cast.node).at(0)).dtype;
  return from == DType::string ? to != from : to == DType::string && is_float(from);
}

// The host's is all false.
bool gives_old_mask(const Suspect& dropout) {
  return dropout.opset() < 12 && dropout.gives_output(1);
}

// The host draws from the process's generator, which set_seed() starts again at any time.
bool may_train_unseeded(const Suspect& dropout) {
  if (!dropout.has_input(2) || !dropout.integers("seed").empty()) return false;
  const std::optional<Tensor> trains = dropout.constant(2);
  return !trains || trains->integers() != Dims{0};
}

// The host takes it for a vector.
bool searches_scalar(const Suspect& search) {
  const onnx::DeclaredType type = search.input(0);
  return type.shape && type.shape->empty();
}

// The host counts a negative index from the end, as only later versions should.
bool is_old_one_hot(const Suspect& one_hot) { return one_hot.opset() < 11; }

// The host finds no part in an empty string.
bool splits_at_delimiter(const Suspect& split) { return !split.text("delimiter").empty(); }

struct Departure {
  std::string_view op_type;
  bool (*applies)(const Suspect&);
  std::string_view subject;
};

constexpr auto departures = std::to_array<Departure>({
    {"AffineGrid", may_align_one_point, "aligning corners"},
    {"AveragePool", pools_to_other_same, "SAME padding"},
    {"Cast", casts_text, "casting strings"},
    {"CastLike", casts_text, "casting strings"},
    {"Conv", crops_to_same<1>, "SAME padding"},
    {"ConvInteger", crops_to_same<1>, "SAME padding"},
    {"ConvTranspose", transposes_to_other_same, "SAME padding"},
    {"Dropout", gives_old_mask, "filling a mask before opset 12"},
    {"Dropout", may_train_unseeded, "seeding dropout"},
    {"FusedConv", crops_to_same<1>, "SAME padding"},
    {"LpPool", pools_to_other_same, "SAME padding"},
    {"MaxPool", pools_to_other_same, "SAME padding"},
    {"NonZero", searches_scalar, "searching a scalar"},
    {"OneHot", is_old_one_hot, "reading negative indices before opset 11"},
    {"QLinearAveragePool", pools_to_other_same, "SAME padding"},
    {"QLinearConv", crops_to_same<3>, "SAME padding"},
    {"Resize", blends_integers, "interpolating integers"},
    {"Resize", resizes_as_tensorflow, "resizing by TensorFlow's coordinates"},
    {"StringSplit", splits_at_delimiter, "splitting an empty string"},
    {"Upsample", blends_integers, "interpolating integers"},
});

}  // namespace

void follow_host(onnx::Node& node) {
  const bool is_standard = node.domain.empty() || node.domain == "ai.onnx.ml";
  if (!is_standard || std::ranges::count(followed_operators, node.op_type) == 0) return;
  node.attributes.push_back({.name = std::string(onnx::as_onnxruntime),
                             .kind = onnx::Attribute::Kind::integer,
                             .integers = {1}});
}

std::string_view departure_in(const OrtNode& node, GraphReader& reader) {
  const std::string_view op_type = operator_of(node);
  for (const Departure& departure : departures) {
    if (departure.op_type == op_type && departure.applies({node, reader})) return departure.subject;
  }
  return {};
}

}  // namespace ringlet::provider
