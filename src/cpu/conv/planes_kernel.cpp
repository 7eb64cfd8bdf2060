// A task copies a tile of one group's planes, computes its results as runs, and writes them out
// through the epilogue. The image, the weights and the result may have any strides.
#include <limits>
#include <numeric>

#include "cpu/conv/plane_loops.hpp"
#include "cpu/conv/plane_tiles.hpp"
#include "cpu/elementwise/compiled_formula.hpp"
#include "cpu/gemm/matrices.hpp"
#include "cpu/gemm/output.hpp"
#include "cpu/kernels.hpp"
#include "cpu/parallel.hpp"
#include "passes/layout/axes.hpp"

namespace ringlet::cpu {
namespace {

// The items for the spatial axes, after as many of `rest` as make them `plane_axes`.
PlanePoint on_plane_axes(DimsView items, int64_t rest) {
  PlanePoint point;
  point.fill(rest);
  std::ranges::copy(items, point.end() - items.size());
  return point;
}

PlanePoint inner_axes(DimsView items, int64_t rest) {
  return on_plane_axes(items.subspan(1, items.size() - 2), rest);
}

// The strides of [images, spatial..., channels].
struct PlaneSteps {
  PlaneSteps() = default;
  explicit PlaneSteps(DimsView strides)
      : image(strides.front()), channel(strides.back()), pixel(inner_axes(strides, 0)) {}

  int64_t offset(int64_t image_index, int64_t channel_index, const PlanePoint& at) const {
    return std::inner_product(at.begin(), at.end(), pixel.begin(),
                              image_index * image + channel_index * channel);
  }

  int64_t image = 0;
  int64_t channel = 0;
  PlanePoint pixel{};
};

class PlanesKernel {
 public:
  explicit PlanesKernel(const ir::Region& region)
      : op_(region.begin()->op), order_(passes::identity_permutation(rank())) {
    ir::Op op = op_;
    if (const ir::Formula* epilogue = ir::epilogue_of(op); epilogue && !epilogue->empty()) {
      formula_.emplace(*epilogue);
      sources_.resize(region.begin()->operands().size() - 1);
      std::iota(sources_.begin() + 1, sources_.end(), 2);
    }
    for (const ir::Node& node : region) {
      if (const auto* transpose = node.as<ir::Transpose>()) {
        order_ = passes::inverse(transpose->permutation);
      } else if (const auto* map = node.as<ir::Map>()) {
        formula_.emplace(map->formula);
        for (size_t captures = 1; const ir::Value* operand : node.operands()) {
          sources_.push_back(operand == region.begin()->result() ? 0 : captures++);
        }
      }
    }
  }

  void prepare(const Call& call) {
    const View& result = call.results[0];
    const Dims shape = passes::permuted(Dims(result.shape.begin(), result.shape.end()), order_);
    groups_ = pool() != nullptr ? shape.back() : groups_of(op_);
    inputs_ = call.operands[0].shape.back() / groups_;
    outputs_ = shape.back() / groups_;
    result_steps_ =
        PlaneSteps(passes::permuted(Dims(result.strides.begin(), result.strides.end()), order_));
    steps_.clear();
    for (const View& operand : call.operands) {
      steps_.emplace_back(broadcast_strides(operand, rank()));
    }
    tiles_ = PlaneTiles(describe_axes(call, shape), is_transposed(), inputs_, outputs_);
    pool() != nullptr ? list_passes() : list_products();
    items_ = shape.front() * tiles_.count() * groups_;
    const int64_t work = tiles_.pixels().size() * inputs_ + tiles_.results().size() * outputs_ +
                         tiles_.pixels().box_size() * std::ssize(terms_) * outputs_ / 8;
    tasks_ = std::min(items_, task_count(*call.threads, items_ * work));
    lay_out_scratch(size_of(result.dtype));
  }

  void run(Call& call) const {
    std::byte* scratch = call.scratch(worker_bytes_ * (tasks_ > 1 ? call.threads->size() : 1));
    call.threads->run(tasks_, [&](int64_t task, int worker) {
      run_items(call, part_of(items_, tasks_, task), scratch + worker * worker_bytes_);
    });
  }

  int64_t multiply_adds(const Call& call) const {
    if (pool() != nullptr) return 0;
    return (is_transposed() ? call.operands[0] : call.results[0]).size() *
           element_count(call.operands[1].shape.subspan(1));
  }

 private:
  // Some of the terms, which make a run of this many results.
  struct Pass {
    Interval terms;
    int64_t count;
  };

  const ir::Pool* pool() const { return std::get_if<ir::Pool>(&op_); }
  bool is_transposed() const { return std::holds_alternative<ir::ConvTranspose>(op_); }
  bool is_maximum() const { return pool() != nullptr && pool()->combine == ir::Combine::max; }
  size_t rank() const { return window_of(op_).strides.size() + 2; }

  std::array<PlaneTiles::Axis, plane_axes> describe_axes(const Call& call, DimsView shape) const {
    const PlanePoint pixels = inner_axes(call.operands[0].shape, 1);
    const PlanePoint outputs = inner_axes(shape, 1);
    const PlanePoint taps = pool() != nullptr ? on_plane_axes(pool()->kernel, 1)
                                              : inner_axes(call.operands[1].shape, 1);
    const PlanePoint strides = on_plane_axes(window_of(op_).strides, 1);
    const PlanePoint dilations = on_plane_axes(window_of(op_).dilations, 1);
    const PlanePoint before = on_plane_axes(call.scalars, 0);
    std::array<PlaneTiles::Axis, plane_axes> axes;
    for (size_t i = 0; i < plane_axes; ++i) {
      axes[i] = {pixels[i], outputs[i], taps[i], strides[i], dilations[i], before[i]};
    }
    return axes;
  }

  // A pool is separable. Its pass along an axis leaves the boxes of the later axes' phases.
  void list_passes() {
    terms_.clear();
    passes_.clear();
    int64_t margin = 0;
    for (size_t axis = 0; axis < plane_axes; ++axis) {
      if (tiles_.taps(axis) == 1) continue;
      const int64_t later = tiles_.pixels().phases(axis + 1) * tiles_.pixels().box_size();
      const int64_t first = std::ssize(terms_);
      for (int64_t index = 0; index < tiles_.taps(axis); ++index) {
        const auto [phase, distance] = tiles_.tap(axis, index);
        terms_.push_back({phase * later + distance, 0});
      }
      margin += tiles_.margin(axis);
      passes_.push_back({{first, std::ssize(terms_)}, later - margin});
    }
  }

  // A convolution has a pass for each box of results.
  void list_products() {
    const Boxes& pixels = tiles_.pixels();
    const Boxes& phased = is_transposed() ? tiles_.results() : pixels;
    const PlaneSteps& weights = steps_[1];
    std::vector<std::vector<Term>> boxes(tiles_.results().phases());
    const int64_t taps = tiles_.taps(0) * tiles_.taps(1) * tiles_.taps(2);
    for (int64_t tap = 0; tap < taps; ++tap) {
      Term term{0, 0};
      int64_t box = 0;
      int64_t rest = tap;
      for (size_t axis = plane_axes; axis-- > 0; rest /= tiles_.taps(axis)) {
        const auto [phase, distance] = tiles_.tap(axis, rest % tiles_.taps(axis));
        box += phase * phased.phases(axis + 1);
        term.pixels += distance;
        term.weight += rest % tiles_.taps(axis) * weights.pixel[axis];
      }
      if (!is_transposed()) term.pixels += std::exchange(box, 0) * pixels.box_size();
      boxes[box].push_back(term);
    }
    const int64_t input_step = is_transposed() ? weights.image : weights.channel;
    const int64_t count =
        pixels.box_size() - tiles_.margin(0) - tiles_.margin(1) - tiles_.margin(2);
    terms_.clear();
    passes_.clear();
    for (const std::vector<Term>& box : boxes) {
      const int64_t first = std::ssize(terms_);
      for (int64_t input = 0; input < inputs_; ++input) {
        for (const Term& term : box) {
          terms_.push_back({term.pixels + input * pixels.size(), term.weight + input * input_step});
        }
      }
      passes_.push_back({{first, std::ssize(terms_)}, count});
    }
  }

  void lay_out_scratch(int64_t result_size) {
    const auto room = [](int64_t count) { return round_up(count + run_overshoot, line_bytes); };
    pixel_floats_ = room(tiles_.pixels().size() * inputs_);
    run_floats_ = pool() != nullptr ? pixel_floats_ : room(tiles_.results().size());
    spare_offset_ = pixel_floats_ + outputs_ * run_floats_;
    finished_offset_ = (spare_offset_ + run_floats_) * float_bytes;
    operands_offset_ = finished_offset_ + whole_lines(tiles_.results().size() * result_size);
    worker_bytes_ = operands_offset_ + whole_lines(std::ssize(sources_) * int64_t{sizeof(Strided)});
  }

  std::span<const Term> terms_of(const Pass& pass) const {
    return std::span(terms_).subspan(pass.terms.begin, pass.terms.size());
  }

  // The groups of a tile come together, so that its padding is written once.
  void run_items(const Call& call, Interval items, std::byte* scratch) const {
    auto* pixels = reinterpret_cast<float*>(scratch);
    const float padding = is_maximum() ? -std::numeric_limits<float>::infinity() : 0;
    for (int64_t item = items.begin; item < items.end;) {
      const int64_t image = item / groups_ / tiles_.count();
      const PlanePoint corner = tiles_.corner(item / groups_ % tiles_.count());
      const Boxes read = tiles_.pixels().moved(corner);
      const Boxes written = tiles_.results().moved(corner).interleaved();
      if (item == items.begin) {
        loops_->fill(pixels, finished_offset_ / float_bytes, padding);
      } else if (tiles_.count() > 1 && !read.is_inside()) {
        loops_->fill(pixels, pixel_floats_, padding);
      }
      for (int64_t group = item % groups_; group < groups_ && item < items.end; ++group, ++item) {
        read_group(call.operands[0], image, group, read, pixels);
        if (pool() != nullptr) {
          write_plane(call, image, group, written, run_pool(pixels), scratch);
          continue;
        }
        convolve(call.operands[1], group, pixels);
        for (int64_t output = 0; output < outputs_; ++output) {
          write_plane(call, image, group * outputs_ + output, written,
                      interleave(pixels + pixel_floats_ + output * run_floats_, pixels), scratch);
        }
      }
    }
  }

  void read_group(const View& x, int64_t image, int64_t group, const Boxes& boxes,
                  float* pixels) const {
    const PlaneSteps& steps = steps_[0];
    const Comb& lines = boxes.axes[1];
    const Comb& columns = boxes.axes[2];
    const int64_t size = boxes.size();
    boxes.for_each_sheet([&](const Boxes::Sheet& sheet) {
      float* to = pixels + sheet.offset;
      for (int64_t input = group * inputs_; input < (group + 1) * inputs_; ++input) {
        loops_->copy_lines({x.as<float>() + steps.offset(image, input, sheet.corner),
                            lines.step * steps.pixel[1], columns.step * steps.pixel[2], to,
                            columns.extent, sheet.lines, sheet.count});
        to += size;
      }
    });
  }

  const float* run_pool(float* pixels) const {
    const float* from = pixels;
    float* to = pixels + pixel_floats_;
    float* spare = pixels + spare_offset_;
    for (const Pass& pass : passes_) {
      (is_maximum() ? loops_->maximum : loops_->sum)(from, terms_of(pass), pass.count, to);
      from = to;
      std::swap(to, spare);
    }
    return from;
  }

  // A pass overshoots into the next box, so they go in order.
  void convolve(const View& weights, int64_t group, float* pixels) const {
    const PlaneSteps& steps = steps_[1];
    RunProduct product{.pixels = pixels,
                       .weights = weights.as<float>() +
                                  group * (is_transposed() ? inputs_ : outputs_) * steps.image,
                       .filters = outputs_,
                       .filter_step = is_transposed() ? steps.channel : steps.image,
                       .sums = pixels + pixel_floats_,
                       .sums_step = run_floats_};
    for (const Pass& pass : passes_) {
      product.terms = terms_of(pass);
      product.count = pass.count;
      loops_->convolve(product);
      product.sums += tiles_.results().box_size();
    }
  }

  const float* interleave(const float* sums, float* scratch) const {
    const Boxes& boxes = tiles_.results();
    const int64_t phases = boxes.axes.back().phases;
    if (phases == 1) return sums;
    float* const joined = scratch + spare_offset_;
    const int64_t size = boxes.box_size();
    for (int64_t first = 0; first < boxes.size(); first += phases * size) {
      if (phases == 2) {
        loops_->interleave_two(sums + first, sums + first + size, size, joined + first);
      } else {
        copy_matrix(float_bytes, size, phases,
                    {reinterpret_cast<const std::byte*>(sums + first), 1, size},
                    reinterpret_cast<std::byte*>(joined + first), phases);
      }
    }
    return joined;
  }

  void write_plane(const Call& call, int64_t image, int64_t channel, const Boxes& boxes,
                   const float* sums, std::byte* scratch) const {
    const View& result = call.results[0];
    const int64_t size = size_of(result.dtype);
    const int64_t line_step = boxes.axes[1].step;
    const int64_t pitch = boxes.axes[2].extent;
    const int64_t to_line = line_step * result_steps_.pixel[1];
    const int64_t to_step = result_steps_.pixel[2];
    auto* operands = reinterpret_cast<Strided*>(scratch + operands_offset_);
    boxes.for_each_sheet([&](const Boxes::Sheet& sheet) {
      std::byte* to = result.data + result_steps_.offset(image, channel, sheet.corner) * size;
      Strided from{reinterpret_cast<const std::byte*>(sums + sheet.offset), pitch, 1};
      if (formula_) {
        for (size_t i = 0; i < sources_.size(); ++i) {
          const View& operand = call.operands[sources_[i]];
          const PlaneSteps& steps = steps_[sources_[i]];
          const int64_t offset = steps.offset(image, channel, sheet.corner);
          operands[i] = sources_[i] == 0 ? from
                                         : Strided{operand.data + offset * size_of(operand.dtype),
                                                   line_step * steps.pixel[1], steps.pixel[2]};
        }
        if (to_step == 1) return formula_->run(sheet.lines, sheet.count, operands, to, to_line);
        formula_->run(sheet.lines, sheet.count, operands, scratch + finished_offset_, sheet.count);
        from = {scratch + finished_offset_, sheet.count, 1};
      } else if (to_step == 1) {
        return loops_->copy_lines({sums + sheet.offset, pitch, 1, reinterpret_cast<float*>(to),
                                   to_line, sheet.lines, sheet.count});
      }
      copy_matrix(size, sheet.lines, sheet.count, from, to, to_line, to_step);
    });
  }

  const PlaneLoops* loops_ = &plane_loops();
  ir::Op op_;
  Dims order_;  // Which axis of the result each of the node's is.
  std::optional<CompiledFormula> formula_;
  std::vector<size_t> sources_;  // Which operand each of the formula's is, or 0 for the sums.

  int64_t groups_ = 1;
  int64_t inputs_ = 1;  // Of each group.
  int64_t outputs_ = 1;
  std::vector<PlaneSteps> steps_;  // Of each operand.
  PlaneSteps result_steps_;
  PlaneTiles tiles_;
  std::vector<Term> terms_;
  std::vector<Pass> passes_;
  int64_t items_ = 0;  // For each image and tile, one for each group.
  int64_t tasks_ = 1;

  // A worker's scratch holds pixels, a run for each output, a spare one, a sheet of finished
  // results, and the formula's operands.
  int64_t pixel_floats_ = 0;
  int64_t run_floats_ = 0;
  int64_t spare_offset_ = 0;     // In floats.
  int64_t finished_offset_ = 0;  // In bytes, as are the rest.
  int64_t operands_offset_ = 0;
  int64_t worker_bytes_ = 0;
};

}  // namespace

Kernel planes_kernel(const ir::Node& fusion) {
  const ir::Region& region = fusion.region();
  const ir::Node& node = *region.begin();
  return make_kernel(node.is<ir::Pool>() ? "pool_planes" : "conv_planes", PlanesKernel(region), {},
                     window_of(node.op).before);
}

}  // namespace ringlet::cpu
