// The reduce kernel.
#include <algorithm>
#include <array>

#include "cpu/kernels.hpp"
#include "cpu/scan.hpp"

namespace ringlet::cpu {
namespace {

// A long axis is cut into chunks of about this size, which threads can share, and which stay in L1
// while strips of their columns are read.
constexpr int64_t reduced_chunk_bytes = int64_t{16} * 1024;
// With fewer rows in a chunk, its totals would add much to the traffic.
constexpr int64_t min_chunk_rows = 16;
// Up to this many columns fill too little of a vector, and are quick to transpose.
constexpr int64_t max_narrow_columns = 4;

// Reduces one run of neighbouring axes at a time, innermost first, through scratch memory.
class ReduceKernel {
 public:
  ReduceKernel(const ir::Reduce& op, DType dtype, const Combiner& combiner)
      : axes_(op.axes),
        size_(size_of(dtype)),
        reducer_(find_reducer(op.combine, dtype == DType::boolean ? DType::u8 : dtype)),
        scan_(op.combine, dtype, combiner, Scan::Keeps::last_total) {}

  void prepare(const Call& call) {
    const View& x = call.operands[0];
    stages_.clear();
    int64_t remaining = x.size();
    Stage run;
    for (int axis = x.rank(); remaining > 0 && axis-- > 0;) {
      const int64_t extent = x.shape[axis];
      if (std::ranges::binary_search(axes_, axis)) {
        run.extent *= extent;
      } else if (extent > 1) {
        add_stages(run, remaining);
        run.inner *= extent;
      }
    }
    add_stages(run, remaining);
    if (stages_.empty()) {
      // Each result is the total of one element, or of none.
      Stage& only = stages_.emplace_back();
      only.inner = call.results[0].size();
      only.extent = remaining > 0 ? 1 : 0;
    }
  }

  void run(Call& call) const {
    const std::byte* from = call.operands[0].data;
    if (stages_.size() > 1) {
      // Each stage shrinks the data, so two buffers of the first one's size take turns.
      const int64_t bytes = stages_[0].lines() * stages_[0].chunks * size_;
      std::byte* scratch = call.scratch(2 * bytes);
      for (size_t i = 0; i + 1 < stages_.size(); ++i) {
        std::byte* to = scratch + static_cast<int64_t>(i % 2) * bytes;
        run_stage(stages_[i], from, to, *call.threads);
        from = to;
      }
    }
    run_stage(stages_.back(), from, call.results[0].data, *call.threads);
  }

 private:
  // Gives [outer, chunks, inner].
  struct Stage : AroundAxis {
    int64_t chunk = 0;  // Positions along the axis, in all chunks but the last.
    int64_t chunks = 1;
  };

  // Adds the stages that bring the run's extent down to 1.
  void add_stages(Stage& run, int64_t& remaining) {
    if (run.extent == 1) return;
    remaining /= run.extent;
    run.outer = remaining / run.inner;
    run.chunk = std::max(reduced_chunk_bytes / size_ / run.inner, min_chunk_rows);
    for (; run.extent > 1; run.extent = run.chunks) {
      const bool is_cut = reducer_ != nullptr && run.extent > 2 * run.chunk;
      run.chunks = is_cut ? (run.extent + run.chunk - 1) / run.chunk : 1;
      stages_.push_back(run);
    }
  }

  void run_stage(const Stage& stage, const std::byte* x, std::byte* out,
                 ThreadPool& threads) const {
    if (reducer_ == nullptr || stage.extent == 0) return scan_.run(stage, x, out, threads);
    const int64_t row_bytes = stage.inner * size_;
    if (stage.chunks > 1) {
      const auto run_chunks = [&](int64_t begin, int64_t end) {
        for (int64_t index = begin; index < end; ++index) {
          const int64_t top = index % stage.chunks * stage.chunk;
          run_chunk(x + (index / stage.chunks * stage.extent + top) * row_bytes,
                    std::min(stage.chunk, stage.extent - top), stage.inner,
                    out + index * row_bytes);
        }
      };
      return for_ranges(threads, stage.outer * stage.chunks, stage.chunk * stage.inner, run_chunks);
    }
    if (stage.outer > 1 || stage.inner == 1) {
      const auto run_slabs = [&](int64_t begin, int64_t end) {
        combine(x + begin * stage.extent * row_bytes, end - begin, stage.extent, stage.inner,
                stage.inner, out + begin * row_bytes);
      };
      return for_ranges(threads, stage.outer, stage.extent * stage.inner, run_slabs);
    }
    constexpr int64_t strip = 64;
    const int64_t strips = (stage.inner + strip - 1) / strip;
    for_ranges(threads, strips, strip * stage.extent, [&](int64_t begin, int64_t end) {
      const int64_t left = begin * strip;
      combine(x + left * size_, 1, stage.extent, stage.inner,
              std::min(end * strip, stage.inner) - left, out + left * size_);
    });
  }

  void run_chunk(const std::byte* x, int64_t rows, int64_t columns, std::byte* out) const {
    if (columns == 1 || columns > max_narrow_columns) {
      return combine(x, 1, rows, columns, columns, out);
    }
    alignas(64) std::array<std::byte, reduced_chunk_bytes> lines;
    copy_matrix(size_, columns, rows, {x, 1, columns}, lines.data(), rows);
    reducer_->along_rows(lines.data(), columns, rows, out);
  }

  // Combines the rows of each of some dense matrices, in their first `width` columns.
  void combine(const std::byte* x, int64_t matrices, int64_t rows, int64_t columns, int64_t width,
               std::byte* out) const {
    static constexpr std::array<int64_t, 1> origin{0};
    if (columns > 1) {
      reducer_->across_rows(x, {origin, rows, columns}, width, matrices, rows * columns, out,
                            width);
    } else if (rows > max_narrow_columns || matrices < 64) {
      reducer_->along_rows(x, matrices, rows, out);
    } else {
      combine_narrow_rows(x, matrices, rows, out);
    }
  }

  void combine_narrow_rows(const std::byte* x, int64_t rows, int64_t length, std::byte* out) const {
    alignas(64) std::array<std::byte, reduced_chunk_bytes> columns;
    const int64_t height = reduced_chunk_bytes / max_narrow_columns / size_;
    for (int64_t top = 0; top < rows; top += height) {
      const int64_t count = std::min(height, rows - top);
      copy_matrix(size_, length, count, {x + top * length * size_, 1, length}, columns.data(),
                  count);
      combine(columns.data(), 1, length, count, count, out + top * size_);
    }
  }

  Dims axes_;
  int64_t size_;
  const Reducer* reducer_;  // Preferred, if there is one.
  Scan scan_;               // Products need their order, since a part of one may overflow.
  std::vector<Stage> stages_;
};

}  // namespace

std::optional<Kernel> tuned_kernel(const ir::Reduce& op, const ir::Node& node) {
  const DType dtype = node.operand(0)->dtype();
  const auto combiner = find_combiner(op.combine, dtype);
  if (!combiner) return {};
  return make_kernel("reduce", ReduceKernel(op, dtype, *combiner), {Needs::dense});
}

}  // namespace ringlet::cpu
