#include "onnx/import/op.hpp"

#include <algorithm>

#include "onnx/import/importer.hpp"
#include "support/limits.hpp"

namespace ringlet::onnx {
namespace {

template <class T>
const T& only(const std::vector<T>& values, std::string_view name) {
  if (values.size() != 1) {
    fail(ErrorKind::invalid_model, "attribute {} must have one value, not {}", quote(name),
         values.size());
  }
  return values.front();
}

// A Split lists an extent for each of its outputs.
void require_short_list(const Op& op, size_t index, int64_t length) {
  if (length <= limits::listed_extents || std::cmp_less_equal(length, op.output_count())) return;
  fail(ErrorKind::unsupported, "input {} lists {} numbers, but the limit is {}", index, length,
       limits::listed_extents);
}

}  // namespace

Op::Op(Importer& importer, const Node& node, Exprs inputs)
    : importer_(importer),
      node_(node),
      inputs_(std::move(inputs)),
      was_read_(node.attributes.size()) {}

ir::Builder& Op::builder() const { return importer_.builder(); }

Expr Op::any_input(size_t index) const {
  if (!has_input(index)) fail(ErrorKind::invalid_model, "input {} is required", index);
  return inputs_[index];
}

Expr Op::input(size_t index) const {
  const Expr x = any_input(index);
  const ir::Type& type = x.type();
  if (type.is_plain()) return x;
  if (type.kind == ir::Type::Kind::sequence || type.is_optional) {
    fail(ErrorKind::invalid_model, "input {} must be a tensor, but is {}", index,
         type.is_optional ? "an optional" : "a sequence");
  }
  throw MustDefer{index, ir::DeferredOn::rank};
}

Expr Op::optional_input(size_t index) const { return has_input(index) ? input(index) : Expr(); }

Exprs Op::inputs(size_t first) const {
  Exprs list;
  for (size_t index = first; index < input_count(); ++index) list.push_back(input(index));
  return list;
}

Extents Op::extents(size_t index) const {
  require_short_list(*this, index, element_count(static_shape(index)));
  return builder().to_host(input(index).value());
}

Shape Op::shape(size_t index) const {
  const int64_t rank = element_count(static_shape(index));
  if (rank > limits::rank) {
    fail(ErrorKind::unsupported, "input {} lists {} numbers, but the limit on rank is {}", index,
         rank, limits::rank);
  }
  return extents(index);
}

Extent Op::extent(size_t index) const {
  const Expr x = input(index);
  builder().require(equal(x.size(), 1), "input ", static_cast<int64_t>(index),
                    " must have one element, but has shape ", x.shape());
  return builder().to_host((x.size() == 1 ? x : reshape(x, {})).value())[0];
}

Tensor Op::constant(size_t index) const {
  const Expr x = input(index);
  if (const Tensor* value = ir::constant_of(x.value())) return *value;
  const std::optional<Dims> shape = constants(x.shape());
  if (shape && x.size() == 0) return Tensor::empty(x.dtype(), *shape);
  throw MustDefer{index, ir::DeferredOn::contents};
}

Dims Op::constant_integers(size_t index) const {
  const Tensor list = constant(index);
  require_short_list(*this, index, list.size());
  return list.integers();
}

Dims Op::static_shape(size_t index) const {
  if (std::optional<Dims> shape = constants(input(index).shape())) return *std::move(shape);
  throw MustDefer{index, ir::DeferredOn::shape};
}

Dims Op::unit_axes(size_t index) const {
  const Expr x = input(index);
  Dims axes;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const std::optional<bool> is_unit = builder().decide(equal(x.extent(axis), 1));
    if (!is_unit) throw MustDefer{index, ir::DeferredOn::unit_axes};
    if (*is_unit) axes.push_back(axis);
  }
  return axes;
}

const Attribute* Op::find(std::string_view name, Attribute::Kind kind, bool required) const {
  const Attribute* attribute = node_.attribute(name);
  if (attribute == nullptr) {
    if (required) fail(ErrorKind::invalid_model, "attribute {} is required", quote(name));
    return nullptr;
  }
  was_read_[attribute - node_.attributes.data()] = true;
  if (kind != Attribute::Kind::undefined && attribute->kind != Attribute::Kind::undefined &&
      attribute->kind != kind) {
    fail(ErrorKind::invalid_model, "attribute {} has the wrong type", quote(name));
  }
  return attribute;
}

bool Op::has(std::string_view name) const { return node_.attribute(name) != nullptr; }
void Op::ignore(std::string_view name) const { find(name, Attribute::Kind::undefined, false); }

// NOLINTBEGIN(bugprone-unchecked-optional-access): without a fallback, find() throws.
int64_t Op::integer(std::string_view name, std::optional<int64_t> fallback) const {
  const Attribute* attribute = find(name, Attribute::Kind::integer, !fallback);
  return attribute != nullptr ? only(attribute->integers, name) : *fallback;
}

double Op::real(std::string_view name, std::optional<double> fallback) const {
  const Attribute* attribute = find(name, Attribute::Kind::real, !fallback);
  return attribute != nullptr ? only(attribute->reals, name) : *fallback;
}

std::string Op::string(std::string_view name, std::optional<std::string> fallback) const {
  const Attribute* attribute = find(name, Attribute::Kind::string, !fallback);
  return attribute != nullptr ? only(attribute->strings, name) : *fallback;
}

Dims Op::integers(std::string_view name, std::optional<Dims> fallback) const {
  const Attribute* attribute = find(name, Attribute::Kind::integer, !fallback);
  return attribute != nullptr ? attribute->integers : *fallback;
}

std::vector<double> Op::reals(std::string_view name,
                              std::optional<std::vector<double>> fallback) const {
  const Attribute* attribute = find(name, Attribute::Kind::real, !fallback);
  if (attribute == nullptr) return *fallback;
  return {attribute->reals.begin(), attribute->reals.end()};
}

std::vector<std::string> Op::strings(std::string_view name,
                                     std::optional<std::vector<std::string>> fallback) const {
  const Attribute* attribute = find(name, Attribute::Kind::string, !fallback);
  return attribute != nullptr ? attribute->strings : *fallback;
}
// NOLINTEND(bugprone-unchecked-optional-access)

bool Op::flag(std::string_view name, bool fallback) const {
  return integer(name, fallback ? 1 : 0) != 0;
}

DType Op::dtype(std::string_view name, std::optional<DType> fallback) const {
  if (fallback && !has(name)) return *fallback;
  const int64_t number = integer(name);
  if (number == 0 && fallback) return *fallback;
  if (number <= 0 || number >= std::ssize(names(DType{}))) {
    fail(ErrorKind::invalid_model, "attribute {} is {}, which is no element type", quote(name),
         number);
  }
  return static_cast<DType>(number);
}

const Tensor& Op::tensor(std::string_view name) const {
  return only(find(name, Attribute::Kind::tensor, true)->tensors, name);
}

const Graph& Op::graph(std::string_view name) const {
  return only(find(name, Attribute::Kind::graph, true)->graphs, name);
}

const DeclaredType& Op::type(std::string_view name) const {
  return only(find(name, Attribute::Kind::type, true)->types, name);
}

size_t Op::choice(std::string_view name, std::initializer_list<std::string_view> choices) const {
  const std::string chosen = string(name, std::string(*choices.begin()));
  const auto* found = std::ranges::find(choices, chosen);
  if (found != choices.end()) return found - choices.begin();
  std::string known;
  for (const std::string_view option : choices)
    known += (known.empty() ? "" : ", ") + quote(option);
  fail(ErrorKind::unsupported, "attribute {} is {}, but only these are supported: {}", quote(name),
       quote(chosen), known);
}

void Op::refuse_unread_attributes() const {
  for (size_t index = 0; index < was_read_.size(); ++index) {
    const std::string& name = node_.attributes[index].name;
    // ONNX leaves names that start with two underscores to tools.
    if (!was_read_[index] && !name.starts_with("__")) {
      fail(ErrorKind::unsupported, "attribute {} is not supported at opset {}", quote(name),
           opset());
    }
  }
}

bool Op::wants_output(size_t index) const {
  return index < output_count() && importer_.is_read(node_.outputs[index]);
}

void Op::note_repair(Repair kind, const std::string& what) const {
  importer_.note_repair(kind, what);
}

}  // namespace ringlet::onnx
