// Lowers a formula: picks a routine for each instruction or idiom, and then assigns registers.
#include "cpu/formula/code.hpp"

#include <algorithm>
#include <optional>

#include "cpu/formula/idioms.hpp"
#include "reference/scalar.hpp"

namespace ringlet::cpu {
namespace {

using ir::ScalarOp;
using Step = FormulaCode::Step;

// Blocks of 4 KB make a call's overhead a tenth of its time, and several of them fit in L1.
constexpr int64_t most_register_bytes = 4096;
// Bounds the stack that a formula with very many live values takes.
constexpr int64_t register_file_bytes = int64_t{64} * 1024;

// A type that holds every value of `dtype`, and has more routines.
DType wider(DType dtype) {
  switch (dtype) {
    case DType::f16:
    case DType::bf16: return DType::f32;
    case DType::boolean:
    case DType::u8:
    case DType::i8: return DType::i32;
    default: return dtype;
  }
}

bool is_comparison(ScalarOp op) { return op >= ScalarOp::equal && op <= ScalarOp::less_equal; }

TileRoutine routine_for(ScalarOp op, DType argument, DType result) {
  if (op == ScalarOp::select) return select_routine(size_of(result));
  return op == ScalarOp::cast ? cast_routine(argument, result) : arithmetic_routine(op, argument);
}

// Roughly, in additions.
int64_t work_of(TileRoutine routine, ScalarOp op) {
  if (routine == nullptr) return 40;
  return op >= ScalarOp::sqrt && op <= ScalarOp::softplus ? 3 : 1;
}

class Lowering {
 public:
  explicit Lowering(const ir::Formula& formula) : formula_(formula) {}

  FormulaCode run() && {
    const auto idioms = match_needed();
    for (size_t index = 0; index < formula_.code.size(); ++index) {
      value_of_.push_back(needed_[index] ? lower(formula_.code[index], idioms[index]) : -1);
    }
    const int32_t result = value_of_.back();
    if (code_.steps.empty() || code_.steps.back().result != result) {
      emit(nullptr, ScalarOp::cast, {result}, formula_.dtype());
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

  // Walks back from the result, so that an idiom's inner instructions turn out not to be needed.
  std::vector<std::optional<IdiomMatch>> match_needed() {
    std::vector<std::optional<IdiomMatch>> idioms(formula_.code.size());
    needed_.assign(formula_.code.size(), false);
    needed_.back() = true;
    for (auto index = static_cast<int32_t>(needed_.size()); index-- > 0;) {
      if (!needed_[index]) continue;
      idioms[index] = match_idiom(formula_, index);
      for (const int32_t argument : arguments_of(formula_.code[index], idioms[index])) {
        if (argument != IdiomMatch::zero) needed_[argument] = true;
      }
    }
    return idioms;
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
    const DType narrow = values_[arguments.back()].dtype;
    const DType wide = wider(narrow);
    const bool gives_own_type = op == ScalarOp::cast || is_comparison(op);
    const DType wide_result = gives_own_type ? result : wide;
    const TileRoutine direct = routine_for(op, narrow, result);
    const TileRoutine widened = routine_for(op, wide, wide_result);
    const TileRoutine widen = cast_routine(narrow, wide);
    if (direct != nullptr || widened == nullptr || widen == nullptr) {
      return emit(direct, op, arguments, result);
    }
    for (int32_t& argument : arguments) argument = emit(widen, ScalarOp::cast, {argument}, wide);
    const int32_t value = emit(widened, op, arguments, wide_result);
    if (wide_result == result) return value;
    return emit(cast_routine(wide, result), ScalarOp::cast, {value}, result);
  }

  int32_t emit(TileRoutine routine, ScalarOp op, const std::vector<int32_t>& arguments,
               DType result) {
    const int32_t value = add_value(Value::Kind::temporary, result, 0);
    Step step{routine, {}, value, static_cast<int32_t>(arguments.size()), op, {}, result};
    for (size_t i = 0; i < step.arguments.size(); ++i) {
      step.arguments[i] = arguments[i < arguments.size() ? i : 0];
      step.argument_types[i] = values_[step.arguments[i]].dtype;
    }
    code_.steps.push_back(step);
    code_.work += work_of(routine, op);
    return value;
  }

  void number_temporaries() {
    std::vector<const Step*> last_use(values_.size());
    for (const Step& step : code_.steps) {
      for (const int32_t argument : step.arguments) last_use[argument] = &step;
    }
    std::vector<int32_t> free;
    for (const Step& step : code_.steps) {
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
    for (Step& step : code_.steps) {
      std::ranges::for_each(step.arguments, assign);
      assign(step.result);
    }
  }

  void measure() {
    for (const Value& value : values_) code_.widest = std::max(code_.widest, size_of(value.dtype));
    code_.result_size = size_of(formula_.dtype());
    const int64_t share = register_file_bytes / code_.writable_registers() / 64 * 64;
    code_.block = std::clamp<int64_t>(share, 64, most_register_bytes) / code_.widest;
  }

  const ir::Formula& formula_;
  std::vector<bool> needed_;       // For each instruction, as is the next.
  std::vector<int32_t> value_of_;  // Until registers are assigned, steps refer to values.
  std::vector<Value> values_;
  FormulaCode code_;
};

}  // namespace

FormulaCode lower_formula(const ir::Formula& formula) { return Lowering(formula).run(); }

}  // namespace ringlet::cpu
