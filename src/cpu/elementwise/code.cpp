// Lowers a formula: picks a routine for each instruction or idiom, and then assigns registers.
#include "cpu/elementwise/code.hpp"

#include <algorithm>
#include <cstring>
#include <optional>

#include "cpu/elementwise/code_idioms.hpp"
#include "cpu/elementwise/idioms.hpp"
#include "reference/scalar.hpp"

namespace ringlet::cpu {
namespace {

using ir::ScalarOp;
using RoutineCall = FormulaCode::RoutineCall;

// Blocks of 4 KB make a call's overhead a tenth of its time, and several of them fit in L1.
constexpr int64_t max_register_bytes = 4096;
// Bounds the stack that a formula with very many live values takes.
constexpr int64_t register_file_bytes = int64_t{64} * 1024;

// The next type that holds every value of `dtype`, and may have more routines. Undefined if none.
DType wider(DType dtype) {
  switch (dtype) {
    case DType::f16:
    case DType::bf16: return DType::f32;
    case DType::boolean:
    case DType::u8:
    case DType::i8:
    case DType::u16:
    case DType::i16: return DType::i32;
    case DType::u32:
    case DType::i32: return DType::i64;
    default: return DType::undefined;
  }
}

// A type through which a cast may pass with no change to its result. Undefined if none.
DType halfway(DType from, DType to) {
  if (wider(from) == to || from == DType::string) return DType::undefined;
  if (wider(from) == DType::i32 && wider(to) == DType::f32) return DType::f32;
  if (from != DType::i32 && wider(from) != DType::undefined) return wider(from);
  // Narrow integers wrap an i32. An integer that an f32 must round is too large for an f16.
  if (from != DType::i32 && is_integer(to) && wider(to) == DType::i32) return DType::i32;
  return is_integer(from) && to == DType::f16 ? DType::f32 : DType::undefined;
}

bool is_comparison(ScalarOp op) { return op >= ScalarOp::equal && op <= ScalarOp::less_equal; }

TileRoutine routine_for(ScalarOp op, DType argument) {
  if (op == ScalarOp::select) return select_routine(size_of(argument));
  if (op == ScalarOp::bitcast) return copy_routine(size_of(argument));
  const TileRoutine routine = arithmetic_routine(op, argument);
  return routine != nullptr ? routine : function_routine(op, argument);
}

// Roughly, in additions.
int64_t work_of(TileRoutine routine, ScalarOp op) {
  if (routine == nullptr) return 40;
  if (op >= ScalarOp::rem && op <= ScalarOp::pow) return 6;
  return op >= ScalarOp::sqrt && op <= ScalarOp::softplus ? 3 : 1;
}

class Lowering {
 public:
  explicit Lowering(const ir::Formula& formula) : formula_(formula) {}

  FormulaCode run() && {
    const std::vector<Choice> choices = match_needed();
    for (size_t index = 0; index < formula_.code.size(); ++index) {
      const auto& [is_needed, of_codes, idiom] = choices[index];
      const ir::Instruction& instruction = formula_.code[index];
      if (of_codes) {
        value_of_.push_back(lower_codes(instruction, *of_codes));
      } else {
        value_of_.push_back(is_needed ? lower(instruction, idiom) : -1);
      }
    }
    const int32_t result = value_of_.back();
    if (code_.steps.empty() || code_.steps.back().result != result) {
      emit(copy_routine(size_of(formula_.dtype())), ScalarOp::cast, {result}, formula_.dtype());
    }
    assign_registers();
    measure();
    return std::move(code_);
  }

 private:
  struct Value {
    enum class Kind : uint8_t { input, temporary, constant };
    Kind kind;
    DType dtype;
    int32_t number;  // Among those of its kind.
  };

  // How an instruction is computed.
  struct Choice {
    bool is_needed = false;
    std::optional<CodeIdiom> of_codes;
    std::optional<IdiomMatch> idiom;
  };

  // Walks back from the result, so that an idiom's inner instructions turn out not to be needed.
  std::vector<Choice> match_needed() const {
    std::vector<Choice> choices(formula_.code.size());
    choices.back().is_needed = true;
    for (auto index = static_cast<int32_t>(choices.size()); index-- > 0;) {
      auto& [is_needed, of_codes, idiom] = choices[index];
      if (!is_needed) continue;
      of_codes = match_code_idiom(formula_, index);
      if (!of_codes) idiom = match_idiom(formula_, index);
      for (const int32_t argument :
           of_codes ? of_codes->arguments : arguments_of(formula_.code[index], idiom)) {
        if (argument != IdiomMatch::zero) choices[argument].is_needed = true;
      }
    }
    return choices;
  }

  static std::vector<int32_t> arguments_of(const ir::Instruction& instruction,
                                           const std::optional<IdiomMatch>& idiom) {
    if (idiom) return idiom->arguments;
    return {instruction.arguments.begin(), instruction.arguments.begin() + arity(instruction.op)};
  }

  int32_t add_value(Value::Kind kind, DType dtype, size_t number) {
    values_.push_back({kind, dtype, static_cast<int32_t>(number)});
    return static_cast<int32_t>(values_.size()) - 1;
  }

  int32_t add_constant(const ir::Instruction& constant) {
    auto* element = reinterpret_cast<std::byte*>(&code_.constants.emplace_back());
    reference::compute_block(constant, {}, element, 1);
    return add_value(Value::Kind::constant, constant.dtype, code_.constants.size() - 1);
  }

  int32_t lower_codes(const ir::Instruction& instruction, const CodeIdiom& idiom) {
    std::vector<int32_t> arguments = idiom.arguments;
    for (int32_t& argument : arguments) argument = value_of_[argument];
    const void* address = code_.parameters.emplace_back(idiom.parameters).get();
    std::memcpy(&code_.constants.emplace_back(), static_cast<const void*>(&address),
                sizeof address);
    arguments.push_back(
        add_value(Value::Kind::constant, instruction.dtype, code_.constants.size() - 1));
    return emit(idiom.routine, instruction.op, arguments, instruction.dtype);
  }

  int32_t lower(const ir::Instruction& instruction, const std::optional<IdiomMatch>& idiom) {
    const DType dtype = instruction.dtype;
    if (instruction.op == ScalarOp::operand) {
      code_.inputs.push_back(
          {static_cast<int32_t>(instruction.integer), static_cast<int32_t>(size_of(dtype))});
      return add_value(Value::Kind::input, dtype, code_.inputs.size() - 1);
    }
    if (instruction.op == ScalarOp::constant) return add_constant(instruction);
    std::vector<int32_t> arguments = arguments_of(instruction, idiom);
    for (int32_t& argument : arguments) {
      argument = argument == IdiomMatch::zero ? add_constant({ScalarOp::constant, DType::f32})
                                              : value_of_[argument];
    }
    if (!idiom) return compute(instruction.op, std::move(arguments), dtype);
    if (arguments.size() == 1) code_.work += 3;  // An activation with a curve in it.
    return emit(idiom_routine(idiom->idiom), instruction.op, arguments, dtype);
  }

  // Where only a wider type has a routine, computes in that and then rounds or wraps.
  int32_t compute(ScalarOp op, std::vector<int32_t> arguments, DType result) {
    if (op == ScalarOp::cast) return convert(arguments[0], result);
    if (op == ScalarOp::abs && is_integer(result) && !is_signed(result)) return arguments[0];
    const DType given = values_[arguments.back()].dtype;
    DType wide = given;
    while (wide != DType::undefined && routine_for(op, wide) == nullptr) wide = wider(wide);
    if (wide == DType::undefined) return emit(nullptr, op, arguments, result);
    if (wide == given) return emit(routine_for(op, given), op, arguments, result);
    for (int32_t& argument : arguments) argument = convert(argument, wide);
    const DType wide_result = is_comparison(op) ? result : wide;
    return convert(emit(routine_for(op, wide), op, arguments, wide_result), result);
  }

  int32_t convert(int32_t value, DType to) {
    const DType from = values_[value].dtype;
    if (from == to) return value;
    const TileRoutine direct = cast_routine(from, to);
    const DType stop = direct == nullptr ? halfway(from, to) : DType::undefined;
    if (stop != DType::undefined) return convert(convert(value, stop), to);
    return emit(direct, ScalarOp::cast, {value}, to);
  }

  int32_t emit(TileRoutine routine, ScalarOp op, const std::vector<int32_t>& arguments,
               DType result) {
    const int32_t value = add_value(Value::Kind::temporary, result, 0);
    RoutineCall step{routine, {}, value, static_cast<int32_t>(arguments.size()), op, {}, result};
    for (size_t i = 0; i < step.arguments.size(); ++i) {
      step.arguments[i] = arguments[i < arguments.size() ? i : 0];
      step.argument_types[i] = values_[step.arguments[i]].dtype;
    }
    code_.steps.push_back(step);
    code_.work += work_of(routine, op);
    return value;
  }

  void number_temporaries() {
    std::vector<const RoutineCall*> last_use(values_.size());
    for (const RoutineCall& step : code_.steps) {
      for (const int32_t argument : step.arguments) last_use[argument] = &step;
    }
    std::vector<int32_t> free;
    for (const RoutineCall& step : code_.steps) {
      if (free.empty()) free.push_back(code_.temporaries++);
      values_[step.result].number = free.back();
      free.pop_back();
      for (const int32_t argument : step.arguments) {
        if (values_[argument].kind != Value::Kind::temporary) continue;
        if (last_use[argument] != &step) continue;
        free.push_back(values_[argument].number);
        last_use[argument] = nullptr;
      }
    }
  }

  void assign_registers() {
    number_temporaries();
    const auto inputs = static_cast<int32_t>(code_.inputs.size());
    const std::array first_of_kind{0, inputs, inputs + code_.temporaries};
    const auto assign = [&](int32_t& value) {
      value = first_of_kind[static_cast<size_t>(values_[value].kind)] + values_[value].number;
    };
    for (RoutineCall& step : code_.steps) {
      std::ranges::for_each(step.arguments, assign);
      assign(step.result);
    }
  }

  void measure() {
    for (const Value& value : values_) code_.widest = std::max(code_.widest, size_of(value.dtype));
    code_.result_size = size_of(formula_.dtype());
    const int64_t share = register_file_bytes / code_.writable_registers() / 64 * 64;
    code_.block = std::clamp<int64_t>(share, 64, max_register_bytes) / code_.widest;
  }

  const ir::Formula& formula_;
  // For each instruction. Until registers are assigned, steps refer to values.
  std::vector<int32_t> value_of_;
  std::vector<Value> values_;
  FormulaCode code_;
};

}  // namespace

FormulaCode lower_formula(const ir::Formula& formula) { return Lowering(formula).run(); }

}  // namespace ringlet::cpu
