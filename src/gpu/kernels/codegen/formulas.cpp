#include "gpu/kernels/codegen/formulas.hpp"

#include <algorithm>
#include <limits>

#include "gpu/kernels/codegen/types.hpp"
#include "support/element.hpp"
#include "support/error.hpp"

namespace ringlet::gpu::kernels {
namespace {

using ir::ScalarOp;

// A parameter costs a GPU no more than a literal, and lets formulas share a kernel. But there is
// room for only so many.
constexpr size_t max_constant_parameters = 8;

std::string_view op_name(ScalarOp op) { return names(op)[static_cast<size_t>(op)]; }

bool is_transcendental(ScalarOp op) { return op >= ScalarOp::sqrt && op <= ScalarOp::softplus; }

std::string_view infix_of(ScalarOp op) {
  switch (op) {
    case ScalarOp::add: return "+";
    case ScalarOp::sub: return "-";
    case ScalarOp::mul: return "*";
    case ScalarOp::bit_and: return "&";
    case ScalarOp::bit_or: return "|";
    case ScalarOp::bit_xor: return "^";
    case ScalarOp::equal: return "==";
    case ScalarOp::less: return "<";
    case ScalarOp::less_equal: return "<=";
    default: return {};
  }
}

std::string called(std::string_view function, std::string_view a, std::string_view b) {
  return fmt::format("{}({}{}{})", function, a, b.empty() ? "" : ", ", b);
}

std::string helper_call(std::string_view name, DType dtype, std::string_view a,
                        std::string_view b = {}) {
  return called(fmt::format("{}_{}", name, c_name(value_type(dtype))), a, b);
}

std::string applied_to_floats(ScalarOp op, DType dtype, std::string_view a, std::string_view b) {
  using enum ScalarOp;
  switch (op) {
    case neg: return fmt::format("(-{})", a);
    case div: return fmt::format("({} / {})", a, b);
    case abs: return called("fabs", a, b);
    case round: return called("rint", a, b);
    case rem: return called("fmod", a, b);
    case sign:
    case sigmoid:
    case softplus:
    case mod: return helper_call(op_name(op), dtype, a, b);
    case bit_not:
    case bit_and:
    case bit_or:
    case bit_xor:
    case shift_left:
    case shift_right:
      fail(ErrorKind::unsupported, "{} is not defined for {} elements", op_name(op), dtype);
    default:
      if (infix_of(op).empty()) return called(op_name(op), a, b);
      return fmt::format("({} {} {})", a, infix_of(op), b);
  }
}

// Saturates to 32 or 64 bits. A narrower type wraps the i32.
std::string truncated(DType from, DType to, std::string_view value) {
  return helper_call(fmt::format("{}_of", c_name(bit_width(to) < 32 ? DType::i32 : to)), from,
                     value);
}

std::string applied_to_integers(ScalarOp op, DType dtype, std::string_view a, std::string_view b) {
  using enum ScalarOp;
  const std::string_view type = c_name(value_type(dtype));
  const std::string_view wrapping = c_name(bits_type(value_type(dtype)));
  if (is_transcendental(op)) {
    const std::string real = applied_to_floats(op, DType::f64, fmt::format("(f64){}", a), b);
    return dtype == DType::boolean ? real : truncated(DType::f64, dtype, real);
  }
  switch (op) {
    case neg: return fmt::format("({})(0 - ({}){})", type, wrapping, a);
    case floor:
    case ceil:
    case round: return std::string(a);
    case bit_not:
      return dtype == DType::boolean ? fmt::format("({} ^ 1)", a) : fmt::format("(~{})", a);
    case add:
    case sub:
    case mul:
      return fmt::format("({0})(({1}){2} {3} ({1}){4})", type, wrapping, a, infix_of(op), b);
    default:
      if (infix_of(op).empty()) return helper_call(op_name(op), dtype, a, b);
      return fmt::format("({} {} {})", a, infix_of(op), b);
  }
}

// A value that, once encoded as `to`, is the cast. Nothing is rounded twice.
std::string converted(DType from, DType to, const std::string& value) {
  if (to == DType::boolean) return value;
  if (!is_float(to)) return is_float(from) ? truncated(from, to, value) : value;
  if (bit_width(to) >= 32 || value_type(from) == DType::f32) return value;
  if (from == DType::f64) return called("odd_of_f64", value, {});
  // An integer that f32 cannot hold is beyond the range of most small floats.
  if (bit_width(from) <= 16 || highest(to) < 1 << 24) return "(f32)" + value;
  return called(is_signed(from) ? "odd_of_i64" : "odd_of_u64", value, {});
}

// An instruction with arguments. Each result is a variable that holds the stored form.
std::string computed(const ir::Formula& formula, const ir::Instruction& instruction) {
  const auto [first, second, third] = instruction.arguments;
  const auto stored = [](int32_t argument) { return fmt::format("v{}", argument); };
  const DType from = formula.code[first].dtype;
  const DType to = instruction.dtype;
  const std::string a = decoded(from, stored(first));
  switch (instruction.op) {
    case ScalarOp::select: return fmt::format("v{} ? v{} : v{}", first, second, third);
    case ScalarOp::bitcast: return from_bits(to, to_bits(from, stored(first)));
    case ScalarOp::cast: return from == to ? stored(first) : encoded(to, converted(from, to, a));
    default:
      const std::string b = arity(instruction.op) > 1 ? decoded(from, stored(second)) : "";
      return encoded(to, applied(instruction.op, from, a, b));
  }
}

int64_t constant_bits(const ir::Instruction& constant) {
  if (is_float(constant.dtype)) return bits_of(constant.dtype, constant.real);
  int64_t element = 0;
  store_integer(constant.dtype, &element, constant.integer);
  return load_integer(bits_type(constant.dtype), &element);
}

// Whether a compiler does much better for knowing this constant.
bool is_worth_a_literal(const ir::Formula& formula, int32_t index) {
  using enum ScalarOp;
  return std::ranges::any_of(formula.code, [&](const ir::Instruction& user) {
    const bool divides = user.op == div || user.op == rem || user.op == mod;
    return user.arguments[1] == index && (user.op == pow || (divides && !is_float(user.dtype)));
  });
}

std::string offset_parameters(Terms::Walks walks) {
  std::string text;
  for (const std::string_view walk : walks) text += fmt::format(", {0} at_{0}", walk);
  return text;
}

}  // namespace

std::string applied(ScalarOp op, DType dtype, std::string_view a, std::string_view b) {
  if (op == ScalarOp::min) return helper_call("smaller", dtype, a, b);
  if (op == ScalarOp::max) return helper_call("larger", dtype, a, b);
  return is_float(dtype) ? applied_to_floats(op, dtype, a, b)
                         : applied_to_integers(op, dtype, a, b);
}

std::string combined(ir::Combine combine, DType dtype, std::string_view a, std::string_view b) {
  switch (combine) {
    case ir::Combine::add: return applied(ScalarOp::add, dtype, a, b);
    case ir::Combine::mul: return applied(ScalarOp::mul, dtype, a, b);
    case ir::Combine::min: return applied(ScalarOp::min, dtype, a, b);
    case ir::Combine::max: return applied(ScalarOp::max, dtype, a, b);
    default: return std::string(b);
  }
}

std::string identity_of(ir::Combine combine, DType dtype) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  double value = combine == ir::Combine::mul ? 1 : 0;
  if (combine == ir::Combine::min) value = is_float(dtype) ? infinity : highest(dtype);
  if (combine == ir::Combine::max) value = is_float(dtype) ? -infinity : lowest(dtype);
  return literal(value_type(dtype), bits_of(value_type(dtype), value));
}

bool computes_in_f64(const ir::Formula& formula) {
  return std::ranges::any_of(formula.code, [](const ir::Instruction& instruction) {
    return instruction.dtype == DType::f64 ||
           (is_transcendental(instruction.op) && !is_float(instruction.dtype));
  });
}

std::string statements_of(const ir::Formula& formula,
                          const std::function<std::string(size_t instruction)>& given) {
  std::string text;
  for (size_t i = 0; i < formula.code.size(); ++i) {
    const ir::Instruction& instruction = formula.code[i];
    std::string value = given(i);
    if (value.empty()) {
      value = instruction.op == ScalarOp::constant
                  ? literal(instruction.dtype, constant_bits(instruction))
                  : computed(formula, instruction);
    }
    text += fmt::format("  const {} v{} = {};\n", c_name(instruction.dtype), i, value);
  }
  return text;
}

ir::Formula identity_formula(DType dtype) {
  ir::Formula formula;
  formula.operand(0, dtype);
  return formula;
}

Terms::Terms(ir::Formula formula, const ir::Node& node) : formula_(std::move(formula)) {
  gather(node, 0);
}

Terms::Terms(const ir::Formula& formula, const ir::Node& node, DType given, int64_t skipped)
    : formula_(formula.empty() ? identity_formula(given) : formula), given_(given) {
  gather(node, skipped);
}

void Terms::gather(const ir::Node& node, int64_t skipped) {
  for (size_t i = 0; i < formula_.code.size(); ++i) {
    const ir::Instruction& instruction = formula_.code[i];
    if (instruction.op == ScalarOp::operand) {
      if (given_ != DType::undefined && instruction.integer == 0) continue;
      const auto operand = static_cast<size_t>(instruction.integer + skipped);
      Read read{fmt::format("in{}", reads_.size()), operand,
                max_axes(node.operand(operand)->shape()) == 0};
      reads_.emplace(i, std::move(read));
    } else if (instruction.op == ScalarOp::constant &&
               constants_.size() < max_constant_parameters &&
               !is_worth_a_literal(formula_, static_cast<int32_t>(i))) {
      constants_.emplace(i, constant_bits(instruction));
    }
  }
}

bool Terms::has_tensors() const { return !tensors({}).empty(); }

std::vector<std::string> Terms::tensors(std::vector<std::string> own) const {
  for (const auto& [instruction, read] : reads_) {
    if (!read.is_scalar) own.push_back(read.name);
  }
  return own;
}

Space Terms::space(const Call& call, DimsView shape, std::vector<Dims> own) const {
  for (const auto& [instruction, read] : reads_) {
    if (!read.is_scalar)
      own.push_back(broadcast_strides(call.operands[read.operand], shape.size()));
  }
  return {{shape.begin(), shape.end()}, std::move(own)};
}

std::string Terms::element(Printer& printer, size_t instruction, Walks walks) const {
  const Read& read = reads_.at(instruction);
  std::string offset = "0";
  for (const std::string_view walk : walks) {
    if (!read.is_scalar) offset += fmt::format(" + at_{}.{}", walk, read.name);
  }
  printer.input(read.name, formula_.code[instruction].dtype);
  return fmt::format("p.{}[{}]", read.name, offset);
}

void Terms::print_formula(Printer& printer, std::string_view parameters,
                          const std::function<std::string(size_t instruction)>& read) const {
  std::string text = fmt::format("DEVICE {} formula(const Arguments p", c_name(dtype()));
  if (given_ != DType::undefined) text += fmt::format(", {} given", c_name(given_));
  text += fmt::format("{}) {{\n", parameters);
  text += statements_of(formula_, [&](size_t i) -> std::string {
    const ir::Instruction& instruction = formula_.code[i];
    if (reads_.contains(i)) return read(i);
    if (!constants_.contains(i)) return instruction.op == ScalarOp::operand ? "given" : "";
    printer.add(fmt::format("PARAMETER i64 constant{};", i));
    return from_bits(instruction.dtype, fmt::format("p.constant{}", i));
  });
  printer.add(text + fmt::format("  return v{};\n}}\n", formula_.code.size() - 1));
}

void Terms::print(Printer& printer, Walks walks) const {
  print_formula(printer, offset_parameters(walks),
                [&](size_t i) { return element(printer, i, walks); });
}

void Terms::print_apart(Printer& printer, Walks walks) const {
  std::string members = " int none;";  // C has no empty struct.
  std::string elements = "0";
  for (const auto& [i, read] : reads_) {
    if (read.is_scalar) continue;
    members += fmt::format(" {} {};", c_name(formula_.code[i].dtype), read.name);
    elements += ", " + element(printer, i, walks);
  }
  printer.add(fmt::format("typedef struct {{{} }} Reads;", members));
  printer.add(
      fmt::format("DEVICE Reads read_terms(const Arguments p{}) {{\n"
                  "  const Reads reads = {{{}}};\n  return reads;\n}}",
                  offset_parameters(walks), elements));
  print_formula(printer, ", Reads reads", [&](size_t i) {
    return reads_.at(i).is_scalar ? element(printer, i, walks) : "reads." + reads_.at(i).name;
  });
}

void Terms::bind(Launch& launch) const {
  for (const auto& [instruction, read] : reads_)
    launch.point(read.name, Place::operand(read.operand));
  for (const auto& [instruction, bits] : constants_) {
    launch.set(fmt::format("constant{}", instruction), bits);
  }
}

}  // namespace ringlet::gpu::kernels
