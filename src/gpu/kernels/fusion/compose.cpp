// Composes the steps of a fusion into one kernel, with its loop if it has one.
//
// No group needs anything from another, so the only barriers are within a group, between steps that
// depend on one another. What passes between steps is in shared memory if it is sure to fit, and
// otherwise in the group's own scratch memory. Each carried value has two places, which the
// iterations take in turn.
#include <algorithm>
#include <unordered_map>

#include "gpu/kernels/codegen/types.hpp"
#include "gpu/kernels/families.hpp"
#include "gpu/kernels/fusion/launcher.hpp"
#include "gpu/kernels/fusion/share.hpp"
#include "gpu/kernels/fusion/step.hpp"

namespace ringlet::gpu::kernels {
namespace {

// Memory is given out in words of 8 bytes. Shared memory opens with one for each thread's total.
constexpr int64_t word_bytes = 8;
constexpr int64_t max_shared_words = 2048;  // Leaves room for several groups on a multiprocessor.
constexpr int64_t work_of_a_step = 1024;    // However small, it waits for memory and a barrier.

// Inside a fusion every value is on the device, so a move does nothing.
const ir::Value* unmoved(const ir::Value* value) {
  while (value->made_by<ir::Move>() != nullptr) value = value->producer()->operand(0);
  return value;
}

bool overlap(const std::set<int>& a, const std::set<int>& b) {
  return std::ranges::any_of(a, [&](int storage) { return b.contains(storage); });
}

class Composer {
 public:
  explicit Composer(const ir::Node& fusion) : fusion_(fusion) {
    for (const ir::Node& node : fusion.region()) {
      if (node.is<ir::Loop>()) loop_ = &node;
    }
    if (loop_ != nullptr) share_ = Share(*loop_);
  }

  Kernel compose(KernelRegistry& registry) {
    place_tiles();
    place_operands();
    place_results();
    add_nodes(fusion_.region());
    const std::string text = whole_text();
    Printer printer;
    printer.define("RESIDENT_GROUPS", 1);  // Or a compiler spills, to make room for other groups.
    program_.routine = loop_ != nullptr ? printer.print(registry, "fused_loop", text)
                                        : printer.print(registry, "fused_steps", text);
    program_.symbol_count = symbols_.parameters.size();
    Kernel kernel = fused_launcher(program_);
    kernel.name = loop_ != nullptr ? "fused_loop" : "fused_steps";
    kernel.needs = needs_;
    kernel.scalars = scalars();
    return kernel;
  }

 private:
  // Where the values are --------------------------------------------------------------------------

  // Gives a symbol that the kernel binds its place in the Scope.
  std::string bind(const ir::Extent& symbol) {
    scope_ += fmt::format(" i64 bound{};", bound_count_);
    return symbols_.names[symbol] = fmt::format("s.bound{}", bound_count_++);
  }

  void place_tiles() {
    ir::Extent group = ir::Extent::symbol();
    symbols_.names[group] = "(i64)GROUP";
    for (const auto& [lanes, size] : share_.tiles()) {
      const ir::Extent tiles = ceil_div(lanes.count, size);
      first_lanes_.push_back(tiles == 1 ? 0 : ir::Extent::symbol());
      if (tiles != 1) assign(bind(first_lanes_.back()), floor_mod(group, tiles) * size);
      group = floor_div(group, tiles);
    }
  }

  void place_operands() {
    for (const ir::Value* value : captures_of(fusion_.region())) {
      const size_t operand = needs_.size();
      needs_.push_back(has_known_strides(value) ? runtime::Needs::dense
                                                : runtime::Needs::any_strides);
      if (places_.contains(value)) continue;
      program_.operands.push_back(operand);
      Located& place = places_[value] = dense(fmt::format("p.in{}", operand), value);
      if (const auto* packed = value->made_by<ir::Packed>()) {
        place.dtype = packed->data.dtype;
        place.layout.strides = ir::shape_of(packed->parameters);
      }
      parameters_ += fmt::format("PARAMETER const {}* in{};\n", c_name(place.dtype), operand);
      for (int axis = 0; axis < value->rank() && !has_known_strides(value); ++axis) {
        if (value->shape()[axis] == 1) continue;
        const ir::Extent& stride = place.layout.strides[axis] = ir::Extent::symbol(ir::Range{});
        symbols_.names[stride] = fmt::format("(i64)p.stride{}", program_.strides.size());
        parameters_ += fmt::format("PARAMETER Index stride{};\n", program_.strides.size());
        program_.strides.emplace_back(operand, axis);
      }
    }
  }

  void place_results() {
    for (const ir::Value* yielded : fusion_.region().yield().operands()) {
      const ir::Value* value = unmoved(yielded);
      const size_t index = program_.is_scan_output.size();
      parameters_ += fmt::format("PARAMETER {}* out{};\n", c_name(value->dtype()), index);
      places_[value] = dense(fmt::format("p.out{}", index), value);
      const ir::Values results = loop_ != nullptr ? loop_->results() : ir::Values();
      program_.is_scan_output.push_back(loop_ != nullptr &&
                                        std::ranges::find(results, value) - results.begin() >=
                                            std::ssize(loop_->operands()));
    }
  }

  Located dense(std::string pointer, const ir::Value* value) {
    return {std::move(pointer), storage_count_++, value->dtype(), value->shape(),
            lower::Layout::dense(value->shape())};
  }

  // The group's part of a value.
  Box box_of(const ir::Value* value) const {
    Box box = Box::whole(value->shape());
    for (size_t i = 0; i < first_lanes_.size(); ++i) {
      const auto& [lanes, size] = share_.tiles()[i];
      const ir::LaneAxis axis = lanes.axis_of(value);
      if (!axis) continue;
      box.starts[*axis] = first_lanes_[i];
      box.shape[*axis] =
          exact_quotient(lanes.count, size) ? size : min(lanes.count - first_lanes_[i], size);
    }
    return box;
  }

  // Room for so many copies of the group's part, one after another.
  Located reserve(const ir::Value* value, int64_t copies = 1, bool may_be_shared = true) {
    const ir::Shape part = share_.largest_part(value);
    const int64_t in_word = word_bytes / size_of(value->dtype());
    const int64_t most = std::min(max_elements(part), ir::longest_axis);
    const int64_t words = divide_up(copies * most, in_word);
    const bool is_shared = may_be_shared && shared_words_ + words <= max_shared_words;
    Located place = dense(fmt::format("(({} {}*)s.{})", is_shared ? "LOCAL" : "GLOBAL",
                                      c_name(value->dtype()), is_shared ? "shared" : "scratch"),
                          value);
    place.layout = lower::Layout::dense(part);
    place.layout.offset = (is_shared ? shared_words_ : scratch_words_) * in_word;
    const Box box = box_of(value);
    for (size_t axis = 0; axis < part.size(); ++axis) {
      place.layout.offset = place.layout.offset - box.starts[axis] * place.layout.strides[axis];
    }
    if (is_shared) {
      shared_words_ += words;
    } else {
      scratch_words_ = scratch_words_ + ceil_div(product(part) * copies, in_word);
    }
    return place;
  }

  // Steps -----------------------------------------------------------------------------------------

  void barrier() {
    code_ += "  sync_global();\n";
    read_.clear();
    written_.clear();
  }

  // Gives the call of the step, after a barrier if it needs one.
  std::string call_of(const Step& step, std::string_view type) {
    if (overlap(step.reads, written_) || overlap(step.writes, written_) ||
        overlap(step.writes, read_)) {
      barrier();
    }
    read_.insert(step.reads.begin(), step.reads.end());
    written_.insert(step.writes.begin(), step.writes.end());
    const std::string name = fmt::format("step{}", step_count_++);
    functions_ += step.function(type, name);
    return name + "(p, s)";
  }

  void assign(std::string_view variable, const std::function<std::string(Step&)>& value) {
    Step step(symbols_);
    step.line("return {};", value(step));
    const std::string call = call_of(step, "i64");
    code_ += fmt::format("  {} = {};\n", variable, call);
  }

  void assign(std::string_view variable, const ir::Extent& value) {
    assign(variable, [&](Step& step) { return step.wide(value); });
  }

  void copy(const Located& from, const Located& to, const Box& box,
            const ir::Extent& condition = 1) {
    if (condition == 0 || product(box.shape) == 0) return;
    Step step(symbols_);
    if (condition != 1) step.line("if ({} == 0) return;", step.wide(condition));
    step.for_each(box, [&](const Coordinates& at) { step.write(to, at, step.read(from, at)); });
    const std::string call = call_of(step, "void");
    code_ += fmt::format("  {};\n", call);
  }

  void compute(const ir::Node& node) {
    const ir::Value* result = node.result();
    if (!places_.contains(result)) places_[result] = reserve(result);
    StepTask task{node, {}, places_.at(result), box_of(result)};
    for (const ir::Value* operand : node.operands()) task.operands.push_back(places_.at(operand));
    if (node.traits().has(ir::Traits::may_fail)) {
      program_.may_fail = true;
      task.origin = std::ranges::find(fusion_.origins, node.origins[0]) - fusion_.origins.begin();
    }
    if (node.is<ir::Scatter>()) copy(task.operands[0], task.result, task.box);
    Step step(symbols_);
    print_step(step, task);
    const std::string call = call_of(step, "void");
    code_ += fmt::format("  {};\n", call);
  }

  void add_view(const ir::Node& node) {
    Located place = places_.at(node.operand(0));
    const std::optional<lower::Layout> layout = lower::layout_of_view(node, place.layout);
    if (!layout) return compute(node);
    place.shape = node.result()->shape();
    place.layout = *layout;
    places_[node.result()] = std::move(place);
  }

  void add_to_host(const ir::Node& node) {
    const Located& x = places_.at(node.operand(0));
    for (size_t i = 0; i < node.binds.size(); ++i) {
      assign(bind(node.binds[i]), [&](Step& step) {
        const Coordinates at = step.unravel("at", std::to_string(i), Box::whole(x.shape));
        return decoded(x.dtype, step.read(x, at));
      });
    }
  }

  // A fusion runs only if all its checks are known to hold.
  void add_nodes(const ir::Region& region) {
    for (const ir::Node& node : region) {
      if (node.is<ir::Loop>()) {
        add_loop(node);
      } else if (node.is<ir::Move>()) {
        places_[node.result()] = Located(places_.at(node.operand(0)));
      } else if (node.is<ir::ToHost>()) {
        add_to_host(node);
      } else if (const auto* let = node.as<ir::Let>()) {
        assign(bind(node.binds[0]), let->value);
      } else if (node.traits().has(ir::Traits::view)) {
        add_view(node);
      } else if (!node.is<ir::Check>() && !node.is<ir::Yield>()) {
        compute(node);
      }
    }
  }

  // The loop --------------------------------------------------------------------------------------

  struct Carried {
    Located next;
    std::optional<Located> saved;  // Between launches, if it is in shared memory.
  };

  Carried add_carried(size_t index, const ir::Extent& turn, const ir::Extent& is_first) {
    const ir::Value* argument = loop_->region().argument(index);
    const ir::Extent size = product(share_.largest_part(argument));
    const int64_t shared_before = shared_words_;
    Located current = reserve(argument, 2);
    Carried carried{current};
    carried.next.storage = storage_count_++;
    carried.next.layout.offset = current.layout.offset + (1 - turn) * size;
    current.layout.offset = current.layout.offset + turn * size;
    const Box box = box_of(argument);
    copy(places_.at(loop_->operand(index)), current, box, is_first);
    if (shared_words_ != shared_before) {
      carried.saved = reserve(argument, 1, false);
      written_.erase(current.storage);  // Only one of the two copies is made.
      copy(*carried.saved, current, box, negate(is_first));
    }
    places_[argument] = current;

    const ir::Value* yielded = loop_->region().yield().operand(index);
    const Box own = box_of(yielded);
    if (!places_.contains(yielded) && yielded->producer() != nullptr &&
        yielded->producer()->traits().needs_kernel() && own.starts == box.starts &&
        own.shape == box.shape) {
      places_[yielded] = carried.next;
    }
    return carried;
  }

  // Of the groups that have the same part of a result, the first writes it.
  ir::Extent writes(const ir::Value* result) const {
    ir::Extent is_first = 1;
    for (size_t i = 0; i < first_lanes_.size(); ++i) {
      if (share_.tiles()[i].lanes.axis_of(result)) continue;
      is_first = both(is_first, equal(first_lanes_[i], 0));
    }
    return is_first;
  }

  void add_row(size_t index, const ir::Extent& row) {
    const ir::Value* result = loop_->result(index);
    if (!places_.contains(result)) return;
    Located place = places_.at(result);
    Box box = box_of(result);
    place.layout.offset = row * place.layout.strides[0];
    for (auto* list : {&place.shape, &place.layout.strides, &box.starts, &box.shape}) {
      list->erase(list->begin());
    }
    copy(places_.at(loop_->region().yield().operand(index)), place, box, writes(result));
  }

  void add_loop(const ir::Node& loop) {
    const ir::Region& body = loop.region();
    const ir::Extent& continues = body.yield().as<ir::Yield>()->continues;
    const ir::Extent begin = ir::Extent::symbol({.low = 0});
    const ir::Extent turn = ir::Extent::symbol({0, 1});
    const std::string iteration = bind(body.binds[0]);
    symbols_.names[begin] = "p.begin";
    symbols_.names[turn] = fmt::format("({} & 1)", iteration);
    parameters_ += "PARAMETER i64 begin, end;\n";
    program_.kind =
        continues == 1 ? FusedProgram::Kind::counted_loop : FusedProgram::Kind::while_loop;

    code_ += fmt::format("  {} = p.begin;\n  i64 continues = 1;\n", iteration);
    std::vector<Carried> carried;
    for (size_t i = 0; i < loop.operands().size(); ++i) {
      carried.push_back(add_carried(i, turn, equal(begin, 0)));
    }
    barrier();
    code_ += "  do {\n";
    add_nodes(body);
    for (size_t i = 0; i < loop.result_count(); ++i) {
      const Located& yielded = places_.at(body.yield().operand(i));
      if (i >= carried.size()) {
        add_row(i, body.binds[0] - begin);
      } else if (yielded.storage != carried[i].next.storage) {
        copy(yielded, carried[i].next, box_of(body.argument(i)));
      }
    }
    if (continues != 1) assign("continues", continues);
    barrier();
    code_ += fmt::format("  ++{0};\n  }} while (continues != 0 && {0} < p.end);\n", iteration);

    for (size_t i = 0; i < carried.size(); ++i) {
      const Located& last = places_.at(body.argument(i));
      const Box box = box_of(body.argument(i));
      if (const auto& saved = carried[i].saved) copy(last, *saved, box);
      const auto result = places_.find(loop.result(i));
      if (result != places_.end()) copy(last, result->second, box, writes(body.argument(i)));
    }
    if (continues == 1) return;
    code_ +=
        fmt::format("  if (ITEM == 0) p.scratch[0] = {}, p.scratch[1] = continues;\n", iteration);
  }

  // The whole -------------------------------------------------------------------------------------

  std::string whole_text() {
    Step words(symbols_);
    words.line("return {};", words.wide(scratch_words_));
    std::string text = parameters_ + "PARAMETER i64* scratch;\n";
    if (program_.may_fail) text += "PARAMETER i64* fault;\nPARAMETER int site;\n";
    for (size_t i = 0; i < symbols_.parameters.size(); ++i) {
      text += fmt::format("PARAMETER i64 symbol{};\n", i);
    }
    return text + fmt::format(R"(
typedef struct {{ LOCAL i64* shared; GLOBAL i64* scratch;{} }} Scope;
{}{}
KERNEL {{
  SHARED i64 shared[{}];
  Scope s = {{shared, p.scratch}};
  s.scratch += {} + GROUP * group_words(p, s);
{}}}
)",
                              scope_, words.function("i64", "group_words"), functions_,
                              shared_words_, sizeof(LoopStatus) / word_bytes, code_);
  }

  ir::Extents scalars() const {
    Load load;
    for (const ir::Node& node : fusion_.region()) load += share_.load_of(node);
    const ir::Extent count = loop_ != nullptr ? loop_->as<ir::Loop>()->count : 1;
    ir::Extent multiply_adds;
    walk(fusion_.region(), [&](const ir::Node& node) {
      if (node.regions().empty())
        multiply_adds = multiply_adds + Share().load_of(node).multiply_adds;
    });
    ir::Extents all{share_.groups(), scratch_words_, load.work() + step_count_ * work_of_a_step,
                    multiply_adds, count};
    all.insert(all.end(), symbols_.parameters.begin(), symbols_.parameters.end());
    // A while loop's results are shaped as it runs, so nothing else would show that they differ.
    for (size_t i = 0; i < fusion_.result_count(); ++i) {
      const ir::Shape& shape = fusion_.result(i)->shape();
      all.insert(all.end(), shape.begin() + (program_.is_scan_output[i] ? 1 : 0), shape.end());
    }
    return all;
  }

  const ir::Node& fusion_;
  const ir::Node* loop_ = nullptr;
  Share share_;
  ir::Extents first_lanes_;  // For each tile.
  FusedProgram program_;
  std::vector<runtime::Needs> needs_;

  std::unordered_map<const ir::Value*, Located> places_;
  int storage_count_ = 0;
  int64_t shared_words_ = group_size;
  ir::Extent scratch_words_;
  std::set<int> read_, written_;  // Since the last barrier.

  SymbolNames symbols_;
  int64_t bound_count_ = 0, step_count_ = 0;
  std::string parameters_, scope_, functions_, code_;
};

}  // namespace

Kernel kernel_of(const ir::Fusion& /*op*/, const ir::Node& node, KernelRegistry& registry) {
  return Composer(node).compose(registry);
}

}  // namespace ringlet::gpu::kernels
