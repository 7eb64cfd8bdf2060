// Makes up the inputs that were not given, with shapes and values that most models accept.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "api/model.hpp"

namespace ringlet::cli {

// What the command line says about one input.
struct Request {
  std::optional<Datum> value;
  std::optional<Tensor> element;  // A scalar for every element to equal.
  std::optional<Dims> shape;
};

// The extents of named axes.
using Symbols = std::map<std::string, int64_t, std::less<>>;

// Gives a value for each port, and says on standard error what it chose. An input that is optional
// or has an initializer is left out, unless something is requested of it.
std::vector<Datum> fill_inputs(const std::vector<Port>& ports, const std::vector<Request>& requests,
                               Symbols symbols, uint64_t seed);

}  // namespace ringlet::cli
