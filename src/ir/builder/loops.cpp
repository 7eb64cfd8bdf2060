// The `loop` half of control_flow.hpp.
#include <algorithm>

#include "ir/builder/boundary.hpp"
#include "ir/builder/containers.hpp"
#include "ir/builder/control_flow.hpp"

namespace ringlet::ir {
namespace {

// Nested loops each take a few attempts for each attempt at the loop around them. One that has had
// this many starts from what it found before, and is not peeled, so that the total is not
// exponential in the depth.
constexpr int attempts_before_reuse = 8;

class LoopBuilder {
 public:
  LoopBuilder(Builder& builder, LoopPlan plan, LoopHistory& history, bool may_peel)
      : builder_(builder),
        plan_(std::move(plan)),
        history_(history),
        may_peel_(may_peel && history.attempts < attempts_before_reuse),
        count_(max(plan_.count, 0)),
        entering_(plan_.initial),
        collector_of_(plan_.scan_outputs.size()) {
    for (const Expr& value : entering_) types_.push_back(value.type());
    if (history_.attempts < attempts_before_reuse) return;
    for (size_t index = 0; index < std::min(types_.size(), history_.carried.size()); ++index) {
      const Type wider = common_type(types_[index], history_.carried[index]);
      if (has_rank(wider) == has_rank(history_.carried[index])) types_[index] = wider;
    }
  }

  Exprs build() {
    for (;;) {
      ++history_.attempts;
      Values operands;
      for (size_t i = 0; i < types_.size(); ++i) operands.push_back(widen(entering_[i], types_[i]));
      Node& loop = builder_.insert(Loop{count_}, operands, {Extent::symbol(trip_range)});
      Iteration iteration;
      try {
        iteration = build_body(loop.add_region());
      } catch (const Failure& failure) {
        loop.erase();
        require_avoided(builder_, equal(count_, 0), failure);
        return results_of_no_iterations();
      }

      const Boundary boundary(loop);
      const std::vector<Type> wider = widened_types(iteration.carried, boundary);
      const bool must_peel =
          may_peel_ && !std::ranges::equal(wider, types_, {}, has_rank, has_rank);
      std::vector<size_t> awkward_rows;
      for (size_t row = 0; row < iteration.scan_outputs.size(); ++row) {
        const Expr& value = iteration.scan_outputs[row];
        if (value && (must_peel || !can_stack_in_place(boundary.outside(value.type())))) {
          awkward_rows.push_back(row);
        }
      }
      if (wider == types_ && awkward_rows.empty()) return finish(loop, iteration);

      loop.erase();
      remember(wider);
      types_ = wider;
      for (const size_t row : awkward_rows) add_collector(row);
      if (must_peel) return results_from(peel(), Exprs(plan_.scan_outputs.size()));
    }
  }

 private:
  static bool can_stack_in_place(const Type& row) {
    return row.is_plain() && std::ranges::count(row.shape, Extent::varying()) == 0;
  }

  // The plan's body, with the collectors as further carried values.
  Iteration iterate(const Extent& number, const Exprs& carried) {
    Iteration iteration =
        plan_.body(number, {carried.begin(), carried.begin() + std::ssize(plan_.initial)});
    iteration.carried.resize(carried.size());
    for (size_t row = 0; row < iteration.scan_outputs.size(); ++row) {
      if (const std::optional<size_t> index = collector_of_[row]) {
        iteration.carried[*index] =
            append(carried[*index], std::exchange(iteration.scan_outputs[row], {}));
      }
    }
    return iteration;
  }

  Iteration build_body(Region& region) {
    const Builder::Scope scope(builder_, region);
    const Extent number = region.binds.emplace_back(iteration_symbol(count_));
    builder_.assume(less(number, count_));
    Exprs arguments;
    for (const Type& type : types_) {
      arguments.emplace_back(builder_, region.add_argument(bind_varying(type, region.binds)));
    }
    return iterate(number, arguments);
  }

  std::vector<Type> widened_types(const Exprs& carried, const Boundary& boundary) const {
    std::vector<Type> wider;
    for (const Type& type : types_) {
      const Type next = boundary.outside(carried[wider.size()].type());
      if (type.is_plain() && next.is_plain() && type.dtype != next.dtype) {
        fail(ErrorKind::invalid_model, "a carried value enters as {} and comes back as {}",
             type.dtype, next.dtype);
      }
      wider.push_back(common_type(type, next));
    }
    return wider;
  }

  void remember(std::vector<Type> types) {
    for (Type& type : types) {
      for (Extent& extent : type.shape) extent = extent.is_constant() ? extent : Extent::varying();
    }
    history_.carried = std::move(types);
  }

  // Has a row appended to a carried sequence, rather than stacked by the loop.
  void add_collector(size_t row) {
    collector_of_[row] = types_.size();
    entering_.push_back(empty_sequence(builder_, plan_.scan_outputs[row].dtype));
    types_.push_back(entering_.back().type());
  }

  // Builds the first iteration apart from the loop. Exporters often start a carried value as a
  // scalar that the body turns into something else, whose rank then holds still.
  Exprs peel() {
    const auto entered = [&] {
      const Iteration first = iterate(0, entering_);
      LoopPlan rest{.count = select(first.continues, count_ - 1, 0), .initial = first.carried};
      rest.body = [&](const Extent& number, const Exprs& carried) {
        Iteration next = iterate(number + 1, carried);
        next.scan_outputs.clear();
        return next;
      };
      LoopHistory history;
      return LoopBuilder(builder_, std::move(rest), history, false).build();
    };
    return build_if(builder_, less(0, count_), entered, [&] { return entering_; });
  }

  Exprs finish(Node& loop, const Iteration& iteration) {
    // Scan outputs make the number of iterations an axis, with an axis's limit.
    if (std::ranges::any_of(iteration.scan_outputs, &Expr::operator bool))
      loop.binds[0] = Extent::symbol();
    const Extent trips = iteration.continues == 1 ? min(count_, longest_axis) : loop.binds[0];
    Exprs carried;
    Exprs rows(iteration.scan_outputs.size());
    {
      const Builder::Scope scope(builder_, loop.region());
      Values yielded;
      for (size_t index = 0; index < types_.size(); ++index) {
        yielded.push_back(widen(iteration.carried[index], types_[index]));
        carried.emplace_back(builder_, loop.add_result(bind_varying(types_[index], loop.binds)));
      }
      for (size_t row = 0; row < rows.size(); ++row) {
        if (!iteration.scan_outputs[row]) continue;
        Type stacked = yielded.emplace_back(iteration.scan_outputs[row].value())->type;
        stacked.shape.insert(stacked.shape.begin(), trips);
        rows[row] = {builder_, loop.add_result(std::move(stacked))};
      }
      builder_.insert(Yield{iteration.continues}, yielded);
    }
    return results_from(std::move(carried), std::move(rows));
  }

  Exprs results_from(Exprs carried, Exprs rows) const {
    for (size_t row = 0; row < rows.size(); ++row) {
      if (const auto index = collector_of_[row]) rows[row] = join(carried[*index], 0, true);
    }
    carried.resize(plan_.initial.size());
    carried.insert(carried.end(), rows.begin(), rows.end());
    return carried;
  }

  Exprs results_of_no_iterations() {
    Exprs results = plan_.initial;
    for (const Type& row : plan_.scan_outputs) {
      Shape shape = row.shape;
      std::ranges::replace(shape, Extent::varying(), Extent(0));
      shape.insert(shape.begin(), 0);
      results.push_back(
          full(builder_, row.dtype == DType::undefined ? DType::f32 : row.dtype, shape, 0));
    }
    return results;
  }

  Builder& builder_;
  LoopPlan plan_;
  LoopHistory& history_;
  bool may_peel_;
  Extent count_;
  Exprs entering_;           // The plan's carried values, and then the collectors of rows.
  std::vector<Type> types_;  // Of each of those, wide enough for every iteration seen so far.
  std::vector<std::optional<size_t>> collector_of_;
};

}  // namespace

Exprs build_loop(Builder& builder, LoopPlan plan, LoopHistory& history) {
  return LoopBuilder(builder, std::move(plan), history, true).build();
}

}  // namespace ringlet::ir
