// An exporter that traces a model at one size writes that size into constants. This makes those
// constants follow the inputs instead, where that has one sensible meaning.
#pragma once

#include <span>

#include "onnx/edit/adapt.hpp"

namespace ringlet::onnx {

// An axis of an input, and the number that it was declared with.
struct BakedExtent {
  std::string input;
  size_t axis;
  int64_t length;
};

// Takes a resolved graph whose inputs have their new shapes, and leaves its `captures` stale.
// Throws at a node whose constant cannot follow.
void free_baked_extents(Graph& graph, std::span<const BakedExtent> baked,
                        const Callbacks& callbacks);

}  // namespace ringlet::onnx
