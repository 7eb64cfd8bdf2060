// The kernels whose result's size depends on the data: nonzero and nms.
#include <algorithm>
#include <array>
#include <cstring>

#include "cpu/kernels.hpp"
#include "support/element.hpp"

namespace ringlet::cpu {
namespace {

// Lists the positions that pass, without a branch on the data. Returns how many there are.
template <class T>
int64_t list_nonzero(const std::byte* data, int64_t count, int64_t* positions) {
  const auto* x = reinterpret_cast<const T*>(data);
  int64_t found = 0;
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; ++i) {
    positions[found] = i;
    found += x[i] != 0 ? 1 : 0;
  }
  return found;
}

// A mask is often sparse, so runs that are all false are skipped.
int64_t list_true(const std::byte* data, int64_t count, int64_t* positions) {
  constexpr int64_t run = 16;
  int64_t found = 0;
  for (int64_t start = 0; start < count; start += run) {
    const int64_t end = std::min(start + run, count);
    if (end - start == run) {
      std::array<uint64_t, 2> words;
      std::memcpy(words.data(), data + start, run);
      if ((words[0] | words[1]) == 0) continue;
    }
    for (int64_t i = start; i < end; ++i) {
      positions[found] = i;
      found += data[i] != std::byte{0} ? 1 : 0;
    }
  }
  return found;
}

struct NonZeroKernel {
  int64_t (*list)(const std::byte* data, int64_t count, int64_t* positions);

  void prepare(const Call& /*call*/) {}

  void run(Call& call) const {
    const View& x = call.operands[0];
    const int64_t count = x.size();
    auto* positions = reinterpret_cast<int64_t*>(call.scratch(count * 8));
    const int64_t found = list(x.data, count, positions);
    auto* out = call.shape_result(0, std::array<int64_t, 2>{x.rank(), found}).as<int64_t>();
    for (int axis = x.rank() - 1; axis > 0; --axis) {
      const int64_t extent = x.shape[axis];
      for (int64_t i = 0; i < found; ++i) {
        out[axis * found + i] = positions[i] % extent;
        positions[i] /= extent;
      }
    }
    std::copy_n(positions, found, out);
  }
};

// The arithmetic is the reference's, step for step, since a limit may be exactly an overlap.
struct Box {
  std::array<float, 2> low;
  std::array<float, 2> high;
  float area;

  static Box of(const float* numbers, bool centred) {
    Box box{};
    for (int axis = 0; axis < 2; ++axis) {
      const float first = numbers[axis];
      const float second = numbers[axis + 2];
      box.low[axis] = centred ? first - second / 2 : std::min(first, second);
      box.high[axis] = centred ? first + second / 2 : std::max(first, second);
    }
    box.area = (box.high[0] - box.low[0]) * (box.high[1] - box.low[1]);
    return box;
  }

  float shared_length(const Box& other, int axis) const {
    return std::max(std::min(high[axis], other.high[axis]) - std::max(low[axis], other.low[axis]),
                    0.0F);
  }

  bool hides(const Box& other, float limit) const {
    const float shared = shared_length(other, 0) * shared_length(other, 1);
    return shared / (area + other.area - shared) > limit && shared > 0;
  }
};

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
    most_kept_ = std::clamp<int64_t>(call.scalars[0], 0, count_);
  }

  void run(Call& call) {
    overlap_limit_ = static_cast<float>(load_real(call.operands[2].dtype, call.operands[2].data));
    threshold_ = static_cast<float>(load_real(call.operands[3].dtype, call.operands[3].data));
    const size_t bytes = lists_ * most_kept_ * sizeof(Survivor) + count_ * sizeof(Candidate) +
                         most_kept_ * sizeof(Box);
    auto* survivors = reinterpret_cast<Survivor*>(call.scratch(static_cast<int64_t>(bytes)));
    heap_ = reinterpret_cast<Candidate*>(survivors + lists_ * most_kept_);
    kept_ = reinterpret_cast<Box*>(heap_ + count_);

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
    for (int32_t box = 0; box < count_; ++box) {
      if (scores[box] > threshold_) *end++ = {scores[box], box};
    }
    std::make_heap(heap_, end);
    int64_t kept = 0;
    while (end != heap_ && kept < most_kept_) {
      std::pop_heap(heap_, end--);
      const Box box = Box::of(boxes + int64_t{4} * end->box, centred_);
      const auto hides = [&](const Box& better) { return better.hides(box, overlap_limit_); };
      if (std::any_of(kept_, kept_ + kept, hides)) continue;
      kept_[kept] = box;
      survivors[kept++] = {batch, label, end->box};
    }
    return kept;
  }

  bool centred_;
  int64_t classes_ = 0;
  int64_t lists_ = 0;  // One for each batch and class.
  int64_t count_ = 0;
  int64_t most_kept_ = 0;

  // Valid during a run.
  float overlap_limit_ = 0;
  float threshold_ = 0;
  Candidate* heap_ = nullptr;
  Box* kept_ = nullptr;
};

}  // namespace

std::optional<Kernel> tuned_kernel(const ir::NonZero& /*op*/, const ir::Node& node) {
  NonZeroKernel state{};
  switch (node.operand(0)->dtype()) {
    case DType::boolean: state.list = list_true; break;
    case DType::f32: state.list = list_nonzero<float>; break;
    case DType::i32: state.list = list_nonzero<int32_t>; break;
    case DType::i64: state.list = list_nonzero<int64_t>; break;
    default: return {};
  }
  return make_kernel("nonzero", state, {Needs::dense});
}

Kernel tuned_kernel(const ir::Nms& op, const ir::Node& /*node*/) {
  return make_kernel("nms", NmsKernel(op.centred), {Needs::dense, Needs::dense}, {op.per_class});
}

}  // namespace ringlet::cpu
