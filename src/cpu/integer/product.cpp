// The kernel for 8-bit matmuls and convolutions.
//
// Both are a list of parts, each a range of the result's rows and columns with one matrix of
// panels: a batch of a matmul, or a group of a convolution. A task stages a block of a part's rows
// once, and sweeps it along the panels. Each strip of sums goes through the epilogue while it is in
// L1.
#include <algorithm>
#include <optional>

#include "cpu/compiled_formula.hpp"
#include "cpu/integer/integer.hpp"
#include "cpu/integer/panels.hpp"
#include "cpu/integer/patches.hpp"
#include "cpu/kernels.hpp"
#include "cpu/parallel.hpp"
#include "cpu/products/arithmetic.hpp"
#include "cpu/products/output.hpp"

namespace ringlet::cpu::integer {
namespace {

// A block of staged rows and a strip's panels each take this much at most, and so share L2.
constexpr int64_t block_bytes = int64_t{128} * 1024;
constexpr int64_t strip_elements = 3072;

// Finds rows of the result, counted through all its leading axes, in tensors that broadcast to it.
class RowFinder {
 public:
  RowFinder() = default;
  RowFinder(DimsView leading, const std::vector<Dims>& strides) {
    for (size_t axis = leading.size(); axis-- > 0;) {
      if (leading[axis] == 1) continue;
      Axis next{leading[axis], {}};
      bool continues = !axes_.empty();
      for (size_t tensor = 0; tensor < strides.size(); ++tensor) {
        next.strides.push_back(strides[tensor][axis]);
        continues = continues &&
                    strides[tensor][axis] == axes_.back().strides[tensor] * axes_.back().extent;
      }
      if (continues) {
        axes_.back().extent *= next.extent;
      } else {
        axes_.push_back(std::move(next));
      }
    }
    if (axes_.empty()) axes_.push_back({1, Dims(strides.size())});
  }

  int64_t offset(size_t tensor, int64_t row) const {
    int64_t total = 0;
    for (size_t axis = 0; axis + 1 < axes_.size(); row /= axes_[axis++].extent) {
      total += row % axes_[axis].extent * axes_[axis].strides[tensor];
    }
    return total + row * axes_.back().strides[tensor];
  }

  // From `row` on, this many rows are step() apart.
  int64_t run_from(int64_t row) const { return axes_[0].extent - row % axes_[0].extent; }
  int64_t step(size_t tensor) const { return axes_[0].strides[tensor]; }

 private:
  struct Axis {
    int64_t extent;
    Dims strides;
  };

  std::vector<Axis> axes_;  // Innermost first.
};

ir::Formula epilogue_or_copy(const ir::Node& node) {
  ir::Formula formula =
      node.is<ir::Conv>() ? node.as<ir::Conv>()->epilogue : node.as<ir::MatMul>()->epilogue;
  if (formula.empty()) formula.operand(0, DType::i32);
  return formula;
}

class ProductKernel {
 public:
  explicit ProductKernel(const ir::Node& node)
      : op_(node.op),
        is_packed_(node.operand(1)->made_by<ir::Packed>() != nullptr),
        kernels_(
            microkernels(is_packed_ && node.operand(1)->made_by<ir::Packed>()->parameters[1] != 0)),
        epilogue_(epilogue_or_copy(node)) {}

  void prepare(const Call& call) {
    const View& b = call.operands[1];
    const DimsView shape = call.results[0].shape;
    panels_ = Panels(kernels_, op_, call.operands[0].dtype, b.dtype, b.shape);
    if (!is_packed_) panels_.set_source(b.shape, b.strides);
    rows_ = element_count(shape.first(shape.size() - 1));
    if (const auto* conv = std::get_if<ir::Conv>(&op_)) {
      patches_.emplace(*conv, call);
      parts_ = conv->groups;
    } else {
      prepare_batches(call);
    }
    std::vector<Dims> strides;
    extras_.clear();
    for (const View& extra : call.operands.subspan(2)) {
      strides.push_back(broadcast_strides(extra, shape.size()));
      extras_.push_back({size_of(extra.dtype), strides.back().back()});
    }
    extra_rows_ = RowFinder(shape.first(shape.size() - 1), strides);
    divide_work(*call.threads);
  }

  void run(Call& call) const {
    const int64_t tasks = parts_ * blocks_ * slices_;
    const int64_t room = lay_out(nullptr).bytes;
    const int64_t workers = is_threaded_ ? call.threads->size() : 1;
    std::byte* scratch = call.scratch(workers * room + (is_packed_ ? 0 : panels_.bytes()));
    std::byte* panels = is_packed_ ? call.operands[1].data : scratch + workers * room;
    if (!is_packed_) panels_.pack(call.operands[1].data, panels, *call.threads);
    const auto work = [&](int64_t task, int worker) {
      run_task(call, panels, task, lay_out(scratch + worker * room));
    };
    if (is_threaded_) return call.threads->run(tasks, work);
    for (int64_t task = 0; task < tasks; ++task) work(task, 0);
  }

 private:
  // An operand of the epilogue.
  struct Extra {
    int64_t element_size;
    int64_t column_step;
  };

  // One worker's share of the scratch memory.
  struct Workspace {
    int32_t* sums;
    int32_t* staged;
    int32_t* row_terms;
    Strided* operands;
    uint8_t* patch;
    int64_t bytes;
  };

  // The trailing axes over which b does not vary make one part.
  void prepare_batches(const Call& call) {
    const DimsView shape = call.results[0].shape;
    View matrices = call.operands[1];
    matrices.shape = matrices.shape.first(matrices.rank() - 2);
    const Dims dense = dense_strides(matrices.shape);
    matrices.strides = dense;
    Dims numbers = broadcast_strides(matrices, shape.size() - 2);
    numbers.push_back(0);
    size_t varying = numbers.size();
    while (varying > 0 && numbers[varying - 1] == 0) --varying;
    parts_ = element_count(shape.first(varying));
    rows_ /= parts_;
    sources_ = RowFinder(shape.first(shape.size() - 1),
                         {broadcast_strides(call.operands[0], shape.size()), numbers});
  }

  // Threads take blocks of rows. If those are too few, each block is also cut into slices of
  // panels.
  void divide_work(const ThreadPool& threads) {
    const int64_t row_bytes = std::max<int64_t>(panels_.groups(), 1) * 4;
    // With few rows, the time goes in reading the panels.
    const int64_t work = parts_ * std::max<int64_t>(rows_, 4) * (panels_.matrix_bytes() / 16);
    const int64_t wanted = rows_ == 1
                               ? streaming_task_count(threads, parts_ * panels_.matrix_bytes())
                               : task_count(threads, work);
    const int64_t most_tiles = std::clamp<int64_t>(block_bytes / row_bytes / tile_rows, 1, 16);
    const int64_t tiles = divide_up(rows_, tile_rows);
    block_rows_ = even_size(tiles, most_tiles) * tile_rows;
    blocks_ = divide_up(rows_, block_rows_);
    const int64_t most_slices = rows_ > tile_rows ? threads.size() : wanted;
    slices_ = parts_ * blocks_ >= wanted ? 1 : std::min(panels_.count(), most_slices);
    is_threaded_ = wanted > 1;
    const int64_t widest = strip_elements / std::min(rows_, tile_rows) / kernels_.width;
    const int64_t cached = std::clamp<int64_t>(block_bytes / panels_.panel_bytes(), 1, widest);
    strip_panels_ = rows_ == 1 ? widest : cached;
  }

  Workspace lay_out(std::byte* memory) const {
    Workspace space{};
    const auto take = [&]<class T>(T*& array, int64_t count) {
      if (memory != nullptr) array = reinterpret_cast<T*>(memory + space.bytes);
      space.bytes += whole_lines(count * static_cast<int64_t>(sizeof(T)));
    };
    take(space.sums, strip_elements);
    take(space.staged, block_rows_ * panels_.groups());
    take(space.row_terms, block_rows_);
    take(space.operands, std::ssize(extras_) + 1);
    take(space.patch, patches_ ? panels_.depth() : 0);
    return space;
  }

  void run_task(const Call& call, const std::byte* panels, int64_t task,
                const Workspace& space) const {
    const int64_t slice = task % slices_;
    const int64_t top = task / slices_ % blocks_ * block_rows_;
    const int64_t part = task / slices_ / blocks_;
    const int64_t rows = std::min(block_rows_, rows_ - top);
    const int64_t first_row = patches_ ? top : part * rows_ + top;
    const int64_t first_column = patches_ ? part * panels_.columns() : 0;
    panels += (patches_ ? part : sources_.offset(1, first_row)) * panels_.matrix_bytes();
    const int32_t* staged = stage_rows(call, part, first_row, rows, space);

    const int64_t groups = panels_.groups();
    const int64_t panel_bytes = panels_.panel_bytes();
    const int64_t end = panels_.count() * (slice + 1) / slices_;
    for (int64_t panel = panels_.count() * slice / slices_; panel < end; panel += strip_panels_) {
      const int64_t count = std::min(strip_panels_, end - panel);
      const int64_t left = panel * kernels_.width;
      const int64_t width = count * kernels_.width;
      const int64_t height = std::max<int64_t>(strip_elements / width / tile_rows, 1) * tile_rows;
      for (int64_t row = 0; row < rows; row += height) {
        const Strip strip{first_row + row, std::min(height, rows - row), first_column + left,
                          std::min(width, panels_.columns() - left)};
        multiply_strip({staged + row * groups, space.row_terms + row, strip.rows, groups,
                        panels + panel * panel_bytes, space.sums, width},
                       count);
        finish(call, space, width, strip);
      }
    }
  }

  // `whole` may have any number of rows.
  void multiply_strip(const Tile& whole, int64_t count) const {
    if (whole.row_count == 1) return kernels_.multiply_row(whole, count);
    for (int64_t panel = 0; panel < count; ++panel) {
      for (int64_t row = 0; row < whole.row_count; row += tile_rows) {
        kernels_.multiply({whole.rows + row * whole.groups, whole.row_terms + row,
                           std::min(tile_rows, whole.row_count - row), whole.groups,
                           whole.panel + panel * panels_.panel_bytes(),
                           whole.sums + row * whole.sums_row + panel * kernels_.width,
                           whole.sums_row});
      }
    }
  }

  const int32_t* stage_rows(const Call& call, int64_t part, int64_t first, int64_t count,
                            const Workspace& space) const {
    const auto* a = call.operands[0].as<uint8_t>();
    const uint8_t flip = call.operands[0].dtype == DType::i8 ? 0x80 : 0;
    const int64_t beta = call.operands[1].dtype == DType::u8 ? 128 : 0;
    const int64_t groups = panels_.groups();
    const int64_t depth = panels_.depth();
    if (patches_ && kernels_.group == 4 && flip == 0 && beta == 0) {  // A patch is its own staging.
      std::fill_n(space.row_terms, count, 0);
      if (patches_->are_pixels() && (depth | reinterpret_cast<intptr_t>(a)) % 4 == 0)
        return reinterpret_cast<const int32_t*>(a + first * depth);
      for (int64_t i = 0; i < count; ++i) {
        auto* to = reinterpret_cast<uint8_t*>(space.staged + i * groups);
        const uint8_t* row = patches_->patch(a, first + i, part, to);
        if (row != to) std::copy_n(row, depth, to);
      }
      return space.staged;
    }
    for (int64_t i = 0; i < count; ++i) {
      const uint8_t* row = patches_ ? patches_->patch(a, first + i, part, space.patch)
                                    : a + sources_.offset(0, first + i);
      const int32_t sum = kernels_.stage(row, depth, flip, space.staged + i * groups);
      space.row_terms[i] = static_cast<int32_t>(beta * sum);
    }
    return space.staged;
  }

  // A rectangle of the result.
  struct Strip {
    int64_t row, rows, column, columns;
  };

  void finish(const Call& call, const Workspace& space, int64_t sums_row,
              const Strip& strip) const {
    const View& result = call.results[0];
    const int64_t out_row = result.shape.back();
    for (int64_t done = 0, rows = 0; done < strip.rows; done += rows) {
      const int64_t row = strip.row + done;
      rows = std::min(strip.rows - done, extra_rows_.run_from(row));
      space.operands[0] = {reinterpret_cast<std::byte*>(space.sums + done * sums_row), sums_row, 1};
      for (size_t i = 0; i < extras_.size(); ++i) {
        const int64_t offset = extra_rows_.offset(i, row) + strip.column * extras_[i].column_step;
        space.operands[i + 1] = {call.operands[i + 2].data + offset * extras_[i].element_size,
                                 extra_rows_.step(i), extras_[i].column_step};
      }
      std::byte* out = result.data + (row * out_row + strip.column) * size_of(result.dtype);
      epilogue_.run(rows, strip.columns, space.operands, out, out_row);
    }
  }

  ir::Op op_;
  bool is_packed_;
  Microkernels kernels_;
  CompiledFormula epilogue_;

  Panels panels_;
  std::optional<Patches> patches_;  // For a convolution.
  RowFinder sources_;               // For a matmul: in a, and among b's matrices.
  std::vector<Extra> extras_;
  RowFinder extra_rows_;

  int64_t parts_ = 0;
  int64_t rows_ = 0;  // Of one part.
  int64_t block_rows_ = 0;
  int64_t blocks_ = 0;
  int64_t slices_ = 0;
  int64_t strip_panels_ = 0;
  bool is_threaded_ = false;
};

}  // namespace

bool is_product(const ir::Node& node) {
  const bool is_conv = node.is<ir::Conv>() && node.operand(0)->rank() - 2 <= Patches::most_axes;
  if (!is_conv && !node.is<ir::MatMul>()) return false;
  return std::ranges::all_of(std::span(node.operands()).first(2), [](const ir::Value* operand) {
    return operand->dtype() == DType::u8 || operand->dtype() == DType::i8;
  });
}

Kernel product_kernel(const ir::Node& node) {
  if (const auto* conv = node.as<ir::Conv>()) {
    return make_kernel("integer_conv", ProductKernel(node), {Needs::dense}, conv->window.before);
  }
  return make_kernel("integer_matmul", ProductKernel(node), {Needs::unit_last_stride});
}

}  // namespace ringlet::cpu::integer
