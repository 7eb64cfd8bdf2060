// The map kernel: a compiled formula, over a nest of loops.
#include <alloca.h>

#include <algorithm>

#include "cpu/elementwise/compiled_formula.hpp"
#include "cpu/elementwise/short_row.hpp"
#include "cpu/kernels.hpp"
#include "cpu/loop_nest.hpp"

namespace ringlet::cpu {
namespace {

// The operand's stride along an axis of the result that it broadcasts to.
int64_t broadcast_stride(const View& operand, size_t axis, size_t rank) {
  if (axis + operand.shape.size() < rank) return 0;
  const size_t own = axis + operand.shape.size() - rank;
  return operand.shape[own] == 1 ? 0 : operand.strides[own];
}

class MapKernel {
 public:
  MapKernel(const ir::Node& node, const ir::Formula& formula)
      : formula_(formula), operands_(node.operands().size()) {
    for (const ir::Value* operand : node.operands()) sizes_.push_back(size_of(operand->dtype()));
    sizes_.push_back(size_of(formula.dtype()));
  }

  // The nest's tensors are the operands and then the result.
  void prepare(const Call& call) {
    const View& result = call.results[0];
    const size_t count = operands_.size();
    const int64_t tasks = task_count(*call.threads, result.size() * formula_.code().work);
    nest_.plan(result.shape, count + 1, tasks, [&](size_t tensor, size_t axis) {
      return broadcast_stride(tensor < count ? call.operands[tensor] : result, axis,
                              result.shape.size());
    });
    for (size_t i = 0; i < count; ++i) {
      operands_[i] = {nullptr, nest_.row_stride(i), nest_.column_stride(i)};
    }
    rows_ = nest_.rows();
    columns_ = nest_.columns();
    out_row_ = nest_.row_stride(count);
    is_short_ =
        nest_.is_one_piece() && rows_ == 1 && short_row_.plan(formula_.code(), columns_, operands_);
  }

  void run(Call& call) {
    if (!is_short_) return run_nest(call);
    short_row_.run([&](int operand) { return call.operands[operand].data; }, call.results[0].data);
  }

 private:
  [[gnu::noinline]] void run_nest(const Call& call) {
    const View* view = call.operands.data();
    for (Strided& operand : operands_) operand.data = (view++)->data;
    std::byte* out = call.results[0].data;
    if (nest_.is_one_piece()) return formula_.run(rows_, columns_, operands_.data(), out, out_row_);
    nest_.for_pieces(*call.threads, [&](const LoopNest::Piece& piece) { run_piece(piece, out); });
  }

  void run_piece(const LoopNest::Piece& piece, std::byte* out) const {
    const size_t count = operands_.size();
    auto* moved = static_cast<Strided*>(alloca((count + 1) * sizeof(Strided)));
    for (size_t i = 0; i < count; ++i) {
      moved[i] = operands_[i];
      moved[i].data += nest_.offset(piece, i) * sizes_[i];
    }
    out += nest_.offset(piece, count) * sizes_[count];
    formula_.run(piece.rows, piece.columns, moved, out, out_row_);
  }

  bool is_short_ = false;
  ShortRow short_row_;
  CompiledFormula formula_;
  std::vector<Strided> operands_;
  int64_t rows_ = 0;
  int64_t columns_ = 0;
  int64_t out_row_ = 0;
  LoopNest nest_;
  Dims sizes_;  // Of an element of each of the nest's tensors.
};

}  // namespace

Kernel tuned_kernel(const ir::Map& op, const ir::Node& node) {
  Kernel kernel = make_kernel("map", MapKernel(node, op.formula));
  for (int i = 0; i < std::ssize(node.operands()); ++i) kernel.may_overwrite.push_back(i);
  kernel.writes_columns = true;
  return kernel;
}

}  // namespace ringlet::cpu
