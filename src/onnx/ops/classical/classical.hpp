// `ai.onnx.ml`: the families that classical_operators() joins, and what their models share.
//
// The standard says little about these operators, and exporters write for ONNX Runtime. So where
// it is vague, as in the columns of a binary classifier, these follow ONNX Runtime.
#pragma once

#include "onnx/ops/operands.hpp"
#include "onnx/ops/tables.hpp"

namespace ringlet::onnx {

constexpr std::string_view ml_domain = "ai.onnx.ml";

std::span<const Operator> encoder_operators();
std::span<const Operator> feature_operators();
std::span<const Operator> linear_operators();
std::span<const Operator> tree_operators();

// The first input as [rows, features]. A vector is one row.
Expr samples_of(const Op& op);

// Numbered as in TreeEnsemble.
enum class PostTransform : uint8_t { none, softmax, logistic, softmax_zero, probit };
PostTransform post_transform_of(const Op& op);

// Of [rows, columns]. A lone column heeds only `probit`.
Expr transform_scores(const Expr& scores, PostTransform transform);

// What a binary classifier's one score is, and so what the other class has.
enum class Score : uint8_t { probability, margin };
// Gives [rows, 2] for the second class's [rows, 1].
Expr scores_of_both(const Expr& second, Score score, PostTransform transform);

// Each gives [rows]: the position of a row's first highest score, and the labels at positions.
Expr best_classes(const Expr& scores);
Expr labels_at(const Tensor& labels, const Expr& positions);

}  // namespace ringlet::onnx
