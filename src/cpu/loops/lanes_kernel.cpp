// Cuts a fused loop's lanes into slices, and has each thread run whole slices. Where slices would
// lose, there is just one, and each of the body's kernels shares its own work among the threads.
#include <algorithm>
#include <atomic>
#include <cmath>
#include <memory>
#include <thread>

#include "cpu/gemm/arithmetic.hpp"
#include "cpu/kernels.hpp"
#include "cpu/loops/lane_loops.hpp"
#include "cpu/loops/lookahead.hpp"
#include "cpu/loops/slice_program.hpp"
#include "cpu/parallel.hpp"
#include "runtime/execute.hpp"
#include "runtime/profile.hpp"
#include "support/budget.hpp"
#include "support/clock.hpp"
#include "support/element.hpp"

namespace ringlet::cpu {
namespace {

// What one iteration of all the lanes costs.
struct IterationCost {
  int64_t multiply_adds = 0;
  double work = 0;          // As task_count() measures it.
  double shared_work = 0;   // The part of that which every slice repeats.
  double shared_bytes = 0;  // Of weights and the like, which every slice reads.
};

// What the slices of one run have in common.
struct LoopRun {
  const Call& call;
  int64_t iterations_between_polls;
  std::thread::id caller = std::this_thread::get_id();
  double asked_at = coarse_seconds();
  std::atomic<bool> has_failed = false;

  // Fails if the run is cancelled or out of time, and is false if another slice has failed.
  bool may_go_on() {
    constexpr double seconds_between_asking = 0.02;
    Budget::check_time();
    // Only the running thread may ask whether it has been interrupted, which a count of 0 does.
    const bool asks = std::this_thread::get_id() == caller &&
                      coarse_seconds() - asked_at >= seconds_between_asking;
    if (asks) asked_at = coarse_seconds();
    call.frame->control().poll(asks ? 0 : 1);
    return !has_failed;
  }
};

// One thread's registers and kernels, which stay prepared for as long as its slices are alike.
class SliceRunner {
 public:
  explicit SliceRunner(const SliceProgram& program)
      : program_(program),
        registers_(program.registers),
        bases_(program.first_temporary + program.temporaries.size()),
        before_(program.before.begin(), program.before.end()),
        body_(program.body.begin(), program.body.end()),
        after_(program.after.begin(), program.after.end()) {}

  int64_t operator[](runtime::Register home) const { return registers_[home]; }

  void enter(const Call& call, Interval lanes) {
    for (size_t i = 0; i < call.scalars.size(); ++i) {
      registers_[program_.scalar_homes[i]] = call.scalars[i];
    }
    for (size_t i = 0; i < call.operands.size(); ++i) {
      const runtime::Registers& homes = program_.stride_homes[i];
      for (size_t axis = 0; axis < homes.size(); ++axis) {
        registers_[homes[axis]] = call.operands[i].strides[axis];
      }
    }
    registers_[program_.first] = lanes.begin;
    registers_[program_.width] = lanes.size();
    runtime::run_scalar_code(program_.code_of_slice, registers_.data());
  }

  IterationCost measure() {
    constexpr double multiply_adds_in_work = 6;
    IterationCost cost;
    for (LiveStep& live : body_) {
      if (!live.step.kernel.state) continue;
      describe(live);
      const int64_t products = runtime::multiply_adds_of(live.step.primitive, live.call);
      const bool is_split = live.step.places.back().is_split;
      double work = static_cast<double>(products) / multiply_adds_in_work;
      for (size_t i = 0; i < live.views.size(); ++i) {
        const auto bytes =
            static_cast<double>(byte_count(live.views[i].dtype, live.views[i].shape));
        if (live.step.places[i].is_split || !is_split) {
          work += bytes / float_bytes;
        } else {
          cost.shared_bytes += bytes;
        }
      }
      cost.multiply_adds += products;
      cost.work += work;
      cost.shared_work += is_split ? 0 : work;
    }
    return cost;
  }

  void run(LoopRun& loop, ThreadPool& threads, int worker, std::byte* memory, DimsView slots) {
    const Call& call = loop.call;
    std::byte** base = bases_.data();
    for (const View& operand : call.operands) *base++ = operand.data;
    for (const View& result : call.results) *base++ = result.data;
    for (const auto& temporary : program_.temporaries) *base++ = memory + slots[temporary.slot];
    spared_.clear();
    for (auto* steps : {&before_, &body_, &after_}) {
      for (LiveStep& live : *steps) ready(live, call, threads, worker);
    }
    for (LiveStep& live : before_) run_step(live);
    lookahead_.clear();
    // Otherwise the lines may be for another thread.
    if (threads.size() == 1) look_ahead();
    iterate(loop);
    for (LiveStep& live : after_) run_step(live);
  }

 private:
  using Step = SliceProgram::Step;

  struct LiveStep {
    // NOLINTNEXTLINE(*-explicit-*)
    LiveStep(const Step& own) : step(own), kernel(own.kernel.state), views(own.places.size()) {
      size_t count = own.scalars.size();
      for (const auto& place : own.places) count += 2 * place.shape.size();
      numbers.resize(count);
    }

    const Step& step;
    runtime::KernelState kernel;
    std::vector<View> views;
    Dims numbers;  // What the views' shapes and strides, and the scalars, point into.
    Call call;
    bool is_prepared = false;
    bool is_skipped = false;
  };

  void describe(LiveStep& live) const {
    int64_t* next = live.numbers.data();
    const auto load = [&](const runtime::Registers& homes) {
      for (const runtime::Register home : homes) {
        live.is_prepared &= std::exchange(*next++, registers_[home]) == registers_[home];
      }
      return DimsView(next - homes.size(), homes.size());
    };
    for (size_t i = 0; i < live.views.size(); ++i) {
      const SliceProgram::Place& place = live.step.places[i];
      live.views[i] = {
          .dtype = place.dtype, .shape = load(place.shape), .strides = load(place.strides)};
    }
    live.call.operands = std::span(live.views).first(live.step.operands);
    live.call.results = std::span(live.views).subspan(live.step.operands);
    live.call.scalars = load(live.step.scalars);
  }

  void ready(LiveStep& live, const Call& call, ThreadPool& threads, int worker) {
    if (live.step.check) return;
    describe(live);
    live.is_prepared &= std::exchange(live.call.threads, &threads) == &threads;
    live.call.frame = call.frame;
    live.call.worker = worker;
    const View& result = live.views.back();
    live.is_skipped = std::ranges::count(result.shape, 0) > 0 ||
                      (live.step.is_for_first_slice && registers_[program_.first] > 0);
    if (!live.is_skipped && live.step.may_be_spared && is_dense(result.shape, result.strides)) {
      live.is_skipped = true;
      spared_.push_back(&live.step);
    }
  }

  std::byte* address_of(const SliceProgram::Place& place) const {
    return bases_[place.storage] + registers_[place.offset];
  }

  void enter_iteration(int64_t number) {
    registers_[program_.iteration] = number;
    runtime::run_scalar_code(program_.code_of_iteration, registers_.data());
  }

  // It guesses that each iteration moves an offset as the first does. No check has yet shown that
  // the offsets are in range.
  void look_ahead() {
    constexpr int64_t fewest_iterations = 16;
    if (registers_[program_.iterations] < fewest_iterations) return;
    enter_iteration(1);
    second_registers_ = registers_;
    enter_iteration(0);
    for (const LiveStep& live : body_) {
      for (size_t i = 0; i < live.views.size(); ++i) {
        const SliceProgram::Place& place = live.step.places[i];
        if (place.storage >= program_.first_temporary) continue;
        lookahead_.follow(live.views[i], bases_[place.storage], registers_[place.offset],
                          second_registers_[place.offset]);
      }
    }
  }

  void run_step(LiveStep& live) {
    if (live.is_skipped) return;
    const Step& step = live.step;
    View* view = live.views.data();
    for (const SliceProgram::Place& place : step.places) (view++)->data = address_of(place);
    if (live.kernel) {
      if (!live.is_prepared) live.kernel.prepare(live.call);
      live.is_prepared = true;
      live.kernel.run(live.call);
    } else if (!step.check) {
      const View& result = live.views[0];
      for (int64_t i = 0; i < std::ssize(step.scalars); ++i) {
        store_integer(result.dtype, result.data + i * size_of(result.dtype),
                      registers_[step.scalars[i]]);
      }
    } else if (registers_[step.check->condition] == 0) {
      runtime::fail_check(*step.check, registers_.data());
    }
  }

  void iterate(LoopRun& loop) {
    const int64_t count = registers_[program_.iterations];
    int64_t until_poll = loop.iterations_between_polls;
    int64_t iteration = 0;
    const ir::Origins* origins = &program_.origins;
    try {
      for (; iteration < count; ++iteration) {
        enter_iteration(iteration);
        lookahead_.advance();
        for (const Step* copy : spared_) {
          bases_[copy->places[0].storage] = address_of(copy->places[1]);
        }
        for (LiveStep& live : body_) {
          origins = &live.step.origins;
          run_step(live);
        }
        for (const auto& [now, next] : program_.carried) std::swap(bases_[now], bases_[next]);

        if (--until_poll > 0) continue;
        until_poll = loop.iterations_between_polls;
        origins = &program_.origins;
        if (!loop.may_go_on()) return;
      }
    } catch (Error& error) {
      error.locate(traceback_of(*origins, [&](const ir::Origin& each) {
        return &each == program_.origins[0].get() ? iteration : loop.call.frame->iteration_of(each);
      }));
      throw;
    }
  }

  const SliceProgram& program_;
  Dims registers_, second_registers_;
  Lookahead lookahead_;
  std::vector<std::byte*> bases_;  // Of the storages.
  std::vector<LiveStep> before_, body_, after_;
  std::vector<const Step*> spared_;
};

class LanesKernel {
 public:
  explicit LanesKernel(std::shared_ptr<const SliceProgram> program)
      : program_(std::move(program)) {}

  void prepare(const Call& call) {
    runners_.resize(2 * static_cast<size_t>(call.threads->size()));
    SliceRunner& runner = runner_for(0, false);
    runner.enter(call, {});
    lanes_ = runner[program_->lanes];
    iterations_ = std::max<int64_t>(runner[program_->iterations], 0);
    if (program_->has_scan_outputs) runtime::require_axis_within_limit(iterations_);

    runner.enter(call, {0, lanes_});
    cost_ = iterations_ > 0 ? runner.measure() : IterationCost();
    lay_out(runner);
    const int64_t slices = iterations_ > 0 && lanes_ > 1 ? choose_slices(*call.threads) : 1;
    width_ = slices > 1 ? round_up(divide_up(lanes_, slices), unit()) : lanes_;
    slices_ = slices > 1 ? divide_up(lanes_, width_) : 1;
    runner.enter(call, {0, width_});
    lay_out(runner);
  }

  void run(Call& call) {
    const int64_t workers = slices_ > 1 ? call.threads->size() : 1;
    std::byte* memory = call.scratch(workers * slots_.back());
    ThreadPool& threads = slices_ > 1 ? one_thread() : *call.threads;
    constexpr double work_between_polls = 1e6;  // About 0.15 ms.
    const double period = work_between_polls / std::max(cost_.work, 1.0);
    LoopRun loop{call, std::clamp<int64_t>(std::llround(period), 1, RunControl::poll_period)};
    call.threads->run(slices_, [&](int64_t slice, int worker) {
      if (loop.has_failed) return;
      try {
        const Interval lanes{slice * width_, std::min(lanes_, (slice + 1) * width_)};
        SliceRunner& runner = runner_for(worker, lanes.size() < width_);
        runner.enter(call, lanes);
        runner.run(loop, threads, worker, memory + worker * slots_.back(), slots_);
      } catch (...) {
        loop.has_failed = true;
        throw;
      }
    });
  }

  int64_t multiply_adds(const Call& /*call*/) const { return iterations_ * cost_.multiply_adds; }
  int64_t iterations() const { return iterations_; }

 private:
  SliceRunner& runner_for(int worker, bool is_narrow) {
    std::shared_ptr<SliceRunner>& runner = runners_[2 * worker + (is_narrow ? 1 : 0)];
    if (!runner) runner = std::make_shared<SliceRunner>(*program_);
    return *runner;
  }

  // Slices are cut at whole vectors, which also keeps two threads out of one cache line.
  int64_t unit() const { return program_->has_lanes_last ? line_bytes / float_bytes : 1; }

  void lay_out(const SliceRunner& runner) {
    slots_.assign(program_->slots + 1, 0);
    // With no iteration, only the carried values are sure to have valid shapes.
    const size_t count = iterations_ > 0
                             ? program_->temporaries.size()
                             : program_->carried.back().second + 1 - program_->first_temporary;
    for (const auto& [bytes, slot] : std::span(program_->temporaries).first(count)) {
      slots_[slot + 1] = std::max(slots_[slot + 1], whole_lines(runner[bytes]));
    }
    for (size_t slot = 1; slot < slots_.size(); ++slot) slots_[slot] += slots_[slot - 1];
  }

  int64_t choose_slices(const ThreadPool& threads) const {
    // With fewer rows than a tile has, a product's time is in reading its weights. Then each thread
    // had better read only its own part of them, unless they are this small.
    constexpr int64_t rows_of_tile = 6;
    constexpr int64_t small_weight_bytes = 128 << 10;
    // About L1. Narrower slices gained nothing on a selective scan, as they make more calls.
    constexpr int64_t slice_bytes = 32 << 10;
    constexpr int64_t fewest_units_for_cache = 4;
    constexpr double ample_work = 1e15;

    const auto threads_for = [&](double work) {
      const int64_t tasks = task_count(threads, static_cast<int64_t>(std::min(work, ample_work)));
      return std::min<int64_t>(tasks, threads.size());
    };
    const int64_t units = divide_up(lanes_, unit());
    const int64_t busy =
        std::min(units, threads_for(cost_.work * static_cast<double>(iterations_)));
    const int64_t weight_bytes =
        lanes_ / busy >= rows_of_tile ? cache_bytes() / 2 : small_weight_bytes;
    if (threads_for(cost_.work) > busy || 4 * cost_.shared_work > cost_.work ||
        cost_.shared_bytes > static_cast<double>(weight_bytes)) {
      return 1;
    }
    if (cost_.shared_work + cost_.shared_bytes > slice_bytes / 4.0) return busy;
    const int64_t most = unit() > 1 ? units / fewest_units_for_cache : units;
    const int64_t rounds = std::min(divide_up(slots_.back(), slice_bytes * busy), most / busy);
    return busy * std::max<int64_t>(rounds, 1);
  }

  std::shared_ptr<const SliceProgram> program_;
  int64_t lanes_ = 0, iterations_ = 0;
  IterationCost cost_;
  int64_t slices_ = 1, width_ = 0;
  Dims slots_;  // Where each starts in a worker's memory, and then the size of that.
  // Two for each worker, since the last slice may be narrower.
  std::vector<std::shared_ptr<SliceRunner>> runners_;
};

}  // namespace

Kernel lanes_kernel(const ir::Node& fusion, const lower::Target& target) {
  const auto program = std::make_shared<const SliceProgram>(lower_lane_loop(fusion, target));
  Kernel kernel = make_kernel(lanes_kind, LanesKernel(program), program->needs, program->scalars);
  kernel.runs_when_empty = true;
  return kernel;
}

}  // namespace ringlet::cpu
