// Makes up the inputs that were not given, with shapes and values that most models accept.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "api/model.hpp"
#include "tools/console.hpp"

namespace ringlet::tools {

// What the settings say about one input.
struct Request {
  std::optional<Datum> value;
  std::optional<Tensor> element;  // A scalar for every element to equal.
  std::optional<Dims> shape;
};

// The extents of named axes. The name "*" stands for every free axis that is not listed.
using Symbols = std::map<std::string, int64_t, std::less<>>;

// The axis's own number, or else the one that the symbols give it.
std::optional<int64_t> extent_under(const Symbols& symbols, const onnx::Dimension& axis);

constexpr int64_t usual_extent = 16;  // Of a free axis that is no batch or image: a short sentence.

inline bool is_fixed(const onnx::Dimension& dimension) { return dimension.value.value_or(-1) >= 0; }

// Gives a value for each port, and notes what it chose. An input that is optional
// or has an initializer is left out, unless something is requested of it.
std::vector<Datum> fill_inputs(const std::vector<Port>& ports, const std::vector<Request>& requests,
                               Symbols symbols, uint64_t seed, Console& console);

}  // namespace ringlet::tools
