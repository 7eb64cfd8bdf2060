// Decides whether a result agrees with what was expected, and says where it does not.
#pragma once

#include <limits>
#include <string>

#include "support/tensor.hpp"

namespace ringlet::tools {

// Applies to floating-point elements. Everything else must be equal.
struct Tolerance {
  // Each element must have |actual - expected| <= atol + rtol * |expected|.
  double rtol = 1e-4;
  double atol = 1e-5;
  // A bound on each tensor's error norm over its own norm.
  double rms = std::numeric_limits<double>::infinity();
  // Whether `atol` grows by `rtol` times the root mean square of the expected tensor.
  bool is_scaled = false;
  // A bound on each tensor's root mean square error, over the largest magnitude in either.
  double rms_of_peak = std::numeric_limits<double>::infinity();
  bool is_by_element = true;  // If not, `rtol` and `atol` do not count.
};

struct Comparison {
  std::string mismatch;  // Empty if the two agree.
  double largest_difference = 0;
  double rms = 0;
};

// NaN equals NaN, and an infinity equals only itself.
Comparison compare(const Datum& actual, const Datum& expected, const Tolerance& tolerance);

}  // namespace ringlet::tools
