#include "gpu/library_epilogue.hpp"

namespace ringlet::gpu {
namespace {

using ir::ScalarOp;

class EpilogueReader {
 public:
  EpilogueReader(const ir::Node& node, const ir::Formula& formula)
      : code_(formula.code), factors_(node.operand(0)->dtype()), result_(node.result()->dtype()) {}

  std::optional<SimpleEpilogue> read() {
    if (code_.empty() || (result_ != DType::f32 && result_ != factors_)) return {};
    const ir::Instruction* last = &unrounded(code_.back());
    for (const size_t side : {0, 1}) {
      if (last->op != ScalarOp::max || !is_zero(argument(*last, side))) continue;
      last = &argument(*last, 1 - side);
      found_.has_relu = true;
      break;
    }
    return read_terms(*last) && sums_ == 1 ? std::optional(found_) : std::nullopt;
  }

 private:
  const ir::Instruction& argument(const ir::Instruction& user, size_t index) const {
    return code_[user.arguments[index]];
  }

  bool is_library_type(DType dtype) const { return dtype == DType::f32 || dtype == result_; }

  // A library adds in f32, and rounds a 16-bit result only once, at the end.
  const ir::Instruction& unrounded(const ir::Instruction& value) const {
    const bool is_rounding = value.op == ScalarOp::cast && is_library_type(value.dtype) &&
                             is_library_type(argument(value, 0).dtype);
    // NOLINTNEXTLINE(*-return-const-ref-from-parameter): every instruction lies in the formula.
    return is_rounding ? unrounded(argument(value, 0)) : value;
  }

  static bool is_zero(const ir::Instruction& value) {
    return value.op == ScalarOp::constant && value.real == 0;
  }

  bool read_terms(const ir::Instruction& rounded) {
    const ir::Instruction& term = unrounded(rounded);
    if (term.op == ScalarOp::add) {
      return read_terms(argument(term, 0)) && read_terms(argument(term, 1));
    }
    if (term.op != ScalarOp::operand) return false;
    if (term.integer == 0) return ++sums_ == 1;
    found_.addends.push_back(term.integer + 1);
    return term.dtype == result_ && found_.addends.size() <= 2;
  }

  const std::vector<ir::Instruction>& code_;
  DType factors_, result_;
  SimpleEpilogue found_;
  int sums_ = 0;
};

}  // namespace

std::optional<SimpleEpilogue> simple_epilogue(const ir::Node& node, const ir::Formula& formula) {
  return EpilogueReader(node, formula).read();
}

}  // namespace ringlet::gpu
