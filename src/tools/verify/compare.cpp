#include "tools/verify/compare.hpp"

#include <algorithm>
#include <cmath>

#include "support/element.hpp"
#include "tools/describe.hpp"

namespace ringlet::tools {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

// How one pair of elements compares.
struct Gap {
  double difference = 0;
  double excess = 0;     // The difference over what is allowed; zero if it is allowed.
  double magnitude = 0;  // Of the expected element, if that is a finite float.
  double peak = 0;       // Of the two elements, if they are.
};

Gap real_gap(double actual, double expected, const Tolerance& tolerance) {
  if (!std::isfinite(actual) || !std::isfinite(expected)) {
    const bool is_same = actual == expected || (std::isnan(actual) && std::isnan(expected));
    return is_same ? Gap{} : Gap{infinity, infinity};
  }
  const double difference = std::abs(actual - expected);
  const double allowed = tolerance.atol + tolerance.rtol * std::abs(expected);
  Gap gap{difference, 0, std::abs(expected), std::max(std::abs(actual), std::abs(expected))};
  if (tolerance.is_by_element && !(difference <= allowed)) {
    gap.excess = allowed > 0 ? difference / allowed : difference;
  }
  return gap;
}

Gap gap_at(const Tensor& actual, const Tensor& expected, int64_t index,
           const Tolerance& tolerance) {
  const DType dtype = actual.dtype;
  if (dtype == DType::string) {
    const bool is_same =
        actual.as<std::string_view>()[index] == expected.as<std::string_view>()[index];
    return {.excess = is_same ? 0.0 : 1.0};
  }
  const std::byte* ours = actual.data + index * size_of(dtype);
  const std::byte* theirs = expected.data + index * size_of(dtype);
  if (is_float(dtype)) return real_gap(load_real(dtype, ours), load_real(dtype, theirs), tolerance);
  if (load_integer(dtype, ours) == load_integer(dtype, theirs)) return {};
  // Two large integers may round to one double.
  const double difference =
      std::max(1.0, std::abs(load_real(dtype, ours) - load_real(dtype, theirs)));
  return {difference, difference};
}

Dims coordinates(DimsView shape, int64_t index) {
  Dims place(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; index /= shape[axis]) {
    place[axis] = index % shape[axis];
  }
  return place;
}

// The two are dense, and have one type and one shape.
Comparison compare_elements(const Tensor& actual, const Tensor& expected,
                            const Tolerance& tolerance) {
  Comparison result;
  Gap worst;
  int64_t worst_index = 0;
  int64_t wrong_count = 0;
  double error_squares = 0;
  double own_squares = 0;
  double peak = 0;
  const int64_t size = actual.size();
  for (int64_t index = 0; index < size; ++index) {
    const Gap gap = gap_at(actual, expected, index, tolerance);
    result.largest_difference = std::max(result.largest_difference, gap.difference);
    error_squares += gap.difference * gap.difference;
    own_squares += gap.magnitude * gap.magnitude;
    peak = std::max(peak, gap.peak);
    if (gap.excess > 0) ++wrong_count;
    if (gap.excess > worst.excess) {
      worst = gap;
      worst_index = index;
    }
  }
  if (is_float(actual.dtype) && error_squares > 0) {
    result.rms = own_squares > 0 ? std::sqrt(error_squares / own_squares) : infinity;
  }

  if (wrong_count > 0) {
    result.mismatch =
        fmt::format("{} of {} wrong; the worst, at {}, is {} and should be {}", wrong_count,
                    counted(size, "element"), to_string(coordinates(actual.shape, worst_index)),
                    describe_element(actual, worst_index), describe_element(expected, worst_index));
    if (is_float(actual.dtype) && std::isfinite(worst.difference)) {
      result.mismatch += fmt::format(" (off by {:.3g}, where {:.3g} is allowed)", worst.difference,
                                     tolerance.atol + tolerance.rtol * worst.magnitude);
    }
  } else if (result.rms > tolerance.rms) {
    result.mismatch = fmt::format("the error's norm is {:.3g} of its own, where rms allows {:.3g}",
                                  result.rms, tolerance.rms);
  } else if (const double share = std::sqrt(error_squares / static_cast<double>(size)) / peak;
             share > tolerance.rms_of_peak) {
    result.mismatch =
        fmt::format("the RMS error is {:.3g} of the largest magnitude, where {:.3g} is allowed",
                    share, tolerance.rms_of_peak);
  }
  return result;
}

Tolerance scaled_to(const Tensor& dense, Tolerance tolerance) {
  if (!tolerance.is_scaled || !is_float(dense.dtype)) return tolerance;
  double squares = 0;
  const int64_t size = dense.size();
  for (int64_t index = 0; index < size; ++index) {
    const double element = load_real(dense.dtype, dense.data + index * size_of(dense.dtype));
    if (std::isfinite(element)) squares += element * element / static_cast<double>(size);
  }
  if (std::isfinite(squares)) tolerance.atol += tolerance.rtol * std::sqrt(squares);
  return tolerance;
}

Comparison compare_tensors(const Tensor& actual, const Tensor& expected,
                           const Tolerance& tolerance) {
  if (actual.dtype != expected.dtype || actual.shape != expected.shape) {
    return {fmt::format("it is {} and should be {}", describe(actual), describe(expected))};
  }
  const Tensor wanted = split_complex(expected.dense());
  return compare_elements(split_complex(actual.dense()), wanted, scaled_to(wanted, tolerance));
}

std::string describe_kind(const Datum& datum) {
  if (datum.kind == Datum::Kind::absent) return "absent";
  if (datum.kind == Datum::Kind::tensor) return "a tensor";
  return "a sequence of " + counted(datum.tensors.size(), "tensor");
}

}  // namespace

Comparison compare(const Datum& actual, const Datum& expected, const Tolerance& tolerance) {
  if (actual.kind != expected.kind || actual.tensors.size() != expected.tensors.size()) {
    return {
        fmt::format("it is {} and should be {}", describe_kind(actual), describe_kind(expected))};
  }
  Comparison whole;
  for (size_t i = 0; i < actual.tensors.size(); ++i) {
    const Comparison part = compare_tensors(actual.tensors[i], expected.tensors[i], tolerance);
    whole.largest_difference = std::max(whole.largest_difference, part.largest_difference);
    whole.rms = std::max(whole.rms, part.rms);
    if (whole.mismatch.empty() && !part.mismatch.empty()) {
      const bool is_item = actual.kind == Datum::Kind::sequence;
      whole.mismatch = is_item ? fmt::format("item {}: {}", i, part.mismatch) : part.mismatch;
    }
  }
  return whole;
}

}  // namespace ringlet::tools
