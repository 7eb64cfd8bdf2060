#include "ir/text/formula_text.hpp"

#include <array>
#include <unordered_map>

#include "support/element.hpp"
#include "support/error.hpp"

namespace ringlet::ir {
namespace {

struct Infix {
  ScalarOp op;
  std::string_view sign;
  int level;  // Higher binds tighter.
};

constexpr std::array infixes{Infix{ScalarOp::add, "+", 0}, Infix{ScalarOp::sub, "-", 0},
                             Infix{ScalarOp::mul, "*", 1}, Infix{ScalarOp::div, "/", 1}};
constexpr int tightest = 2;

// The other one of two arguments that have the same type.
std::optional<int> partner_of(ScalarOp op, int argument) {
  const int first = arity(op) - 2;
  if (first < 0 || argument < first) return std::nullopt;
  return argument == first ? first + 1 : first;
}

bool names_its_type(ScalarOp op) { return op == ScalarOp::cast || op == ScalarOp::bitcast; }

class FormulaWriter {
 public:
  explicit FormulaWriter(const Formula& formula)
      : code_(formula.code), uses_(code_.size()), names_(code_.size()) {
    for (const Instruction& instruction : code_) {
      for (int i = 0; i < arity(instruction.op); ++i) ++uses_.at(instruction.arguments[i]);
    }
  }

  std::string write() {
    const std::string result = spell(static_cast<int32_t>(code_.size()) - 1, 0);
    return "{" + definitions_ + result + "}";
  }

 private:
  // A longer part gets a name even if it is used once, which also bounds the nesting.
  static constexpr size_t longest_part = 60;

  static std::string number(const Instruction& constant) {
    int64_t element = 0;
    if (is_float(constant.dtype)) {
      store_real(constant.dtype, &element, constant.real);
    } else {
      store_integer(constant.dtype, &element, constant.integer);
    }
    return spell_number(constant.dtype, &element);
  }

  std::string spell(int32_t index, int level) {
    const Instruction& instruction = code_[index];
    if (instruction.op == ScalarOp::operand) return fmt::format("${}", instruction.integer);
    if (instruction.op == ScalarOp::constant) {
      return fmt::format("{}({})", spell_enum(instruction.dtype), number(instruction));
    }
    if (!names_[index].empty()) return names_[index];
    const auto [text, own_level] = spell_operation(instruction);
    if (uses_[index] == 0 || (uses_[index] == 1 && text.size() <= longest_part)) {
      return own_level < level ? "(" + text + ")" : text;
    }
    names_[index] = fmt::format("t{}", name_count_++);
    definitions_ += fmt::format("{} = {}; ", names_[index], text);
    return names_[index];
  }

  std::pair<std::string, int> spell_operation(const Instruction& instruction) {
    for (const Infix& infix : infixes) {
      if (infix.op != instruction.op) continue;
      const std::string left = spell_argument(instruction, 0, infix.level);
      const std::string right = spell_argument(instruction, 1, infix.level + 1);
      return {fmt::format("{} {} {}", left, infix.sign, right), infix.level};
    }
    std::string text = spell_enum(instruction.op);
    if (names_its_type(instruction.op)) text += "<" + spell_enum(instruction.dtype) + ">";
    for (int i = 0; i < arity(instruction.op); ++i) {
      text += (i == 0 ? "(" : ", ") + spell_argument(instruction, i, 0);
    }
    return {text + ")", tightest};
  }

  std::string spell_argument(const Instruction& user, int argument, int level) {
    const auto is_constant = [&](int i) {
      return code_[user.arguments[i]].op == ScalarOp::constant;
    };
    const std::optional<int> partner = partner_of(user.op, argument);
    const bool is_bare = is_constant(argument) && partner && !is_constant(*partner);
    const int32_t index = user.arguments[argument];
    return is_bare ? number(code_[index]) : spell(index, level);
  }

  const std::vector<Instruction>& code_;
  std::vector<int> uses_;
  std::vector<std::string> names_;
  int name_count_ = 0;
  std::string definitions_;
};

class FormulaReader {
 public:
  FormulaReader(Scanner& scanner, std::span<const DType> operands)
      : scanner_(scanner), operands_(operands) {}

  Formula read() {
    scanner_.expect("{");
    while (scanner_.at_word_before('=')) {
      const std::string_view name = scanner_.word();
      scanner_.expect("=");
      const int32_t index = typed(expression(0));
      named_[name] = index;
      scanner_.expect(";");
    }
    const int32_t result = typed(expression(0));
    scanner_.expect("}");
    return formula_.ending_at(result);
  }

 private:
  // An instruction, or a bare number that does not know its type yet.
  struct Part {
    int32_t index = 0;
    std::string_view numeral;
  };

  int32_t typed(const Part& part) const {
    if (!part.numeral.empty()) scanner_.fail("this number needs a type, as in f32(1)");
    return part.index;
  }

  Part constant(std::string_view numeral, DType dtype) {
    int64_t element = 0;
    scanner_.convert(numeral, dtype, &element);
    return {formula_.constant_element(dtype, &element)};
  }

  Part apply(ScalarOp op, std::vector<Part> arguments, std::optional<DType> result = {}) {
    if (std::ssize(arguments) != arity(op) || arguments.empty()) {
      scanner_.fail(fmt::format("{} takes {} arguments", spell_enum(op), arity(op)));
    }
    Instruction instruction{op, {}};
    for (int i = 0; i < arity(op); ++i) {
      const std::optional<int> partner = partner_of(op, i);
      if (partner && !arguments[i].numeral.empty()) {
        const DType dtype = formula_.code[typed(arguments[*partner])].dtype;
        arguments[i] = constant(arguments[i].numeral, dtype);
      }
      instruction.arguments[i] = typed(arguments[i]);
    }
    if (op == ScalarOp::equal || op == ScalarOp::less || op == ScalarOp::less_equal) {
      result = DType::boolean;
    }
    instruction.dtype = result.value_or(formula_.code[arguments.back().index].dtype);
    return {formula_.append(instruction)};
  }

  const Infix* accept_infix(int level) {
    for (const Infix& infix : infixes) {
      if (infix.level == level && scanner_.accept(infix.sign)) return &infix;
    }
    return nullptr;
  }

  Part expression(int level) {
    if (level == tightest) return scanner_.nested([&] { return primary(); });
    Part left = expression(level + 1);
    while (const Infix* infix = accept_infix(level)) {
      left = apply(infix->op, {left, expression(level + 1)});
    }
    return left;
  }

  Part primary() {
    if (scanner_.at_number()) return {0, scanner_.numeral()};
    if (scanner_.accept("$")) {
      const int64_t number = scanner_.integer();
      if (number < 0 || number >= std::ssize(operands_)) scanner_.fail("there is no such operand");
      return {formula_.operand(number, operands_[number])};
    }
    if (scanner_.accept("(")) return closed(expression(0));
    if (const auto op = scanner_.accept_one_of(names(ScalarOp{}))) {
      return call(static_cast<ScalarOp>(*op));
    }
    if (const auto dtype = scanner_.accept_one_of(names(DType{}))) {
      scanner_.expect("(");
      return closed(constant(scanner_.numeral(), static_cast<DType>(*dtype)));
    }
    const std::string_view name = scanner_.word();
    if (!named_.contains(name)) scanner_.fail(fmt::format("`{}` is not defined", name));
    return {named_[name]};
  }

  Part closed(const Part& part) {
    scanner_.expect(")");
    return part;
  }

  Part call(ScalarOp op) {
    std::optional<DType> result;
    if (names_its_type(op)) {
      scanner_.expect("<");
      result = scanner_.dtype();
      scanner_.expect(">");
    }
    std::vector<Part> arguments;
    scanner_.expect("(");
    scanner_.list_until(")", [&] { arguments.push_back(expression(0)); });
    return apply(op, std::move(arguments), result);
  }

  Scanner& scanner_;
  std::span<const DType> operands_;
  Formula formula_;
  std::unordered_map<std::string_view, int32_t> named_;
};

}  // namespace

std::string spell_formula(const Formula& formula) { return FormulaWriter(formula).write(); }

Formula read_formula(Scanner& scanner, std::span<const DType> operands) {
  return FormulaReader(scanner, operands).read();
}

}  // namespace ringlet::ir
