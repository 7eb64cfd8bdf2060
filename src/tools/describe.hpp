// Puts names and values into words.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "support/tensor.hpp"

namespace ringlet::tools {

// A name as it is if that is safe on a terminal, and otherwise quoted.
std::string printable(std::string_view name);
std::string join(const std::vector<std::string>& items, std::string_view separator = ", ");
std::string counted(size_t count, std::string_view noun);  // "1 run", "2 runs"
std::string describe(const Tensor& tensor);                // "float32[1, 3]"
std::string describe_seconds(double seconds);              // "81.2 us"
// `index` counts elements of a dense tensor.
std::string describe_element(const Tensor& tensor, int64_t index);

// A dense complex tensor as a real one with a last axis of 2. Any other is left as it is.
Tensor split_complex(Tensor tensor);

}  // namespace ringlet::tools
