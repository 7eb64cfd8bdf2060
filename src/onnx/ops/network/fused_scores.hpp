// The scores and masks that the attention operators of com.microsoft share.
#pragma once

#include "onnx/ops/network/heads.hpp"

namespace ringlet::onnx {

// In this domain a scale of zero stands for the usual one.
std::optional<double> fused_scale(const Op& op);
void refuse_feature(bool is_used, std::string_view feature);

// For queries that follow `past` keys. The padding mask and the bias may be absent.
Scoring fused_scoring(const Op& op, const Heads& heads, const Expr& mask, const Expr& bias,
                      const Extent& past);

}  // namespace ringlet::onnx
