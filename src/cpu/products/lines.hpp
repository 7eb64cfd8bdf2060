// Convolutions whose sums are too short for a Gemm's tiles, computed a line of results at a time:
// depthwise ones, and small filters on a few channels, as in a network's first layer.
#pragma once

#include <optional>

#include "cpu/products/line_kernels.hpp"
#include "cpu/products/output.hpp"
#include "cpu/products/panels.hpp"
#include "cpu/products/windows.hpp"

namespace ringlet::cpu {

class Lines {
 public:
  // The first axis counts images, and each axis's shifts rise evenly. A depthwise one has no
  // `channels`, as each filter reads only its own.
  Lines(std::vector<Windows::Axis> axes, std::optional<Channels> channels, const Panels& filters,
        std::vector<Stream> members, const ThreadPool& threads);

  int64_t scratch_bytes() const { return worker_bytes_ * workers_; }
  void run(const float* image, const std::byte* filters, const Output& output, std::byte* scratch,
           ThreadPool& threads) const;

 private:
  std::span<const FilterLine> list_lines(int64_t line, FilterLine* lines) const;
  void aim_corner(const Output& output, int64_t line, int64_t first, Strided* corner) const;

  std::vector<Windows::Axis> axes_;
  Panels filters_;
  std::vector<Stream> members_;
  ResultLine along_{};  // What all lines have in common.
  LineKernel kernel_;

  // Each line of results is cut into pieces that stay in L1 for the epilogue.
  int64_t piece_results_;
  int64_t pieces_of_line_;
  int64_t pieces_;
  int64_t tasks_;

  // A worker's scratch holds a corner and a list of lines.
  int64_t workers_;
  int64_t corner_bytes_;
  int64_t worker_bytes_;
};

}  // namespace ringlet::cpu
