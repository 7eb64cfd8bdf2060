// The step of each primitive that has one. They compute what the primitives' own kernels do.
#include <algorithm>

#include "gpu/kernels/codegen/formulas.hpp"
#include "gpu/kernels/codegen/types.hpp"
#include "gpu/kernels/fusion/step.hpp"
#include "gpu/kernels/movement.hpp"
#include "support/error.hpp"

namespace ringlet::gpu::kernels {
namespace {

std::string number_at(Step& step, const Located& value, const Coordinates& at) {
  return decoded(value.dtype, step.read(value, at));
}

// Prints the formula, and gives its result. If there is a `given`, that is its operand 0, and the
// next is the node's third.
std::string evaluate(Step& step, const StepTask& task, const ir::Formula& formula,
                     const Coordinates& at, const std::string& given = {}) {
  if (formula.empty()) return given;
  step.add(statements_of(formula, [&](size_t index) -> std::string {
    const ir::Instruction& instruction = formula.code[index];
    if (instruction.op != ir::ScalarOp::operand) return {};
    if (given.empty()) return step.read(task.operands[instruction.integer], at);
    return instruction.integer == 0 ? given : step.read(task.operands[instruction.integer + 1], at);
  }));
  return fmt::format("v{}", formula.code.size() - 1);
}

std::string ravel(Step& step, const Coordinates& at, const ir::Shape& shape) {
  const ir::Extents strides = lower::Layout::dense(shape).strides;
  std::string position = "0";
  for (size_t axis = 0; axis < at.size(); ++axis) {
    position += fmt::format(" + {} * {}", at[axis], step.index(strides[axis]));
  }
  return fmt::format("({})", position);
}

// Each thread makes whole elements
// -----------------------------------------------------------------

void for_results(Step& step, const StepTask& task, const auto& element_at) {
  step.for_each(task.box,
                [&](const Coordinates& at) { step.write(task.result, at, element_at(at)); });
}

void step_of(const ir::Map& op, Step& step, const StepTask& task) {
  for_results(step, task, [&](auto& at) { return evaluate(step, task, op.formula, at); });
}

void step_of(const ir::Iota& /*op*/, Step& step, const StepTask& task) {
  for_results(step, task, [](auto& at) { return at[0]; });
}

void step_of(const ir::FromScalars& op, Step& step, const StepTask& task) {
  for_results(step, task, [&](auto& at) {
    step.line("const Index position = {};", ravel(step, at, task.result.shape));
    std::string choice;
    for (size_t i = 0; i < op.values.size(); ++i) {
      choice += fmt::format("position == {} ? {} : ", i, step.wide(op.values[i]));
    }
    return encoded(op.dtype, choice + "0");
  });
}

void step_of(const ir::Reshape& /*op*/, Step& step, const StepTask& task) {
  const Located& x = task.operands[0];
  for_results(step, task, [&](auto& at) {
    return step.read(x,
                     step.unravel("from", ravel(step, at, task.result.shape), Box::whole(x.shape)));
  });
}

void step_of(const ir::Concat& op, Step& step, const StepTask& task) {
  for_results(step, task, [&](const Coordinates& at) {
    std::string choice;
    ir::Extent end = 0;
    for (const Located& part : task.operands) {
      Coordinates own = at;
      own[op.axis] = fmt::format("({} - {})", at[op.axis], step.index(end));
      end = end + part.shape[op.axis];
      choice += fmt::format("{} < {} ? {} : ", at[op.axis], step.index(end), step.read(part, own));
    }
    return choice + "0";
  });
}

void step_of(const ir::Pad& op, Step& step, const StepTask& task) {
  const Located& x = task.operands[0];
  for_results(step, task, [&](Coordinates at) {
    std::string is_inside = "true";
    for (size_t axis = 0; axis < at.size(); ++axis) {
      if (op.before[axis] == 0 && op.after[axis] == 0) continue;
      const std::string place = fmt::format("({} - {})", at[axis], step.index(op.before[axis]));
      const std::string extent = step.index(x.shape[axis]);
      is_inside += fmt::format(" && {0} >= 0 && {0} < {1}", place, extent);
      at[axis] = op.mode == ir::PadMode::constant
                     ? place
                     : fmt::format("{}({}, {})", padding_function(op.mode), place, extent);
    }
    if (op.mode != ir::PadMode::constant) return step.read(x, at);
    return fmt::format("{} ? {} : {}", is_inside, step.read(x, at),
                       step.read(task.operands[1], at));
  });
}

// Gives the coordinates that the indices pick, and declares whether they are `in_range`.
Coordinates follow_indices(Step& step, const StepTask& task, std::span<const Located> indices,
                           const Coordinates& pick, int64_t axis, Coordinates at) {
  step.add("bool in_range = true;");
  for (const Located& index : indices) {
    at[axis] = fmt::format("picked{}", axis);
    step.line("const Index {} = checked_index(p.fault, p.site, {}, {}, {}, &in_range);", at[axis],
              task.origin, step.read(index, pick), step.wide(task.operands[0].shape[axis]));
    ++axis;
  }
  return at;
}

// Replaces `count` coordinates from `axis` on.
Coordinates spliced(Coordinates at, int64_t axis, int64_t count, const Coordinates& others) {
  at.insert(at.erase(at.begin() + axis, at.begin() + axis + count), others.begin(), others.end());
  return at;
}

void step_of(const ir::Gather& op, Step& step, const StepTask& task) {
  const auto indices = std::span(task.operands).subspan(1);
  const auto rank = std::ssize(indices[0].shape);
  for_results(step, task, [&](const Coordinates& at) {
    const Coordinates from =
        follow_indices(step, task, indices, {at.begin() + op.axis, at.begin() + op.axis + rank},
                       op.axis, spliced(at, op.axis, rank, Coordinates(indices.size())));
    return fmt::format("in_range ? {} : 0", step.read(task.operands[0], from));
  });
}

// A thread has one place in the blocks that are picked, and takes the picks in order.
void step_of(const ir::Scatter& op, Step& step, const StepTask& task) {
  const auto indices = std::span(task.operands).subspan(2);
  const DType dtype = task.result.dtype;
  Box block = task.box;
  std::fill_n(block.shape.begin() + op.axis, indices.size(), 1);
  step.for_each(block, [&](const Coordinates& at) {
    step.line("NO_UNROLL for (Index k = 0; k < {}; ++k) {{", step.index(product(indices[0].shape)));
    const Coordinates pick = step.unravel("pick", "k", Box::whole(indices[0].shape));
    const Coordinates to = follow_indices(step, task, indices, pick, op.axis, at);
    std::string update =
        step.read(task.operands[1], spliced(at, op.axis, std::ssize(indices), pick));
    if (op.combine != ir::Combine::replace) {
      update = encoded(dtype, combined(op.combine, dtype, number_at(step, task.result, to),
                                       decoded(dtype, update)));
    }
    step.add("if (in_range) {");
    step.write(task.result, to, update);
    step.add("}\n}");
  });
}

// A team of threads makes each row
// -----------------------------------------------------------------

// Opens a loop over the box's rows, in which every thread of the group takes each turn. A row has
// the elements of a tensor of shape `inner`.
class RowLoop {
 public:
  RowLoop(Step& step, const Box& box, ir::Shape inner, const ir::Extent& is_contiguous)
      : step_(step), inner_(std::move(inner)), count_(step.index(product(box.shape))) {
    const std::string length = step.index(product(inner_));
    step.line("const Team team = team_for({}, {}, {});", count_, length, step.index(is_contiguous));
    step.add("Index top = 0;\ndo {\nconst Index row = top + team.row;");
    step.line("const Index length = row < {} ? {} : 0;", count_, length);
    at = step.unravel("at", "row", box);
  }

  // Visits the thread's own elements of its row.
  void for_own(const std::function<void(const Coordinates&)>& print) {
    step_.add("UNROLL_SOME for (Index k = team.own; k < length; k += team.size) {");
    print(step_.unravel("k", "k", Box::whole(inner_)));
    step_.add("}");
  }

  // Declares a total, which `add` updates for one element. All the team end up with the row's.
  void accumulate(std::string_view name, ir::Combine combine, DType dtype,
                  const std::function<void(const Coordinates&)>& add) {
    const std::string_view type = c_name(value_type(dtype));
    step_.line("{} {} = {};", type, name, identity_of(combine, dtype));
    for_own(add);
    const auto slot = [&](std::string_view thread) {
      return fmt::format("((LOCAL {}*)s.shared)[{}]", type, thread);
    };
    step_.line("{} = {};\nsync_shared();\n{} = {};", slot("THREAD"), name, name,
               slot("team.first"));
    step_.line("for (int other = 1; other < team.size; ++other) {} = {};\nsync_shared();", name,
               combined(combine, dtype, name, slot("team.first + other * team.step")));
  }

  void reduce(std::string_view name, ir::Combine combine, DType dtype,
              const std::function<std::string(const Coordinates&)>& term) {
    accumulate(name, combine, dtype, [&](const Coordinates& k) {
      step_.line("{} = {};", name, combined(combine, dtype, name, "(" + term(k) + ")"));
    });
  }

  void close() { step_.line("top += THREADS / team.size;\n}} while (top < {});", count_); }
  void close(const Located& result, const std::function<std::string()>& element) {
    step_.line("if (row < {} && team.own == 0) {{", count_);
    step_.write(result, at, element());
    step_.add("}");
    close();
  }

  // The coordinates of an element of the row, which runs along these axes.
  Coordinates along(DimsView axes, const Coordinates& k) const {
    Coordinates all = at;
    for (size_t i = 0; i < axes.size(); ++i) all[axes[i]] = k[i];
    return all;
  }

  Coordinates at;

 private:
  Step& step_;
  ir::Shape inner_;
  std::string count_;
};

RowLoop rows_along(Step& step, Box box, const ir::Shape& shape, DimsView axes) {
  ir::Shape inner;
  for (const int64_t axis : axes) {
    inner.push_back(shape[axis]);
    box.shape[axis] = 1;
  }
  const bool is_innermost =
      axes.empty() || max_axes(std::span(shape).subspan(axes.back() + 1)) == 0;
  return {step, box, std::move(inner), is_innermost ? 1 : 0};
}

void step_of(const ir::MapReduce& op, Step& step, const StepTask& task) {
  const DType dtype = task.result.dtype;
  RowLoop rows = rows_along(step, task.box, op.map.shape, op.reduce.axes);
  rows.reduce("total", op.reduce.combine, dtype, [&](auto& k) {
    return decoded(dtype, evaluate(step, task, op.map.formula, rows.along(op.reduce.axes, k)));
  });
  rows.close(task.result, [&] { return encoded(dtype, "total"); });
}

void step_of(const ir::Reduce& op, Step& step, const StepTask& task) {
  const Located& x = task.operands[0];
  step_of(ir::MapReduce{{identity_formula(x.dtype), x.shape}, op}, step, task);
}

// The best element has the least key. NaN is best both ways.
void step_of(const ir::ArgReduce& op, Step& step, const StepTask& task) {
  const Located& x = task.operands[0];
  const DType number = value_type(x.dtype);
  const Dims axes{op.axis};
  RowLoop rows = rows_along(step, task.box, x.shape, axes);
  const auto key_at = [&](const Coordinates& k) {
    step.line("const {} x = {};", c_name(number), number_at(step, x, rows.along(axes, k)));
    return fmt::format("({}{}key_{}(x))", is_float(number) ? "x != x ? 0 : " : "",
                       op.combine == ir::Combine::max ? "~" : "", c_name(number));
  };
  rows.reduce("best", ir::Combine::min, bits_type(number), key_at);
  rows.reduce("place", op.last ? ir::Combine::max : ir::Combine::min, DType::i32,
              [&](auto& k) { return fmt::format("{} == best ? (i32)k : place", key_at(k)); });
  rows.close(task.result, [] { return "place"; });
}

void step_of(const ir::Softmax& op, Step& step, const StepTask& task) {
  const Located& x = task.operands[0];
  const std::string_view type = c_name(value_type(x.dtype));
  const Dims axes{op.axis};
  RowLoop rows = rows_along(step, task.box, x.shape, axes);
  const auto x_at = [&](const Coordinates& k) { return number_at(step, x, rows.along(axes, k)); };
  const auto sum = [&](std::string_view name, std::string_view term) {
    rows.reduce(name, ir::Combine::add, x.dtype, [&](auto& k) {
      step.line("const {} shifted = {} - peak;", type, x_at(k));
      return std::string(term);
    });
  };
  rows.reduce("peak", ir::Combine::max, x.dtype, x_at);
  // The largest element's power is 1. It stays out of a logarithm's sum, which it would swamp.
  if (op.log) sum("ties", "shifted == 0 ? 1 : 0");
  sum("total", op.log ? "shifted == 0 ? 0 : exp(shifted)" : "exp(shifted)");
  rows.for_own([&](const Coordinates& k) {
    const std::string y = op.log ? fmt::format("{} - peak - log1p(total + (ties - 1))", x_at(k))
                                 : fmt::format("exp({} - peak) / total", x_at(k));
    step.write(task.result, rows.along(axes, k), encoded(x.dtype, y));
  });
  rows.close();
}

void step_of(const ir::LayerNorm& op, Step& step, const StepTask& task) {
  const Located& x = task.operands[0];
  const DType number = value_type(x.dtype);
  const Dims axes{std::ssize(x.shape) - 1};
  RowLoop rows = rows_along(step, task.box, x.shape, axes);
  const auto x_at = [&](const Coordinates& k) { return number_at(step, x, rows.along(axes, k)); };
  if (op.centre) rows.reduce("total", ir::Combine::add, number, x_at);
  step.line("const {0} mean = {1} / ({0})length;", c_name(number), op.centre ? "total" : "0");
  rows.accumulate("squares", ir::Combine::add, number, [&](auto& k) {
    step.line("const {} centred = {} - mean;", c_name(number), x_at(k));
    step.add("squares = fma(centred, centred, squares);");
  });
  step.line("const {0} factor = 1 / sqrt(squares / ({0})length + {1});", c_name(number),
            literal(number, bits_of(number, op.epsilon)));
  rows.for_own([&](const Coordinates& k) {
    const std::string scale = number_at(step, task.operands[1], k);
    const std::string bias = number_at(step, task.operands[2], k);
    step.write(
        task.result, rows.along(axes, k),
        encoded(x.dtype, fmt::format("({} - mean) * factor * {} + {}", x_at(k), scale, bias)));
  });
  rows.close();
}

// The sums of a matmul or a convolution, and its epilogue. `add` calls its second argument with the
// coordinates of two factors.
void contract(Step& step, const StepTask& task, RowLoop rows, const ir::Formula& epilogue,
              const auto& add) {
  const DType sum = epilogue.empty() ? task.result.dtype : ir::sum_dtype(task.operands[0].dtype);
  const DType number = value_type(sum);
  const auto multiply = [&](const Coordinates& left, const Coordinates& right) {
    step.line("const {} a = {};", c_name(number), number_at(step, task.operands[0], left));
    step.line("const {} b = {};", c_name(number), number_at(step, task.operands[1], right));
    step.line("total = {};", is_float(number)
                                 ? "fma(a, b, total)"
                                 : applied(ir::ScalarOp::add, number, "total",
                                           applied(ir::ScalarOp::mul, number, "a", "b")));
  };
  rows.accumulate("total", ir::Combine::add, number, [&](auto& k) { add(rows.at, k, multiply); });
  rows.close(task.result,
             [&] { return evaluate(step, task, epilogue, rows.at, encoded(sum, "total")); });
}

void step_of(const ir::MatMul& op, Step& step, const StepTask& task) {
  const Located& b = task.operands[1];
  const auto last = std::ssize(task.result.shape) - 1;
  const ir::Extent is_contiguous =
      either(equal(b.shape.back(), 1), equal(b.layout.strides[b.shape.size() - 2], 1));
  contract(step, task, {step, task.box, {task.operands[0].shape.back()}, is_contiguous},
           op.epilogue, [&](auto& at, auto& k, auto& multiply) {
             multiply(spliced(at, last, 1, k), spliced(at, last - 1, 1, k));
           });
}

// Opens a block for a tap that is inside the input, and gives its coordinates there.
Coordinates enter_tap(Step& step, const ir::Window& window, const Located& x, Coordinates at,
                      const Coordinates& tap) {
  std::string is_inside = "true";
  for (size_t i = 0; i < window.strides.size(); ++i) {
    const std::string before = step.wide(window.before[i]);
    step.line("const i64 tap{} = {} * {} + {} * {} - {};", i, at[i + 1],
              step.wide(window.strides[i]), tap[i], step.wide(window.dilations[i]), before);
    is_inside += fmt::format(" && tap{0} >= 0 && tap{0} < {1}", i, step.wide(x.shape[i + 1]));
    at[i + 1] = fmt::format("(Index)tap{}", i);
  }
  step.line("if ({}) {{", is_inside);
  return at;
}

void step_of(const ir::Conv& op, Step& step, const StepTask& task) {
  const Located& w = task.operands[1];
  const ir::Shape filter(w.shape.begin() + 1, w.shape.end());
  contract(step, task, {step, task.box, filter, negate(equal(w.layout.strides[0], 1))}, op.epilogue,
           [&](auto& at, auto& k, auto& multiply) {
             Coordinates from = enter_tap(step, op.window, task.operands[0], at, k);
             from.back() = k.back();
             if (op.groups > 1) {
               const std::string features = step.index(max(floor_div(w.shape[0], op.groups), 1));
               from.back() = fmt::format("({} / {} * {} + {})", at.back(), features,
                                         step.index(filter.back()), k.back());
             }
             multiply(from, spliced(k, 0, 0, {at.back()}));
             step.add("}");
           });
}

void step_of(const ir::Pool& op, Step& step, const StepTask& task) {
  const Located& x = task.operands[0];
  RowLoop rows(step, task.box, ir::shape_of(op.kernel), 0);
  rows.accumulate("total", op.combine, x.dtype, [&](auto& k) {
    const std::string element = number_at(step, x, enter_tap(step, op.window, x, rows.at, k));
    step.line("total = {};\n}}", combined(op.combine, x.dtype, "total", element));
  });
  rows.close(task.result, [&] { return encoded(x.dtype, "total"); });
}

template <class Primitive>
concept HasStep =
    requires(const Primitive& op, Step& step, const StepTask& task) { step_of(op, step, task); };

}  // namespace

bool has_step(const ir::Node& node) {
  return std::visit([]<class Op>(const Op&) { return HasStep<Op>; }, node.op);
}

void print_step(Step& step, const StepTask& task) {
  const auto print = [&]<class Op>(const Op& op) {
    if constexpr (HasStep<Op>) return step_of(op, step, task);
    fail(ErrorKind::internal, "{} has no step in a fused kernel", Op::traits.name);
  };
  std::visit(print, task.node.op);
}

}  // namespace ringlet::gpu::kernels
