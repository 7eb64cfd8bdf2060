// The bytes of small ONNX models, for tests that see only the public headers.
#pragma once

#include <string>

namespace small_models {

// y = x, of rank 2. The element type is numbered as in ONNX.
std::string identity(int element_type, bool is_sequence = false, bool is_optional = false);

// total = x + sum, and minus = -x, all float32 of one axis. Its metadata has "unit": "metre".
std::string accumulator();

// y = x, a float32 of one axis, negated n times by a Loop.
std::string negating_loop();

}  // namespace small_models
