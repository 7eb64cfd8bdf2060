// A task takes one tile of the result's lines, and has each stage's own kernel compute just the
// lines that the tile needs. A thread's tiles follow one another, so it keeps the lines that two
// of them share. Only a thread's first tile computes any line a second time.
#include <cstring>
#include <list>
#include <numeric>

#include "cpu/depth_first/chains.hpp"
#include "cpu/gemm/arithmetic.hpp"
#include "cpu/kernels.hpp"
#include "cpu/parallel.hpp"
#include "runtime/profile.hpp"

namespace ringlet::cpu {
namespace {

// Tiles must not compute more than this many times the lines that there are.
constexpr double max_recomputation = 1.15;

Interval hull(Interval a, Interval b) {
  if (a.size() == 0 || b.size() == 0) return a.size() == 0 ? b : a;
  return {std::min(a.begin, b.begin), std::max(a.end, b.end)};
}

// A copy of a stage's kernel, prepared for one size of tile.
class PreparedStage {
 public:
  PreparedStage(const Kernel& kernel, const Call& call, int64_t read_lines)
      : read_lines_(read_lines),
        views_(call.operands.begin(), call.operands.end()),
        scalars_(call.scalars.begin(), call.scalars.end()),
        call_(call),
        state_(kernel.state) {
    views_.push_back(call.results[0]);
    for (View& view : views_)
      view.shape = shapes_.emplace_back(view.shape.begin(), view.shape.end());
    call_.operands = std::span(views_).first(views_.size() - 1);
    call_.results = std::span(views_).last(1);
    call_.scalars = scalars_;
    state_.prepare(call_);
  }
  PreparedStage(const PreparedStage&) = delete;
  PreparedStage& operator=(const PreparedStage&) = delete;
  ~PreparedStage() = default;

  bool suits(int64_t lines, int64_t read_lines, int64_t before) const {
    return views_.back().shape[1] == lines && read_lines_ == read_lines &&
           (scalars_.empty() || scalars_[0] == before);
  }
  void aim(size_t view, std::byte* data) { views_[view].data = data; }
  void run() { state_.run(call_); }

 private:
  int64_t read_lines_;
  std::vector<View> views_;  // The operands and then the result.
  std::list<Dims> shapes_;
  Dims scalars_;
  Call call_;
  runtime::KernelState state_;
};

class ChainKernel {
 public:
  explicit ChainKernel(std::vector<Stage> stages)
      : stages_(std::make_shared<const std::vector<Stage>>(std::move(stages))),
        results_(stages_->size()) {
    for (const Stage& each : *stages_) weight_bytes_ += each.weight_bytes;
  }

  // The scalars are each stage's shape and then its own scalars.
  void prepare(const Call& call) {
    DimsView rest = call.scalars;
    const auto take = [&](size_t count) {
      return std::exchange(rest, rest.subspan(count)).first(count);
    };
    for (size_t index = 0; index < count(); ++index) {
      Result& result = results_[index];
      const DimsView shape = take(stage(index).shape.size());
      result.scalars = take(stage(index).kernel.scalars.size());
      result.strides = dense_strides(shape);
      result.view = {.dtype = stage(index).dtype, .shape = shape, .strides = result.strides};
      result.bytes = byte_count(result.view.dtype, shape);
      result.line_bytes = byte_count(result.view.dtype, shape.subspan(2));
    }
    results_.back().view.strides = call.results[0].strides;
    choose_tiles(call);
    lay_out(call);
    workers_.assign(tiles_ > 0 ? call.threads->size() : 1, {.parts = std::vector<Part>(count())});
  }

  void run(Call& call) {
    if (tiles_ == 0) return run_whole(call);
    std::byte* scratch = call.scratch(worker_bytes_ * std::ssize(workers_));
    for (Worker& worker : workers_) worker.image = -1;
    call.threads->run(images() * tiles_, [&](int64_t task, int thread) {
      run_tile(call, task / tiles_, tile(task % tiles_, tiles_), thread,
               scratch + thread * worker_bytes_);
    });
  }

  int64_t multiply_adds(const Call& call) const {
    int64_t total = 0;
    for (size_t index = 0; index < count(); ++index) {
      std::vector<View> views = whole_views(call, index);
      total += runtime::multiply_adds_of(stage(index).primitive, call_on(views));
    }
    return total;
  }

 private:
  // A stage's whole result, and the place of a worker's part of it.
  struct Result {
    View view;
    Dims strides;
    DimsView scalars;
    int64_t bytes = 0;
    int64_t line_bytes = 0;
    int64_t offset = 0;
  };

  // The lines of a stage's result that a worker holds, needs for its tile, and must compute.
  struct Part {
    Interval held, wanted, fresh;
    std::vector<std::shared_ptr<PreparedStage>> prepared;
  };

  struct Worker {
    int64_t image = -1;
    std::vector<Part> parts;
  };

  size_t count() const { return results_.size(); }
  const Stage& stage(size_t index) const { return (*stages_)[index]; }
  int64_t images() const { return results_.back().view.shape[0]; }
  int64_t lines() const { return results_.back().view.shape[1]; }
  Interval tile(int64_t index, int64_t tiles) const {
    return part_of(lines(), tiles, index, unit_);
  }

  const View& view_of(const Call& call, const Stage::Source& source) const {
    return source.is_stage ? results_[source.index].view : call.operands[source.index];
  }

  std::vector<View> whole_views(const Call& call, size_t index) const {
    std::vector<View> views;
    for (const Stage::Source& source : stage(index).operands)
      views.push_back(view_of(call, source));
    views.push_back(results_[index].view);
    return views;
  }

  static Call call_on(std::span<View> views) {
    return {.operands = views.first(views.size() - 1), .results = views.last(1)};
  }

  // Which lines of an operand these lines of a stage read.
  Interval lines_read(const Call& call, size_t index, size_t operand, Interval lines) const {
    const Stage& own = stage(index);
    if (!own.slide || operand > 0) return lines;
    const int64_t first = lines.begin * own.slide->stride - results_[index].scalars[0];
    const int64_t end = first + (lines.size() - 1) * own.slide->stride + own.slide->reach;
    const int64_t limit = view_of(call, own.operands[0]).shape[1];
    return {std::clamp<int64_t>(first, 0, limit), std::clamp<int64_t>(end, 0, limit)};
  }

  void trace_back(const Call& call, Interval tile, std::span<Part> parts) const {
    for (Part& part : parts) part.wanted = {};
    parts.back().wanted = tile;
    for (size_t index = count(); index-- > 0;) {
      auto& [held, wanted, fresh, prepared] = parts[index];
      fresh = wanted;
      if (held.begin <= wanted.begin) fresh.begin = std::clamp(held.end, wanted.begin, wanted.end);
      const std::vector<Stage::Source>& sources = stage(index).operands;
      for (size_t operand = 0; operand < sources.size() && fresh.size() > 0; ++operand) {
        if (!sources[operand].is_stage) continue;
        Interval& needed = parts[sources[operand].index].wanted;
        needed = hull(needed, lines_read(call, index, operand, fresh));
      }
    }
  }

  // What lies between the stages of a tile in the middle, if a worker holds nothing yet.
  int64_t footprint(const Call& call, int64_t tiles) const {
    std::vector<Part> parts(count());
    const int64_t size = divide_up(divide_up(lines(), unit_), tiles) * unit_;
    const int64_t first = std::max<int64_t>(lines() - size, 0) / 2;
    trace_back(call, {first, std::min(first + size, lines())}, parts);
    int64_t bytes = 0;
    for (size_t index = 0; index + 1 < count(); ++index) {
      bytes += parts[index].wanted.size() * results_[index].line_bytes;
    }
    return bytes;
  }

  // Leaves no tiles where each stage had better run whole, on all the threads.
  void choose_tiles(const Call& call) {
    tiles_ = 0;
    unit_ = 1;
    if (std::ranges::any_of(results_, [](const Result& result) { return result.bytes == 0; }))
      return;
    for (size_t index = 0; index < count(); ++index) {
      const int64_t ratio = std::max<int64_t>(results_[index].view.shape[1] / lines(), 1);
      unit_ = std::max(unit_, stage(index).line_unit / std::gcd(stage(index).line_unit, ratio));
    }
    const int64_t threads = call.threads->size();
    // The chain's operands and its result pass through the cache as well. A saved chain may have
    // been cut for a larger cache than this one.
    const int64_t capacity = std::max(cache_bytes() - weight_bytes_, cache_bytes() / 2) * 2 / 5;
    const int64_t whole = footprint(call, 1);
    const int64_t units = divide_up(lines(), unit_);
    const int64_t shares = threads / std::gcd(threads, images());  // Of each image.
    if (whole * images() <= capacity * threads || units < shares) return;
    if (static_cast<double>(footprint(call, shares) * shares) >
        static_cast<double>(whole) * max_recomputation) {
      return;
    }
    tiles_ = round_up(std::max<int64_t>(whole / capacity, 1), shares);
    while (tiles_ < units && footprint(call, tiles_) > capacity)
      tiles_ += round_up(1 + tiles_ / 8, shares);
    tiles_ = std::min(tiles_, units);
  }

  void lay_out(const Call& call) {
    Dims sizes(count());
    std::vector<Part> parts(count());
    for (int64_t index = 0; index < tiles_; ++index) {
      trace_back(call, tile(index, tiles_), parts);
      for (size_t i = 0; i < count(); ++i) {
        sizes[i] = std::max(sizes[i], parts[i].wanted.size() * results_[i].line_bytes);
      }
    }
    worker_bytes_ = 0;
    for (size_t index = 0; index + 1 < count(); ++index) {
      results_[index].offset = worker_bytes_;
      worker_bytes_ += whole_lines(tiles_ > 0 ? sizes[index] : results_[index].bytes);
    }
  }

  void run_whole(Call& call) {
    std::byte* scratch = call.scratch(worker_bytes_);
    const auto data_of = [&](const Stage::Source& source) {
      return source.is_stage ? scratch + results_[source.index].offset
                             : call.operands[source.index].data;
    };
    for (size_t index = 0; index < count(); ++index) {
      if (results_[index].bytes == 0) continue;
      const Stage& own = stage(index);
      auto& prepared = workers_[0].parts[index].prepared;
      if (prepared.empty()) {
        std::vector<View> views = whole_views(call, index);
        prepared.push_back(prepare_stage(call, index, views, results_[index].scalars, 0, 0));
      }
      for (size_t i = 0; i < own.operands.size(); ++i)
        prepared[0]->aim(i, data_of(own.operands[i]));
      prepared[0]->aim(own.operands.size(),
                       index + 1 < count() ? data_of({true, index}) : call.results[0].data);
      prepared[0]->run();
    }
  }

  std::shared_ptr<PreparedStage> prepare_stage(const Call& call, size_t index,
                                               std::span<View> views, DimsView scalars,
                                               int64_t read_lines, int thread) const {
    Call inner = call_on(views);
    inner.scalars = scalars;
    inner.threads = tiles_ > 0 ? &one_thread() : call.threads;
    inner.frame = call.frame;
    inner.worker = thread;
    return std::make_shared<PreparedStage>(stage(index).kernel, inner, read_lines);
  }

  // The axis of an operand that runs along this axis of a stage's result, unless it broadcasts.
  std::optional<size_t> axis_in(size_t index, size_t operand, const View& view, size_t axis) const {
    const Stage& own = stage(index);
    if (own.slide && operand < 2) return operand == 0 ? std::optional(axis) : std::nullopt;
    const size_t missing = own.shape.size() - view.shape.size();
    if (axis < missing || view.shape[axis - missing] == 1) return std::nullopt;
    return axis - missing;
  }

  PreparedStage& prepared_for(const Call& call, size_t index, Part& part, int thread) const {
    const Stage& own = stage(index);
    const Interval read = lines_read(call, index, 0, part.fresh);
    const int64_t before =
        own.slide ? results_[index].scalars[0] + read.begin - part.fresh.begin * own.slide->stride
                  : 0;
    for (const auto& prepared : part.prepared) {
      if (prepared->suits(part.fresh.size(), read.size(), before)) return *prepared;
    }
    std::vector<View> views = whole_views(call, index);
    std::list<Dims> shapes;
    for (size_t i = 0; i < views.size(); ++i) {
      Dims& shape = shapes.emplace_back(views[i].shape.begin(), views[i].shape.end());
      const size_t operand = i < own.operands.size() ? i : 2;  // The result is elementwise too.
      if (const auto axis = axis_in(index, operand, views[i], 0)) shape[*axis] = 1;
      if (const auto axis = axis_in(index, operand, views[i], 1)) {
        shape[*axis] = lines_read(call, index, operand, part.fresh).size();
      }
      views[i].shape = shape;
    }
    Dims scalars(results_[index].scalars.begin(), results_[index].scalars.end());
    if (own.slide) scalars[0] = before;
    return *part.prepared.emplace_back(
        prepare_stage(call, index, views, scalars, read.size(), thread));
  }

  void run_tile(const Call& call, int64_t image, Interval tile, int thread, std::byte* scratch) {
    Worker& worker = workers_[thread];
    if (std::exchange(worker.image, image) != image) {
      for (Part& part : worker.parts) part.held = {};
    }
    trace_back(call, tile, worker.parts);
    const auto held_line = [&](size_t index, int64_t line) {
      const Result& result = results_[index];
      return scratch + result.offset + (line - worker.parts[index].held.begin) * result.line_bytes;
    };
    const auto outer_line = [&](size_t index, size_t operand, const View& view, int64_t line) {
      int64_t offset = 0;
      if (const auto axis = axis_in(index, operand, view, 0)) offset += image * view.strides[*axis];
      if (const auto axis = axis_in(index, operand, view, 1)) offset += line * view.strides[*axis];
      return view.data + offset * size_of(view.dtype);
    };
    for (size_t index = 0; index < count(); ++index) {
      Part& part = worker.parts[index];
      const bool is_last = index + 1 == count();
      if (const int64_t kept = part.fresh.begin - part.wanted.begin; kept > 0) {
        std::memmove(scratch + results_[index].offset, held_line(index, part.wanted.begin),
                     kept * results_[index].line_bytes);
      }
      if (!is_last) part.held = part.wanted;
      if (part.fresh.size() == 0) continue;

      const Stage& own = stage(index);
      PreparedStage& prepared = prepared_for(call, index, part, thread);
      for (size_t i = 0; i < own.operands.size(); ++i) {
        const auto [is_stage, source] = own.operands[i];
        const Interval read = lines_read(call, index, i, part.fresh);
        const int64_t line = read.size() > 0 ? read.begin : 0;
        prepared.aim(i, !is_stage         ? outer_line(index, i, call.operands[source], line)
                        : read.size() > 0 ? held_line(source, line)
                                          : scratch);
      }
      prepared.aim(own.operands.size(),
                   is_last ? outer_line(index, 2, call.results[0], part.fresh.begin)
                           : held_line(index, part.fresh.begin));
      prepared.run();
    }
  }

  std::shared_ptr<const std::vector<Stage>> stages_;
  int64_t weight_bytes_ = 0;
  std::vector<Result> results_;
  int64_t tiles_ = 0;  // Of each image.
  int64_t unit_ = 1;   // Tiles are cut at multiples of this many lines.
  int64_t worker_bytes_ = 0;
  std::vector<Worker> workers_;
};

}  // namespace

Kernel chain_kernel(const ir::Node& fusion, const lower::Target& target) {
  std::vector<Stage> stages = stages_of(fusion.region(), target);
  ir::Extents scalars;
  std::vector<Needs> needs;
  for (const Stage& stage : stages) {
    scalars.insert(scalars.end(), stage.shape.begin(), stage.shape.end());
    scalars.insert(scalars.end(), stage.kernel.scalars.begin(), stage.kernel.scalars.end());
    for (size_t i = 0; i < stage.operands.size(); ++i) {
      if (stage.operands[i].is_stage) continue;
      needs.push_back(i < stage.kernel.needs.size() ? stage.kernel.needs[i] : Needs::any_strides);
    }
  }
  const bool writes_columns = stages.back().kernel.writes_columns;
  Kernel kernel =
      make_kernel(chain_kind, ChainKernel(std::move(stages)), std::move(needs), std::move(scalars));
  kernel.writes_columns = writes_columns;
  return kernel;
}

}  // namespace ringlet::cpu
