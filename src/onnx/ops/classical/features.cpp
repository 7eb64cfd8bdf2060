// Operators that scale, fill in, pick and join numeric features.
#include <cmath>

#include "onnx/ops/classical/classical.hpp"

namespace ringlet::onnx {
namespace {

// The input's elements in rows of its second extent, or of its only one.
Expr in_feature_rows(const Expr& x) {
  require_min_rank(x, 1, "the input");
  if (x.rank() <= 2) return x;
  return reshape(x, {x.extent(0) * product(extents_between(x, 2, x.rank())), x.extent(1)});
}

Expr scaler(Op& op) {
  const Expr given = in_feature_rows(op.input(0));
  const Expr x = given.dtype() == DType::f64 ? given : cast(given, DType::f32);
  const auto per_feature = [&](std::string_view name, double absent) {
    const Expr list = cast(constant(op.builder(), real_list(op, name)), x.dtype());
    if (list.size() == 0) return scalar(op.builder(), x.dtype(), absent);
    return list.size() == 1 ? list : require_shape(list, {x.extent(-1)}, name);
  };
  const Expr scaled = (x - per_feature("offset", 0)) * per_feature("scale", 1);
  return reshape(cast(scaled, DType::f32), op.input(0).shape());
}

Expr imputer(Op& op) {
  ir::Builder& builder = op.builder();
  const Expr x = in_feature_rows(op.input(0));
  const Tensor reals = real_list(op, "imputed_value_floats");
  const Tensor integers = integer_list(op, "imputed_value_int64s");
  const double real = op.real("replaced_value_float", 0);
  const int64_t integer = op.integer("replaced_value_int64", 0);
  const Expr values = cast(constant(builder, is_float(x.dtype()) ? reals : integers), x.dtype());
  if (values.size() == 0) fail(ErrorKind::invalid_model, "there is no value for {}", x.dtype());
  // Unless each feature has a value, the first serves them all.
  const Expr positions = iota(builder, x.extent(-1)) * equal(x.extent(-1), values.size());
  Expr is_missing = is_float(x.dtype()) ? equal(x, real) : equal(x, integer);
  if (is_float(x.dtype()) && std::isnan(real)) is_missing = ~equal(x, x);
  return reshape(select(is_missing, gather(values, 0, {positions}), x), op.input(0).shape());
}

Expr binarizer(Op& op) {
  const Expr x = op.input(0);
  return cast(as_real(x) > op.real("threshold", 0), x.dtype());
}

// `MAX` is the highest element, and not the largest magnitude.
Expr normalizer(Op& op) {
  const Expr x = cast(op.input(0), DType::f32);
  if (x.rank() != 1) require_rank(x, 2, "the input");
  const size_t kind = op.choice("norm", {"MAX", "L1", "L2"});
  const Expr norm = kind == 0   ? reduce(select(equal(x, x), x, -infinity), Combine::max, {-1})
                    : kind == 1 ? sum(abs(x), {-1})
                                : sqrt(sum(x * x, {-1}));
  return x / select(equal(norm, 0), 1, norm);
}

Expr array_feature_extractor(Op& op) {
  const Expr x = op.input(0), positions = index_input(op, 1);
  require_min_rank(x, 1, "the input");
  const Expr rows = x.rank() == 1 ? unsqueeze(x, {0}) : x;
  return gather(rows, -1, {reshape(positions, {positions.size()})});
}

// Each input is cut or padded to its width.
Expr feature_vectorizer(Op& op) {
  const Dims widths = op.integers("inputdimensions");
  if (widths.size() != op.input_count() || widths.empty()) {
    fail(ErrorKind::invalid_model, "inputdimensions has {} elements for {} inputs", widths.size(),
         op.input_count());
  }
  Exprs parts;
  for (const Expr& x : op.inputs()) {
    require_min_rank(x, 1, "an input");
    const Extent rows = x.rank() == 1 ? 1 : x.extent(0);
    const Extent given = product(extents_between(x, x.rank() == 1 ? 0 : 1, x.rank()));
    const Expr features = reshape(cast(x, DType::f32), {rows, given});
    parts.push_back(pad(features, {0, 0}, {0, Extent(widths[parts.size()]) - given}));
  }
  return concat(parts, 1);
}

}  // namespace

std::span<const Operator> feature_operators() {
  static constexpr Operator table[] = {
      {"ArrayFeatureExtractor", 1, array_feature_extractor, ml_domain},
      {"Binarizer", 1, binarizer, ml_domain},
      {"FeatureVectorizer", 1, feature_vectorizer, ml_domain},
      {"Imputer", 1, imputer, ml_domain},
      {"Normalizer", 1, normalizer, ml_domain},
      {"Scaler", 1, scaler, ml_domain},
  };
  return table;
}

}  // namespace ringlet::onnx
