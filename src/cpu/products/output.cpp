#include "cpu/products/output.hpp"

#include "cpu/products/arithmetic.hpp"

namespace ringlet::cpu {
namespace {

Stream stream_of(Dims strides) {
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
  members_.push_back({nullptr, sizeof(float)});
  for (size_t i = 2; i < node.operands().size(); ++i) {
    members_.push_back({nullptr, size_of(node.operand(i)->dtype())});
  }
  members_.push_back({nullptr, size_of(node.result()->dtype())});
}

std::vector<Stream> Output::prepare(const runtime::Call& call) {
  const runtime::View& result = call.results[0];
  std::vector<Stream> streams{stream_of(dense_strides(result.shape))};
  std::vector<bool> can_add{false};
  for (const runtime::View& operand : call.operands.subspan(2)) {
    streams.push_back(stream_of(broadcast_strides(operand, result.shape.size())));
    can_add.push_back(streams.back().column_step == 1 || result.shape.back() == 1);
  }
  streams.push_back(stream_of({result.strides.begin(), result.strides.end()}));
  if (result.dtype == DType::f32) streams.front() = streams.back();
  if (can_add != can_add_) {
    epilogue_ = Epilogue::divide(formula_, can_add);
    can_add_ = std::move(can_add);
  }
  sums_bytes_ = result.dtype == DType::f32 ? 0 : whole_lines(byte_count(DType::f32, result.shape));
  return streams;
}

void Output::bind(const runtime::Call& call, std::byte* scratch) {
  for (size_t i = 2; i < call.operands.size(); ++i) members_[i - 1].data = call.operands[i].data;
  members_.back().data = call.results[0].data;
  members_.front().data = sums_bytes_ == 0 ? call.results[0].data : scratch;
}

void Output::complete(const Strided* corner, int64_t rows, int64_t columns) const {
  if (!epilogue_.rest) return;
  const Strided& result = corner[members_.size() - 1];
  epilogue_.rest->run(rows, columns, corner, const_cast<std::byte*>(result.data), result.row);
}

}  // namespace ringlet::cpu
