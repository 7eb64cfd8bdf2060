// A task takes one band of the result's lines, and has each stage's own kernel compute just the
// lines that the band needs. A thread's bands follow one another, so it keeps the lines that two
// of them share. Only a thread's first band computes any line a second time.
#include <cstring>
#include <list>
#include <numeric>

#include "cpu/bands/bands.hpp"
#include "cpu/kernels.hpp"
#include "cpu/products/arithmetic.hpp"
#include "runtime/profile.hpp"

namespace ringlet::cpu {
namespace {

// Bands must not compute more than this many times the lines that there are.
constexpr double most_recomputation = 1.15;

Interval hull(Interval a, Interval b) {
  if (a.size() == 0 || b.size() == 0) return a.size() == 0 ? b : a;
  return {std::min(a.begin, b.begin), std::max(a.end, b.end)};
}

ThreadPool& one_thread() {
  static const std::shared_ptr<ThreadPool> pool = make_thread_pool(1);
  return *pool;
}

// A copy of a stage's kernel, prepared for one size of band.
class PreparedStage {
 public:
  PreparedStage(const Kernel& kernel, const Call& call, int64_t read_lines)
      : read_lines_(read_lines),
        views_(call.operands.begin(), call.operands.end()),
        scalars_(call.scalars.begin(), call.scalars.end()),
        call_(call),
        state_(kernel.copy(kernel.prototype.get())) {
    views_.push_back(call.results[0]);
    for (View& view : views_)
      view.shape = shapes_.emplace_back(view.shape.begin(), view.shape.end());
    call_.operands = std::span(views_).first(views_.size() - 1);
    call_.results = std::span(views_).last(1);
    call_.scalars = scalars_;
    kernel.prepare(state_.get(), call_);
  }
  PreparedStage(const PreparedStage&) = delete;
  PreparedStage& operator=(const PreparedStage&) = delete;
  ~PreparedStage() = default;

  bool suits(int64_t lines, int64_t read_lines, int64_t before) const {
    return views_.back().shape[1] == lines && read_lines_ == read_lines &&
           (scalars_.empty() || scalars_[0] == before);
  }
  void aim(size_t view, std::byte* data) { views_[view].data = data; }
  void run(const Kernel& kernel) { kernel.run(state_.get(), call_); }

 private:
  int64_t read_lines_;
  std::vector<View> views_;  // The operands and then the result.
  std::list<Dims> shapes_;
  Dims scalars_;
  Call call_;
  std::shared_ptr<void> state_;
};

class ChainKernel {
 public:
  ChainKernel(std::vector<Stage> stages, int64_t weight_bytes)
      : stages_(std::make_shared<const std::vector<Stage>>(std::move(stages))),
        weight_bytes_(weight_bytes),
        results_(stages_->size()) {}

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
    choose_bands(call);
    lay_out(call);
    workers_.assign(bands_ > 0 ? call.threads->size() : 1, {.parts = std::vector<Part>(count())});
  }

  void run(Call& call) {
    if (bands_ == 0) return run_whole(call);
    std::byte* scratch = call.scratch(worker_bytes_ * std::ssize(workers_));
    for (Worker& worker : workers_) worker.image = -1;
    call.threads->run(images() * bands_, [&](int64_t task, int thread) {
      run_band(call, task / bands_, band(task % bands_, bands_), thread,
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

  // The lines of a stage's result that a worker holds, needs for its band, and must compute.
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
  Interval band(int64_t index, int64_t bands) const {
    return part_of(lines(), bands, index, unit_);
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

  void trace_back(const Call& call, Interval band, std::span<Part> parts) const {
    for (Part& part : parts) part.wanted = {};
    parts.back().wanted = band;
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

  // What lies between the stages of a band in the middle, if a worker holds nothing yet.
  int64_t footprint(const Call& call, int64_t bands) const {
    std::vector<Part> parts(count());
    const int64_t size = divide_up(divide_up(lines(), unit_), bands) * unit_;
    const int64_t first = std::max<int64_t>(lines() - size, 0) / 2;
    trace_back(call, {first, std::min(first + size, lines())}, parts);
    int64_t bytes = 0;
    for (size_t index = 0; index + 1 < count(); ++index) {
      bytes += parts[index].wanted.size() * results_[index].line_bytes;
    }
    return bytes;
  }

  // Leaves no bands where each stage had better run whole, on all the threads.
  void choose_bands(const Call& call) {
    bands_ = 0;
    unit_ = 1;
    if (std::ranges::any_of(results_, [](const Result& result) { return result.bytes == 0; }))
      return;
    for (size_t index = 0; index < count(); ++index) {
      const int64_t ratio = std::max<int64_t>(results_[index].view.shape[1] / lines(), 1);
      unit_ = std::max(unit_, stage(index).line_unit / std::gcd(stage(index).line_unit, ratio));
    }
    const int64_t threads = call.threads->size();
    // The chain's operands and its result pass through the cache as well.
    const int64_t room = (cache_bytes() - weight_bytes_) * 2 / 5;
    const int64_t whole = footprint(call, 1);
    const int64_t units = divide_up(lines(), unit_);
    const int64_t shares = threads / std::gcd(threads, images());  // Of each image.
    if (whole * images() <= room * threads || units < shares) return;
    if (static_cast<double>(footprint(call, shares) * shares) >
        static_cast<double>(whole) * most_recomputation) {
      return;
    }
    bands_ = round_up(std::max<int64_t>(whole / room, 1), shares);
    while (bands_ < units && footprint(call, bands_) > room)
      bands_ += round_up(1 + bands_ / 8, shares);
    bands_ = std::min(bands_, units);
  }

  void lay_out(const Call& call) {
    Dims sizes(count());
    std::vector<Part> parts(count());
    for (int64_t index = 0; index < bands_; ++index) {
      trace_back(call, band(index, bands_), parts);
      for (size_t i = 0; i < count(); ++i) {
        sizes[i] = std::max(sizes[i], parts[i].wanted.size() * results_[i].line_bytes);
      }
    }
    worker_bytes_ = 0;
    for (size_t index = 0; index + 1 < count(); ++index) {
      results_[index].offset = worker_bytes_;
      worker_bytes_ += whole_lines(bands_ > 0 ? sizes[index] : results_[index].bytes);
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
      prepared[0]->run(own.kernel);
    }
  }

  std::shared_ptr<PreparedStage> prepare_stage(const Call& call, size_t index,
                                               std::span<View> views, DimsView scalars,
                                               int64_t read_lines, int thread) const {
    Call inner = call_on(views);
    inner.scalars = scalars;
    inner.threads = bands_ > 0 ? &one_thread() : call.threads;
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

  void run_band(const Call& call, int64_t image, Interval band, int thread, std::byte* scratch) {
    Worker& worker = workers_[thread];
    if (std::exchange(worker.image, image) != image) {
      for (Part& part : worker.parts) part.held = {};
    }
    trace_back(call, band, worker.parts);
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
      prepared.run(own.kernel);
    }
  }

  std::shared_ptr<const std::vector<Stage>> stages_;
  int64_t weight_bytes_;
  std::vector<Result> results_;
  int64_t bands_ = 0;  // Of each image.
  int64_t unit_ = 1;   // Bands are cut at multiples of this many lines.
  int64_t worker_bytes_ = 0;
  std::vector<Worker> workers_;
};

}  // namespace

Kernel chain_kernel(std::vector<Stage> stages, int64_t weight_bytes) {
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
  Kernel kernel = make_kernel("chain", ChainKernel(std::move(stages), weight_bytes),
                              std::move(needs), std::move(scalars));
  kernel.writes_columns = writes_columns;
  kernel.multiply_adds = [](const void* state, const Call& call) {
    return static_cast<const ChainKernel*>(state)->multiply_adds(call);
  };
  return kernel;
}

}  // namespace ringlet::cpu
