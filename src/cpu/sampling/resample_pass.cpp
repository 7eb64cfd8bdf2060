#include "cpu/sampling/resample_pass.hpp"

#include <algorithm>
#include <utility>

#include "cpu/parallel.hpp"

namespace ringlet::cpu {
namespace {

// Pixels that would leave most of a vector empty share one instead.
bool shares_vectors(const ResamplePass& pass) {
  return pass.across && pass.channels < 8 && pass.across->from * pass.channels <= ir::longest_axis;
}

int64_t lane_entries(const ResamplePass& pass, int64_t lanes) {
  if (!shares_vectors(pass)) return 0;
  return (pass.across->to * pass.channels + lanes - 1) / lanes * pass.across->count;
}

LaneTaps spread_over_lanes(const ResamplePass& pass, int64_t lanes, std::byte* memory) {
  const AxisTaps& taps = *pass.across;
  const int64_t entries = lane_entries(pass, lanes);
  const int64_t last_start = taps.from * pass.channels - 2 * lanes;
  auto* offsets = reinterpret_cast<int32_t*>(memory);
  auto* weights = reinterpret_cast<float*>(offsets + entries * lanes);
  auto* starts = reinterpret_cast<int64_t*>(weights + entries * lanes);
  bool is_local = last_start >= 0;
  for (int64_t entry = 0; entry < entries; ++entry) {
    const int64_t first = entry / taps.count * lanes;
    const int64_t tap = entry % taps.count;
    int64_t pixel = first / pass.channels;
    int64_t channel = first % pass.channels;
    const std::span own(offsets + entry * lanes, lanes);
    for (int64_t lane = 0; lane < lanes; ++lane) {
      // Lanes past the end repeat the last pixel.
      const int64_t at = std::min(pixel, taps.to - 1) * taps.count + tap;
      own[lane] = static_cast<int32_t>(taps.positions[at] * pass.channels + channel);
      weights[entry * lanes + lane] = taps.weights[at];
      if (++channel == pass.channels) channel = 0, ++pixel;
    }
    const auto [lowest, highest] = std::ranges::minmax(own);
    starts[entry] = std::max<int64_t>(std::min<int64_t>(lowest, last_start), 0);
    is_local &= highest - starts[entry] < 2 * lanes;
    for (int32_t& offset : own) offset -= static_cast<int32_t>(starts[entry]);
  }
  return {starts, offsets, weights, taps.count, is_local};
}

// Makes lines of the result, on one thread.
class LineMaker {
 public:
  LineMaker(const ResamplePass& pass, const BlendRoutines& routines, const ResamplePass::End& from,
            const ResamplePass::End& to, std::byte* shared)
      : pass_(pass),
        routines_(routines),
        from_(from),
        to_(to),
        down_(pass.down.value_or(AxisTaps{})),
        across_(pass.across.value_or(AxisTaps{})),
        from_width_(across_.from * pass.channels),
        to_width_(across_.to * pass.channels) {
    if (shares_vectors(pass)) lanes_ = spread_over_lanes(pass, routines.lanes, shared);
    // Against blending whole lines: a tap that is shuffled costs twice as much, and one that is
    // gathered about a cycle for each lane.
    const int64_t dearness = !lanes_ ? 1 : lanes_->is_local ? 2 : routines.lanes;
    const int64_t line_cost = to_width_ * across_.count * dearness;
    const int64_t all_taps = down_.to * down_.count;
    const int64_t lines_read =
        down_.count <= RowGroup::capacity ? std::min(down_.from, all_taps) : all_taps;
    const int64_t across_first = lines_read * line_cost + all_taps * to_width_;
    const int64_t down_first = all_taps * from_width_ + down_.to * line_cost;
    is_across_first_ = pass.across && across_first < down_first;
    work_ = std::min(across_first, down_first) / down_.to + line_cost + to_width_;
    const int64_t width = is_across_first_ ? to_width_ : from_width_;
    kept_pitch_ =
        pass.down && (is_across_first_ || from.formula != nullptr) ? whole_lines(width) : 0;
  }

  int64_t work() const { return work_; }  // For each line.
  int64_t scratch_bytes() const {
    return 4 * (RowGroup::capacity * kept_pitch_ + source_floats() + result_floats());
  }

  void make_lines(int64_t begin, int64_t end, std::byte* scratch) {
    kept_ = reinterpret_cast<float*>(scratch);
    source_ = kept_ + RowGroup::capacity * kept_pitch_;
    float* result = source_ + source_floats();
    for (int64_t line = begin; line < end; ++line) {
      std::byte* out = to_.data + line * to_width_ * to_.element_size;
      make_line(line, to_.formula != nullptr ? result : reinterpret_cast<float*>(out));
      if (to_.formula == nullptr) continue;
      const Strided operand{reinterpret_cast<std::byte*>(result), 0, 1};
      to_.formula->run(1, to_width_, &operand, out, 0);
    }
  }

 private:
  static int64_t whole_lines(int64_t floats) { return (floats + 15) / 16 * 16; }  // Of the cache.
  int64_t source_floats() const { return pass_.across ? whole_lines(from_width_) : 0; }
  int64_t result_floats() const { return to_.formula != nullptr ? to_width_ : 0; }

  void make_line(int64_t line, float* out) {
    if (!pass_.down) return blend_across(read(line, source_), out);
    if (!pass_.across || is_across_first_) return blend_down(line, to_width_, out);
    blend_down(line, from_width_, source_);
    blend_across(source_, out);
  }

  // A line of the source, which is put in `buffer` if it must be converted.
  const float* read(int64_t line, float* buffer) const {
    const Strided operand{from_.data + line * from_width_ * from_.element_size, 0, 1};
    if (from_.formula == nullptr) return reinterpret_cast<const float*>(operand.data);
    from_.formula->run(1, from_width_, &operand, reinterpret_cast<std::byte*>(buffer), 0);
    return buffer;
  }

  void blend_across(const float* line, float* out) const {
    if (lanes_) return routines_.blend_lanes(line, *lanes_, to_width_, out);
    routines_.blend_pixels(line, across_, pass_.channels, out);
  }

  // Each group after the first starts from the sum so far.
  void blend_down(int64_t line, int64_t width, float* out) {
    const int64_t image = line / down_.to * down_.from;
    const int64_t first = line % down_.to * down_.count;
    RowGroup group;
    std::array<bool, RowGroup::capacity> is_in_group{};
    for (int64_t tap = first; tap < first + down_.count; ++tap) {
      const int64_t wanted = image + down_.positions[tap];
      const int64_t slot = wanted % RowGroup::capacity;
      if (group.count == RowGroup::capacity || (is_in_group[slot] && held_[slot] != wanted)) {
        routines_.blend_rows(group, width, out);
        group = {{out}, {1}, 1};
        is_in_group = {};
      }
      is_in_group[slot] = kept_pitch_ > 0;
      group.rows[group.count] = kept_pitch_ > 0 ? keep(wanted, slot) : read(wanted, nullptr);
      group.weights[group.count++] = down_.weights[tap];
    }
    routines_.blend_rows(group, width, out);
  }

  const float* keep(int64_t line, int64_t slot) {
    float* kept = kept_ + slot * kept_pitch_;
    if (std::exchange(held_[slot], line) == line) return kept;
    if (!is_across_first_) return read(line, kept);
    blend_across(read(line, source_), kept);
    return kept;
  }

  const ResamplePass& pass_;
  const BlendRoutines& routines_;
  ResamplePass::End from_, to_;
  AxisTaps down_, across_;
  int64_t from_width_, to_width_;
  std::optional<LaneTaps> lanes_;
  bool is_across_first_;
  int64_t work_;

  // Lines of the source that cost something to make are kept, since the next result may need them.
  int64_t kept_pitch_;  // Zero if none is.
  float* kept_ = nullptr;
  std::array<int64_t, RowGroup::capacity> held_{-1, -1, -1, -1};
  float* source_ = nullptr;  // One line, before it is blended across.
};

}  // namespace

int64_t ResamplePass::shared_bytes(const BlendRoutines& routines) const {
  return lane_entries(*this, routines.lanes) * (routines.lanes + 1) * 8;
}

void ResamplePass::run(const Call& call, const BlendRoutines& routines, const End& from,
                       const End& to, std::byte* shared) const {
  const LineMaker plan(*this, routines, from, to, shared);
  const int64_t lines = images * (down ? down->to : 1);
  const int64_t tasks = std::min(lines, task_count(*call.threads, lines * plan.work()));
  call.threads->run(tasks, [&](int64_t task, int worker) {
    LineMaker(plan).make_lines(lines * task / tasks, lines * (task + 1) / tasks,
                               worker_scratch(call, worker, plan.scratch_bytes()));
  });
}

}  // namespace ringlet::cpu
