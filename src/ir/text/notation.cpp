#include "ir/text/notation.hpp"

#include <algorithm>

#include "ir/text/formula_text.hpp"
#include "support/error.hpp"

namespace ringlet::ir {
namespace {

// Whatever the limit on elements, a string as long as a message is written out.
constexpr int64_t longest_message = 200;

bool is_same(Field::Enum a, Field::Enum b) { return *a.value == *b.value; }
bool is_same(const Tensor* a, const Tensor* b) {
  return a->dtype == b->dtype && a->data == b->data;
}
template <class T>
bool is_same(const T* a, const T* b) {
  return *a == *b;
}

std::string word_or_string(const std::string& text) {
  const bool is_word = !text.empty() && std::ranges::all_of(text, is_word_character);
  return is_word ? text : spell_string(text);
}

// All the elements, or just one if they are all the same.
std::string spell_elements(const Tensor& dense) {
  const int64_t size = size_of(dense.dtype);
  const DType component = component_of(dense.dtype);
  std::string all;
  std::string first;
  bool is_uniform = true;
  for (int64_t i = 0, count = dense.size(); i < count; ++i) {
    const std::byte* element = dense.data + i * size;
    std::string text = dense.dtype == DType::string ? spell_string(dense.as<std::string_view>()[i])
                                                    : spell_number(component, element);
    if (component != dense.dtype) text += " " + spell_number(component, element + size / 2);
    if (i == 0) first = text;
    is_uniform = is_uniform && text == first;
    all += (i == 0 ? "" : ", ") + text;
  }
  return is_uniform ? first : all;
}

}  // namespace

Extents* shape_attribute(const Op& op) {
  for (const Field& field : fields_of(op)) {
    Extents* const* extents = std::get_if<Extents*>(&field.value);
    if (extents != nullptr && field.name == "shape") return *extents;
  }
  return nullptr;
}

DType component_of(DType dtype) {
  if (dtype == DType::c64) return DType::f32;
  return dtype == DType::c128 ? DType::f64 : dtype;
}

std::string_view region_keyword(const Node& owner, size_t index) {
  if (!owner.is<If>()) return "do";
  return index == 0 ? "then" : "else";
}

std::string spell_origin(const Origin& origin) {
  std::string text = word_or_string(origin.op_type) + " " + spell_string(origin.name);
  if (!origin.parent) return text;
  return text + " in " + word_or_string(origin.body) + " of " + spell_origin(*origin.parent);
}

std::string Notation::type(const Type& type) {
  Type shapeless = type;
  shapeless.shape.clear();
  std::string text = to_string(shapeless);
  const size_t brackets = text.find("[]");
  return brackets == std::string::npos ? text : text.replace(brackets, 2, spell(type.shape));
}

std::string Notation::result_types(const Node& node) {
  std::string text;
  if (node.is<Const>() && node.result()->type.memory == Memory::host) return text;
  for (const Value* result : node.results())
    text += (text.empty() ? "" : ", ") + type(result->type);
  return text;
}

std::vector<std::string> Notation::attributes(const Node& node) {
  Op plain = op_named(node.traits().name).value_or(Op());
  if (Extents* shape = shape_attribute(plain); shape != nullptr && node.result_count() > 0) {
    *shape = node.result()->shape();
  }
  const std::vector<Field> defaults = fields_of(plain);
  const std::vector<Field> fields = fields_of(node.op);
  std::vector<std::string> list;
  for (size_t i = 0; i < fields.size(); ++i) {
    const auto add = [&]<class Pointer>(Pointer value) {
      if (is_same(value, std::get<Pointer>(defaults[i].value))) return;
      std::string& text = list.emplace_back(fields[i].name) += '=';
      if constexpr (std::is_same_v<Pointer, Field::Enum>) {
        text += value.names[*value.value];
      } else {
        text += spell(*value);
      }
    };
    std::visit(add, fields[i].value);
  }
  return list;
}

std::string Notation::spell(bool value) { return spell_number(DType::boolean, &value); }
std::string Notation::spell(int64_t value) { return spell_number(DType::i64, &value); }
std::string Notation::spell(double value) { return spell_number(DType::f64, &value); }
std::string Notation::spell(const Dims& dims) { return ringlet::to_string(dims); }
std::string Notation::spell(const Extent& extent) { return extents_.spell(extent); }
std::string Notation::spell(const Extents& extents) { return extents_.spell(extents); }
std::string Notation::spell(const Formula& formula) { return spell_formula(formula); }

std::string Notation::spell(const std::string& text) {
  if (std::ssize(text) <= std::max(max_elements_, longest_message)) return spell_string(text);
  return fmt::format("<{} bytes>", text.size());
}

std::string Notation::spell(const std::vector<std::string>& texts) {
  std::string list;
  for (const std::string& text : texts) list += (list.empty() ? "" : ", ") + spell(text);
  return "[" + list + "]";
}

std::string Notation::spell(const Tensor& tensor) {
  Tensor shown = tensor;
  if (tensor.size() > 0 && std::ranges::count(tensor.strides, 0) == tensor.rank()) {
    shown.shape = shown.strides = {};
  }
  return fmt::format("{}{}{{{}}}", spell_enum(tensor.dtype), spell(tensor.shape),
                     shown.size() > max_elements_ ? "..." : spell_elements(shown.dense()));
}

}  // namespace ringlet::ir
