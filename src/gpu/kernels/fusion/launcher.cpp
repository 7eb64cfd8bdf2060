#include "gpu/kernels/fusion/launcher.hpp"

#include <algorithm>

#include "runtime/frame.hpp"
#include "support/budget.hpp"

namespace ringlet::gpu::kernels {
namespace {

// A slow compute unit, at a multiply-add a nanosecond, takes 70 ms for this. Watchdogs allow 2 s.
constexpr int64_t max_unit_work = 1 << 26;
constexpr int64_t max_launch_work = 1 << 29;  // So an Index of 32 bits reaches all a launch's rows.
// A while loop's launch needs room for every row that it may write, so the first is short.
constexpr int64_t first_while_iterations = 256;

int64_t row_bytes_of(const View& scan_output) {
  return byte_count(scan_output.dtype, scan_output.shape.subspan(1));
}

class FusedLauncher {
 public:
  explicit FusedLauncher(FusedProgram program)
      : program_(std::make_shared<FusedProgram>(std::move(program))) {}

  void prepare(const Call& call) {
    const FusedProgram& program = *program_;
    const int64_t groups = call.scalars[FusedProgram::groups];
    plan_ = {};
    Launch& launch = plan_.add(program.routine, groups);
    for (const size_t i : program.operands) launch.point(fmt::format("in{}", i), Place::operand(i));
    for (size_t i = 0; i < call.results.size(); ++i) {
      launch.point(fmt::format("out{}", i), Place::result(i));
    }
    launch.point("scratch", Place::result(call.results.size()));
    for (size_t i = 0; i < program.strides.size(); ++i) {
      const auto [operand, axis] = program.strides[i];
      const View& view = call.operands[operand];
      launch.set(fmt::format("stride{}", i), broadcast_strides(view, view.rank())[axis]);
    }
    for (size_t i = 0; i < program.symbol_count; ++i) {
      launch.set(fmt::format("symbol{}", i), call.scalars[FusedProgram::first_symbol + i]);
    }
    if (program.may_fail)
      launch.point("fault", {Place::Base::fault}).set_each_run("site", fault_site);
    if (program.kind != FusedProgram::Kind::steps) {
      launch.set_each_run("begin", [](const Call& part) { return part.scalars[0]; });
      launch.set_each_run("end", [](const Call& part) { return part.scalars[1]; });
    }
    plan_.finish({.operands = call.operands});
    places_.resize(call.results.size() + 1);

    const int64_t work = call.scalars[FusedProgram::work];
    const int64_t waves = divide_up(groups, program.routine->registry->hardware().compute_units);
    max_iterations_ = std::max<int64_t>(
        std::min(max_unit_work / (work * waves), max_launch_work / (work * groups)), 1);
  }

  void run(Call& call) {
    const int64_t words =
        call.scalars[FusedProgram::groups] * call.scalars[FusedProgram::group_words];
    places_.back().data =
        device_scratch(call, int64_t{sizeof(LoopStatus)} + words * size_of(DType::i64));
    if (program_->kind == FusedProgram::Kind::while_loop) return run_while(call);

    iterations_ = call.scalars[FusedProgram::count];
    for (int64_t begin = 0, length = 0; begin < iterations_; begin += length) {
      if (begin > 0) catch_up(call);
      for (size_t i = 0; i < call.results.size(); ++i) {
        const View& result = call.results[i];
        places_[i].data =
            result.data + (program_->is_scan_output[i] ? begin * row_bytes_of(result) : 0);
      }
      length = std::min(iterations_ - begin, max_iterations_);
      launch_iterations(call, begin, length);
    }
  }

  int64_t iterations() const {
    return program_->kind == FusedProgram::Kind::steps ? 0 : iterations_;
  }
  int64_t multiply_adds(const Call& call) const {
    return iterations_ * call.scalars[FusedProgram::multiply_adds];
  }

 private:
  // The rows that one launch wrote to one scan output.
  struct Piece {
    size_t result;
    int64_t begin, length;
    runtime::BufferRef memory;
  };

  static void catch_up(const Call& call) {
    call.frame->wait();
    call.frame->control().poll(0);
    Budget::check_time();
  }

  void launch_iterations(const Call& call, int64_t begin, int64_t length) {
    const std::array range{begin, begin + length};
    Call part = call;
    part.results = places_;
    part.scalars = range;
    plan_.run(part);
  }

  void run_while(Call& call) {
    const int64_t count = call.scalars[FusedProgram::count];
    for (size_t i = 0; i < call.results.size(); ++i) {
      if (!program_->is_scan_output[i])
        places_[i].data = call.shape_result(i, call.results[i].shape).data;
    }
    std::vector<Piece> pieces;
    for (status_ = {}; status_.continues != 0 && status_.iterations < count;) {
      const int64_t begin = status_.iterations;
      const int64_t length =
          std::min({count - begin, std::max(begin, first_while_iterations), max_iterations_});
      if (begin > 0) catch_up(call);
      for (size_t i = 0; i < call.results.size(); ++i) {
        if (!program_->is_scan_output[i]) continue;
        const int64_t bytes = length * row_bytes_of(call.results[i]);
        if (bytes > 0) pieces.push_back({i, begin, length, call.frame->pool(true).acquire(bytes)});
        places_[i].data = bytes > 0 ? pieces.back().memory->base : nullptr;
      }
      launch_iterations(call, begin, length);
      read_back(call, &status_, places_.back().data, sizeof(status_));
    }
    iterations_ = status_.iterations;
    join(call, pieces);
  }

  void join(Call& call, std::span<const Piece> pieces) {
    for (size_t i = 0; i < call.results.size(); ++i) {
      if (!program_->is_scan_output[i]) continue;
      shape_.assign(call.results[i].shape.begin(), call.results[i].shape.end());
      shape_[0] = iterations_;
      call.shape_result(i, shape_);
    }
    constexpr std::array<int64_t, 1> step{1};
    for (const auto& [result, begin, length, memory] : pieces) {
      const View& whole = call.results[result];
      const std::array bytes{std::min(length, iterations_ - begin) * row_bytes_of(whole)};
      call.frame->queue().copy(1, bytes, memory->base, step,
                               whole.data + begin * row_bytes_of(whole), step);
    }
  }

  std::shared_ptr<const FusedProgram> program_;
  LaunchPlan plan_;
  std::vector<View> places_;  // Where one launch has each result, and then its scratch memory.
  int64_t max_iterations_ = 1;
  int64_t iterations_ = 0;
  LoopStatus status_;
  Dims shape_;
};

}  // namespace

runtime::Kernel fused_launcher(FusedProgram program) {
  return runtime::Kernel::of(FusedLauncher(std::move(program)));
}

}  // namespace ringlet::gpu::kernels
