// The `loop` half of control_flow.hpp.
#include <algorithm>

#include "ir/containers.hpp"
#include "onnx/boundary.hpp"
#include "onnx/control_flow.hpp"
#include "onnx/import.hpp"

namespace ringlet::onnx {
namespace {

using ir::Type;

// Nested loops each take a few attempts for each attempt at the loop around them. One that has had
// this many starts from what it found before, so that the total is not exponential in the depth.
constexpr int attempts_before_reuse = 8;

class LoopBuilder {
 public:
  LoopBuilder(const Op& op, LoopPlan plan)
      : builder_(op.builder()),
        plan_(std::move(plan)),
        history_(op.importer().history_of(op.node())),
        count_(max(plan_.count, 0)),
        entering_(plan_.initial),
        collector_of_(plan_.rows.size()) {
    plan_.is_unread.resize(plan_.initial.size());
    for (const Expr& value : entering_) types_.push_back(value.type());
    if (history_.attempts < attempts_before_reuse) return;
    for (size_t index = 0; index < std::min(types_.size(), history_.carried.size()); ++index) {
      const Type wider = common_type(types_[index], history_.carried[index]);
      if (has_rank(wider) == has_rank(history_.carried[index]) && !plan_.is_unread[index]) {
        types_[index] = wider;
      }
    }
  }

  Exprs build() {
    for (;;) {
      ++history_.attempts;
      ir::Values operands;
      for (size_t i = 0; i < types_.size(); ++i) operands.push_back(widen(entering_[i], types_[i]));
      ir::Node& loop =
          builder_.insert(ir::Loop{count_}, operands, {Extent::symbol(ir::trip_range)});
      Iteration iteration;
      try {
        iteration = build_body(loop.add_region());
      } catch (const Failure& failure) {
        loop.erase();
        require_avoided(builder_, equal(count_, 0), failure);
        return results_of_no_iterations();
      }
      const Boundary boundary(loop);
      const std::vector<Type> carried = outside_types(iteration.carried, boundary);
      const std::vector<Type> rows = outside_types(iteration.rows, boundary);
      if (holds_still(carried, rows)) return finish(loop, iteration);
      loop.erase();
      revise(carried, rows);
    }
  }

 private:
  static std::vector<Type> outside_types(const Exprs& values, const Boundary& boundary) {
    std::vector<Type> types;
    for (const Expr& value : values)
      types.push_back(value ? boundary.outside(value.type()) : Type());
    return types;
  }

  static bool can_stack_in_place(const Type& row) {
    return row.is_plain() && std::ranges::count(row.shape, Extent::varying()) == 0;
  }

  Iteration build_body(ir::Region& region) {
    const ir::Builder::Scope scope(builder_, region);
    region.binds = {ir::iteration_symbol(count_)};
    builder_.assume(less(region.binds[0], count_));
    Exprs arguments;
    for (const Type& type : types_) {
      arguments.emplace_back(builder_, region.add_argument(bind_varying(type, region.binds)));
    }
    Iteration iteration = plan_.body(
        region.binds[0], {arguments.begin(), arguments.begin() + std::ssize(plan_.initial)});
    iteration.carried.resize(types_.size());
    for (size_t row = 0; row < iteration.rows.size(); ++row) {
      if (const std::optional<size_t> index = collector_of_[row]) {
        iteration.carried[*index] =
            append(arguments[*index], std::exchange(iteration.rows[row], {}));
      }
    }
    return iteration;
  }

  bool holds_still(const std::vector<Type>& carried, const std::vector<Type>& rows) const {
    for (size_t index = 0; index < types_.size(); ++index) {
      const Type& type = types_[index];
      if (type.is_plain() && carried[index].is_plain() && type.dtype != carried[index].dtype) {
        fail(ErrorKind::invalid_model, "a carried value enters as {} and comes back as {}",
             type.dtype, carried[index].dtype);
      }
      if (common_type(type, carried[index]) != type) return false;
    }
    return std::ranges::all_of(rows, can_stack_in_place);
  }

  void revise(const std::vector<Type>& carried, const std::vector<Type>& rows) {
    for (size_t index = 0; index < carried.size(); ++index) {
      Type wider = common_type(types_[index], carried[index]);
      if (!has_rank(wider) && carried[index].is_plain() && index < plan_.initial.size() &&
          plan_.is_unread[index] && !is_stand_in(index)) {
        entering_[index] = zeros_like(carried[index]);
        wider = carried[index];
      }
      types_[index] = wider;
    }
    // Rows whose shapes are not known beforehand are collected in a carried sequence.
    for (size_t row = 0; row < rows.size(); ++row) {
      if (can_stack_in_place(rows[row])) continue;
      collector_of_[row] = types_.size();
      types_.push_back(
          entering_.emplace_back(empty_sequence(builder_, plan_.rows[row].dtype)).type());
    }
    history_.carried = types_;
    for (Type& type : history_.carried) {
      for (Extent& extent : type.shape) extent = extent.is_constant() ? extent : Extent::varying();
    }
  }

  // A value that the body never reads may enter with the body's type instead of its own.
  bool is_stand_in(size_t index) const {
    return entering_[index].value() != plan_.initial[index].value();
  }

  Expr zeros_like(Type type) {
    std::ranges::replace(type.shape, Extent::varying(), Extent(0));
    return full(builder_, type.dtype, type.shape, 0);
  }

  Exprs finish(ir::Node& loop, const Iteration& iteration) {
    const Extent trips = iteration.again == 1 ? count_ : loop.binds[0];
    Exprs carried;
    Exprs rows;
    {
      const ir::Builder::Scope scope(builder_, loop.region());
      ir::Values yielded;
      for (size_t index = 0; index < types_.size(); ++index) {
        yielded.push_back(widen(iteration.carried[index], types_[index]));
        carried.emplace_back(builder_, loop.add_result(bind_varying(types_[index], loop.binds)));
      }
      for (const Expr& row : iteration.rows) {
        rows.emplace_back();
        if (!row) continue;
        yielded.push_back(row.value());
        Type stacked = row.type();
        stacked.shape.insert(stacked.shape.begin(), trips);
        rows.back() = {builder_, loop.add_result(std::move(stacked))};
      }
      builder_.insert(ir::Yield{iteration.again}, yielded);
    }
    for (size_t row = 0; row < rows.size(); ++row) {
      if (const auto index = collector_of_[row]) rows[row] = join(carried[*index], 0, true);
    }
    carried.resize(plan_.initial.size());
    restore_initial_values(carried);
    carried.insert(carried.end(), rows.begin(), rows.end());
    return carried;
  }

  // If the body never ran, a stand-in must not come out.
  void restore_initial_values(Exprs& carried) {
    Exprs last(carried.size());
    Exprs initial(carried.size());
    for (size_t index = 0; index < carried.size(); ++index) {
      if (!is_stand_in(index)) continue;
      last[index] = carried[index];
      initial[index] = plan_.initial[index];
    }
    if (std::ranges::none_of(last, &Expr::operator bool)) return;
    const Exprs chosen =
        build_if(builder_, less(0, count_), [&] { return last; }, [&] { return initial; });
    for (size_t index = 0; index < carried.size(); ++index) {
      if (chosen[index]) carried[index] = chosen[index];
    }
  }

  Exprs results_of_no_iterations() {
    Exprs results = plan_.initial;
    for (const DeclaredType& row : plan_.rows) {
      Type type = type_of(row);
      if (type.dtype == DType::undefined) type.dtype = DType::f32;
      type.shape.insert(type.shape.begin(), 0);
      results.push_back(zeros_like(type));
    }
    return results;
  }

  ir::Builder& builder_;
  LoopPlan plan_;
  LoopHistory& history_;
  Extent count_;
  Exprs entering_;           // The plan's carried values, and then the collectors of rows.
  std::vector<Type> types_;  // Of each of those, wide enough for every iteration seen so far.
  std::vector<std::optional<size_t>> collector_of_;
};

}  // namespace

Exprs build_loop(const Op& op, LoopPlan plan) { return LoopBuilder(op, std::move(plan)).build(); }

}  // namespace ringlet::onnx
