#include "onnx/edit/facts.hpp"

#include "onnx/edit/editing.hpp"
#include "onnx/import/import.hpp"
#include "onnx/resolve/resolve.hpp"

namespace ringlet::onnx {
namespace {

bool is_same_constant(const Tensor& a, const Tensor& b) {
  if (a.dtype != b.dtype || a.shape != b.shape) return false;
  return a.data == b.data ? a.strides == b.strides
                          : a.size() == 1 && !is_float(a.dtype) && a.dtype != DType::string &&
                                std::memcmp(a.data, b.data, size_of(a.dtype)) == 0;
}

class Evidence {
 public:
  void add(std::string_view name, const ir::Value* value) {
    if (value != nullptr && value->producer() == nullptr && value->region().owner() == nullptr) {
      merge_symbols(*value);
    }
    const ir::Type type = value != nullptr ? by_names(value->type) : ir::Type::any();
    const Tensor* constant = value != nullptr ? ir::constant_of(value) : nullptr;
    const auto [entry, is_first] = seen_.try_emplace(std::string(name), Seen{type});
    Seen& seen = entry->second;
    seen.type = common_type(seen.type, type);
    if (is_first && constant != nullptr) seen.constant = *constant;
    if (constant == nullptr || (seen.constant && !is_same_constant(*seen.constant, *constant))) {
      seen.constant.reset();
    }
  }

  Facts facts() const {
    Facts facts;
    for (const auto& [name, seen] : seen_) {
      if (seen.type.kind == ir::Type::Kind::any) continue;
      facts[name] = {declaration_of(seen.type), seen.type.rank == ir::Type::Rank::vacant,
                     seen.constant};
    }
    return facts;
  }

 private:
  struct Seen {
    ir::Type type;
    std::optional<Tensor> constant;
  };

  // The importer gives each axis of an input its own symbol. Here one stands for each name.
  void merge_symbols(const ir::Value& input) {
    for (const ir::Extent& extent : input.shape()) {
      if (!input.type.is_plain() || !extent.is_symbol() || extent.term()->name.empty()) continue;
      merged_[extent] = named_.try_emplace(extent.term()->name, extent).first->second;
    }
  }

  // Inputs may belie their names, so no number is concluded from them.
  ir::Type by_names(ir::Type type) const {
    for (ir::Extent& extent : type.shape) {
      if (extent == ir::Extent::varying()) continue;
      const ir::Extent merged = substitute(extent, merged_);
      if (merged_.contains(merged)) extent = merged;
    }
    return type;
  }

  DeclaredType declaration_of(const ir::Type& type) const {
    using Kind = DeclaredType::Kind;
    DeclaredType declared{type.kind == ir::Type::Kind::sequence ? Kind::sequence : Kind::tensor,
                          type.is_optional, type.dtype};
    declared.key = type.key;
    if (type.rank != ir::Type::Rank::known) return declared;
    declared.shape.emplace();
    for (const ir::Extent& extent : type.shape) {
      declared.shape->push_back(
          {extent.constant(), merged_.contains(extent) ? extent.term()->name : ""});
    }
    return declared;
  }

  std::unordered_map<std::string, Seen> seen_;
  std::unordered_map<std::string, ir::Extent> named_;
  ir::ExtentMap<ir::Extent> merged_;
};

}  // namespace

Facts learn_facts(Model model, bool strict, const Callbacks& callbacks) {
  Repairs repairs(strict);
  resolve(model, repairs);
  refuse_unsupported_operators(model.graph, callbacks);
  unlist_weights(model);
  std::vector<KnownInput> inputs;
  for (const ValueInfo& input : model.graph.inputs) inputs.push_back({type_of(input.type)});
  Evidence evidence;
  const auto note = [&](std::string_view name, const ir::Value* value) {
    evidence.add(name, value);
  };
  import_graph(model.graph, inputs, repairs, {.on_definition = note, .callbacks = callbacks});
  return evidence.facts();
}

}  // namespace ringlet::onnx
