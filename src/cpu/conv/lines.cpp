#include "cpu/conv/lines.hpp"

#include "cpu/parallel.hpp"

namespace ringlet::cpu {
namespace {

constexpr int64_t elements_of_piece = 2048;
// About this many multiply-adds take as long as one unit of task_count()'s work.
constexpr int64_t taps_of_work = 4;

}  // namespace

Lines::Lines(std::vector<Windows::Axis> axes, const Channels& channels, const Panels& filters,
             int64_t first_row, std::vector<Indexing> operands, const ThreadPool& threads)
    : axes_(std::move(axes)),
      filters_(filters),
      first_row_(first_row),
      operands_(std::move(operands)) {
  const Windows::Axis& along = axes_.back();
  along_.pixels = along.pixels;
  along_.pixel_step = along.pixel_step;
  along_.stride = along.stride;
  along_.taps = std::ssize(along.shifts);
  along_.first = along.shifts.empty() ? 0 : along.shifts.front();
  along_.dilation = along_.taps > 1 ? along.shifts[1] - along.shifts[0] : 1;
  along_.channels = channels;
  kernel_ = line_kernel(along_);

  piece_results_ = round_up(divide_up(elements_of_piece, filters.columns),
                            channels.group_outputs == 0 ? few_channel_run : depthwise_run);
  pieces_of_line_ = divide_up(along.outputs, piece_results_);
  int64_t lines = 1;
  int64_t filter_lines = 1;
  for (const Windows::Axis& axis : std::span(axes_).first(axes_.size() - 1)) {
    lines *= axis.outputs;
    filter_lines *= std::max<int64_t>(std::ssize(axis.shifts), 1);
  }
  pieces_ = lines * pieces_of_line_;
  const int64_t elements = lines * along.outputs * filters.columns;
  const int64_t products = filter_lines * along_.taps * channels.count;
  tasks_ = std::min(pieces_, task_count(threads, elements * (1 + products / taps_of_work)));

  workers_ = tasks_ > 1 ? threads.size() : 1;
  pointers_bytes_ = whole_lines(std::ssize(operands_) * int64_t{sizeof(Strided)});
  worker_bytes_ = pointers_bytes_ + whole_lines(filter_lines * int64_t{sizeof(FilterLine)});
}

// The lines of the image that a line of results reads. Each axis multiplies the list so far.
std::span<const FilterLine> Lines::list_lines(int64_t line, FilterLine* lines) const {
  lines[0] = {0, 0};
  int64_t count = 1;
  int64_t later_taps = along_.taps;
  for (auto axis = axes_.rbegin() + 1; axis != axes_.rend(); ++axis) {
    const int64_t origin = line % axis->outputs * axis->stride;
    line /= axis->outputs;
    const auto taps_before = [&](int64_t pixel) {
      return std::ranges::lower_bound(axis->shifts, pixel - origin) - axis->shifts.begin();
    };
    const Interval taps{taps_before(0), taps_before(axis->pixels)};
    for (int64_t tap = taps.end; tap-- > taps.begin;) {
      for (int64_t i = 0; i < count; ++i) {
        lines[(tap - taps.begin) * count + i] = {
            lines[i].pixels + (origin + axis->shifts[tap]) * axis->pixel_step,
            lines[i].first_tap + tap * later_taps};
      }
    }
    count *= taps.size();
    later_taps *= std::ssize(axis->shifts);
  }
  return {lines, static_cast<size_t>(count)};
}

void Lines::aim_pointers(const Output& output, int64_t line, int64_t first,
                         Strided* pointers) const {
  for (size_t i = 0; i < operands_.size(); ++i) {
    const Indexing& operand = operands_[i];
    int64_t offset = operand.offset + first * operand.steps.back();
    int64_t rest = line;
    for (size_t axis = axes_.size() - 1; axis-- > 0 && rest > 0; rest /= axes_[axis].outputs) {
      offset += rest % axes_[axis].outputs * operand.steps[axis];
    }
    pointers[i] = output.locate(i, offset, operand.steps.back(), operand.column_step);
  }
}

void Lines::run(const float* image, const std::byte* filters, const Output& output,
                std::byte* scratch, ThreadPool& threads) const {
  threads.run(tasks_, [&](int64_t task, int worker) {
    std::byte* own = scratch + worker * worker_bytes_;
    auto* pointers = reinterpret_cast<Strided*>(own);
    ResultLine piece = along_;
    piece.image = image;
    const Interval share = part_of(pieces_, tasks_, task);
    for (int64_t index = share.begin; index < share.end; ++index) {
      const int64_t line = index / pieces_of_line_;
      const int64_t first = index % pieces_of_line_ * piece_results_;
      if (first == 0 || index == share.begin) {
        piece.lines = list_lines(line, reinterpret_cast<FilterLine*>(own + pointers_bytes_));
        aim_pointers(output, line, first, pointers);
      } else {
        output.move_down(pointers, piece_results_);
      }
      piece.first = along_.first + first * along_.stride;
      piece.results = std::min(piece_results_, axes_.back().outputs - first);
      const TileEpilogue epilogue = output.epilogue_at(pointers);
      kernel_(piece, {.columns = filters_.columns,
                      .b = filters + first_row_ * filters_.row_step * float_bytes,
                      .b_panel_step = filters_.panel_step,
                      .c = Output::sums_at(pointers),
                      .c_row_step = pointers[0].row,
                      .epilogue = &epilogue});
      output.complete(pointers, piece.results, filters_.columns);
    }
  });
}

}  // namespace ringlet::cpu
