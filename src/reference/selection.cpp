// Primitives whose result has a size that depends on the data.
#include <algorithm>

#include "reference/definitions.hpp"
#include "reference/wide.hpp"

namespace ringlet::reference {
namespace {

// Overlaps are found in f32, since a threshold may be exactly the overlap as f32 computes it.
struct Span {
  float low;
  float high;

  static Span of(float first, float second, bool centred) {
    if (centred) return {first - second / 2, first + second / 2};
    return {std::min(first, second), std::max(first, second)};
  }
  float length() const { return high - low; }
  float shared_with(const Span& other) const {
    return std::max(std::min(high, other.high) - std::max(low, other.low), 0.0F);
  }
};

struct Box {
  Span x;
  Span y;
  float area;

  Box(const float* numbers, bool centred)
      : x(Span::of(numbers[0], numbers[2], centred)),
        y(Span::of(numbers[1], numbers[3], centred)),
        area(x.length() * y.length()) {}

  bool overlaps(const Box& other, float limit) const {
    const float shared = x.shared_with(other.x) * y.shared_with(other.y);
    return shared > 0 && shared / (area + other.area - shared) > limit;
  }
};

// The boxes of one class that survive, best first.
Dims suppress(const ir::Nms& op, const float* boxes, std::span<const float> scores,
              float overlap_limit, float score_threshold) {
  Dims candidates;
  for (int64_t i = 0; i < std::ssize(scores); ++i) {
    if (scores[i] > score_threshold) candidates.push_back(i);
  }
  std::ranges::stable_sort(candidates, [&](int64_t a, int64_t b) { return scores[a] > scores[b]; });

  Dims kept;
  std::vector<Box> kept_boxes;
  for (const int64_t candidate : candidates) {
    if (std::ssize(kept) >= value_of(op.per_class)) break;
    const Box box(boxes + 4 * candidate, op.centred);
    const auto hides = [&](const Box& better) { return better.overlaps(box, overlap_limit); };
    if (std::ranges::any_of(kept_boxes, hides)) continue;
    kept.push_back(candidate);
    kept_boxes.push_back(box);
  }
  return kept;
}

}  // namespace

Tensor evaluate(const ir::NonZero& /*op*/, Operands operands) {
  const Tensor mask = converted(operands[0], DType::boolean);
  const std::span<const bool> is_set(mask.as<bool>(), mask.size());
  const int64_t found = std::ranges::count(is_set, true);
  Tensor result = Tensor::empty(DType::i64, {mask.rank(), found});
  auto* column = result.as<int64_t>();
  Dims position(mask.rank());
  for (const bool set : is_set) {
    if (set) {
      for (int axis = 0; axis < mask.rank(); ++axis) column[axis * found] = position[axis];
      ++column;
    }
    next_position(position, mask.shape);
  }
  return result;
}

Tensor evaluate(const ir::Nms& op, Operands operands) {
  const Tensor boxes = operands[0].dense();
  const Tensor scores = operands[1].dense();
  const auto overlap_limit = static_cast<float>(operands[2].reals().at(0));
  const auto score_threshold = static_cast<float>(operands[3].reals().at(0));
  const int64_t classes = scores.shape[1];
  const int64_t count = scores.shape[2];
  expect(boxes.shape == Dims{scores.shape[0], count, 4}, "an nms's boxes and scores do not fit");

  Dims found;
  for (int64_t batch = 0; batch < scores.shape[0]; ++batch) {
    for (int64_t label = 0; label < classes; ++label) {
      const float* row = scores.as<float>() + (batch * classes + label) * count;
      const Dims kept = suppress(op, boxes.as<float>() + batch * count * 4, {row, row + count},
                                 overlap_limit, score_threshold);
      for (const int64_t box : kept) found.insert(found.end(), {batch, label, box});
    }
  }
  return Tensor::of<int64_t>({std::ssize(found) / 3, 3}, found);
}

}  // namespace ringlet::reference
