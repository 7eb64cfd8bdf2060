// The gather kernels.
#include <cstring>

#include "cpu/gemm/formats/formats.hpp"
#include "cpu/indexing/picks.hpp"
#include "cpu/parallel.hpp"

namespace ringlet::cpu {
namespace {

struct TiedGatherKernel {
  PackedForm form;

  void prepare(const Call& /*call*/) {}

  void run(Call& call) const {
    const View& table = call.operands[0];
    const View& indices = call.operands[1];
    const int64_t length = table.size() / table.shape[0];
    const int64_t bytes = length * size_of(table.dtype);
    for_ranges(*call.threads, indices.size(), 8 * length, [&](int64_t begin, int64_t end) {
      for (int64_t pick = begin; pick < end; ++pick) {
        const int64_t index =
            indices.dtype == DType::i64 ? indices.as<int64_t>()[pick] : indices.as<int32_t>()[pick];
        form.format->gather_row(form.layout, table.data, checked_position(index, table.shape[0]),
                                table.dtype, call.results[0].data + pick * bytes);
      }
    });
  }
};

void read_row(const std::byte* row, DimsView columns, auto bytes, std::byte* out) {
  const int64_t* column = columns.data();
  const int64_t* end = column + columns.size();
  for (; end - column >= 4; column += 4, out += 4 * bytes) {
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) std::memcpy(out + i * bytes, row + column[i], bytes);
  }
  for (; column != end; ++column, out += bytes) std::memcpy(out, row + *column, bytes);
}

void read_picks(const Picks& picks, std::byte* table, std::byte* packed) {
  const DimsView rows = picks.rows;
  const int64_t row_bytes = std::ssize(picks.columns) * picks.bytes;
  with_known_bytes(picks.bytes, [=, columns = picks.columns](auto bytes) {
    std::byte* out = packed;
    for (size_t row = 0; row < rows.size(); ++row, out += row_bytes) {
      // An enlarged image repeats its rows.
      if (row_bytes >= 64 && row > 0 && rows[row] == rows[row - 1]) {
        std::memcpy(out, out - row_bytes, row_bytes);
      } else {
        read_row(table + rows[row], columns, bytes, out);
      }
    }
  });
}

struct GatherKernel {
  int64_t axis;
  PickPlan picks;

  void prepare(const Call& call) { picks.plan(call.operands[0], axis, call.operands.subspan(1)); }

  void run(Call& call) const {
    const int64_t work = 4 + picks.chunk_bytes() / 4;
    for_ranges(*call.threads, picks.count(), work, [&](int64_t begin, int64_t end) {
      picks.walk(call.operands.subspan(1), begin, end, read_picks, call.operands[0].data,
                 call.results[0].data);
    });
  }
};

}  // namespace

Kernel tuned_kernel(const ir::Gather& op, const ir::Node& node) {
  if (const auto* packed = node.operand(0)->made_by<ir::Packed>()) {
    const TiedGatherKernel state{PackedForm::of(*packed)};
    return make_kernel("tied_gather", state, {Needs::any_strides, Needs::dense});
  }
  // A mapped table stays where it is. A view of a computed one is read in place, however strided.
  const bool is_constant = constant_of(node.operand(0)) != nullptr;
  return make_kernel("gather", GatherKernel{op.axis},
                     {is_constant ? Needs::dense_bytes : Needs::any_strides});
}

}  // namespace ringlet::cpu
