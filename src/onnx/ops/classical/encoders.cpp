// Operators that translate categories, and those that make and read ONNX's maps.
#include <algorithm>

#include "ir/builder/containers.hpp"
#include "onnx/ops/classical/classical.hpp"

namespace ringlet::onnx {
namespace {

// So that a search finds the last of equal keys.
Tensor backwards(const Tensor& list) {
  const int64_t count = list.size();
  return count == 0 ? list : list.sliced(Dims{count - 1}, Dims{-1}, {count}).clone();
}

Expr translate(const Expr& positions, const Tensor& keys, const Tensor& values,
               const Tensor& otherwise) {
  if (keys.size() != values.size() || otherwise.size() != 1 || otherwise.dtype != values.dtype) {
    fail(ErrorKind::invalid_model, "{} keys cannot have {} values of {} and {} defaults of {}",
         keys.size(), values.size(), values.dtype, otherwise.size(), otherwise.dtype);
  }
  ir::Builder& builder = positions.builder();
  const Expr table =
      ir::concat({constant(builder, values), constant(builder, otherwise.reshaped({1}))}, 0);
  return gather(table, 0, {positions});
}

Tensor default_value(const Op& op, DType dtype) {
  const std::string word = op.string("default_string", "_Unused");
  const int64_t integer = op.integer("default_int64", -1);
  const double real = op.real("default_float", -0.0);
  if (op.has("default_tensor")) return op.tensor("default_tensor");
  if (dtype == DType::string) return Tensor::of_strings({}, {word});
  return is_float(dtype) ? Tensor::of_reals(dtype, {}, {&real, 1})
                         : Tensor::of_integers(dtype, {}, {&integer, 1});
}

// From strings to integers, or the other way.
Expr map_categories(const Op& op, const Tensor& strings, const Tensor& integers) {
  const Expr x = op.input(0);
  const bool has_strings = x.dtype() == DType::string;
  const Tensor keys = backwards(has_strings ? strings : integers);
  const Tensor values = backwards(has_strings ? integers : strings);
  return translate(look_up(x, keys), keys, values, default_value(op, values.dtype));
}

Expr category_mapper(Op& op) {
  return map_categories(op, string_list(op, "cats_strings"), integer_list(op, "cats_int64s"));
}

// The keys or the values, from whichever attribute has them.
Tensor encoder_list(const Op& op, const std::string& prefix) {
  std::optional<Tensor> found;
  const auto consider = [&](const char* suffix, Tensor (*read)(const Op&, std::string_view)) {
    if (!op.has(prefix + suffix)) return;
    const Tensor list = read(op, prefix + suffix);
    if (!found || found->size() == 0) found = list.reshaped({list.size()});
  };
  consider("_strings", string_list);
  consider("_int64s", integer_list);
  consider("_floats", real_list);
  consider("_tensor", [](const Op& node, std::string_view name) { return node.tensor(name); });
  if (!found) fail(ErrorKind::invalid_model, "no attribute has the {}", prefix);
  return *found;
}

Expr label_encoder(Op& op) {
  if (op.opset() < 2) {
    const Tensor classes = string_list(op, "classes_strings");
    return map_categories(op, classes, Tensor::of(classes.shape, all_axes(classes.size())));
  }
  const Expr x = op.input(0);
  const Tensor keys = encoder_list(op, "keys"), values = encoder_list(op, "values");
  Expr positions = look_up(x, keys);
  if (op.opset() < 4 && is_float(x.dtype())) positions = select(equal(x, x), positions, -1);
  return translate(positions, keys, values, default_value(op, values.dtype));
}

Expr one_hot_encoder(Op& op) {
  ir::Builder& builder = op.builder();
  const Expr x = is_float(op.input(0).dtype()) ? cast(op.input(0), DType::i64) : op.input(0);
  const Tensor categories = strings_or_integers(op, "cats_strings", "cats_int64s");
  const Expr from_end = look_up(x, backwards(categories));
  if (!op.flag("zeros", true)) {
    const Extent has_unknown = as_extent(reduce(from_end < 0, Combine::max, all_axes(x.rank())));
    builder.require(equal(has_unknown, 0), "a category is unknown, and attribute \"zeros\" is 0");
  }
  Shape shape = x.shape();
  shape.emplace_back(categories.size());
  if (categories.size() == 0) return full(builder, DType::f32, shape, 0);
  // An unknown category writes a zero over a zero.
  const Expr found = reshape(from_end, {x.size()});
  const Expr columns = categories.size() - 1 - maximum(found, 0);
  const Expr zeros = full(builder, DType::f32, {x.size(), categories.size()}, 0);
  return reshape(
      scatter(zeros, 0, {iota(builder, x.size()), columns}, cast(found >= 0, DType::f32)), shape);
}

// Maps ------------------------------------------------------------------------------------------

ir::Entries map_input(const Op& op) {
  const Expr map = op.any_input(0);
  if (map.type().key == DType::undefined || map.type().is_optional || map.rank() != 1) {
    fail(ErrorKind::invalid_model, "the input must be a map, but is {}", to_string(map.type()));
  }
  return entries_of(map);
}

// A vector of `count` fillers and one more, with each value at its position.
Expr spread(const Expr& values, const Expr& positions, int64_t count, const Expr& filler) {
  require_length(values.builder(), count, "the number of features");
  return scatter(broadcast_to(filler, {Extent(count) + 1}), 0, {positions}, values);
}

Expr dict_vectorizer(Op& op) {
  const auto [keys, values] = map_input(op);
  const Tensor vocabulary = strings_or_integers(op, "string_vocabulary", "int64_vocabulary");
  const Expr all = spread(values, look_up(keys, vocabulary), vocabulary.size(), zero_like(values));
  const Tensor firsts = Tensor::of({1, vocabulary.size()}, look_up(vocabulary, vocabulary));
  return gather(all, 0, {constant(op.builder(), firsts)});
}

Expr cast_map(Op& op) {
  constexpr std::array dtypes{DType::f32, DType::string, DType::i64};
  ir::Builder& builder = op.builder();
  const auto [keys, given] = map_input(op);
  if (keys.dtype() != DType::i64) fail(ErrorKind::invalid_model, "the map's keys must be int64");
  const Expr values =
      cast(given, dtypes[op.choice("cast_to", {"TO_FLOAT", "TO_STRING", "TO_INT64"})]);
  const int64_t count = op.integer("max_map", 1);
  if (op.choice("map_form", {"DENSE", "SPARSE"}) == 0) {
    const ir::Node& sorted = builder.insert(ir::TopK{keys.extent(0), 0, false}, {keys.value()});
    return unsqueeze(gather(values, 0, {Expr(builder, sorted.result(1))}), {0});
  }
  const Expr filler = values.dtype() == DType::string
                          ? constant(builder, Tensor::of_strings({}, {"0.f"}))
                          : zero_like(values);
  const Expr positions = select((keys >= 0) & (keys < count), keys, -1);
  return unsqueeze(slice(spread(values, positions, count, filler), 0, 0, count), {0});
}

// The positions of the distinct labels, in their sorted order. Of equal ones, the last counts.
template <class Label>
Dims sorted_positions(const Label* labels, int64_t count) {
  Dims positions = all_axes(count);
  std::ranges::reverse(positions);
  const auto label_at = [&](int64_t position) { return labels[position]; };
  std::ranges::stable_sort(positions, {}, label_at);
  positions.erase(std::ranges::unique(positions, {}, label_at).begin(), positions.end());
  return positions;
}

Expr zip_map(Op& op) {
  const Tensor labels = strings_or_integers(op, "classlabels_strings", "classlabels_int64s");
  const Expr x = cast(samples_of(op), DType::f32);
  Expr keys = constant(op.builder(), labels);
  Expr values = require_shape(x, {x.extent(0), labels.size()}, "the input");
  const Dims order = labels.dtype == DType::string
                         ? sorted_positions(labels.as<std::string_view>(), labels.size())
                         : sorted_positions(labels.as<int64_t>(), labels.size());
  if (order != all_axes(labels.size())) {
    const Expr positions = constant(op.builder(), Tensor::of({std::ssize(order)}, order));
    keys = gather(keys, 0, {positions});
    values = gather(values, 1, {positions});
  }
  return make(ir::DictionaryMake{}, {keys, values});
}

}  // namespace

std::span<const Operator> encoder_operators() {
  static constexpr Operator table[] = {
      {"CastMap", 1, cast_map, ml_domain},
      {"CategoryMapper", 1, category_mapper, ml_domain},
      {"DictVectorizer", 1, dict_vectorizer, ml_domain},
      {"LabelEncoder", 1, label_encoder, ml_domain},
      {"OneHotEncoder", 1, one_hot_encoder, ml_domain},
      {"ZipMap", 1, zip_map, ml_domain},
  };
  return table;
}

}  // namespace ringlet::onnx
