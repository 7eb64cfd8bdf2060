#include "cpu/loops/slice_program.hpp"

#include <algorithm>
#include <unordered_map>

#include "cpu/kernels.hpp"
#include "cpu/loop_nest.hpp"
#include "lower/layout.hpp"
#include "lower/scalar_code.hpp"
#include "passes/loops/loops.hpp"

namespace ringlet::cpu {
namespace {

using lower::Layout;

// Its result may have any strides too.
class PartCopyKernel {
 public:
  void prepare(const Call& call) {
    const View& from = call.operands[0];
    copy_.plan(size_of(from.dtype), from.shape, from.strides, call.results[0].strides,
               call.threads);
  }
  void run(Call& call) const {
    copy_.run(call.operands[0].data, call.results[0].data, *call.threads);
  }

 private:
  StridedCopy copy_;
};

bool is_likely_dense(const ir::Value* value) {
  if (const Tensor* constant = ir::constant_of(value)) return constant->is_dense();
  const ir::Node* producer = value->producer();
  return producer == nullptr || !producer->traits().has(ir::Traits::view | ir::Traits::constant);
}

class SliceLowering {
 public:
  SliceLowering(const ir::Node& fusion, const lower::Target& target)
      : fusion_(fusion),
        target_(target),
        captures_(captures_of(fusion.region())),
        loop_(*fusion.region().yield().operand(0)->producer()),
        first_(fusion.region().begin()->binds.at(0)),
        width_(fusion.region().begin()->next()->binds.at(0)) {
    program_.first_temporary = captures_.size() + fusion.result_count();
    program_.origins = loop_.origins;
  }

  SliceProgram lower() && {
    bind_symbols();
    for (const ir::Node* node = &*fusion_.region().begin(); node != &loop_; node = node->next()) {
      if (!node->is<ir::Let>()) lower_node(*node);
    }
    start_carried();
    steps_ = &program_.body;
    for (const ir::Node& node : loop_.region()) {
      node.is<ir::Yield>() ? end_iteration(node) : lower_node(node);
    }
    steps_ = &program_.after;
    for (size_t index = 0; index < program_.carried.size(); ++index) {
      deliver(located_.at(loop_.region().argument(index)), index);
    }
    assign_slots();
    program_.registers = code_.first_values();
    return std::move(program_);
  }

 private:
  using Step = SliceProgram::Step;

  struct Located {
    size_t storage;
    Layout layout;
    DType dtype;
    ir::Shape shape;
  };

  runtime::Register new_home(const ir::Extent& symbol) {
    const runtime::Register home = code_.add_register();
    code_.bind(symbol, home);
    return home;
  }

  void bind_symbols() {
    const ir::Extent& iteration = loop_.region().binds[0];
    code_.open_block(program_.code_of_slice);
    program_.first = new_home(first_);
    program_.width = new_home(width_);
    passes::Symbols known{first_, width_, iteration};
    const auto bind_outer = [&](const ir::Extent& extent) {
      for (const ir::Extent& symbol : symbols_in(extent)) {
        if (!known.insert(symbol).second) continue;
        program_.scalars.push_back(symbol);
        program_.scalar_homes.push_back(new_home(symbol));
      }
    };
    for_each_extent(fusion_, bind_outer);
    walk(std::as_const(fusion_.region()), [&](const ir::Node& node) {
      for_each_extent(node, bind_outer);
      for (const ir::Value* operand : node.operands()) {
        std::ranges::for_each(operand->shape(), bind_outer);
      }
    });
    for (const ir::Value* argument : loop_.region().arguments()) {
      std::ranges::for_each(argument->shape(), bind_outer);
    }
    for (const ir::Value* capture : captures_) {
      ir::Extents& strides = capture_strides_.emplace_back();
      runtime::Registers& homes = program_.stride_homes.emplace_back();
      for (int axis = 0; axis < capture->rank(); ++axis) {
        homes.push_back(new_home(strides.emplace_back(ir::Extent::symbol(ir::Range{}))));
      }
    }
    program_.lanes = code_.of(fusion_.region().begin()->next()->as<ir::Let>()->value);
    program_.iterations = code_.of(loop_.as<ir::Loop>()->count);
    code_.open_block(program_.code_of_iteration);
    program_.iteration = new_home(iteration);
  }

  // Each operand is located once and in order, which is how a capture's use gets its number.
  Located locate(const ir::Value* value, Needs need = Needs::any_strides) {
    if (const auto found = located_.find(value); found != located_.end()) {
      return satisfying(found->second, need);
    }
    const size_t index = program_.needs.size();
    const bool is_dense = need == Needs::dense || need == Needs::dense_bytes;
    if (!is_dense && is_likely_dense(value)) need = Needs::dense;
    program_.needs.push_back(need);
    const bool has_own_strides = need == Needs::any_strides || need == Needs::unit_last_stride;
    return {index,
            has_own_strides ? Layout{0, capture_strides_[index]} : Layout::dense(value->shape()),
            value->dtype(), value->shape()};
  }

  Located satisfying(const Located& value, Needs need) {
    const bool has_unit_stride =
        value.shape.empty() || value.shape.back() == 1 || value.layout.strides.back() == 1;
    if (need == Needs::any_strides || (need == Needs::unit_last_stride && has_unit_stride) ||
        value.layout.is_dense(value.shape)) {
      return value;
    }
    Located dense = temporary(value.dtype, value.shape);
    copy(value, dense);
    return dense;
  }

  Located temporary(DType dtype, const ir::Shape& shape) {
    sizes_.push_back(product(shape));
    program_.temporaries.push_back({code_.of(sizes_.back() * size_of(dtype))});
    return {program_.first_temporary + sizes_.size() - 1, Layout::dense(shape), dtype, shape};
  }

  SliceProgram::Place place_of(const Located& value) {
    const auto has_width = [&](const ir::Extent& each) { return passes::mentions(each, {width_}); };
    return {value.storage,
            code_.of(value.layout.offset * size_of(value.dtype)),
            value.dtype,
            code_.of(value.shape),
            code_.of(value.layout.strides),
            std::ranges::any_of(value.shape, has_width)};
  }

  Step& copy(const Located& from, const Located& to) {
    return steps_->emplace_back(Step{.kernel = make_kernel("copy", PartCopyKernel()),
                                     .places = {place_of(from), place_of(to)},
                                     .operands = 1,
                                     .origins = loop_.origins});
  }

  void lower_node(const ir::Node& node) {
    if (node.traits().has(ir::Traits::view)) return define_view(node);
    Step step{.primitive = node.traits().name, .origins = node.origins};
    const ir::Values operands =
        node.is<ir::Fusion>() ? captures_of(node.region()) : node.operands();
    if (const auto* check = node.as<ir::Check>()) {
      step.check = {code_.of(check->condition), check->text, code_.of(check->values),
                    check->is_assumption};
    } else if (const auto* scalars = node.as<ir::FromScalars>()) {
      step.scalars = code_.of(scalars->values);
    } else {
      step.kernel = target_.kernel_for(node);
      step.kernel.needs.resize(operands.size(), Needs::any_strides);
      step.scalars = code_.of(step.kernel.scalars);
    }
    for (const ir::Value* operand : operands) {
      step.places.push_back(place_of(locate(operand, step.kernel.needs[step.operands++])));
    }
    for (const ir::Value* result : node.results()) {
      const Located fresh = temporary(result->dtype(), result->shape());
      located_.emplace(result, fresh);
      step.places.push_back(place_of(fresh));
    }
    steps_->push_back(std::move(step));
  }

  void define_view(const ir::Node& view) {
    Located value = locate(view.operand(0));
    std::optional<Layout> layout = lower::layout_of_view(view, value.layout);
    if (!layout) {
      value = satisfying(value, Needs::dense);
      layout = Layout{value.layout.offset, Layout::dense(view.result()->shape()).strides};
    }
    located_.emplace(view.result(),
                     Located{value.storage, *layout, value.dtype, view.result()->shape()});
  }

  void start_carried() {
    for (size_t index = 0; index < loop_.operands().size(); ++index) {
      const ir::Value* argument = loop_.region().argument(index);
      const Located now = temporary(argument->dtype(), argument->shape());
      const Located next = temporary(argument->dtype(), argument->shape());
      copy(locate(loop_.operand(index)), now);
      located_.emplace(argument, now);
      program_.carried.emplace_back(now.storage, next.storage);
    }
    claimed_.assign(sizes_.size(), true);
  }

  // Whether the value is all of a temporary that nothing has yet placed elsewhere.
  bool claim(const Located& value) {
    if (value.storage < program_.first_temporary) return false;
    const size_t index = value.storage - program_.first_temporary;
    claimed_.resize(sizes_.size(), false);
    if (claimed_[index] || value.layout.offset != 0 || !value.layout.is_dense(value.shape) ||
        product(value.shape) != sizes_[index]) {
      return false;
    }
    claimed_[index] = true;
    return true;
  }

  void end_iteration(const ir::Node& yield) {
    std::vector<Located> values;
    for (const ir::Value* operand : yield.operands()) values.push_back(locate(operand));
    std::unordered_map<size_t, size_t> moved;
    for (size_t index = 0; index < values.size(); ++index) {
      const Located& value = values[index];
      if (index >= program_.carried.size()) {
        program_.has_scan_outputs = true;
        deliver(value, index).may_be_spared = claim(value);
      } else if (const size_t next = program_.carried[index].second; claim(value)) {
        moved.emplace(value.storage, next);
        program_.temporaries[value.storage - program_.first_temporary] = {};
      } else {
        copy(value, {next, Layout::dense(value.shape), value.dtype, value.shape});
      }
    }
    for (Step& step : program_.body) {
      for (SliceProgram::Place& place : step.places) {
        if (moved.contains(place.storage)) place.storage = moved.at(place.storage);
      }
    }
  }

  // Copies the slice's part of a carried value, or of this iteration's row, to a result.
  Step& deliver(const Located& value, size_t result) {
    Layout layout = Layout::dense(fusion_.result(result)->shape());
    const ir::Shape& part = loop_.result(result)->shape();
    const auto axis = std::ranges::find(part, width_) - part.begin();
    const bool is_split = axis < std::ssize(part);
    if (is_split) layout.offset = first_ * layout.strides[axis];
    program_.has_lanes_last |= is_split && layout.strides[axis] == 1;
    if (result >= program_.carried.size()) {
      layout.offset = layout.offset + loop_.region().binds[0] * layout.strides[0];
      layout.strides.erase(layout.strides.begin());
    }
    Step& step = copy(value, {captures_.size() + result, layout, value.dtype, value.shape});
    step.is_for_first_slice = !is_split;
    return step;
  }

  // What the body does not compute keeps its slot throughout.
  void assign_slots() {
    const size_t first = program_.first_temporary;
    std::vector<bool> has_slot(first + sizes_.size(), false);
    std::vector<const Step*> last_use(has_slot.size(), nullptr);
    std::vector<size_t> vacant;
    const auto assign = [&](size_t storage) {
      if (vacant.empty()) vacant.push_back(program_.slots++);
      program_.temporaries[storage - first].slot = vacant.back();
      vacant.pop_back();
      has_slot[storage] = true;
    };
    const size_t lasting = program_.carried.back().second + 1;
    for (size_t storage = first; storage < lasting; ++storage) assign(storage);
    for (const Step& step : program_.body) {
      for (const SliceProgram::Place& place : step.places) last_use[place.storage] = &step;
    }
    for (const Step& step : program_.body) {
      for (const SliceProgram::Place& place : step.places) {
        if (place.storage >= lasting && !has_slot[place.storage]) assign(place.storage);
      }
      for (const SliceProgram::Place& place : step.places) {
        if (place.storage < lasting || last_use[place.storage] != &step) continue;
        vacant.push_back(program_.temporaries[place.storage - first].slot);
        last_use[place.storage] = nullptr;
      }
    }
  }

  const ir::Node& fusion_;
  const lower::Target& target_;
  ir::Values captures_;
  const ir::Node& loop_;
  ir::Extent first_, width_;

  SliceProgram program_;
  lower::ScalarCode code_;
  std::vector<Step>* steps_ = &program_.before;
  std::vector<ir::Extents> capture_strides_;
  std::unordered_map<const ir::Value*, Located> located_;
  ir::Extents sizes_;  // For each temporary, as is the next.
  std::vector<bool> claimed_;
};

}  // namespace

SliceProgram lower_lane_loop(const ir::Node& fusion, const lower::Target& target) {
  return SliceLowering(fusion, target).lower();
}

}  // namespace ringlet::cpu
