// Seeded random tensors, and comparisons that say where two tensors differ.
#pragma once

#include <cstdint>
#include <string>

#include "support/tensor.hpp"

namespace ringlet::testing {

// Gives the same numbers with every compiler and library.
class Random {
 public:
  explicit Random(uint64_t seed = 1) : state_(seed) {}

  int64_t integer(int64_t low, int64_t high);  // Inclusive.
  double real(double low, double high);
  // Floats lie between -1 and 1, and integers between -9 and 9 as far as the type allows.
  Tensor tensor(DType dtype, Dims shape);
  Tensor tensor(DType dtype, Dims shape, double low, double high);

 private:
  uint64_t next();

  uint64_t state_;
};

// An element may be off by absolute + relative * |expected|. The default allows nothing.
struct Tolerance {
  double relative = 0;
  double absolute = 0;
};

// Empty if the two agree in type, shape and elements, and otherwise the first thing that differs.
// NaN agrees with NaN, and only floats get the tolerance. Use as CHECK(difference(a, b) == "").
std::string difference(const Tensor& actual, const Tensor& expected, Tolerance tolerance = {});
std::string difference(const Datum& actual, const Datum& expected, Tolerance tolerance = {});

}  // namespace ringlet::testing
