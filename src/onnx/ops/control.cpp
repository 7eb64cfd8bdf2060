// If, Loop and Scan.
#include <algorithm>

#include "ir/builder/containers.hpp"
#include "onnx/edit/editing.hpp"
#include "onnx/import/importer.hpp"
#include "onnx/ops/families.hpp"

namespace ringlet::onnx {
namespace {

void expect_count(const Op& op, std::string_view what, size_t count, size_t wanted) {
  if (count != wanted) {
    fail(ErrorKind::invalid_model, "this {} needs {} {}, but has {}", op.node().op_type, wanted,
         what, count);
  }
}

// The one element of a condition or a count.
Extent read_control(const Expr& value, DType dtype) {
  const Expr x = value.type().is_plain() ? value : retype(value, ir::Type::tensor(dtype, {}));
  if ((x.dtype() == DType::boolean) != (dtype == DType::boolean)) {
    fail(ErrorKind::invalid_model, "expected a {} here, but got {}", dtype, x.dtype());
  }
  x.builder().require(equal(x.size(), 1), "a condition or a trip count has shape ", x.shape());
  return x.builder().to_host((x.size() == 1 ? x : reshape(x, {})).value())[0];
}

Exprs if_then_else(Op& op) {
  const auto arm = [&](std::string_view branch) -> ir::Arm {
    expect_count(op, fmt::format("outputs from its {}", branch), op.graph(branch).outputs.size(),
                 op.output_count());
    return [&op, branch] {
      Exprs values = op.importer().import_body(op, branch, {});
      for (size_t index = 0; index < values.size(); ++index) {
        if (!op.wants_output(index)) values[index] = {};
      }
      return values;
    };
  };
  const Extent condition = read_control(op.any_input(0), DType::boolean);
  return build_if(op.builder(), condition, arm("then_branch"), arm("else_branch"));
}

// A scalar, with the rank that the body declares for it.
Expr as_declared(const Expr& value, const ValueInfo& info) {
  return reshape(value, Shape(info.type.shape ? info.type.shape->size() : 0, 1));
}

// Splits a body's outputs from `first` on into the rows that are wanted.
Exprs wanted_rows(const Op& op, const Exprs& outputs, size_t first, size_t first_result) {
  Exprs rows;
  for (size_t index = first; index < outputs.size(); ++index) {
    rows.push_back(op.wants_output(first_result + rows.size()) ? outputs[index] : Expr());
  }
  return rows;
}

std::vector<ir::Type> declared_rows(const Graph& body, size_t first) {
  std::vector<ir::Type> types;
  for (size_t i = first; i < body.outputs.size(); ++i) {
    const DeclaredType& declared = body.outputs[i].type;
    types.push_back(declared.kind == DeclaredType::Kind::other ? ir::Type::any()
                                                               : type_of(declared));
  }
  return types;
}

Extent trip_limit(const Op& op) {
  for (const size_t index : {0, 1}) {
    if (op.has_input(index) && op.any_input(index).rank() > 0) {
      op.note_repair(Repair::loop_control_is_not_scalar,
                     "a Loop's trip count or condition is not a scalar");
    }
  }
  const Extent count =
      op.has_input(0) ? read_control(op.any_input(0), DType::i64) : ir::Range{}.high;
  return op.has_input(1) ? select(read_control(op.any_input(1), DType::boolean), count, 0) : count;
}

Exprs loop(Op& op) {
  const Graph& body = op.graph("body");
  const size_t states = std::max<size_t>(op.input_count(), 2) - 2;
  expect_count(op, "inputs to its body", body.inputs.size(), 2 + states);
  if (body.outputs.size() < 1 + std::max(states, op.output_count())) {
    expect_count(op, "outputs from its body", body.outputs.size(),
                 1 + std::max(states, op.output_count()));
  }

  // A state that never changes is a capture, and one that nothing reads is left out.
  ir::LoopPlan plan{.count = trip_limit(op), .scan_outputs = declared_rows(body, 1 + states)};
  Exprs results;
  std::vector<size_t> changing;
  for (size_t state = 0; state < states; ++state) {
    results.push_back(op.any_input(2 + state));
    const bool is_unread = !op.importer().is_read(body.inputs[2 + state].name);
    if (passes_through(body, 2 + state, 1 + state)) continue;
    if (is_unread && !op.wants_output(state)) continue;
    changing.push_back(state);
    plan.initial.push_back(results.back());
  }

  plan.body = [&](const Extent& iteration, const Exprs& carried) {
    Exprs arguments{as_declared(scalar_of(op.builder(), iteration), body.inputs[0]),
                    as_declared(scalar(op.builder(), DType::boolean, 1), body.inputs[1])};
    arguments.insert(arguments.end(), results.begin(), results.end());
    for (size_t i = 0; i < changing.size(); ++i) arguments[2 + changing[i]] = carried[i];
    const Exprs outputs = op.importer().import_body(op, "body", arguments);

    ir::Iteration next{.scan_outputs = wanted_rows(op, outputs, 1 + states, states)};
    for (const size_t state : changing) next.carried.push_back(outputs[1 + state]);
    if (!passes_through(body, 1, 0)) next.continues = read_control(outputs[0], DType::boolean);
    if (!op.has_input(1) && next.continues != 1 && outputs[0].type().is_plain()) {
      op.note_repair(Repair::break_without_condition,
                     "a Loop has no condition input, yet its body can end it early");
    }
    return next;
  };

  const Exprs last = op.importer().build_loop(op.node(), std::move(plan));
  for (size_t i = 0; i < changing.size(); ++i) results[changing[i]] = last[i];
  results.insert(results.end(), last.begin() + std::ssize(changing), last.end());
  return results;
}

// One entry for each of `count` scanned values; zeros by default.
Dims scan_attribute(const Op& op, std::string_view name, size_t count) {
  Dims values = op.integers(name, Dims(count, 0));
  expect_count(op, fmt::format("values in {}", name), values.size(), count);
  return values;
}

// Runs the body over axis 0 of each sequence. Gives the states, and the rows stacked on axis 0.
Exprs scan_rows(const Op& op, const Exprs& states, const Exprs& sequences) {
  ir::LoopPlan plan{.count = sequences[0].extent(0),
                    .initial = states,
                    .scan_outputs = declared_rows(op.graph("body"), states.size())};
  for (const Expr& sequence : sequences) {
    op.builder().require(equal(sequence.extent(0), plan.count), "the scanned inputs have lengths ",
                         plan.count, " and ", sequence.extent(0));
  }
  plan.body = [&](const Extent& iteration, Exprs arguments) {
    for (const Expr& sequence : sequences) arguments.push_back(index(sequence, 0, iteration));
    const Exprs outputs = op.importer().import_body(op, "body", arguments);
    return ir::Iteration{{outputs.begin(), outputs.begin() + std::ssize(states)},
                         wanted_rows(op, outputs, states.size(), states.size())};
  };
  return op.importer().build_loop(op.node(), std::move(plan));
}

Expr ranked(const Expr& rows) {
  if (!rows.type().is_plain()) {
    fail(ErrorKind::unsupported, "cannot rearrange a scan output whose rank depends on data");
  }
  return rows;
}

// At opset 8 every value has a batch axis first, and each item of the batch has its own length.
Exprs scan_batches(const Op& op, const Exprs& inputs, size_t states) {
  const Dims directions = scan_attribute(op, "directions", inputs.size() - states);
  const Extent longest = inputs[states].extent(1);
  ir::LoopPlan plan{.count = inputs[0].extent(0),
                    .scan_outputs = declared_rows(op.graph("body"), 0)};
  const auto item_of = [&](const Expr& x, const Extent& item) {
    op.builder().require(less(item, x.extent(0)), "the inputs have different batch sizes");
    return index(x, 0, item);
  };
  plan.body = [&](const Extent& item, const Exprs& /*carried*/) {
    const Extent length =
        op.has_input(0) ? read_control(item_of(op.input(0), item), DType::i64) : longest;
    Exprs initial;
    Exprs sequences;
    for (size_t i = 0; i < states; ++i) initial.push_back(item_of(inputs[i], item));
    for (size_t i = states; i < inputs.size(); ++i) {
      op.builder().require(both(less_equal(0, length), less_equal(length, inputs[i].extent(1))),
                           "the sequence length ", length, " is out of range");
      const Expr rows = slice(item_of(inputs[i], item), 0, 0, max(length, 0));
      sequences.push_back(directions[i - states] != 0 ? reverse(rows, 0) : rows);
    }
    Exprs results = scan_rows(op, initial, sequences);
    for (size_t i = states; i < results.size(); ++i) {
      if (!results[i]) continue;
      Extents after(ranked(results[i]).rank(), 0);
      after[0] = longest - results[i].extent(0);
      results[i] = pad(results[i], Extents(after.size(), 0), after);
    }
    return ir::Iteration{.scan_outputs = results};
  };
  return op.importer().build_loop(op.node(), std::move(plan));
}

Exprs scan(Op& op) {
  const Exprs inputs = op.inputs(op.opset() < 9 ? 1 : 0);
  const int64_t scanned = op.integer("num_scan_inputs");
  if (scanned < 1 || scanned > std::ssize(inputs)) {
    fail(ErrorKind::invalid_model, "num_scan_inputs is {}, but there are {} inputs", scanned,
         inputs.size());
  }
  const size_t states = inputs.size() - scanned;
  const size_t outputs = op.graph("body").outputs.size();
  if (outputs < states) expect_count(op, "outputs from its body", outputs, states);
  if (op.opset() < 9) return scan_batches(op, inputs, states);

  const Dims input_axes = scan_attribute(op, "scan_input_axes", scanned);
  const Dims input_directions = scan_attribute(op, "scan_input_directions", scanned);
  const Dims output_axes = scan_attribute(op, "scan_output_axes", outputs - states);
  const Dims output_directions = scan_attribute(op, "scan_output_directions", outputs - states);
  Exprs sequences;
  for (int64_t i = 0; i < scanned; ++i) {
    const Expr rows = move_axis(inputs[states + i], input_axes[i], 0);
    sequences.push_back(input_directions[i] != 0 ? reverse(rows, 0) : rows);
  }
  Exprs results = scan_rows(op, {inputs.begin(), inputs.end() - scanned}, sequences);
  for (size_t i = 0; i < outputs - states; ++i) {
    Expr& rows = results[states + i];
    if (rows && output_directions[i] != 0) rows = reverse(ranked(rows), 0);
    if (rows && output_axes[i] != 0) rows = move_axis(ranked(rows), 0, output_axes[i]);
  }
  return results;
}

}  // namespace

std::span<const Operator> control_operators() {
  static constexpr Operator table[] = {
      {"If", 1, if_then_else},
      {"Loop", 1, loop},
      {"Scan", 8, scan},
  };
  return table;
}

}  // namespace ringlet::onnx
