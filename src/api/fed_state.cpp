#include "api/fed_state.hpp"

#include <algorithm>
#include <iterator>
#include <limits>

#include "gpu/tensors.hpp"

namespace ringlet {
namespace {

// The table of differences is quadratic. No beam search is this wide.
constexpr int64_t max_compared_sequences = 64;
constexpr int64_t every_position = std::numeric_limits<int64_t>::max();

Tensor empty_beside(const Tensor& like, Dims shape, gpu::Device* device) {
  return like.on_device ? gpu::allocate(*device, like.dtype, std::move(shape))
                        : Tensor::empty(like.dtype, std::move(shape));
}

Tensor block_of(const Tensor& tensor, DimsView starts, Dims shape) {
  Tensor block = tensor.sliced(starts, Dims(tensor.rank(), 1), std::move(shape));
  block.on_device = tensor.on_device;
  return block;
}

// `from` may be the shorter on one axis.
void copy_padded(const Tensor& from, const Tensor& to, gpu::Device* device,
                 FedState::Copies& copies) {
  Dims starts(to.rank());
  copies.emplace_back(from, block_of(to, starts, from.shape));
  for (int axis = 0; axis < to.rank(); ++axis) {
    if (from.shape[axis] == to.shape[axis]) continue;
    Dims rest = to.shape;
    starts[axis] = from.shape[axis];
    rest[axis] -= from.shape[axis];
    const Tensor zero = Tensor::zeros(to.dtype, {});
    copies.emplace_back((to.on_device ? gpu::upload(*device, zero) : zero).broadcast_to(rest),
                        block_of(to, starts, rest));
  }
}

// Whether the history is that of these two tensors, rather than of other views of their memory.
bool describes(const runtime::CacheHistory& history, const Tensor& before, const Tensor& after) {
  Dims shape = before.shape;
  if (history.axis >= 0) {
    if (history.axis >= before.rank() || shape[history.axis] != history.old_length) return false;
    shape[history.axis] = history.length;
  }
  return shape == after.shape;
}

}  // namespace

FedState::Positions FedState::Positions::with(const Positions& other) const {
  if (begin >= end || other.begin >= other.end) return begin >= end ? other : *this;
  return {std::min(begin, other.begin), std::max(end, other.end)};
}

FedState FedState::fork() const {
  FedState copy = *this;
  copy.spare_.filled = -1;
  return copy;
}

// Unlike use_count(), the copy of the value that follows orders a fork's last reads before the run.
runtime::CacheState FedState::lend(bool may_donate) {
  runtime::CacheState state{.spare = spare_};
  spare_.filled = -1;
  if (may_donate && value_.kind == Datum::Kind::tensor && is_sole_owner()) {
    state.donation = runtime::Donation::intact;
  }
  return state;
}

bool FedState::advance(size_t input, Datum next, const runtime::CacheState& report) {
  const runtime::CacheHistory& history = report.history;
  const bool are_tensors = value_.kind == Datum::Kind::tensor && next.kind == Datum::Kind::tensor;
  const bool follows = are_tensors ? std::cmp_equal(history.input, input) &&
                                         describes(history, value_.tensor(), next.tensor()) &&
                                         (axis_ < 0 || history.axis < 0 || history.axis == axis_)
                                   : value_.kind == Datum::Kind::absent && next.kind == value_.kind;
  if (!follows) *this = {};
  value_ = std::move(next);
  spare_ = report.spare;
  if (follows && history.axis >= 0) {
    axis_ = history.axis;
    if (written_ == 0) length_before_writes_ = history.old_length;
    written_ += history.written;
    written_since_select_ = written_since_select_.with({history.begin, history.end});
  }
  return follows;
}

// A cache that had room for the positions keeps it. The lengths that a run is given say what
// counts.
void FedState::rewind(int64_t count) {
  if (written_ == 0) return;
  written_ -= count;
  int64_t& length = value_.tensors.front().shape[axis_];
  length = std::max(length - count, length_before_writes_);
}

FedState::Positions FedState::difference(int64_t a, int64_t b) const {
  if (a == b) return {};
  const int64_t count = value_.tensor().shape[0];
  if (differences_.empty() || a >= count || b >= count) return {0, every_position};
  return differences_[a * count + b].with(written_since_select_);
}

Tensor FedState::part_of(const Tensor& tensor, int64_t row, Positions positions) const {
  Dims starts(tensor.rank());
  Dims shape = tensor.shape;
  starts[0] = row;
  shape[0] = 1;
  if (axis_ > 0) {
    starts[axis_] = std::min(positions.begin, shape[axis_]);
    shape[axis_] = std::min(positions.end, shape[axis_]) - starts[axis_];
  }
  return block_of(tensor, starts, std::move(shape));
}

FedState FedState::select(DimsView rows, const std::optional<Tensor>& others, gpu::Device* device,
                          Copies& copies) const {
  const Tensor& old = value_.tensor();
  const int64_t count = std::ssize(rows);
  const int64_t own = old.shape[0];
  const auto source_of = [&](int64_t row, Positions positions) {
    return rows[row] >= own && others ? part_of(*others, rows[row] - own, positions)
                                      : part_of(old, rows[row], positions);
  };
  const auto changes = [&](int64_t row) {
    if (row >= count) return false;
    const Positions positions = difference(row, rows[row]);
    return positions.begin < positions.end;
  };

  const bool may_overwrite = is_sole_owner();
  FedState next = *this;
  next.written_since_select_ = {};
  next.differences_.clear();
  for (int64_t pair = 0; count <= max_compared_sequences && pair < count * count; ++pair) {
    next.differences_.push_back(difference(rows[pair / count], rows[pair % count]));
  }
  Dims shape = old.shape;
  if (others && std::ranges::any_of(rows, [&](int64_t row) { return row >= own; })) {
    for (int axis = 1; axis < old.rank(); ++axis) {
      shape[axis] = std::max(shape[axis], others->shape[axis]);
    }
    next.forget_writes();
  }
  const bool fits = count <= own && shape == old.shape;
  shape[0] = count;
  bool is_same = fits;
  for (int64_t row = 0; is_same && row < count; ++row) is_same = !changes(row);

  if (!fits || (!is_same && !may_overwrite)) {
    next.value_ = Datum::of(empty_beside(old, std::move(shape), device));
    next.spare_ = {};
    for (int64_t row = 0; row < count; ++row) {
      copy_padded(source_of(row, {0, every_position}),
                  part_of(next.value_.tensor(), row, {0, every_position}), device, copies);
    }
    return next;
  }
  next.value_.tensors.front().shape = std::move(shape);
  // What comes from a sequence that is itself overwritten is set aside first.
  Copies last;
  for (int64_t row = 0; row < count; ++row) {
    if (!changes(row)) continue;
    const Positions positions = difference(row, rows[row]);
    Tensor from = source_of(row, positions);
    if (changes(rows[row])) {
      from = copies.emplace_back(from, empty_beside(from, from.shape, device)).second;
    }
    copy_padded(from, part_of(old, row, positions), device, last);
  }
  std::ranges::move(last, std::back_inserter(copies));
  return next;
}

}  // namespace ringlet
