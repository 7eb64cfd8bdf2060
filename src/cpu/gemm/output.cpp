#include "cpu/gemm/output.hpp"

#include "cpu/gemm/arithmetic.hpp"

namespace ringlet::cpu {
namespace {

Indexing indexing_of(Dims strides) {
  const int64_t column_step = strides.back();
  strides.pop_back();
  return {0, std::move(strides), column_step};
}

}  // namespace

Dims broadcast_strides(const runtime::View& view, size_t rank) {
  Dims strides(rank, 0);
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    if (view.shape[axis] != 1) strides[rank - view.shape.size() + axis] = view.strides[axis];
  }
  return strides;
}

Output::Output(const ir::Node& node) : formula_(*ir::epilogue_of(const_cast<ir::Op&>(node.op))) {
  if (node.operand(0)->dtype() != DType::f32) separate_.emplace(node);
  operands_.push_back({nullptr, separate_ ? 0 : float_bytes});
  for (size_t i = 2; i < node.operands().size(); ++i) {
    operands_.push_back({nullptr, size_of(node.operand(i)->dtype())});
  }
  operands_.push_back({nullptr, size_of(node.result()->dtype())});
}

std::vector<Indexing> Output::prepare(const runtime::Call& call) {
  const runtime::View& result = call.results[0];
  std::vector<Indexing> indexings{indexing_of(dense_strides(result.shape))};
  std::vector<bool> can_add{false};
  for (const runtime::View& operand : call.operands.subspan(2)) {
    indexings.push_back(indexing_of(broadcast_strides(operand, result.shape.size())));
    can_add.push_back(indexings.back().column_step == 1 || result.shape.back() == 1);
  }
  indexings.push_back(indexing_of({result.strides.begin(), result.strides.end()}));
  if (result.dtype == DType::f32) indexings.front() = indexings.back();
  if (separate_) return indexings;
  if (can_add != can_add_) {
    epilogue_ = Epilogue::divide(formula_, can_add);
    can_add_ = std::move(can_add);
  }
  sums_bytes_ = result.dtype == DType::f32 ? 0 : whole_lines(byte_count(DType::f32, result.shape));
  return indexings;
}

void Output::bind(const runtime::Call& call, std::byte* scratch) {
  for (size_t i = 2; i < call.operands.size(); ++i) operands_[i - 1].data = call.operands[i].data;
  operands_.back().data = call.results[0].data;
  operands_.front().data = sums_bytes_ == 0 ? call.results[0].data : scratch;
}

void Output::complete(const Strided* pointers, int64_t rows, int64_t columns) const {
  const Strided& result = pointers[operands_.size() - 1];
  auto* out = const_cast<std::byte*>(result.data);
  if (separate_) separate_->run({out, result.row, rows, columns}, {pointers, operands_.size() - 1});
  if (epilogue_.rest) epilogue_.rest->run(rows, columns, pointers, out, result.row);
}

}  // namespace ringlet::cpu
