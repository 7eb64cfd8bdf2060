// The map kernel: compiled formulas, one for each result, over one nest of loops.
#include <alloca.h>

#include <algorithm>
#include <array>

#include "cpu/elementwise/compiled_formula.hpp"
#include "cpu/elementwise/join_maps.hpp"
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

// The nest's tensors are the kernel's operands and then its results.
class MapKernel {
 public:
  // The maps are in running order, and each use of an outer value is an operand.
  explicit MapKernel(std::span<const ir::Node* const> maps) {
    std::vector<const ir::Value*> results;
    for (const ir::Node* map : maps) {
      for (const ir::Value* operand : map->operands()) {
        if (std::ranges::count(results, operand) == 0) sizes_.push_back(size_of(operand->dtype()));
      }
      results.push_back(map->result());
    }
    operands_ = sizes_.size();
    size_t next_operand = 0;
    for (const ir::Node* map : maps) {
      Stage stage{CompiledFormula(map->as<ir::Map>()->formula), sizes_.size()};
      for (const ir::Value* operand : map->operands()) {
        const size_t result = std::ranges::find(results, operand) - results.begin();
        stage.tensors.push_back(result < results.size() ? operands_ + result : next_operand++);
      }
      stage.operands.resize(stage.tensors.size());
      sizes_.push_back(size_of(map->result()->dtype()));
      work_ += stage.formula.code().work;
      stages_.push_back(std::move(stage));
    }
  }

  void prepare(const Call& call) {
    const View& result = call.results[0];
    const int64_t tasks = task_count(*call.threads, result.size() * work_);
    nest_.plan(result.shape, sizes_.size(), tasks, [&](size_t tensor, size_t axis) {
      return broadcast_stride(view_of(call, tensor), axis, result.shape.size());
    });
    is_short_ = nest_.is_one_piece() && nest_.rows() == 1;
    has_blocks_ = stages_.size() > 1 && result.size() > block_elements;
    for (Stage& stage : stages_) {
      for (size_t i = 0; i < stage.tensors.size(); ++i) {
        const size_t tensor = stage.tensors[i];
        stage.operands[i] = {nullptr, nest_.row_stride(tensor), nest_.column_stride(tensor)};
        // A formula cuts its own, squarer blocks for a transposed operand.
        has_blocks_ &= std::abs(stage.operands[i].column) <= 1;
      }
      is_short_ =
          is_short_ && stage.short_row.plan(stage.formula.code(), nest_.columns(), stage.operands);
    }
  }

  void run(Call& call) {
    if (!is_short_) return run_nest(call);
    for (Stage& stage : stages_) {
      stage.short_row.run([&](int operand) { return view_of(call, stage.tensors[operand]).data; },
                          view_of(call, stage.result).data);
    }
  }

 private:
  // So many of one result are still in L1 when the next formula reads them.
  static constexpr int64_t block_elements = 2048;

  struct Stage {
    CompiledFormula formula;
    size_t result;  // Among the nest's tensors, as are the next, which the formula reads.
    std::vector<size_t> tensors;
    std::vector<Strided> operands;
    ShortRow short_row;
  };

  const View& view_of(const Call& call, size_t tensor) const {
    return tensor < operands_ ? call.operands[tensor] : call.results[tensor - operands_];
  }

  [[gnu::noinline]] void run_nest(const Call& call) {
    for (Stage& stage : stages_) {
      for (size_t i = 0; i < stage.tensors.size(); ++i) {
        stage.operands[i].data = view_of(call, stage.tensors[i]).data;
      }
    }
    if (nest_.is_one_piece() && !has_blocks_) {
      for (const Stage& stage : stages_) {
        stage.formula.run(nest_.rows(), nest_.columns(), stage.operands.data(),
                          view_of(call, stage.result).data, nest_.row_stride(stage.result));
      }
      return;
    }
    nest_.for_pieces(*call.threads, [&](const LoopNest::Piece& piece) { run_piece(call, piece); });
  }

  void run_piece(const Call& call, const LoopNest::Piece& piece) const {
    const int64_t width = has_blocks_ ? std::min(piece.columns, block_elements) : piece.columns;
    const int64_t height = has_blocks_ ? block_elements / width : piece.rows;
    for (int64_t top = 0; top < piece.rows; top += height) {
      for (int64_t left = 0; left < piece.columns; left += width) {
        const LoopNest::Piece block{piece.matrix, piece.row + top,
                                    std::min(height, piece.rows - top), piece.column + left,
                                    std::min(width, piece.columns - left)};
        for (const Stage& stage : stages_) run_block(call, stage, block);
      }
    }
  }

  void run_block(const Call& call, const Stage& stage, const LoopNest::Piece& block) const {
    const auto offset_of = [&](size_t tensor) {
      return nest_.offset(block, tensor) * sizes_[tensor];
    };
    const size_t count = stage.tensors.size();
    auto* moved = static_cast<Strided*>(alloca((count + 1) * sizeof(Strided)));
    for (size_t i = 0; i < count; ++i) {
      moved[i] = stage.operands[i];
      moved[i].data += offset_of(stage.tensors[i]);
    }
    std::byte* out = view_of(call, stage.result).data + offset_of(stage.result);
    stage.formula.run(block.rows, block.columns, moved, out, nest_.row_stride(stage.result));
  }

  bool is_short_ = false;
  bool has_blocks_ = false;
  size_t operands_ = 0;
  std::vector<Stage> stages_;
  int64_t work_ = 0;  // For each element.
  LoopNest nest_;
  Dims sizes_;  // Of an element of each of the nest's tensors.
};

}  // namespace

Kernel tuned_kernel(const ir::Map& /*op*/, const ir::Node& node) {
  Kernel kernel = make_kernel("map", MapKernel(std::array{&node}));
  for (int i = 0; i < std::ssize(node.operands()); ++i) kernel.may_overwrite.push_back(i);
  kernel.writes_columns = true;
  return kernel;
}

Kernel maps_kernel(const ir::Node& fusion) {
  std::vector<const ir::Node*> maps;
  for (const ir::Value* result : fusion.region().yield().operands()) {
    maps.push_back(result->producer());
  }
  return make_kernel(maps_kind, MapKernel(maps));
}

}  // namespace ringlet::cpu
