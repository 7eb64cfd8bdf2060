#include "api/deferred.hpp"

#include <algorithm>
#include <list>
#include <mutex>

#include "api/callbacks.hpp"
#include "onnx/import/callback.hpp"
#include "support/threads/fork_safe_mutex.hpp"

namespace ringlet {
namespace {

using ir::DeferredOn;
using ir::Extent;
using ir::Type;

// Ranks and axes have few values, so only data that keeps changing ever fills this.
constexpr size_t max_variants = 64;

Type type_of_elements(const Datum& datum, const Type& declared) {
  if (declared.key != DType::undefined) {
    return {Type::Kind::sequence, declared.dtype, declared.shape, declared.rank, false, {},
            declared.key};
  }
  Type type{Type::Kind::sequence, declared.dtype, {}, Type::Rank::vacant};
  for (const Tensor& tensor : datum.tensors) {
    const ir::Shape varying(tensor.shape.size(), Extent::varying());
    type = common_type(type, {Type::Kind::sequence, tensor.dtype, varying});
  }
  return type;
}

Extent known_extent(int64_t length, DeferredOn on) {
  if (on == DeferredOn::rank) return Extent::varying();
  if (on != DeferredOn::unit_axes || length <= 1) return length;
  return Extent::symbol({2, ir::longest_axis});
}

// What may be assumed of an operand: what was known before, what it is deferred on, and no more.
onnx::KnownInput learn(const Datum& datum, const Type& declared, DeferredOn on) {
  onnx::KnownInput known{type_of_elements(datum, declared)};
  known.type.is_optional = declared.is_optional || datum.kind == Datum::Kind::absent;
  if (datum.kind == Datum::Kind::sequence) return known;
  if (datum.kind == Datum::Kind::absent && declared.kind == Type::Kind::sequence) return known;
  known.type.kind = Type::Kind::tensor;
  if (known.type.is_optional) return known;

  const Tensor& tensor = datum.tensor();
  for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    const bool is_static = declared.is_plain() && declared.shape[axis].is_constant();
    known.type.shape[axis] = known_extent(tensor.shape[axis], is_static ? DeferredOn::shape : on);
  }
  if (on == DeferredOn::contents) known.value = tensor.clone();
  return known;
}

// Equal for operands that can share one compilation.
std::string key_of(const onnx::KnownInput& input) {
  std::string key = to_string(input.type, [](const Extent& /*symbol*/) { return "many"; });
  if (!input.value) return key;
  const Tensor& value = *input.value;
  if (value.dtype != DType::string) return key.append(value.as<char>(), value.bytes());
  for (const std::string_view text : std::span(value.as<std::string_view>(), value.size())) {
    key += quote(text);
  }
  return key;
}

class Variants {
 public:
  Variants(const ir::Node& node, onnx::Graph graph, const Compiler& compiler)
      : compiler_(compiler),
        site_(node.origins.at(0)),
        on_(node.as<ir::Deferred>()->on),
        graph_(std::move(graph)) {
    options_ = {site_.get(), node.as<ir::Deferred>()->may_assume};
    for (const ir::Value* operand : node.operands()) declared_.push_back(operand->type);
  }

  std::shared_ptr<const Compiler::Executable> find(std::span<const Datum> operands) {
    std::vector<onnx::KnownInput> inputs;
    std::vector<std::string> key;
    for (size_t i = 0; i < operands.size(); ++i) {
      key.push_back(
          key_of(inputs.emplace_back(learn(operands[i], declared_[i], DeferredOn(on_[i])))));
    }
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find(recent_, key, &Variant::key);
    if (found != recent_.end()) {
      recent_.splice(recent_.begin(), recent_, found);
    } else {
      recent_.push_front({key, std::make_shared<Compiler::Executable>(
                                   compiler_.compile_deferred(graph_, inputs, options_))});
      if (recent_.size() > max_variants) recent_.pop_back();
    }
    return recent_.front().executable;
  }

 private:
  struct Variant {
    std::vector<std::string> key;
    std::shared_ptr<const Compiler::Executable> executable;
  };

  const Compiler& compiler_;
  std::shared_ptr<const ir::Origin> site_;
  Dims on_;
  std::vector<Type> declared_;
  onnx::ImportOptions options_;
  onnx::Graph graph_;
  ForkSafeMutex mutex_;
  std::list<Variant> recent_;
};

}  // namespace

runtime::DeferredRunner defer(const ir::Node& node, const Compiler& compiler) {
  onnx::Graph graph = onnx::graph_of(*node.as<ir::Deferred>());
  if (is_callback(graph)) return call_back(std::move(graph.nodes.at(0)), compiler.callbacks());
  const auto variants = std::make_shared<Variants>(node, std::move(graph), compiler);
  return [variants](auto operands, auto& control) {
    RunControl own = control.for_part();
    own.outputs_on_device = true;
    return (*variants->find(operands))(operands, own, {});
  };
}

}  // namespace ringlet
