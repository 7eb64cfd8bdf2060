// Combines the elements along one axis strictly in order, many lines at a time.
#pragma once

#include "cpu/combiner.hpp"
#include "cpu/loop_nest.hpp"
#include "cpu/simd/reducers.hpp"

namespace ringlet::cpu {

class Scan {
 public:
  enum class Keeps : uint8_t { all_totals, last_total };

  Scan(ir::Combine combine, DType dtype, const Combiner& combiner, Keeps keeps)
      : size_(size_of(dtype)),
        keeps_all_(keeps == Keeps::all_totals),
        is_float_(is_float(dtype)),
        combiner_(combiner),
        scanner_(find_scanner(combine, dtype)) {}

  // Both are dense. If all totals are kept, `out` may be `x`.
  void run(const AroundAxis& shape, const std::byte* x, std::byte* out, ThreadPool& threads) const;

 private:
  void run_line(const AroundAxis& shape, int64_t line, const std::byte* x, std::byte* out) const;
  void run_strip(const AroundAxis& shape, int64_t line, int64_t lines, const std::byte* x,
                 std::byte* out) const;
  void run_rows(int64_t length, int64_t lines, const std::byte* x, std::byte* out) const;

  int64_t size_;
  bool keeps_all_;
  bool is_float_;
  Combiner combiner_;
  Scanner scanner_;  // Preferred, if there is one.
};

}  // namespace ringlet::cpu
