// Scans, and the cumulative kernel.
#include "cpu/scan.hpp"

#include <algorithm>
#include <array>

#include "cpu/kernels.hpp"

namespace ringlet::cpu {
namespace {

// A block is this large, so that it is in L1 for all its vectors of columns.
constexpr int64_t scan_block_bytes = int64_t{8} * 1024;
constexpr int64_t widest_scan = 1024;
// Rows are transposed this many at a time.
constexpr int64_t scanned_rows = 16;

struct CumulativeKernel {
  int64_t axis;
  Scan scan;
  AroundAxis shape;

  void prepare(const Call& call) { shape = AroundAxis(call.operands[0].shape, axis); }

  void run(Call& call) const {
    scan.run(shape, call.operands[0].data, call.results[0].data, *call.threads);
  }
};

}  // namespace

void Scan::run(const AroundAxis& shape, const std::byte* x, std::byte* out,
               ThreadPool& threads) const {
  const bool is_simd = scanner_ != nullptr && shape.extent > 0;
  // A sum of integers takes one cycle for each, which transposing cannot beat.
  const bool transposes = is_simd && is_float_ && shape.inner == 1;
  const int64_t result_row = keeps_all_ ? shape.extent : 1;
  // Threads share whole strips, since parts of a short row would pass between their caches.
  const int64_t group = shape.inner > 1 ? std::min(shape.inner, widest_scan)
                        : transposes && shape.outer >= scanned_rows ? scanned_rows
                                                                    : 1;
  const auto run_groups = [&](int64_t begin, int64_t end) {
    end = std::min(end * group, shape.lines());
    for (int64_t line = begin * group, lines = 0; line < end; line += lines) {
      if (is_simd && shape.inner > 1) {
        lines = std::min({widest_scan, end - line, shape.inner - line % shape.inner});
        run_strip(shape, line, lines, x, out);
      } else if (transposes && line + scanned_rows <= end) {
        lines = scanned_rows;
        run_rows(shape.extent, lines, x + line * shape.extent * size_,
                 out + line * result_row * size_);
      } else {
        lines = 1;
        run_line(shape, line, x, out);
      }
    }
  };
  for_ranges(threads, (shape.lines() + group - 1) / group, group * shape.extent * 2, run_groups);
}

void Scan::run_line(const AroundAxis& shape, int64_t line, const std::byte* x,
                    std::byte* out) const {
  const int64_t start = shape.start_of(line) * size_;
  if (keeps_all_) return combiner_.running(x + start, shape.extent, shape.inner, out + start);
  combiner_.total(x + start, shape.extent, shape.inner, out + line * size_);
}

// The lines are neighbouring columns of one matrix.
void Scan::run_strip(const AroundAxis& shape, int64_t line, int64_t lines, const std::byte* x,
                     std::byte* out) const {
  alignas(64) std::array<int64_t, widest_scan> totals;
  const int64_t height = std::max<int64_t>(scan_block_bytes / (lines * size_), 4);
  const int64_t start = shape.start_of(line);
  for (int64_t top = 0; top < shape.extent; top += height) {
    const int64_t at = start + top * shape.inner;
    scanner_({std::min(height, shape.extent - top), lines, x + at * size_, shape.inner,
              out + (keeps_all_ ? at : line) * size_, keeps_all_ ? shape.inner : 0, totals.data(),
              top == 0});
  }
}

// The lines are dense rows, which become the columns of a block.
void Scan::run_rows(int64_t length, int64_t lines, const std::byte* x, std::byte* out) const {
  alignas(64) std::array<int64_t, scanned_rows> totals;
  alignas(64) std::array<std::byte, scan_block_bytes> block;
  const int64_t height = scan_block_bytes / (lines * size_);
  for (int64_t top = 0; top < length; top += height) {
    const int64_t rows = std::min(height, length - top);
    copy_matrix(size_, rows, lines, {x + top * size_, 1, length}, block.data(), lines);
    scanner_({rows, lines, block.data(), lines, keeps_all_ ? block.data() : out,
              keeps_all_ ? lines : 0, totals.data(), top == 0});
    if (keeps_all_) {
      copy_matrix(size_, lines, rows, {block.data(), 1, lines}, out + top * size_, length);
    }
  }
}

std::optional<Kernel> tuned_kernel(const ir::Cumulative& op, const ir::Node& node) {
  const DType dtype = node.operand(0)->dtype();
  const auto combiner = find_combiner(op.combine, dtype);
  if (!combiner) return {};
  const Scan scan(op.combine, dtype, *combiner, Scan::Keeps::all_totals);
  return in_place(make_kernel("cumulative", CumulativeKernel{op.axis, scan}, {Needs::dense}));
}

}  // namespace ringlet::cpu
