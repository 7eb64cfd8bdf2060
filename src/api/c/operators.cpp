// The C interface's custom operators.
#include <algorithm>
#include <deque>

#include "api/c/errors.hpp"
#include "api/c/handles.hpp"
#include "onnx/import/callback.hpp"
#include "support/limits.hpp"

using namespace ringlet;

namespace ringlet::c {
namespace {

// Tensors as a callback sees them. It cannot be copied, as the views point into it.
class TensorViews {
 public:
  DLTensor add(const Tensor& tensor) {
    if (tensor.dtype == DType::undefined) return {.device = {kDLCPU, 0}};
    results_.emplace_back().assign(Datum::of(tensor));
    return results_.back().views[0];
  }

  // An output that has no memory yet.
  DLTensor add_open(const ir::Type& type) {
    Dims& shape = shapes_.emplace_back();
    for (const ir::Extent& extent : type.shape) shape.push_back(extent.constant().value_or(-1));
    return {.device = {kDLCPU, 0},
            .ndim = type.is_plain() ? static_cast<int32_t>(shape.size()) : -1,
            .dtype = to_dlpack(type.dtype),
            .shape = shape.data()};
  }

 private:
  std::deque<RingletResult> results_;
  std::deque<Dims> shapes_;
};

Tensor attribute_value(const onnx::Attribute& attribute) {
  const auto shape = [&](const auto& values) {
    return attribute.is_list || values.size() != 1 ? Dims{std::ssize(values)} : Dims();
  };
  switch (attribute.kind) {
    case onnx::Attribute::Kind::tensor: return attribute.tensors.front().clone();
    case onnx::Attribute::Kind::real: return Tensor::of(shape(attribute.reals), attribute.reals);
    case onnx::Attribute::Kind::string:
      return Tensor::of_strings(shape(attribute.strings), attribute.strings);
    default: return Tensor::of(shape(attribute.integers), attribute.integers);
  }
}

struct NodeAttributes {
  explicit NodeAttributes(const onnx::Node& node) {
    for (const onnx::Attribute& each : node.attributes) {
      list.push_back({text_of(names.emplace_back(each.name)), views.add(attribute_value(each)),
                      each.kind == onnx::Attribute::Kind::tensor});
    }
  }

  std::deque<std::string> names;
  TensorViews views;
  std::vector<RingletAttribute> list;
};

struct Invocation : RingletInvocation {
  std::vector<Tensor> results;
  std::string failure;
};

std::vector<Tensor> invoke(RingletCompute compute, void* context, const NodeAttributes& attributes,
                           std::span<const Tensor> inputs, std::span<const ir::Type> outputs) {
  Invocation invocation{};
  TensorViews views;
  std::vector<DLTensor> tensors;
  for (const Tensor& input : inputs) tensors.push_back(views.add(input));
  for (const ir::Type& type : outputs) {
    const std::optional<Dims> shape = ir::constants(type.shape);
    const bool is_open = !type.is_plain() || !shape || type.dtype == DType::string;
    invocation.results.push_back(is_open ? Tensor() : Tensor::zeros(type.dtype, *shape));
    tensors.push_back(is_open ? views.add_open(type) : views.add(invocation.results.back()));
  }
  static_cast<RingletInvocation&>(invocation) = {
      inputs.size(),          tensors.data(),        outputs.size(), tensors.data() + inputs.size(),
      attributes.list.size(), attributes.list.data()};

  RingletStatus status = RINGLET_RUN_ERROR;
  try {
    status = compute(context, &invocation);
  } catch (const std::exception& error) {  // From a callback that is written in C++.
    invocation.failure = error.what();
  }
  if (status == RINGLET_CANCELLED) fail(ErrorKind::cancelled, "the run was cancelled");
  if (!invocation.failure.empty()) {
    fail(ErrorKind::run_error, "the callback failed: {}", invocation.failure);
  }
  if (status != RINGLET_OK) fail(ErrorKind::run_error, "the callback returned status {}", status);
  return std::move(invocation.results);
}

}  // namespace
}  // namespace ringlet::c

RingletStatus ringlet_options_add_function(RingletOptions* options, const void* data, size_t size) {
  return c::guarded([&] {
    c::required(options, "the options")
        ->options.adaptation.add_function(
            std::string(static_cast<const char*>(c::required(data, "the data")), size));
  });
}

RingletStatus ringlet_options_add_callback(RingletOptions* options, const char* domain,
                                           const char* op_type, const char* shape_rule,
                                           RingletCompute compute, void* context,
                                           RingletRelease release) {
  return c::guarded([&] {
    const std::shared_ptr<void> owner(context, [release](void* own) {
      if (release != nullptr) release(own);
    });
    c::required(compute, "the function that computes");
    const auto prepare = [compute, owner](const onnx::Node& node) -> onnx::Callback::Compute {
      return [compute, owner, attributes = std::make_shared<const c::NodeAttributes>(node)](
                 std::span<const Tensor> inputs, std::span<const ir::Type> outputs) {
        return c::invoke(compute, owner.get(), *attributes, inputs, outputs);
      };
    };
    const std::string_view domain_name = c::required(domain, "the domain");
    onnx::Callback callback{std::string(domain_name == "ai.onnx" ? "" : domain_name),
                            c::required(op_type, "the operator's name"),
                            onnx::ShapeRule(c::required(shape_rule, "the shape rule")), prepare};
    c::required(options, "the options")
        ->options.adaptation.add_callback(std::make_shared<onnx::Callback>(std::move(callback)));
  });
}

const DLTensor* ringlet_invocation_attribute(const RingletInvocation* invocation,
                                             const char* name) {
  if (invocation == nullptr || name == nullptr) return nullptr;
  for (const auto& each : std::span(invocation->attributes, invocation->attribute_count)) {
    if (std::string_view(each.name.data, each.name.size) == name) return &each.value;
  }
  return nullptr;
}

RingletStatus ringlet_invocation_set_output(RingletInvocation* invocation, size_t output,
                                            RingletValue tensor) {
  const RingletStatus status = c::guarded([&] {
    auto& own = static_cast<c::Invocation&>(*c::required(invocation, "the invocation"));
    const std::string number = std::to_string(output);
    const c::Subject subject{"output", number};
    if (output >= own.results.size()) subject.refuse("is not in the shape rule");
    if (tensor.kind != RINGLET_TENSOR) subject.refuse("must be a tensor");
    Datum datum;
    c::borrow(tensor, subject, datum);
    if (datum.tensor().rank() > limits::rank) subject.refuse("has too many axes");
    c::view_strings(datum, subject);
    own.results[output] = datum.tensor().clone();
  });
  if (status != RINGLET_OK) ringlet_invocation_fail(invocation, ringlet_last_error());
  return status;
}

RingletStatus ringlet_invocation_fail(RingletInvocation* invocation, const char* message) {
  c::guarded([&] {
    static_cast<c::Invocation*>(c::required(invocation, "the invocation"))->failure =
        message != nullptr && *message != '\0' ? message : "it gave no reason";
  });
  return RINGLET_RUN_ERROR;
}
