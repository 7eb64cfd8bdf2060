// Top-k and non-maximum suppression, which both start with a sort.
#include <algorithm>

#include "gpu/kernels/codegen/types.hpp"
#include "gpu/kernels/families.hpp"
#include "gpu/kernels/reductions.hpp"
#include "gpu/kernels/sorting.hpp"
#include "support/error.hpp"

namespace ringlet::gpu::kernels {
namespace {

constexpr std::string_view element_key_text = R"(
PARAMETER Index x_step;
PARAMETER i64 flip;

DEVICE Key key_at(const Arguments p, Index row, Index position) {
  return key_of(read_x(locate_Rows(p, row).x + position * p.x_step)) ^ (Key)p.flip;
}
)";

constexpr std::string_view take_best_text = R"(
PARAMETER const Entry* sorted;
PARAMETER i64* positions;
PARAMETER Index count, x_step;

KERNEL {
  if (ITEM >= p.count) return;
  const Elements at = locate_Elements(p, ITEM);
  const Index position = p.sorted[at.sorted].position;
  p.values[ITEM] = p.x[at.x + position * p.x_step];
  p.positions[ITEM] = position;
}
)";

// A box that does not score above the threshold has the last key, which no score has.
constexpr std::string_view score_key_text = R"(
PARAMETER const f32* scores;
PARAMETER const f32* threshold;
PARAMETER Index boxes_in_row;

DEVICE Key key_at(const Arguments p, Index row, Index position) {
  const f32 score = p.scores[row * p.boxes_in_row + position];
  return score > *p.threshold ? ~key_f32(score) : ~(Key)0;
}
)";

// Overlaps are found with the very operations of the reference, since one may equal the limit.
constexpr std::string_view box_text = R"(
PARAMETER const f32* boxes;
PARAMETER const f32* limit;
PARAMETER int is_centred;

typedef struct { f32 low, high; } Span;
typedef struct { Span x, y; } Box;

#define MIN_OF(a, b) ((b) < (a) ? (b) : (a))
#define MAX_OF(a, b) ((a) < (b) ? (b) : (a))

DEVICE Span span_of(const Arguments p, f32 first, f32 second) {
  Span span;
  span.low = p.is_centred ? first - second / 2 : MIN_OF(first, second);
  span.high = p.is_centred ? first + second / 2 : MAX_OF(first, second);
  return span;
}

DEVICE Box box_at(const Arguments p, Index number) {
  GLOBAL const f32* corners = p.boxes + 4 * number;
  Box box;
  box.x = span_of(p, corners[0], corners[2]);
  box.y = span_of(p, corners[1], corners[3]);
  return box;
}

DEVICE f32 area_of(Box box) { return (box.x.high - box.x.low) * (box.y.high - box.y.low); }

DEVICE f32 shared_length(Span a, Span b) {
  const f32 difference = MIN_OF(a.high, b.high) - MAX_OF(a.low, b.low);
  return MAX_OF(difference, 0.0f);
}

DEVICE bool hides(Box better, Box other, f32 limit) {
  const f32 both = shared_length(better.x, other.x) * shared_length(better.y, other.y);
  return both > 0 && both / (area_of(better) + area_of(other) - both) > limit;
}
)";

// A group has one class, and takes its candidates 256 at a time, best first. Each thread tests one
// against the boxes kept so far, and then marks which later ones of the 256 it would hide. One
// thread settles those by the marks alone.
constexpr std::string_view suppress_text = R"(
PARAMETER const Entry* sorted;
PARAMETER Index* kept;
PARAMETER i64* counts;
PARAMETER Index length, row_stride, max_kept;
PARAMETER Divisor classes;

#define WORDS (THREADS / 32)

KERNEL {
  SHARED Box candidates[THREADS];
  SHARED Index standing[THREADS];  // A candidate's position, or -1 if it is out.
  SHARED u32 marks[WORDS][THREADS];
  SHARED Index settled;
  SHARED int goes_on;
  const Index first_box = quotient(GROUP, p.classes) * p.length;
  GLOBAL const Entry* sorted = p.sorted + GROUP * p.row_stride;
  GLOBAL Index* kept = p.kept + GROUP * p.max_kept;
  const f32 limit = *p.limit;
  Index start = 0, found = 0;
  do {
    const Index slot = start + THREAD;
    bool stands = slot < p.length && sorted[slot].key != ~(Key)0;
    const Index position = stands ? sorted[slot].position : 0;
    const Box box = box_at(p, first_box + position);
    for (Index i = 0; i < found && stands; ++i) {
      stands = !hides(box_at(p, first_box + kept[i]), box, limit);
    }
    candidates[THREAD] = box;
    standing[THREAD] = stands ? position : -1;
    sync_shared();
    for (int word = 0; word < WORDS; ++word) {
      u32 bits = 0;
      for (int bit = 0; bit < 32 && stands && word >= THREAD / 32; ++bit) {
        const int other = 32 * word + bit;
        if (standing[other] >= 0 && hides(box, candidates[other], limit)) bits |= 1u << bit;
      }
      marks[word][THREAD] = bits;
    }
    sync_shared();
    start += THREADS;
    if (THREAD == 0) {
      u32 hidden[WORDS] = {0};
      UNROLL for (int word = 0; word < WORDS; ++word) {
        NO_UNROLL for (int i = 32 * word; i < 32 * word + 32 && found < p.max_kept; ++i) {
          if (standing[i] < 0 || (hidden[word] >> (i % 32) & 1) != 0) continue;
          kept[found++] = standing[i];
          UNROLL for (int later = word; later < WORDS; ++later) hidden[later] |= marks[later][i];
        }
      }
      settled = found;
      goes_on = found < p.max_kept && start < p.length && sorted[start].key != ~(Key)0;
    }
    sync_global();
    found = settled;
  } while (goes_on);
  if (THREAD == 0) p.counts[GROUP] = found;
}
)";

constexpr std::string_view list_boxes_text = R"(
PARAMETER const Index* kept;
PARAMETER const i64* counts;
PARAMETER const i64* ends;
PARAMETER i64* y;
PARAMETER Index count;
PARAMETER Divisor max_kept, classes;

KERNEL {
  if (ITEM >= p.count) return;
  Index row = ITEM;
  const Index rank = peel(&row, p.max_kept);
  if (rank >= p.counts[row]) return;
  GLOBAL i64* line = p.y + 3 * (p.ends[row] - p.counts[row] + rank);
  line[1] = peel(&row, p.classes);
  line[0] = row;
  line[2] = p.kept[ITEM];
}
)";

}  // namespace

Kernel kernel_of(const ir::TopK& op, const ir::Node& node, KernelRegistry& registry) {
  const ir::Value* operand = node.operand(0);
  const DType number = value_type(operand->dtype());
  const DType bits = bits_type(operand->dtype());
  const int64_t rank = std::max<int64_t>(max_axes(operand->shape()), 2);
  Printer keys;
  keys.define("key_of", fmt::format("key_{}", c_name(number))).input("x", operand->dtype());
  keys.walk("Rows", rank, {"x"}).add(element_key_text);
  const Sorter sorter(registry, keys, bits_type(number), operand->shape()[op.axis].range().high);
  Printer printer;
  printer.define("Key", bits_type(number)).input("x", bits).output("values", bits);
  printer.walk("Elements", rank, {"x", "sorted"});
  const Routine take = printer.print(registry, "take_best", take_best_text);

  return planned(
      "topk", [=, axis = op.axis, largest = op.largest](LaunchPlan& plan, const Call& call) {
        const View& x = call.operands[0];
        const View& y = call.results[0];
        Space space{{y.shape.begin(), y.shape.end()}, {broadcast_strides(x, x.rank())}};
        const int64_t step = std::exchange(space.strides[0][axis], 0);
        const Space rows = space.without(Dims{axis});
        const Sorted sorted =
            sorter.plan(plan, rows.size(), x.shape[axis], y.shape[axis], [&](Launch& launch) {
              launch.point("x", Place::operand(0)).walk("Rows", rows);
              launch.set("x_step", step).set("flip", largest ? -1 : 0);
            });
        Dims& sorted_strides = space.strides.emplace_back(dense_strides(rows.shape));
        for (int64_t& stride : sorted_strides) stride *= sorted.row_stride;
        sorted_strides.insert(sorted_strides.begin() + axis, 1);
        plan.add(take, groups_for(y.size()))
            .point("x", Place::operand(0))
            .point("sorted", sorted.entries)
            .point("values", Place::result(0))
            .point("positions", Place::result(1))
            .walk("Elements", space)
            .set("count", y.size())
            .set("x_step", step);
      });
}

Kernel kernel_of(const ir::Nms& op, const ir::Node& node, KernelRegistry& registry) {
  const Sorter sorter(registry, Printer().add(score_key_text), DType::u32,
                      node.operand(1)->shape()[2].range().high);
  const Routine suppress =
      Printer().define("Key", DType::u32).add(box_text).print(registry, "suppress", suppress_text);
  const Routine list = Printer().print(registry, "list_boxes", list_boxes_text);
  const CountScanner scanner(registry);

  Kernel kernel = planned("nms", [=, centred = op.centred](LaunchPlan& plan, const Call& call) {
    const DimsView shape = call.operands[1].shape;
    const int64_t rows = shape[0] * shape[1];
    const int64_t length = shape[2];
    const int64_t max_kept = std::min(call.scalars[0], length);
    if (rows == 0 || max_kept <= 0) return plan.shape_result({}, 0, {0, 3}, 0);

    const Sorted sorted = sorter.plan(plan, rows, length, length, [&](Launch& launch) {
      launch.point("scores", Place::operand(1)).point("threshold", Place::operand(3));
      launch.set("boxes_in_row", length);
    });
    const Place kept = plan.scratch(rows * max_kept, size_of(DType::i64));
    const Place counts = plan.scratch(rows, size_of(DType::i64));
    plan.add(suppress, rows)
        .point("boxes", Place::operand(0))
        .point("limit", Place::operand(2))
        .point("sorted", sorted.entries)
        .point("kept", kept)
        .point("counts", counts)
        .set("is_centred", centred)
        .set("length", length)
        .set("row_stride", sorted.row_stride)
        .set("max_kept", max_kept)
        .set("classes", shape[1]);
    plan.shape_result(counts, rows, {0, 3}, 0);
    const Place ends = rows > 1 ? scanner.plan(plan, counts, rows) : counts;
    plan.add(list, groups_for(rows * max_kept))
        .point("kept", kept)
        .point("counts", counts)
        .point("ends", ends)
        .point("y", Place::result())
        .set("count", rows * max_kept)
        .set("max_kept", max_kept)
        .set("classes", shape[1]);
  });
  kernel.needs = {runtime::Needs::dense, runtime::Needs::dense};
  kernel.scalars = {op.per_class};
  return kernel;
}

}  // namespace ringlet::gpu::kernels
