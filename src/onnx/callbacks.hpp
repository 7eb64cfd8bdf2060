// The operators that a model's caller computes. import/callback.hpp defines one.
#pragma once

#include <memory>
#include <vector>

namespace ringlet::onnx {

struct Callback;
using Callbacks = std::vector<std::shared_ptr<const Callback>>;

}  // namespace ringlet::onnx
