// Turns nested IR into flat steps.
#include <algorithm>

#include "lower/emitter.hpp"
#include "lower/unlinked_program.hpp"
#include "support/error.hpp"

namespace ringlet::lower {
namespace {

// Moves values into those that receive them, which are written as `writes` says.
void transfer(Emitter& out, std::span<ir::Value* const> values, const std::vector<Access>& writes) {
  std::vector<Access> reads;
  step::Transfer action;
  for (size_t i = 0; i < values.size(); ++i) {
    reads.push_back(out.read_rows(values[i], writes[i].row_axis));
    if (writes[i].row_axis > 0)
      action.row_strides.emplace_back(writes[i].row_stride, reads[i].row_stride);
    for (const int32_t axis : writes[i].bound_axes) {
      action.extents.emplace_back(writes[i].shape[axis], reads[i].shape[axis]);
    }
  }
  out.emit(std::move(action), std::move(reads), writes);
}

class Lowering {
 public:
  Lowering(const Target& target, const MakeDeferredRunner& make_deferred_runner, KvCaches caches,
           ColumnPlaces places)
      : target_(target),
        make_deferred_runner_(make_deferred_runner),
        places_(std::move(places)),
        out_(target, std::move(caches)) {}

  UnlinkedProgram lower_function(const ir::Function& function) {
    const Registers homes = out_.new_registers(function.binds.size());
    std::vector<Access> inputs;
    for (const ir::Value* argument : function.arguments()) {
      inputs.push_back(
          out_.receive(argument, out_.add_storage({.is_input = true}), function.binds, homes));
      inputs.back().is_last = argument->uses().empty();
    }
    out_.bind(function.binds, homes, inputs);
    lower_nodes(function);

    std::vector<Access> reads;
    for (const ir::Value* result : function.yield().operands()) {
      reads.push_back(out_.read_rows(result, out_.cache_axis(result).value_or(0)));
    }
    std::vector<Access> outputs = reads;
    for (Access& output : outputs) {
      output.slot = out_.add_storage({});
      output.offset = zero_register;
      output.is_last = true;
    }
    out_.emit(step::Transfer{}, reads, outputs);
    return out_.finish(std::move(inputs), std::move(outputs));
  }

 private:
  Register home_of(const ir::Extent& extent) { return out_.scalars().of(extent); }

  // All but the yield.
  void lower_nodes(const ir::Region& region) {
    for (const ir::Node& node : region) {
      out_.origins = node.origins;
      if (node.traits().has(ir::Traits::view)) {
        out_.define_view(node);
      } else if (const auto* constant = node.as<ir::Const>()) {
        out_.define_constant(node.result(), constant->value);
      } else if (const auto* packed = node.as<ir::Packed>()) {
        out_.define_constant(node.result(), packed->data);
      } else if (const auto* let = node.as<ir::Let>()) {
        out_.bind(node.binds, {home_of(let->value)});
      } else if (node.is<ir::If>()) {
        lower_if(node);
      } else if (node.is<ir::Loop>()) {
        lower_loop(node);
      } else if (written_axis(node) && out_.cache_axis(node.result())) {
        lower_cache_write(node);
      } else if (node.is<ir::Concat>() && places_.contains(node.result())) {
        lower_concat_in_place(node);
      } else if (!node.is<ir::Yield>()) {
        lower_step(node);
      }
    }
  }

  void lower_step(const ir::Node& node) {
    const Registers homes = out_.new_registers(node.binds.size());
    node.traits().needs_kernel() ? launch(node, homes) : emit_own_action(node, homes);
    out_.bind(node.binds, homes);
  }

  void emit_own_action(const ir::Node& node, const Registers& homes) {
    Action action = own_action(node, homes);
    std::vector<Access> reads;
    for (const ir::Value* operand : node.operands()) reads.push_back(out_.read(operand));
    std::vector<Access> writes;
    for (const ir::Value* result : node.results()) {
      const bool is_fresh =
          node.is<ir::FromScalars>() || (node.is<ir::Move>() && result->type.is_plain());
      writes.push_back(is_fresh ? out_.compute(result)
                                : out_.define(result, out_.add_storage({}), node.binds, homes));
    }
    out_.emit(std::move(action), std::move(reads), std::move(writes));
  }

  void launch(const ir::Node& node, const Registers& homes) {
    Kernel kernel = target_.kernel_for(node);
    const ir::Values operands =
        node.is<ir::Fusion>() ? captures_of(node.region()) : node.operands();
    kernel.needs.resize(operands.size(), Needs::any_strides);
    std::vector<Access> reads;
    for (const ir::Value* operand : operands) {
      reads.push_back(out_.read(operand, kernel.needs[reads.size()]));
    }
    std::vector<Access> writes;
    for (const ir::Value* result : node.results()) {
      const auto place = places_.find(result);
      writes.push_back(place != places_.end() ? out_.compute_in(result, place->second)
                                              : out_.compute(result, node.binds, homes));
    }
    out_.launch(std::move(kernel), std::move(reads), std::move(writes), node.traits().name);
  }

  void lower_concat_in_place(const ir::Node& concat) {
    const Columns& place = places_.at(concat.result());
    Columns next = place;
    for (const ir::Value* part : concat.operands()) {
      const auto own = places_.find(part);
      if (own == places_.end() || own->second != next) out_.copy_to(part, next);
      next.first += part->shape().back().offset();
    }
    out_.compute_in(concat.result(), place);
  }

  // A concat writes at the cache's end.
  void lower_cache_write(const ir::Node& node) {
    const int32_t axis = *written_axis(node);
    const ir::Value* result = node.result();
    const std::span shape(result->shape());
    const auto* write = node.as<ir::WriteCache>();
    const step::WriteCache action{
        .axis = axis,
        .rows = home_of(product(shape.first(axis))),
        .position_bytes = home_of(product(shape.subspan(axis + 1)) * size_of(result->dtype())),
        .is_in_loop = out_.is_in_loop(),
        .has_starts = write != nullptr,
        .wraps = write != nullptr && write->wraps,
        .clears_rest = write != nullptr && write->clears_rest};
    std::vector reads{out_.read_rows(node.operand(0), axis)};
    for (const ir::Value* operand : std::span(node.operands()).subspan(1)) {
      reads.push_back(out_.read(operand, Needs::unit_last_stride));
    }
    const std::vector writes{out_.receive(result, out_.add_storage({}))};
    out_.emit(action, std::move(reads), writes);
    out_.bind({}, {}, writes);
  }

  // The action for a node that the runtime carries out itself, with no kernel.
  Action own_action(const ir::Node& node, const Registers& homes) {
    if (const auto* op = node.as<ir::Check>()) {
      return step::Check{home_of(op->condition), op->text, out_.scalars().of(op->values),
                         op->is_assumption};
    }
    if (node.is<ir::ToHost>()) return step::ToHost{homes};
    if (const auto* op = node.as<ir::FromScalars>()) {
      return step::FromScalars{out_.scalars().of(op->values)};
    }
    if (node.is<ir::Move>()) {
      const ir::Type& type = node.result()->type;
      return step::Move{home_of(type.is_plain() ? product(type.shape) * size_of(type.dtype) : 0)};
    }
    if (node.is<ir::SequenceMake>() || node.is<ir::DictionaryMake>()) return step::SequenceMake{};
    if (const auto* op = node.as<ir::SequenceInsert>()) {
      return step::SequenceInsert{home_of(op->position)};
    }
    if (const auto* op = node.as<ir::SequenceErase>()) {
      return step::SequenceErase{home_of(op->position)};
    }
    if (const auto* op = node.as<ir::SequenceAt>()) return step::SequenceAt{home_of(op->position)};
    if (const auto* op = node.as<ir::SequenceJoin>())
      return step::SequenceJoin{op->axis, op->stack};
    if (node.is<ir::Length>()) return step::Length{homes[0], node.operand(0)->type.is_optional};
    if (node.is<ir::Retype>()) {
      return step::Retype{node.result()->type.kind, node.result()->type.is_optional};
    }
    if (node.is<ir::Deferred>()) return step::Deferred{make_deferred_runner_(node)};
    fail(ErrorKind::internal, "the runtime has no step for {}", node.traits().name);
  }

  //       jump_unless condition, else
  //       ...then; transfer; jump exit
  // else: ...else; transfer
  // exit:
  void lower_if(const ir::Node& node) {
    const Registers homes = out_.new_registers(node.binds.size());
    std::vector<Access> results;
    for (const ir::Value* result : node.results()) {
      results.push_back(out_.receive(result, out_.add_storage({}), node.binds, homes));
    }
    const int32_t otherwise = out_.new_label();
    const int32_t exit = out_.new_label();
    out_.emit(step::JumpUnless{otherwise, home_of(node.as<ir::If>()->condition)});
    for (const size_t branch : {0, 1}) {
      const ir::Region& region = node.region(branch);
      out_.enter_scope(region, {.end = branch == 0 ? otherwise : exit, .exit = exit});
      lower_nodes(region);
      transfer(out_, region.yield().operands(), results);
      if (branch == 0) out_.emit(step::Jump{exit});
      out_.leave_scope();
    }
    out_.bind(node.binds, homes, results);
  }

  //       start_scan_output; transfer; enter_loop exit
  // head: ...body; append_scan_output; transfer; repeat_loop head
  // exit:
  void lower_loop(const ir::Node& node) {
    const ir::Region& body = node.region();
    const ir::Values& yielded = body.yield().operands();
    const size_t carried_count = node.operands().size();
    const ir::Extent& continues = body.yield().as<ir::Yield>()->continues;
    const Register count = home_of(node.as<ir::Loop>()->count);
    const Registers homes = out_.new_registers(body.binds.size());
    const Register iteration = homes[0];
    const auto row_bytes = [&](size_t index) {
      return home_of(product(yielded[index]->shape()) * size_of(yielded[index]->dtype()));
    };

    out_.mark_loop_entry();
    std::vector<Access> scan_outputs;
    for (size_t index = carried_count; index < yielded.size(); ++index) {
      scan_outputs.push_back(
          {.slot = out_.add_storage({}), .on_device = is_on_device(yielded[index])});
      out_.emit(step::StartScanOutput{continues == 1 ? count : zero_register, row_bytes(index)}, {},
                {scan_outputs.back()});
    }
    std::vector<Access> carried;
    for (const ir::Value* argument : body.arguments()) {
      carried.push_back(out_.receive(argument, out_.add_storage({}), body.binds, homes));
    }
    transfer(out_, node.operands(), carried);

    const int32_t head = out_.new_label();
    const int32_t exit = out_.new_label();
    out_.emit(step::EnterLoop{exit, iteration, count});
    out_.enter_scope(body, {.repeats = true, .end = exit, .exit = exit});
    for (const Access& argument : carried) out_.adopt(argument.slot);
    out_.emit(step::Label{head});
    out_.bind(body.binds, homes, carried);
    lower_nodes(body);
    out_.origins = node.origins;
    for (size_t index = carried_count; index < yielded.size(); ++index) {
      out_.emit(step::AppendScanOutput{iteration, row_bytes(index)},
                {out_.read(yielded[index]), scan_outputs[index - carried_count]});
    }
    transfer(out_, std::span(yielded).first(carried_count), carried);
    out_.emit(step::RepeatLoop{head, iteration, count, home_of(continues)});
    out_.leave_scope();
    define_loop_results(node, iteration, carried, scan_outputs);
  }

  // The results stay in the slots and the registers where the last iteration left them.
  void define_loop_results(const ir::Node& node, Register iteration,
                           const std::vector<Access>& carried,
                           const std::vector<Access>& scan_outputs) {
    Registers homes(node.binds.size(), iteration);
    for (size_t index = 0; index < carried.size(); ++index) {
      for (size_t axis = 0; axis < carried[index].shape.size(); ++axis) {
        const auto symbol = std::ranges::find(node.binds, node.result(index)->shape()[axis]);
        if (symbol != node.binds.end())
          homes[symbol - node.binds.begin()] = carried[index].shape[axis];
      }
    }
    out_.bind(node.binds, homes);
    for (size_t index = 0; index < node.result_count(); ++index) {
      const bool is_carried = index < carried.size();
      const int32_t storage = is_carried ? out_.add_storage({.continues = carried[index].slot})
                                         : scan_outputs[index - carried.size()].slot;
      if (is_carried && carried[index].row_axis > 0) {
        out_.define_rows(node.result(index), storage, carried[index]);
      } else {
        out_.define(node.result(index), storage);
      }
    }
    out_.bind({}, {}, carried);
  }

  const Target& target_;
  const MakeDeferredRunner& make_deferred_runner_;
  ColumnPlaces places_;
  Emitter out_;
};

}  // namespace

UnlinkedProgram emit_steps(const ir::Function& function, const Target& target,
                           const MakeDeferredRunner& make_deferred_runner) {
  KvCaches caches = find_kv_caches(function);
  ColumnPlaces places = find_column_places(function, target, caches);
  return Lowering(target, make_deferred_runner, std::move(caches), std::move(places))
      .lower_function(function);
}

}  // namespace ringlet::lower
