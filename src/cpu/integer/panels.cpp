#include "cpu/integer/panels.hpp"

#include <algorithm>
#include <array>

#include "cpu/parallel.hpp"
#include "cpu/products/panels.hpp"

namespace ringlet::cpu::integer {

Panels::Panels(const Microkernels& kernels, const ir::Op& op, DType a, DType b, DimsView shape)
    : kernels_(&kernels),
      is_conv_(std::holds_alternative<ir::Conv>(op)),
      shifts_a_(a == DType::i8),
      flip_(b == DType::u8 ? 0x80 : 0) {
  if (is_conv_) {
    matrices_ = std::get<ir::Conv>(op).groups;
    depth_ = element_count(shape.subspan(1));
    columns_ = shape[0] / matrices_;
  } else {
    matrices_ = element_count(shape.first(shape.size() - 2));
    depth_ = shape[shape.size() - 2];
    columns_ = shape.back();
  }
  panel_bytes_ = kernels.panel_bytes(groups());
}

void Panels::set_source(DimsView shape, DimsView strides) {
  if (is_conv_) {
    column_step_ = strides[0];
    matrix_offsets_ = offsets_of(Dims{matrices_}, Dims{columns_ * column_step_});
    depth_offsets_ = offsets_of(shape.subspan(1), strides.subspan(1));
  } else {
    const size_t batch = shape.size() - 2;
    column_step_ = strides.back();
    matrix_offsets_ = offsets_of(shape.first(batch), strides.first(batch));
    depth_offsets_ = offsets_of(shape.subspan(batch, 1), strides.subspan(batch, 1));
  }
  ones_.resize(groups());
  kernels_->stage(std::vector<uint8_t>(depth_, 1).data(), depth_, 0, ones_.data());
}

void Panels::pack(const std::byte* source, std::byte* to, ThreadPool& threads) const {
  // Neighbouring panels are packed together, so that a row-major source is read by whole lines.
  const int64_t run = column_step_ == 1 ? 256 / kernels_->width : 1;
  const int64_t runs = (count() + run - 1) / run;
  for_ranges(threads, matrices_ * runs, run * panel_bytes(), [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      const int64_t matrix = index / runs;
      const int64_t first = index % runs * run;
      pack_run(reinterpret_cast<const uint8_t*>(source) + matrix_offsets_[matrix], first,
               std::min(first + run, count()), to + matrix * matrix_bytes());
    }
  });
}

void Panels::pack_run(const uint8_t* matrix, int64_t first, int64_t end, std::byte* to) const {
  const int64_t width = kernels_->width;
  const int64_t size = kernels_->group;
  const int64_t step = panel_bytes();
  std::array<const uint8_t*, 4> rows{};
  for (int64_t group = 0, last = groups(); group < last; ++group) {
    const bool is_plain = column_step_ == 1 && (group + 1) * size <= depth_;
    for (int64_t i = 0; is_plain && i < size; ++i)
      rows[i] = matrix + depth_offsets_[group * size + i];
    for (int64_t panel = first; panel < end; ++panel) {
      auto* out = reinterpret_cast<uint8_t*>(to + panel * step) + width * (4 + group * size);
      if (is_plain && (panel + 1) * width <= columns_) {
        kernels_->interleave(rows.data(), panel * width, flip_, out);
      } else {
        pack_group(matrix, group, panel * width, out);
      }
    }
  }
  for (int64_t panel = first; panel < end; ++panel) {
    kernels_->mark(to + panel * step, groups());
    write_column_terms(to + panel * step);
  }
}

void Panels::pack_group(const uint8_t* matrix, int64_t group, int64_t column, uint8_t* to) const {
  const int64_t size = kernels_->group;
  const int64_t columns = std::min(kernels_->width, columns_ - column);
  const int64_t depths = std::min(size, depth_ - group * size);
  const int64_t step = column_step_;
  const uint8_t flip = flip_;
  if (columns < kernels_->width || depths < size) std::fill_n(to, kernels_->width * size, 0);
  for (int64_t i = 0; i < depths; ++i) {
    const uint8_t* from = matrix + depth_offsets_[group * size + i] + column * step;
#pragma GCC unroll 4
    for (int64_t j = 0; j < columns; ++j) to[j * size + i] = from[j * step] ^ flip;
  }
}

// -alpha * sum(b). Multiplying by a row of ones gives the sums.
void Panels::write_column_terms(std::byte* panel) const {
  const std::span terms(reinterpret_cast<int32_t*>(panel), kernels_->width);
  std::ranges::fill(terms, 0);
  if (!shifts_a_) return;
  const auto shifts = static_cast<int32_t>(flip_ * depth_);
  kernels_->multiply({ones_.data(), &shifts, 1, groups(), panel, terms.data(), 0});
  for (int32_t& term : terms) term = static_cast<int32_t>(int64_t{-128} * term);
}

}  // namespace ringlet::cpu::integer
