// The map_reduce kernel, for reductions over the last axes.
//
// The formula fills a buffer that stays in L1 with several short lines, or with a segment of a long
// one. The totals of segments, and of lines that strides keep apart, are then reduced in turn.
#include <alloca.h>

#include <algorithm>
#include <array>

#include "cpu/elementwise/code.hpp"
#include "cpu/elementwise/code_idioms.hpp"
#include "cpu/elementwise/compiled_formula.hpp"
#include "cpu/kernels.hpp"
#include "cpu/loop_nest.hpp"
#include "cpu/simd/reducers.hpp"

namespace ringlet::cpu {
namespace {

// With a formula's own registers, the buffer fills about half of L1.
constexpr int64_t segment_bytes = 8192;
// Shorter lines do not repay a call each.
constexpr int64_t min_summed_codes = 64;

class MapReduceKernel {
 public:
  MapReduceKernel(const ir::MapReduce& op, const ir::Node& node, const Reducer& reducer)
      : formula_(op.map.formula),
        reducer_(&reducer),
        first_reduced_(op.reduce.axes.front()),
        size_(size_of(op.map.formula.dtype())) {
    for (const ir::Value* operand : node.operands()) sizes_.push_back(size_of(operand->dtype()));
    if (op.reduce.combine == ir::Combine::add) codes_ = match_dequantisation(op.map.formula);
  }

  // The scalars are the map's shape. The nest's tensors are the operands, and then a count of
  // lines.
  void prepare(const Call& call) {
    const DimsView shape = call.scalars;
    byte_count(call.results[0].dtype, shape);  // A broadcast may overflow.
    results_ = call.results[0].size();
    is_empty_ = element_count(shape) == 0;
    if (is_empty_) return;

    const DimsView lines = shape.first(choose_lines(call));
    const int64_t line_count = element_count(lines);
    segments_ = (length_ + segment_length_ - 1) / segment_length_;
    partials_ = line_count * segments_;
    assign_dense_strides(line_strides_, lines);
    const int64_t tasks = task_count(*call.threads, line_count * length_ * work());
    // A few long lines share their segments among the threads instead.
    shares_lines_ = segments_ == 1 || line_count >= 4 * tasks;
    tasks_ = shares_lines_ ? std::min(tasks, line_count) : 1;
    nest_.plan(lines, sizes_.size() + 1, 1, [&](size_t tensor, size_t axis) {
      return tensor < sizes_.size() ? stride_of(call, tensor, axis) : line_strides_[axis];
    });
  }

  void run(Call& call) const {
    std::byte* out = call.results[0].data;
    if (is_empty_) return reducer_->along_rows(out, results_, 0, out);
    std::byte* totals = partials_ > results_ ? call.scratch(partials_ * size_) : out;
    const int64_t lines = partials_ / segments_;
    if (tasks_ == 1) {
      run_lines(call, 0, lines, totals);
    } else {
      call.threads->run(tasks_, [&](int64_t task, int /*worker*/) {
        run_lines(call, lines * task / tasks_, lines * (task + 1) / tasks_, totals);
      });
    }
    if (totals != out) reducer_->along_rows(totals, results_, partials_ / results_, out);
  }

 private:
  int64_t work() const { return formula_.code().work + 1; }

  static int64_t stride_of(const Call& call, size_t operand, size_t axis) {
    const View& x = call.operands[operand];
    if (axis + x.shape.size() < call.scalars.size()) return 0;
    const size_t own = axis + x.shape.size() - call.scalars.size();
    return x.shape[own] == 1 ? 0 : x.strides[own];
  }

  // A line is as many of the last reduced axes as have one stride. Returns the first of them.
  size_t choose_lines(const Call& call) {
    size_t axis = call.scalars.size();
    length_ = 1;
    steps_.assign(sizes_.size(), 0);
    for (; axis > first_reduced_; length_ *= call.scalars[--axis]) {
      if (call.scalars[axis - 1] == 1) continue;
      for (size_t i = 0; i < steps_.size(); ++i) {
        const int64_t stride = stride_of(call, i, axis - 1);
        if (length_ == 1) steps_[i] = stride;
        if (stride != steps_[i] * length_) return axis;
      }
    }
    return axis;
  }

  // Lines are numbered as the nest's elements are. Each of its rows is a run of evenly spaced ones.
  void run_lines(const Call& call, int64_t begin, int64_t end, std::byte* totals) const {
    const size_t count = sizes_.size();
    auto* operands = static_cast<Strided*>(alloca((count + 1) * sizeof(Strided)));
    const int64_t max_at_once = std::max<int64_t>(segment_length_ / length_, 1);
    for (int64_t line = begin, lines = 0; line < end; line += lines) {
      const int64_t row = line / nest_.columns();
      const LoopNest::Piece piece{row / nest_.rows(), row % nest_.rows(), 1,
                                  line % nest_.columns()};
      lines = std::min({max_at_once, end - line, nest_.columns() - piece.column});
      for (size_t i = 0; i < count; ++i) {
        operands[i] = {call.operands[i].data + nest_.offset(piece, i) * sizes_[i],
                       nest_.column_stride(i), steps_[i]};
      }
      std::byte* out = totals + nest_.offset(piece, count) * segments_ * size_;
      if (segments_ == 1) {
        total(operands, lines, length_, out);
      } else if (shares_lines_) {
        run_segments(operands, 0, segments_, out);
      } else {
        for_ranges(*call.threads, segments_, segment_length_ * work(),
                   [&](int64_t first, int64_t last) { run_segments(operands, first, last, out); });
      }
    }
  }

  void run_segments(const Strided* line, int64_t begin, int64_t end, std::byte* out) const {
    auto* operands = static_cast<Strided*>(alloca((sizes_.size() + 1) * sizeof(Strided)));
    for (int64_t segment = begin; segment < end; ++segment) {
      const int64_t start = segment * segment_length_;
      for (size_t i = 0; i < sizes_.size(); ++i) {
        operands[i] = {line[i].data + start * steps_[i] * sizes_[i], 0, steps_[i]};
      }
      total(operands, 1, std::min(segment_length_, length_ - start), out + segment * size_);
    }
  }

  void total(const Strided* operands, int64_t lines, int64_t length, std::byte* out) const {
    if (codes_ && operands[0].column == 1 && length >= min_summed_codes) {
      for (int64_t line = 0; line < lines; ++line) {
        const int64_t sum = sum_of_bytes(operands[0].data + line * operands[0].row, length,
                                         codes_->is_signed ? 0x80 : 0);
        reinterpret_cast<float*>(out)[line] =
            static_cast<float>(sum - length * codes_->zero) * codes_->scale;
      }
      return;
    }
    alignas(64) std::array<std::byte, segment_bytes> terms;
    formula_.run(lines, length, operands, terms.data(), length);
    reducer_->along_rows(terms.data(), lines, length, out);
  }

  CompiledFormula formula_;
  std::optional<CodeArithmetic::Operand> codes_;  // If they can be summed and then dequantised.
  const Reducer* reducer_;
  size_t first_reduced_;
  int64_t size_;  // Of an element of the result.
  int64_t segment_length_ = segment_bytes / size_;
  Dims sizes_;  // Of an element of each operand.

  bool is_empty_ = false;
  bool shares_lines_ = false;
  int64_t tasks_ = 1;
  int64_t length_ = 0;    // Of a line.
  int64_t segments_ = 0;  // In a line.
  int64_t partials_ = 0;  // Segments in all.
  int64_t results_ = 0;
  Dims steps_;  // Each operand's stride along a line.
  Dims line_strides_;
  LoopNest nest_;
};

// A map reads such an operand in square tiles, which lines cannot.
bool is_transposed_across_lines(const ir::Value* operand) {
  const auto* transpose = operand->made_by<ir::Transpose>();
  return transpose != nullptr && transpose->permutation.back() != operand->rank() - 1;
}

bool reduces_last_axes(const ir::MapReduce& op) {
  const Dims& axes = op.reduce.axes;
  if (axes.empty()) return false;
  for (int64_t axis = axes.front(); axis < std::ssize(op.map.shape); ++axis) {
    if (op.map.shape[axis] != 1 && !std::ranges::binary_search(axes, axis)) return false;
  }
  return true;
}

}  // namespace

std::optional<Kernel> tuned_kernel(const ir::MapReduce& op, const ir::Node& node) {
  const Reducer* reducer = find_reducer(op.reduce.combine, op.map.formula.dtype());
  const auto has_strings = [](const ir::Instruction& each) { return each.dtype == DType::string; };
  if (reducer == nullptr || !reduces_last_axes(op) ||
      std::ranges::any_of(op.map.formula.code, has_strings) ||
      std::ranges::any_of(node.operands(), is_transposed_across_lines)) {
    return {};
  }
  return make_kernel("map_reduce", MapReduceKernel(op, node, *reducer), {}, op.map.shape);
}

}  // namespace ringlet::cpu
