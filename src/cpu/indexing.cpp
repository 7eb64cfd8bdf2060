// The gather and scatter kernels. Both check every index before they touch an element.
#include <algorithm>
#include <cstring>

#include "cpu/combiner.hpp"
#include "cpu/kernels.hpp"
#include "cpu/loop_nest.hpp"
#include "cpu/tied_tables.hpp"
#include "support/error.hpp"

namespace ringlet::cpu {
namespace {

template <class Index>
void add_offsets(const Index* indices, int64_t extent, int64_t stride, std::span<int64_t> offsets) {
  for (size_t i = 0; i < offsets.size(); ++i) {
    const int64_t index = indices[i];
    const int64_t position = index < 0 ? index + extent : index;
    if (position < 0 || position >= extent) {
      fail(ErrorKind::run_error, "index {} is out of range for an axis of extent {}", index,
           extent);
    }
    offsets[i] += position * stride;
  }
}

// The byte offset in `table` of each pick: of each position of the indices, which are dense.
DimsView find_picks(const Call& call, const View& table, int64_t axis,
                    std::span<const View> indices, int64_t count, int64_t size) {
  const std::span offsets(reinterpret_cast<int64_t*>(call.scratch(count * 8)), count);
  std::ranges::fill(offsets, 0);
  for (const View& index : indices) {
    const int64_t extent = table.shape[axis];
    const int64_t stride = table.strides[axis++] * size;
    if (index.dtype == DType::i64) {
      add_offsets(index.as<int64_t>(), extent, stride, offsets);
    } else {
      add_offsets(index.as<int32_t>(), extent, stride, offsets);
    }
  }
  return offsets;
}

// Calls `visit` with the number, as a compile-time constant if it is a common one.
template <class Visit>
void with_known_bytes(int64_t bytes, const Visit& visit) {
  switch (bytes) {
    case 1: return visit(std::integral_constant<int64_t, 1>());
    case 4: return visit(std::integral_constant<int64_t, 4>());
    case 8: return visit(std::integral_constant<int64_t, 8>());
    case 16: return visit(std::integral_constant<int64_t, 16>());
    default: return visit(bytes);
  }
}

struct TiedGatherKernel {
  PanelRows rows;
  DType storage;

  void prepare(const Call& /*call*/) {}

  void run(Call& call) const {
    const View& table = call.operands[0];
    const int64_t count = call.operands[1].size();
    const int64_t length = table.size() / table.shape[0];
    const int64_t bytes = length * size_of(table.dtype);
    const DimsView picks = find_picks(call, table, 0, call.operands.subspan(1), count, 1);
    for_ranges(*call.threads, count, 8 * length, [&](int64_t begin, int64_t end) {
      for (int64_t pick = begin; pick < end; ++pick) {
        rows.read(table.data, storage, picks[pick] / length, table.dtype, bytes,
                  call.results[0].data + pick * bytes);
      }
    });
  }
};

// Many picks of contiguous chunks are copied chunk by chunk. Otherwise each pick is one strided
// copy, over the axes on both sides of the indexed ones.
class GatherKernel {
 public:
  explicit GatherKernel(int64_t axis) : axis_(axis) {}

  void prepare(const Call& call) {
    const View& x = call.operands[0];
    const View& result = call.results[0];
    const size_t inner_axis = axis_ + call.operands.size() - 1;
    const DimsView inner = x.shape.subspan(inner_axis);
    const DimsView inner_strides = x.strides.subspan(inner_axis);
    size_ = size_of(x.dtype);
    pick_count_ = call.operands[1].size();
    chunk_bytes_ = byte_count(x.dtype, inner);
    by_chunks_ = pick_count_ > 1 && is_dense(inner, inner_strides);
    if (by_chunks_) {
      const int64_t rows = element_count(x.shape.first(axis_));
      const int64_t tasks = task_count(*call.threads, rows * pick_count_ * work_per_pick());
      outer_.plan(x.shape.first(axis_), 2, rows >= tasks ? tasks : 1,
                  [&](size_t tensor, size_t axis) {
                    return (tensor == 0 ? x : result).strides[axis] * size_;
                  });
      return;
    }
    join(shape_, x.shape, inner);
    join(from_strides_, x.strides, inner_strides);
    join(to_strides_, result.strides, result.strides.last(inner.size()));
    copy_.plan(size_, shape_, from_strides_, to_strides_, call.threads);
  }

  void run(Call& call) const {
    const View& x = call.operands[0];
    const DimsView picks = find_picks(call, x, axis_, call.operands.subspan(1), pick_count_, size_);
    std::byte* out = call.results[0].data;
    if (by_chunks_) return run_by_chunks(x.data, picks, out, *call.threads);
    for (const int64_t pick : picks) {
      copy_.run(x.data + pick, out, *call.threads);
      out += chunk_bytes_;
    }
  }

 private:
  int64_t work_per_pick() const { return 4 + chunk_bytes_ / 4; }

  void join(Dims& joined, DimsView outer, DimsView inner) const {
    joined.assign(outer.begin(), outer.begin() + axis_);
    joined.insert(joined.end(), inner.begin(), inner.end());
  }

  void run_by_chunks(const std::byte* x, DimsView picks, std::byte* out,
                     ThreadPool& threads) const {
    outer_.for_pieces(threads, [&](const LoopNest::Piece& piece) {
      for (int64_t row = 0; row < piece.rows; ++row) {
        const LoopNest::Piece line{piece.matrix, piece.row + row, 1, piece.column, piece.columns};
        const std::byte* from = x + outer_.offset(line, 0);
        std::byte* to = out + outer_.offset(line, 1);
        for (int64_t column = 0; column < piece.columns; ++column) {
          copy_chunks(from + column * outer_.column_stride(0), picks,
                      to + column * outer_.column_stride(1), threads);
        }
      }
    });
  }

  void copy_chunks(const std::byte* from, DimsView picks, std::byte* to,
                   ThreadPool& threads) const {
    for_ranges(threads, pick_count_, work_per_pick(), [=, this](int64_t begin, int64_t end) {
      with_known_bytes(chunk_bytes_, [=](auto bytes) {
        for (int64_t i = begin; i < end; ++i) std::memcpy(to + i * bytes, from + picks[i], bytes);
      });
    });
  }

  int64_t axis_;
  int64_t size_ = 0;
  int64_t pick_count_ = 0;
  int64_t chunk_bytes_ = 0;  // What one pick gives for one position of the outer axes.
  bool by_chunks_ = false;
  LoopNest outer_;  // In bytes.
  StridedCopy copy_;
  Dims shape_, from_strides_, to_strides_;
};

struct ScatterKernel {
  int64_t axis;
  std::optional<Combiner> combiner;  // None to replace.
  StridedCopy copy;
  int64_t size = 0;
  int64_t outer = 0;
  int64_t slab_bytes = 0;  // Of the result, for each position of the outer axes.
  int64_t pick_count = 0;
  int64_t chunk = 0;

  void prepare(const Call& call) {
    const View& x = call.operands[0];
    size = size_of(x.dtype);
    copy.plan(size, x.shape, x.strides, call.results[0].strides, call.threads);
    outer = element_count(x.shape.first(axis));
    slab_bytes = byte_count(x.dtype, x.shape.subspan(axis));
    pick_count = call.operands[2].size();
    chunk = element_count(x.shape.subspan(axis + call.operands.size() - 2));
  }

  void run(Call& call) const {
    const View& result = call.results[0];
    const DimsView picks =
        find_picks(call, result, axis, call.operands.subspan(2), pick_count, size);
    if (call.operands[0].data != result.data) {
      copy.run(call.operands[0].data, result.data, *call.threads);
    }
    with_known_bytes(chunk * size, [&](auto bytes) {
      const std::byte* update = call.operands[1].data;
      for (int64_t slab = 0; slab < outer; ++slab) {
        std::byte* to = result.data + slab * slab_bytes;
        for (const int64_t pick : picks) {
          if (combiner) {
            combiner->merge(update, chunk, to + pick);
          } else {
            std::memcpy(to + pick, update, bytes);
          }
          update += bytes;
        }
      }
    });
  }
};

}  // namespace

Kernel tuned_kernel(const ir::Gather& op, const ir::Node& node) {
  if (const auto* packed = node.operand(0)->made_by<ir::Packed>()) {
    const TiedGatherKernel state{PanelRows::of(packed->parameters), packed->data.dtype};
    return make_kernel("tied_gather", state, {Needs::any_strides, Needs::dense});
  }
  std::vector<Needs> needs(node.operands().size(), Needs::dense);
  // A mapped table stays where it is. A view of a computed one is read in place, however strided.
  needs[0] = constant_of(node.operand(0)) != nullptr ? Needs::dense_bytes : Needs::any_strides;
  return make_kernel("gather", GatherKernel(op.axis), std::move(needs));
}

std::optional<Kernel> tuned_kernel(const ir::Scatter& op, const ir::Node& node) {
  const auto combiner = find_combiner(op.combine, node.operand(0)->dtype());
  if (!combiner && op.combine != ir::Combine::replace) return {};
  std::vector<Needs> needs(node.operands().size(), Needs::dense);
  needs[0] = Needs::any_strides;
  return in_place(make_kernel("scatter", ScatterKernel{op.axis, combiner}, std::move(needs)));
}

}  // namespace ringlet::cpu
