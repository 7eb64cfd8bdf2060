// The kernels whose result's size depends on the data: nonzero and nms.
#include <algorithm>
#include <array>

#include "cpu/indexing/index_routines.hpp"
#include "cpu/kernels.hpp"
#include "support/element.hpp"

namespace ringlet::cpu {
namespace {

struct NonZeroKernel {
  const IndexRoutines* routines;

  void prepare(const Call& /*call*/) {}

  void run(Call& call) const {
    constexpr int64_t block = 2048;  // Its positions stay in L1.
    const View& mask = call.operands[0];
    const int64_t count = mask.size();
    const int64_t found = routines->count_true(mask.as<uint8_t>(), count);
    auto* out = call.shape_result(0, std::array<int64_t, 2>{mask.rank(), found}).as<int64_t>();
    std::array<int64_t, block> positions;
    for (int64_t first = 0; first < count; first += block) {
      const int64_t listed = routines->list_true(mask.as<uint8_t>(), first,
                                                 std::min(first + block, count), positions.data());
      write_coordinates(DimsView(positions.data(), listed), mask.shape, out, found);
      out += listed;
    }
  }

  // The positions in one row share all their coordinates but the last, and so their divisions.
  static void write_coordinates(DimsView positions, DimsView shape, int64_t* out, int64_t pitch) {
    const int64_t last = std::ssize(shape) - 1;
    const int64_t length = shape.back();
    int64_t* columns = out + last * pitch;
    for (size_t first = 0, end = 0; first < positions.size(); first = end) {
      int64_t row = positions[first] / length;
      const int64_t start = row * length;
      for (; end < positions.size() && positions[end] < start + length; ++end) {
        columns[end] = positions[end] - start;
      }
      for (int64_t axis = last - 1; axis >= 0; row /= shape[axis--]) {
        std::fill(out + axis * pitch + first, out + axis * pitch + end, row % shape[axis]);
      }
    }
  }
};

// The arithmetic is the reference's, step for step, since a limit may be exactly an overlap.
BoxSides sides_of(const float* numbers, bool centred) {
  BoxSides sides{};
  for (int axis = 0; axis < 2; ++axis) {
    const float first = numbers[axis];
    const float second = numbers[axis + 2];
    sides[axis] = centred ? first - second / 2 : std::min(first, second);
    sides[axis + 2] = centred ? first + second / 2 : std::max(first, second);
  }
  return sides;
}

struct Candidate {
  float score;
  int32_t box;

  bool operator<(const Candidate& other) const {
    return score < other.score || (score == other.score && box > other.box);
  }
};

class NmsKernel {
 public:
  explicit NmsKernel(bool centred) : centred_(centred) {}

  void prepare(const Call& call) {
    const DimsView shape = call.operands[1].shape;
    classes_ = shape[1];
    lists_ = shape[0] * shape[1];
    count_ = shape[2];
    max_kept_ = std::clamp<int64_t>(call.scalars[0], 0, count_);
  }

  void run(Call& call) {
    overlap_limit_ = static_cast<float>(load_real(call.operands[2].dtype, call.operands[2].data));
    threshold_ = static_cast<float>(load_real(call.operands[3].dtype, call.operands[3].data));
    const size_t bytes = lists_ * max_kept_ * sizeof(Survivor) +
                         count_ * (sizeof(Candidate) + sizeof(int32_t)) +
                         max_kept_ * sizeof(BoxSides);
    auto* survivors = reinterpret_cast<Survivor*>(call.scratch(static_cast<int64_t>(bytes)));
    heap_ = reinterpret_cast<Candidate*>(survivors + lists_ * max_kept_);
    passed_ = reinterpret_cast<int32_t*>(heap_ + count_);
    kept_ = reinterpret_cast<float*>(passed_ + count_);

    int64_t found = 0;
    for (int64_t list = 0; list < lists_; ++list) found += suppress(call, list, survivors + found);
    auto* out = call.shape_result(0, std::array<int64_t, 2>{found, 3}).as<int64_t>();
    for (const Survivor& survivor : std::span(survivors, found)) {
      *out++ = survivor.batch;
      *out++ = survivor.label;
      *out++ = survivor.box;
    }
  }

 private:
  struct Survivor {
    int32_t batch;
    int32_t label;
    int32_t box;
  };

  // Takes candidates from a heap, since few are looked at before enough have been kept.
  int64_t suppress(const Call& call, int64_t list, Survivor* survivors) const {
    const auto batch = static_cast<int32_t>(list / classes_);
    const auto label = static_cast<int32_t>(list % classes_);
    const float* boxes = call.operands[0].as<float>() + batch * count_ * 4;
    const float* scores = call.operands[1].as<float>() + list * count_;
    Candidate* end = heap_;
    for (const int32_t box :
         std::span(passed_, routines_->list_above(scores, count_, threshold_, passed_))) {
      *end++ = {scores[box], box};
    }
    std::make_heap(heap_, end);
    int64_t kept = 0;
    while (end != heap_ && kept < max_kept_) {
      std::pop_heap(heap_, end--);
      const BoxSides box = sides_of(boxes + int64_t{4} * end->box, centred_);
      if (routines_->is_hidden(box, kept_, max_kept_, kept, overlap_limit_)) continue;
      for (int side = 0; side < 4; ++side) kept_[side * max_kept_ + kept] = box[side];
      survivors[kept++] = {batch, label, end->box};
    }
    return kept;
  }

  const IndexRoutines* routines_ = &index_routines();
  bool centred_;
  int64_t classes_ = 0;
  int64_t lists_ = 0;  // One for each batch and class.
  int64_t count_ = 0;
  int64_t max_kept_ = 0;

  // Valid during a run.
  float overlap_limit_ = 0;
  float threshold_ = 0;
  Candidate* heap_ = nullptr;
  int32_t* passed_ = nullptr;  // The boxes that score above the threshold.
  float* kept_ = nullptr;      // A row for each side.
};

}  // namespace

std::optional<Kernel> tuned_kernel(const ir::NonZero& /*op*/, const ir::Node& node) {
  if (node.operand(0)->dtype() != DType::boolean) return {};
  return make_kernel("nonzero", NonZeroKernel{&index_routines()}, {Needs::dense});
}

Kernel tuned_kernel(const ir::Nms& op, const ir::Node& /*node*/) {
  return make_kernel("nms", NmsKernel(op.centred), {Needs::dense, Needs::dense}, {op.per_class});
}

}  // namespace ringlet::cpu
