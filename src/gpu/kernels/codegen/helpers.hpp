// The types and functions that any kernel may use just by naming them.
#pragma once

#include <string>
#include <string_view>

namespace ringlet::gpu::kernels {

// The definition of a name such as `quotient` or `decode_f16`, or null if it is not a helper's.
const std::string* find_helper(std::string_view name);

}  // namespace ringlet::gpu::kernels
