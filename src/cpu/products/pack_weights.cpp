// Replaces the constant weights of products with panels, once for all their equal uses.
//
//   %w = const f32[512, 2048]         %w = packed "panels" f32[512, 2048]
//   %y = matmul %x, %w           =>   %y = matmul %x, %w
#include <map>

#include "cpu/products/kernels.hpp"
#include "cpu/products/products.hpp"
#include "cpu/products/weights.hpp"
#include "ir/builder.hpp"
#include "passes/weights.hpp"
#include "support/files.hpp"

namespace ringlet::cpu {
namespace {

std::optional<Tensor> pack_as(const Matrices& from, DType storage, ThreadPool& threads) {
  const Panels panels = Panels::of(from.rows(), from.columns, storage);
  Tensor data = Tensor::empty(panels.storage, {std::ssize(from.offsets), panels.matrix_step()});
  if (!pack(from, panels, data.data, threads)) return std::nullopt;
  return data;
}

// A 16-bit type that holds every value halves the bytes that decoding reads, and changes no result.
Tensor pack_narrowest(const Matrices& from, ThreadPool& threads) {
  if (from.dtype != DType::f32) return *pack_as(from, from.dtype, threads);
  constexpr int64_t sample_side = 16;
  Matrices sample = from;  // It rules out nearly all weights before any memory is touched.
  sample.offsets.resize(1);
  sample.depth = std::min(from.depth, sample_side);
  sample.columns = std::min(from.columns, sample_side);
  for (const DType storage : {DType::bf16, DType::f16}) {
    if (!pack_as(sample, storage, threads)) continue;
    if (std::optional<Tensor> data = pack_as(from, storage, threads)) return *data;
  }
  return *pack_as(from, DType::f32, threads);
}

bool repeats_elements(const Tensor& tensor) {
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.strides[axis] == 0 && tensor.shape[axis] > 1) return true;
  }
  return false;
}

class WeightPacker {
 public:
  WeightPacker(ThreadPool& threads, TiedTables& tables) : threads_(threads), tables_(tables) {}

  void visit(ir::Node& node) {
    if (!is_float_product(node)) return;
    const ir::Value* weights = node.operand(1);
    const std::optional<Tensor> source = passes::constant_weights(weights);
    if (!source || source->size() == 0) return;
    // A broadcast matrix would be multiplied in size, and matmul can read it as it is.
    if (node.is<ir::MatMul>() && repeats_elements(*source)) return;

    ir::Builder builder(node);
    ir::Node& packed = builder.insert(ir::Packed{
        std::string(panels_format), {microkernels().panel_width}, data_for(node, *source)});
    node.set_operand(1, packed.add_result(weights->type));
  }

 private:
  Tensor data_for(const ir::Node& node, const Tensor& source) {
    Matrices from = matrices_of(node.op, source.shape, source.strides);
    from.data = source.data;
    from.dtype = source.dtype;
    from.owner = source.owner;
    // A float32 convolution is seldom short of bandwidth.
    const bool may_narrow =
        may_be_narrow(node, source) && (source.dtype != DType::f32 || node.is<ir::MatMul>());
    Key key{from.data,
            {{static_cast<int64_t>(from.dtype), from.depth, from.columns, from.row_step,
              from.column_step, may_narrow ? 1 : 0},
             from.offsets,
             from.tap_offsets}};
    const auto [entry, is_new] = packed_.try_emplace(std::move(key));
    if (is_new) {
      entry->second =
          may_narrow ? pack_narrowest(from, threads_) : *pack_as(from, DType::f32, threads_);
      release_pages(source);
      if (node.is<ir::MatMul>() && source.rank() == 2) offer_as_table(source, entry->second);
    }
    return entry->second;
  }

  void offer_as_table(const Tensor& source, const Tensor& data) {
    if (source.dtype != DType::f32 && source.dtype != data.dtype) return;
    const Panels panels = Panels::of(source.shape[0], source.shape[1]);
    tables_.offer(source.transposed(Dims{1, 0}), data,
                  {.width = panels.width, .panel_step = panels.panel_step(), .run = panels.rows});
  }

  using Key = std::pair<const std::byte*, std::vector<Dims>>;
  ThreadPool& threads_;
  TiedTables& tables_;
  std::map<Key, Tensor> packed_;
};

}  // namespace

void pack_weights(ir::Function& function, ThreadPool& threads, TiedTables& tables) {
  WeightPacker packer(threads, tables);
  ir::walk(function, [&](ir::Node& node) { packer.visit(node); });
}

}  // namespace ringlet::cpu
