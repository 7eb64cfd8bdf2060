// Convolutions whose sums are too short for a Gemm's tiles, computed a line of results at a time:
// depthwise ones, others with narrow groups, and small filters on a few channels, as in a network's
// first layer.
#pragma once

#include "cpu/conv/line_kernels.hpp"
#include "cpu/gemm/output.hpp"
#include "cpu/gemm/panels.hpp"
#include "cpu/gemm/windows.hpp"

namespace ringlet::cpu {

class Lines {
 public:
  // The first axis counts images, and each axis's shifts rise evenly. The taps' weights start at
  // `first_row`.
  Lines(std::vector<Windows::Axis> axes, const Channels& channels, const Panels& filters,
        int64_t first_row, std::vector<Indexing> operands, const ThreadPool& threads);

  int64_t scratch_bytes() const { return worker_bytes_ * workers_; }
  void run(const float* image, const std::byte* filters, const Output& output, std::byte* scratch,
           ThreadPool& threads) const;

 private:
  std::span<const FilterLine> list_lines(int64_t line, FilterLine* lines) const;
  void aim_pointers(const Output& output, int64_t line, int64_t first, Strided* pointers) const;

  std::vector<Windows::Axis> axes_;
  Panels filters_;
  int64_t first_row_;
  std::vector<Indexing> operands_;
  ResultLine along_{};  // What all lines have in common.
  LineKernel kernel_;

  // Each line of results is cut into pieces that stay in L1 for the epilogue.
  int64_t piece_results_;
  int64_t pieces_of_line_;
  int64_t pieces_;
  int64_t tasks_;

  // A worker's scratch holds tile pointers and a list of lines.
  int64_t workers_;
  int64_t pointers_bytes_;
  int64_t worker_bytes_;
};

}  // namespace ringlet::cpu
