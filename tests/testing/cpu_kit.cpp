#include "testing/cpu_kit.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <limits>
#include <numeric>

#include "cpu/isa.hpp"

namespace ringlet::testing {

void for_each_isa(const std::function<void()>& body) {
  const auto restore = [](const std::string_view* name) { cpu::force_isa(*name); };
  const std::string_view first = cpu::current_isa();
  const std::unique_ptr<const std::string_view, decltype(restore)> guard(&first);
  for (const std::string_view isa : cpu::available_isas()) {
    INFO("on ", std::string(isa));
    cpu::force_isa(isa);
    body();
  }
}

Dims random_shape(Random& random, int least_rank) {
  constexpr std::array<int64_t, 12> extents{1, 1, 2, 3, 4, 5, 8, 9, 16, 17, 35, 67};
  Dims shape(random.integer(least_rank, 4));
  do {
    for (int64_t& extent : shape) {
      extent = random.integer(0, 40) == 0 ? 0 : extents[random.integer(0, extents.size() - 1)];
    }
  } while (element_count(shape) > 3000);
  return shape;
}

Tensor with_special_values(const Tensor& tensor, Random& random) {
  using Limits = std::numeric_limits<float>;
  constexpr std::array specials{Limits::quiet_NaN(), Limits::infinity(), -Limits::infinity(), 0.0F,
                                -0.0F};
  Tensor result = tensor.clone();
  for (float& element : std::span(result.as<float>(), result.size())) {
    if (random.integer(0, 15) == 0) element = specials[random.integer(0, specials.size() - 1)];
  }
  return result;
}

}  // namespace ringlet::testing
