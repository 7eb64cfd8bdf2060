// Multiplies float32 by panels of codes. Threads take whole panels, so each weight is read once.
#include <algorithm>
#include <array>

#include "cpu/kernels.hpp"
#include "cpu/parallel.hpp"
#include "cpu/products/output.hpp"
#include "cpu/products/panels.hpp"
#include "cpu/quantised_weights/code_panels.hpp"
#include "cpu/quantised_weights/quantised_weights.hpp"
#include "support/error.hpp"

namespace ringlet::cpu {
namespace {

// This many rows of a panel, as floats, take at most 128 KB of L2.
constexpr int64_t most_unpacked_rows = 512;
// In the units of task_count(): a vector of weights takes about a cycle.
constexpr int64_t weights_per_work = 4;

class CodeMatMul {
 public:
  CodeMatMul(const ir::Node& node, const CodePanels& format)
      : format_(format), output_(node), codes_(&code_kernels()), floats_(&microkernels()) {}

  void prepare(const Call& call) {
    const DimsView shape = call.results[0].shape;
    columns_ = shape.back();
    fold_rows(shape.first(shape.size() - 1), output_.prepare(call));
    const int64_t all_rows = rows_ * std::ssize(members_[0].starts);
    staged_rows_ = rows_ <= most_direct_rows ? all_rows : 0;
    panels_ = divide_up(columns_, format_.width);
    const int64_t work = call.results[0].size() * format_.depth / weights_per_work;
    tasks_ = std::min(panels_, all_rows == 1 ? streaming_task_count(*call.threads, 2 * work)
                                             : task_count(*call.threads, work));
    for (int row = 0; row < tile_rows; ++row) a_offsets_[row] = row * format_.depth * float_bytes;
    corner_bytes_ = whole_lines(std::ssize(members_) * int64_t{sizeof(Strided)});
    worker_bytes_ = corner_bytes_ + most_unpacked_rows * format_.width * float_bytes;
  }

  void run(Call& call) {
    const int64_t staged_size = format_.staged_size();
    const int64_t shared_bytes =
        output_.scratch_bytes() + whole_lines(staged_rows_ * staged_size * float_bytes);
    std::byte* scratch = call.scratch(shared_bytes + worker_bytes_ * call.threads->size());
    output_.bind(call, scratch);
    const float* a = call.operands[0].as<float>();
    auto* staged = reinterpret_cast<float*>(scratch + output_.scratch_bytes());
    bool is_direct = staged_rows_ > 0;
    for (int64_t row = 0; row < staged_rows_ && is_direct; ++row) {
      is_direct = codes_->stage(a + row * format_.depth, format_, staged + row * staged_size);
    }
    call.threads->run(tasks_, [&](int64_t task, int worker) {
      std::byte* own = scratch + shared_bytes + worker * worker_bytes_;
      for (size_t matrix = 0; matrix < members_[0].starts.size(); ++matrix) {
        const Share share{.a = is_direct ? staged + matrix * rows_ * staged_size
                                         : a + matrix * rows_ * format_.depth,
                          .b = call.operands[1].data,
                          .matrix = matrix,
                          .corner = reinterpret_cast<Strided*>(own),
                          .unpacked = reinterpret_cast<float*>(own + corner_bytes_)};
        const Interval panels = part_of(panels_, tasks_, task);
        if (is_direct) {
          multiply_directly(share, panels);
          continue;
        }
        for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
          multiply_unpacked(share, panel);
        }
      }
    });
  }

 private:
  // Where one of the Output's members is, in elements.
  struct Member {
    Dims starts;  // Of each matrix.
    int64_t row_step = 0;
    int64_t column_step = 0;
  };

  // One matrix of the result, and a worker's memory.
  struct Share {
    const float* a;
    const std::byte* b;
    size_t matrix;
    Strided* corner;
    float* unpacked;
  };

  // The rows are as many of the last leading axes as one step can walk in every member.
  void fold_rows(DimsView leading, const std::vector<Stream>& streams) {
    rows_ = 1;
    size_t row_axis = leading.size() - 1;
    for (; !leading.empty(); leading = leading.first(leading.size() - 1)) {
      const size_t axis = leading.size() - 1;
      const auto continues = [&](const Stream& stream) {
        return stream.steps[axis] == rows_ * stream.steps[row_axis];
      };
      if (rows_ == 1) row_axis = axis;
      if (leading.back() != 1 && !std::ranges::all_of(streams, continues)) break;
      rows_ *= leading.back();
    }
    members_.clear();
    for (const Stream& stream : streams) {
      members_.push_back({offsets_of(leading, DimsView(stream.steps).first(leading.size())),
                          stream.steps[row_axis], stream.column_step});
    }
  }

  void aim(const Share& share, int64_t column) const {
    for (size_t i = 0; i < members_.size(); ++i) {
      const Member& member = members_[i];
      const int64_t offset = member.starts[share.matrix] + column * member.column_step;
      share.corner[i] = output_.locate(i, offset, member.row_step, member.column_step);
    }
  }

  Tile tile_at(const Share& share, int64_t panel, int64_t top) const {
    return {.rows = static_cast<int>(std::min<int64_t>(tile_rows, rows_ - top)),
            .columns = std::min(format_.width, columns_ - panel * format_.width),
            .a = share.a + top * format_.depth,
            .a_offsets = a_offsets_.data(),
            .b = share.b,
            .c = Output::sums_at(share.corner),
            .c_row_step = share.corner[0].row};
  }

  void multiply_directly(const Share& share, Interval panels) const {
    const int64_t left = panels.begin * format_.width;
    aim(share, left);
    const Finish finish = output_.finish_at(share.corner);
    Tile tile = tile_at(share, panels.begin, 0);
    tile.columns = std::min(panels.end * format_.width, columns_) - left;
    tile.finish = &finish;
    codes_->multiply(tile, format_, panels);
    output_.complete(share.corner, rows_, tile.columns);
  }

  void multiply_unpacked(const Share& share, int64_t panel) const {
    const int64_t parts = divide_up(format_.depth, most_unpacked_rows);
    for (int64_t part = 0; part < parts; ++part) {
      const Interval depth = part_of(format_.depth, parts, part, CodePanels::most_codes_per_word);
      codes_->unpack(share.b, format_, panel, depth, share.unpacked);
      aim(share, panel * format_.width);
      for (int64_t top = 0; top < rows_; top += tile_rows) {
        if (top > 0) output_.move_down(share.corner, tile_rows);
        const Finish finish = output_.finish_at(share.corner);
        Tile tile = tile_at(share, panel, top);
        tile.a += depth.begin;
        tile.depth = depth.size();
        tile.b = tile.upcoming = reinterpret_cast<const std::byte*>(share.unpacked);
        tile.b_row_step = format_.width;
        tile.accumulate = part > 0;
        tile.finish = part + 1 == parts ? &finish : nullptr;
        floats_->multiply(tile);
        if (tile.finish != nullptr) output_.complete(share.corner, tile.rows, tile.columns);
      }
    }
  }

  CodePanels format_;
  Output output_;
  const CodeKernels* codes_;
  const Microkernels* floats_;

  std::vector<Member> members_;
  std::array<int64_t, tile_rows> a_offsets_{};
  int64_t rows_ = 0;
  int64_t columns_ = 0;
  int64_t panels_ = 0;
  int64_t tasks_ = 1;
  int64_t staged_rows_ = 0;  // None if the rows are too many to meet the codes directly.
  int64_t corner_bytes_ = 0;
  int64_t worker_bytes_ = 0;
};

}  // namespace

std::optional<Kernel> quantised_weight_kernel(const ir::Node& node) {
  const auto* packed = node.operand(1)->made_by<ir::Packed>();
  if (packed == nullptr || packed->format != code_panels_format) return {};
  const CodePanels format = CodePanels::of(packed->parameters);
  if (format.width != microkernels().panel_width) {
    fail(ErrorKind::internal, "weights were packed for another instruction set");
  }
  return make_kernel("quantised_matmul", CodeMatMul(node, format), {Needs::dense});
}

}  // namespace ringlet::cpu
